"""The RDMA ports, and whether NCCL could use them."""

import ctypes
from pathlib import Path

from nccl_exporter.doctor.environment import Environment
from nccl_exporter.doctor.report import Printout
from nccl_exporter.hardware.ports import NATIVE_LAYERS, port_directories, read_ports
from nccl_exporter.hardware.sysfs import find, read

_SLINGSHOT = "Slingshot"
# The three that NCCL itself looks for.
_PEER_MEMORY = (
    "module/nvidia_peermem/version",
    "kernel/mm/memory_peers/nv_mem/version",
    "kernel/mm/memory_peers/nv_mem_nc/version",
)


def examine(report: Printout, sysfs: str, pid: int, environment: Environment, needed: bool) -> None:
    report.section("RDMA")
    _ports(report, sysfs)
    verbs = sorted(Path(f"/proc/{pid}/root/dev/infiniband").glob("uverbs*"))
    library, plugin = environment.library("libibverbs.so.1"), _plugin(environment)
    driven = _driven() if library and verbs else None
    layers, peer_memory = active_layers(sysfs), has_peer_memory(sysfs)
    report.fact("device files", ", ".join(file.name for file in verbs) or "none")
    count = "" if driven is None else f", lists {driven} devices"
    report.fact("libibverbs", library + count or "not found")
    report.fact("network plugin", plugin or "none")
    report.fact("nvidia-peermem", "loaded" if peer_memory else "not loaded; DMA-BUF can stand in")
    if not needed:
        return
    if not layers:
        report.problem(
            "no RDMA port is active, so NCCL uses TCP between nodes; "
            "if that is intended, set health.sockets_intended"
        )
        return
    # InfiniBand ports beside these, as on a B200 board, only manage the NVLink switches.
    if layers - NATIVE_LAYERS and not plugin:
        report.problem(
            "NCCL has no network plugin, which EFA and Slingshot need; "
            "put aws-ofi-nccl on LD_LIBRARY_PATH"
        )
    if _SLINGSHOT in layers:
        return
    if not verbs:
        report.problem("/dev/infiniband has no uverbs device; pass the RDMA devices in")
    if not library:
        report.problem("libibverbs.so.1 is not found; install the RDMA user libraries")
    if driven == 0:
        report.problem("libibverbs lists no device; install its providers (ibverbs-providers)")


def has_peer_memory(sysfs: str) -> bool:
    return any(Path(sysfs, path).exists() for path in _PEER_MEMORY)


def active_layers(sysfs: str) -> set[str]:
    """Returns the link layers of the active RDMA ports, and Slingshot's if it has a device."""
    folders = port_directories(sysfs)
    active = [folders[p.name] for p in read_ports(sysfs) if p.active and p.name in folders]
    slingshot = {_SLINGSHOT} if _slingshot_devices(sysfs) else set()
    return {read(folder / "link_layer") for folder in active} | slingshot


def _slingshot_devices(sysfs: str) -> list[str]:
    return [device.name for device in find(Path(sysfs, "class/cxi"), "cxi*")]


def _ports(report: Printout, sysfs: str) -> None:
    ports, folders = read_ports(sysfs), port_directories(sysfs)
    for port in ports:
        folder = folders.get(port.name, Path(sysfs))
        layer, state, physical = (read(folder / n) for n in ("link_layer", "state", "phys_state"))
        # INIT with LinkUp is a missing subnet manager, and DOWN with Polling a cable.
        why = ", ".join(text.partition(": ")[2] for text in (state, physical) if text)
        firmware = read(folder / "../../fw_ver")
        facts = ["active" if port.active else f"NOT active ({why})", layer, port.rate]
        facts.append(firmware and f"firmware {firmware}")
        report.fact(port.name, ", ".join(filter(None, facts)))
    if slingshot := _slingshot_devices(sysfs):
        report.fact(_SLINGSHOT, ", ".join(slingshot))
    elif not ports:
        report.fact("ports", "none")


def _plugin(environment: Environment) -> str:
    names = environment.variables.get("NCCL_NET_PLUGIN") or "libnccl-net.so"
    files = [file for name in names.split(",") for file in (name, f"libnccl-net-{name}.so")]
    return next(filter(None, map(environment.library, filter(None, files))), "")


def _driven() -> int | None:
    """Returns how many devices have a provider, or None without a device or the library."""
    if not any(Path("/dev/infiniband").glob("uverbs*")):
        return None
    count = ctypes.c_int(0)
    try:
        # By name, since root must not load a path that the daemon's user chose.
        ctypes.CDLL("libibverbs.so.1").ibv_get_device_list(ctypes.byref(count))
    except (OSError, AttributeError):
        return None
    return count.value
