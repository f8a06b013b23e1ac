"""Offers a node's stand-in GPUs to its kubelet as nvidia.com/gpu.

The field numbers are those of k8s.io/kubelet's pkg/apis/deviceplugin/v1beta1/api.proto.
"""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from tests.support.kubelet import field
from tests.support.tools import wait_for

RESOURCE = "nvidia.com/gpu"
SOCKET = "stand-in.sock"


@contextmanager
def device_plugin(directory, uuids):
    """`directory` is the kubelet's for device plugins."""
    ended = threading.Event()

    def list_and_watch(request, context):
        yield field(1, *(field(1, uuid) + field(2, "Healthy") for uuid in uuids))
        ended.wait()

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        # One container, which is given nothing: it owns a GPU that it has not touched.
        "Allocate": grpc.unary_unary_rpc_method_handler(lambda *_: field(1, b"")),
    }
    # A kubelet that starts removes the sockets that it finds.
    wait_for((directory / "kubelet.sock").exists, f"the kubelet's socket in {directory}")
    service = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), [service])
    server.add_insecure_port(f"unix:{directory / SOCKET}")
    server.start()
    try:
        owner = directory.stat()
        os.chown(directory / SOCKET, owner.st_uid, owner.st_gid)
        options = [("grpc.default_authority", "localhost")]
        with grpc.insecure_channel(f"unix:{directory / 'kubelet.sock'}", options) as channel:
            request = field(1, "v1beta1") + field(2, SOCKET) + field(3, RESOURCE)
            register = channel.unary_unary("/v1beta1.Registration/Register")
            register(request, timeout=90, wait_for_ready=True)
        yield
    finally:
        ended.set()
        server.stop(None).wait()
