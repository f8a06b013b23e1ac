"""A real gRPC server on a Unix socket that answers as the kubelet's pod-resources service does.

Replies are put together here, from the field numbers in k8s.io/kubelet's
pkg/apis/podresources/v1/api.proto, so that they share nothing with the exporter's own schema.
"""

import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def _varint(number):
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + _varint(rest) if rest else bytes([low])


def field(number, *values):
    encoded = [value.encode() if isinstance(value, str) else value for value in values]
    return b"".join(_varint(number << 3 | 2) + _varint(len(value)) + value for value in encoded)


def devices(*ids, resource="nvidia.com/gpu"):
    """ContainerResources.devices, with a NUMA node as its topology."""
    return field(2, field(1, resource) + field(2, *ids) + field(3, field(1, b"\x08\x01")))


def dynamic(device="", driver="gpu.nvidia.com", cdi=()):
    """ContainerResources.dynamic_resources. Older kubelets fill in only `cdi`."""
    claimed = field(1, *(field(1, name) for name in cdi))
    if device:
        claimed += field(2, driver) + field(3, "pool-a") + field(4, device)
    return field(5, field(2, "claim") + field(3, "team") + field(4, claimed))


def pod(name, *resources, namespace="team"):
    """A pod with a sidecar, and a main container that has two pinned CPUs and these resources."""
    main = field(1, "main") + field(3, b"\x02\x03") + b"".join(resources)
    return field(1, name) + field(2, namespace) + field(3, field(1, "sidecar"), main)


class Kubelet:
    def __init__(self):
        # A test's own directory can be too long for a socket's address.
        self.directory = Path(tempfile.mkdtemp(prefix="kubelet-"))
        self.socket = str(self.directory / "kubelet.sock")
        self.set_pods()
        #: A grpc.StatusCode to answer with.
        self.error = None
        #: While this is clear, calls get no answer.
        self.answering = threading.Event()
        self.answering.set()
        self.calls = 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self.stop()
        shutil.rmtree(self.directory)

    def set_pods(self, *pods):
        """A node always has pods of its own. Only a kubelet that is starting lists none."""
        self.reply = field(1, pod("device-plugin", namespace="kube-system"), *pods)

    def start(self):
        # Imported late, so that `make gpu-check` need not carry it.
        import grpc

        methods = {"List": grpc.unary_unary_rpc_method_handler(self._list)}
        service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
        self._server = grpc.server(ThreadPoolExecutor(32), [service])
        self._server.add_insecure_port(f"unix:{self.socket}")
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()

    def _list(self, request, context):
        self.calls += 1
        self.answering.wait()
        if self.error:
            context.abort(self.error, "rejected by rate limit")
        return self.reply
