"""What NCCL needs of the machine. Nothing here opens the driver."""

import os
import re
import shutil
from pathlib import Path

import psutil

from nccl_exporter.config.schema import Config
from nccl_exporter.doctor import bus, peer_to_peer, rdma, variables
from nccl_exporter.doctor.environment import Environment
from nccl_exporter.doctor.report import Printout
from nccl_exporter.hardware.ports import read_ports
from nccl_exporter.hardware.sysfs import read
from nccl_exporter.model.hardware import Inventory

MEMLOCK_BYTES = 1 << 30
CAP_IPC_LOCK = 14


def examine(report: Printout, config: Config, inventory: Inventory, pid: int) -> None:
    """`pid` is the process whose limits and /dev count: the daemon's, where it can be read."""
    sysfs, proc, nccl = config.health.sysfs, Path(f"/proc/{pid}"), inventory.backend == "nccl"
    environment = Environment(pid, config.env)
    needs_rdma = nccl and config.peers.enabled and not config.health.sockets_intended
    bus.examine(report, sysfs, inventory)
    peer_to_peer.examine(report, sysfs)
    _network(report, config)
    rdma.examine(report, sysfs, pid, environment, needs_rdma)
    report.section("Limits")
    own = pid == os.getpid()
    report.fact("of", "this command; a service may have others" if own else "the daemon")
    _memory_lock(report, proc, pins=nccl and any(port.active for port in read_ports(sysfs)))
    _shared_memory(report, proc, shared_memory_needed(len(inventory.devices)) if nccl else 0)
    environment.describe(report)
    if nccl:
        variables.examine(report, config, environment.variables, len(inventory.devices))


def shared_memory_needed(ranks: int) -> int:
    """Returns bytes. Without P2P a link has two channels of 9.6 MB, and collectives have more."""
    return max(1 << 30, ranks * ranks * (32 << 20))


def _network(report: Printout, config: Config) -> None:
    report.section("Network interfaces")
    states, addresses = psutil.net_if_stats(), psutil.net_if_addrs()
    for name, state in sorted(states.items()):
        ips = [a.address for a in addresses.get(name, ()) if a.family != psutil.AF_LINK]
        speed = f"{state.speed} Mbit/s" if state.speed else ""
        facts = ["up" if state.isup else "down", f"MTU {state.mtu}", speed, *ips]
        report.fact(name, ", ".join(filter(None, facts)))
    for name in config.interfaces:
        if name not in states or not states[name].isup:
            report.problem(f"interfaces: {name} is {'down' if name in states else 'not here'}")


def _memory_lock(report: Printout, proc: Path, pins: bool) -> None:
    limit = re.search(r"Max locked memory +(\d+)", read(proc / "limits"))
    capabilities = re.search(r"CapEff:\s+(\w+)", read(proc / "status"))
    exempt = bool(capabilities and int(capabilities[1], 16) >> CAP_IPC_LOCK & 1)
    text = _mebibytes(int(limit[1])) if limit else "unlimited"
    report.fact("memory lock", text + (", lifted by CAP_IPC_LOCK" if exempt else ""))
    if pins and not exempt and limit and int(limit[1]) < MEMLOCK_BYTES:
        report.problem(
            f"the memory-lock limit is {text}, so RDMA cannot register its buffers; "
            "set LimitMEMLOCK=infinity, or run as UID 0 with the IPC_LOCK capability"
        )


def _shared_memory(report: Printout, proc: Path, needed: int) -> None:
    try:
        total, _, free = shutil.disk_usage(proc / "root/dev/shm")
        report.fact("/dev/shm", f"{_mebibytes(total)}, {_mebibytes(free)} free")
    except OSError as error:
        total = 0
        report.fact("/dev/shm", error.strerror)
    if total < needed:
        report.problem(
            f"/dev/shm has {_mebibytes(total)}, and NCCL wants up to {_mebibytes(needed)} here; "
            "use --shm-size, or an emptyDir with medium: Memory"
        )


def _mebibytes(size: int) -> str:
    return f"{size / (1 << 20):.{0 if size >= 1 << 20 else 3}f} MiB"
