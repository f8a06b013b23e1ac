"""Tells each worker its place: its rank, its GPU, its interface and NCCL's settings."""

import ipaddress
from collections.abc import Mapping, Sequence
from typing import Any

from nccl_exporter.model.hardware import Backend, Device
from nccl_exporter.sessions.rendezvous import Rendezvous

_NCCL_DEFAULTS = {
    # The RAS listener's fixed port could clash with a tenant's.
    "NCCL_RAS_ENABLE": "0",
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV",
    "NCCL_DEBUG_FILE": "/dev/stdout",
    # torch 2.6 would return from init before the group is up, and poll in every call.
    "TORCH_NCCL_USE_COMM_NONBLOCKING": "0",
    # The supervisor keeps the deadline, so torch's own watch and its dumps are only cost.
    "TORCH_NCCL_ENABLE_MONITORING": "0",
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
    "TORCH_FR_BUFFER_SIZE": "0",
    # torch's watchdog would answer a network or CUDA error with SIGABRT. That looks like a crash
    # on this node, which is no evidence against a link.
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
    "TORCH_NCCL_RETHROW_CUDA_ERRORS": "0",
}
#: Jobs often set these. With either, Python could not run ahead of the GPU and would be timed too.
_NEVER_BLOCK = {"TORCH_NCCL_BLOCKING_WAIT": "0", "CUDA_LAUNCH_BLOCKING": "0"}
#: Ranks that share a GPU pass for separate hosts, which NCCL would join by RDMA or by NVLink.
SOCKETS_ONLY = {"NCCL_IB_DISABLE": "1", "NCCL_MNNVL_ENABLE": "0"}
#: With PXN, NCCL borrows another GPU's NIC, and a dead rail reads as a sound one.
NO_PXN = {"NCCL_PXN_DISABLE": "1"}


def shares_gpu(device: Device) -> bool:
    return "." in device.name


def make_job(
    *,
    rank: int,
    size: int,
    backend: Backend,
    device: Device,
    neighbours: Sequence[Device],
    rendezvous: Rendezvous,
    interface: str,
    chosen: Mapping[str, str],
) -> dict[str, Any]:
    """What any worker needs to join its group. The `chosen` variables win over the defaults.

    `neighbours` are the devices of the group on this node. `interface` may be empty on NCCL.
    """
    # NCCL's P2P transport is at its best when a rank can see its neighbours' GPUs.
    visible = list(dict.fromkeys(d.uuid for d in neighbours)) if backend == "nccl" else []
    env = {"GLOO_SOCKET_IFNAME": interface} if backend == "gloo" else dict(_NCCL_DEFAULTS)
    if backend == "nccl" and interface:
        env["NCCL_SOCKET_IFNAME"] = f"={interface}"
    if backend == "nccl" and shares_gpu(device):
        env |= SOCKETS_ONLY
    if _is_address(rendezvous.host):
        # torch's store looks up the name of each address that it connects to, only to log it.
        # Where DNS is slow or cut off, that would stall every rank for ten seconds or more.
        env["RES_OPTIONS"] = "attempts:0"
    env |= chosen
    if backend == "nccl":
        env |= _NEVER_BLOCK
    env["CUDA_VISIBLE_DEVICES"] = ",".join(visible)
    if backend == "nccl" and shares_gpu(device):
        # NCCL refuses two ranks on one GPU unless it takes them for separate hosts.
        env["NCCL_HOSTID"] = f"nccl-exporter-rank-{rank}"
    return {
        "rank": rank,
        "size": size,
        "backend": backend,
        "gpu": visible.index(device.uuid) if visible else None,
        "pci_bus_id": device.pci_bus_id,
        "host": rendezvous.host,
        "port": rendezvous.port,
        "env": env,
    }


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
