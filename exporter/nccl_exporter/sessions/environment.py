"""What each worker is given: its rank, its GPU, its interface and NCCL's settings."""

import contextlib
import ipaddress
import re
from collections.abc import Mapping, Sequence
from typing import Any

import psutil

from nccl_exporter.hardware.nccl_env import selects
from nccl_exporter.model.hardware import Backend, Device, Inventory
from nccl_exporter.model.sessions import Plan
from nccl_exporter.sessions.forkserver import SessionError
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
#: A probe is no job. This overrides /etc/nccl.conf, where a site may name a plugin.
_NO_PROFILER = {"NCCL_PROFILER_PLUGIN": "none"}
#: Ranks that share a GPU pass for separate hosts, which NCCL would join by RDMA or by NVLink.
SOCKETS_ONLY = {"NCCL_IB_DISABLE": "1", "NCCL_MNNVL_ENABLE": "0"}
#: With PXN, NCCL borrows another GPU's NIC, and a dead rail reads as a sound one.
NO_PXN = {"NCCL_PXN_DISABLE": "1"}
#: NCCL reads these on each rank, and its ranks hang or fail if they do not come to the same plan.
_SHARED = re.compile(
    r"NCCL_(ALGO|PROTO|NET|\w*BUFFSIZE|\w*CHUNK_?SIZE|\w*NCHANNELS\w*|M(IN|AX)_(CTAS|NRINGS)"
    r"|(LL128_)?NTHREADS|THREAD_THRESHOLDS|P2P_(LL_THRESHOLD|MAX_PEERS)|NET_SHARED_BUFFERS"
    r"|RUNTIME_CONNECT|(MNNVL|NVLS|COLLNET|PAT|OOB_NET|CUMEM)_ENABLE|IB_DISABLE"
    r"|IB_QPS_PER_CONNECTION|IB_SPLIT_DATA_ON_QPS|SOCKET_(MAGIC|INLINE|MIN_TASKSIZE))"
)


def shared_settings(env: Mapping[str, str]) -> dict[str, str]:
    """Those of a node's variables that must be equal on both nodes of a pair session."""
    return {name: value for name, value in env.items() if value and _SHARED.fullmatch(name)}


def over_nvlink(wanted: bool) -> dict[str, str]:
    """Left to itself, NCCL takes NVLink between the nodes of a rack, or fails without IMEX."""
    return {"NCCL_MNNVL_ENABLE": str(int(wanted))}


def session_settings(
    plan: Plan, devices: Sequence[Device], inventory: Inventory, env: Mapping[str, str]
) -> dict[str, str]:
    """The config's `env`, with the variables that keep the traffic of `devices` on its path."""
    settings = NO_PXN | dict(env) | over_nvlink(plan.via == "nvlink")
    # NCCL divides a switch's NICs among the GPUs that take part, so the others' are hidden.
    if len(devices) < len(inventory.devices) and all(device.nics for device in devices):
        settings["NCCL_IB_HCA"] = "=" + ",".join(nic for device in devices for nic in device.nics)
    if plan.via == "nic":
        # NCCL takes the network only between ranks that it believes to be on different hosts.
        settings["NCCL_HOSTID"] = f"nccl-exporter-{devices[0].name}"
    # Workers inherit this one from the forkserver, unless the session gives them an interface.
    settings.pop(f"{plan.backend.upper()}_SOCKET_IFNAME", None)
    return settings


def pair_interface(
    inventory: Inventory, device: Device, given: str, env: Mapping[str, str], rendezvous: Rendezvous
) -> str:
    """A rank's interface in a pair session, or "" to leave that to NCCL and its variable.

    `given` comes from the config's `interfaces`, and wins over the backend's variable in `env`.
    """
    variable = f"{inventory.backend.upper()}_SOCKET_IFNAME"
    configured, present = env.get(variable, ""), psutil.net_if_addrs()
    if inventory.backend == "nccl" and configured and not given:
        if not any(selects(configured, name) for name in present):
            raise SessionError(f"{variable}={configured} matches no interface", "no_interface")
        return ""
    if named := given or configured:
        if absent := [name for name in named.split(",") if name not in present]:
            raise SessionError(f"there is no interface {absent[0]}", "no_interface")
        return named
    # The daemons' own route is known to work, and NCCL's first guess may be a local bridge.
    facing = rendezvous.interface()
    if inventory.backend == "gloo" or shares_gpu(device):
        return facing
    # But without RDMA the data would follow it, perhaps onto a slow management NIC. And of a host
    # that keeps its routed address on lo, NCCL would announce 127.0.0.1.
    routed_lo = facing == "lo" and not rendezvous.host.startswith(("127.", "::1"))
    return "" if inventory.several_tcp_nics or routed_lo else facing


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
    visible, env, forced = [], {"GLOO_SOCKET_IFNAME": interface}, {}
    if backend == "nccl":
        # NCCL's P2P transport is at its best when a rank can see its neighbours' GPUs.
        visible = list(dict.fromkeys(d.uuid for d in neighbours))
        env = _NCCL_DEFAULTS | ({"NCCL_SOCKET_IFNAME": f"={interface}"} if interface else {})
        forced = _NEVER_BLOCK | _NO_PROFILER
        if shares_gpu(device):
            env |= SOCKETS_ONLY
            # NCCL refuses two ranks on one GPU unless it takes them for separate hosts.
            forced["NCCL_HOSTID"] = f"nccl-exporter-rank-{rank}"
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(rendezvous.host)
        # torch's store looks up the name of each address that it connects to, only to log it.
        # Where DNS is slow or cut off, that would stall every rank for ten seconds or more.
        env["RES_OPTIONS"] = "attempts:0"
    return {
        "rank": rank,
        "size": size,
        "backend": backend,
        "gpu": visible.index(device.uuid) if visible else None,
        "pci_bus_id": device.pci_bus_id,
        "host": rendezvous.host,
        "port": rendezvous.port,
        "env": {**env, **chosen, **forced, "CUDA_VISIBLE_DEVICES": ",".join(visible)},
    }
