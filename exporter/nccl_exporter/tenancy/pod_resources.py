"""A client for the kubelet's pod-resources API, which says what devices each pod was given.

It uses grpclib, which lives on the event loop. grpcio would add threads and fork handlers to a
daemon that keeps starting children.
"""

import asyncio
from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.exceptions import GRPCError

from nccl_exporter.errors import UserError
from nccl_exporter.tenancy.gpu_ids import Grant

ANSWER_SECONDS = 3.0
#: h2 remembers a connection's last 65,536 streams, at over 100 bytes each.
CALLS_PER_CONNECTION = 1000

#: The part of k8s.io/kubelet/pkg/apis/podresources/v1 that is read. A type in a list is repeated.
MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Request": {},
    "Response": {"pod_resources": (1, ["Pod"])},
    "Pod": {"name": (1, "string"), "namespace": (2, "string"), "containers": (3, ["Container"])},
    "Container": {"devices": (2, ["Devices"]), "dynamic_resources": (5, ["Dynamic"])},
    "Devices": {"resource_name": (1, "string"), "device_ids": (2, ["string"])},
    "Dynamic": {"claim_resources": (4, ["Claimed"])},
    "Claimed": {
        "cdi_devices": (1, ["Cdi"]),
        "driver_name": (2, "string"),
        "device_name": (4, "string"),
    },
    "Cdi": {"name": (1, "string")},
}


class PodResources:
    def __init__(self, socket: str) -> None:
        self._socket = socket
        self._types = _message_types()
        self._channel: Channel | None = None
        self._calls = 0
        self._had_pods = False

    async def grants(self) -> list[Grant]:
        self._calls += 1
        if not self._calls % CALLS_PER_CONNECTION:
            self.close()
        self._channel = self._channel or Channel(path=self._socket)
        call = UnaryUnaryMethod(self._channel, "/v1.PodResourcesLister/List", *self._types)
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                response = await call(self._types[0]())
            # A kubelet that restarts answers before the API server has told it of its pods, whose
            # containers run on. A GPU node is never without any: the device plugin is one.
            if self._had_pods and not response.pod_resources:
                raise UserError("the kubelet lists no pod at all, as just after its restart")
            self._had_pods = bool(response.pod_resources)
            return _grants(response)
        # A broken peer surfaces as any of grpclib's, h2's, protobuf's or the socket's errors.
        except Exception as error:
            self.close()
            raise UserError(f"the kubelet's socket {self._socket}: {_explain(error)}") from error

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None


def _explain(error: Exception) -> str:
    match error:
        case TimeoutError():
            return f"no answer in {ANSWER_SECONDS:g} s"
        case PermissionError():
            return "permission denied; the kubelet opens its socket to root only"
        case OSError():
            return error.strerror or str(error)
        case GRPCError():
            return f"the kubelet answered {error.status.name}: {error.message}"
        case DecodeError():
            return "the answer is not a list of pods"
    return str(error) or type(error).__name__


def _grants(response: Any) -> list[Grant]:
    found = []
    for pod in response.pod_resources:
        for container in pod.containers:
            devices = [(d.resource_name, name) for d in container.devices for name in d.device_ids]
            for claimed in (c for d in container.dynamic_resources for c in d.claim_resources):
                if claimed.driver_name:
                    devices.append((claimed.driver_name, claimed.device_name))
                else:  # Older kubelets give only CDI names: vendor/class=device.
                    devices += [cdi.name.partition("=")[::2] for cdi in claimed.cdi_devices]
            found += [(f"{pod.namespace}/{pod.name}", *device) for device in devices]
    return found


def _message_types() -> tuple[Any, Any]:
    """Builds the request and response classes. Generated ones would tie us to one protobuf."""
    file = descriptor_pb2.FileDescriptorProto(name="podresources.proto", syntax="proto3")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, (number, kind) in fields.items():
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if isinstance(kind, list) else field.LABEL_OPTIONAL
            if kind in ("string", ["string"]):
                field.type = field.TYPE_STRING
            else:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind[0]}"
    types = message_factory.GetMessages([file])
    return types["Request"], types["Response"]
