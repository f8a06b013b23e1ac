"""Which GPU a device ID from the kubelet stands for."""

import re
from collections.abc import Iterable, Sequence

from nccl_exporter.hardware.nvml import Usage
from nccl_exporter.tenancy.claims import Claim

#: A pod, the kind of a device (a resource name, a DRA driver or a CDI kind), and the device's ID.
Grant = tuple[str, str, str]

#: Found anywhere in an ID, as in `GPU-<uuid>::3` and the older `MIG-GPU-<uuid>/1/0`.
UUID = re.compile(r"GPU-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
#: GKE's `nvidia3`, `nvidia3/vgpu0` and `nvidia3/gi1`; DRA's `gpu-3` and `gpu-3-mig-...`, which a
#: CDI name prefixes with the claim's UID. Both count by device minor, which is not PCI order.
MINOR = re.compile(r"nvidia([0-9]{1,4})(?:/.*)?|(?:[0-9a-f-]{36}-)?gpu-([0-9]{1,4})(?:-mig-.*)?")
#: NVIDIA's network operator shares the vendor's domain, so the domain alone does not tell.
GPU_KIND = re.compile(r"nvidia\.com/.*(?:gpu|mig-).*|(?:k8s\.)?gpu\.nvidia\.com(?:/.*)?")
#: With DRA, the GPU Operator's monitors claim GPUs for good, with `adminAccess`, which reserves
#: nothing. The kubelet does not pass that flag on, so only their names tell them from tenants.
MONITOR = re.compile(r"[^/]*/nvidia-(?:dcgm-exporter-dra|dcgm-dra|dra-validator)-[a-z0-9]{5}")


def is_tenant(pod: str, kind: str, device: str) -> bool:
    """Whether the pod's device is a GPU, and the pod is no monitor."""
    if kind == "gpu.nvidia.com" and MONITOR.fullmatch(pod):
        return False
    if GPU_KIND.fullmatch(kind):
        # Drivers that split a claim into parts add one that holds only the libraries.
        return device != "common"
    # Plugins can rename the resource, so an ID that only a GPU has is enough.
    return bool(UUID.search(device) or re.match(r"MIG-|nvidia[0-9]", device))


def pod_claims(grants: Iterable[Grant], gpus: Sequence[Usage]) -> list[Claim]:
    return [
        Claim("kubelet", f"pod {pod} holds {device}", uuid, pod)
        for pod, _, device in grants
        for uuid in _uuids(device, gpus) or [""]  # A GPU that cannot be placed may be any of them.
    ]


def _uuids(device: str, gpus: Sequence[Usage]) -> list[str]:
    if found := UUID.search(device):
        return ["GPU-" + found[0][4:].lower()]
    if found := MINOR.fullmatch(device):
        return [gpu.uuid for gpu in gpus if gpu.minor == int(found[1] or found[2])]
    if device.startswith("MIG-"):
        # No GPU in MIG mode is ever probed, so which of them is the parent makes no difference.
        return [gpu.uuid for gpu in gpus if gpu.mig]
    return []
