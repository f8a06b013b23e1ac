"""What NCCL needs of the machine. Nothing here opens the driver."""

import os
import re
import resource
import shutil
from pathlib import Path

import psutil

from nccl_exporter.config.schema import Config
from nccl_exporter.doctor import bus, rdma
from nccl_exporter.doctor.environment import Environment
from nccl_exporter.doctor.report import Report
from nccl_exporter.hardware.ports import read_ports
from nccl_exporter.hardware.sysfs import read
from nccl_exporter.model.hardware import Inventory

SHM_BYTES = 1 << 30
MEMLOCK_BYTES = 1 << 30
CAP_IPC_LOCK = 14


class Machine:
    """`pid` is the process whose limits and /dev count: the daemon's, where it can be read."""

    def __init__(self, report: Report, config: Config, inventory: Inventory, pid: int) -> None:
        self._report = report
        self._config = config
        self._inventory = inventory
        self._nccl = inventory.backend == "nccl"
        self._pid = pid
        self._proc = Path(f"/proc/{pid}")
        self._sysfs = config.health.sysfs

    def examine(self) -> None:
        config = self._config
        environment = Environment(self._pid, config.env)
        needs_rdma = self._nccl and config.peers.enabled and not config.health.sockets_intended
        bus.examine(self._report, self._sysfs, self._inventory, environment.variables)
        self._network()
        rdma.examine(self._report, self._sysfs, self._pid, environment, needs_rdma)
        self._report.section("Limits")
        own = self._pid == os.getpid()
        self._report.fact("of", "this command; a service may have others" if own else "the daemon")
        self._memory_lock()
        self._shared_memory()
        environment.describe(self._report)

    def _network(self) -> None:
        report = self._report
        report.section("Network interfaces")
        states, addresses = psutil.net_if_stats(), psutil.net_if_addrs()
        for name, state in sorted(states.items()):
            ips = [a.address for a in addresses.get(name, ()) if a.family != psutil.AF_LINK]
            speed = f"{state.speed} Mbit/s" if state.speed else ""
            facts = ["up" if state.isup else "down", f"MTU {state.mtu}", speed, *ips]
            report.fact(name, ", ".join(filter(None, facts)))
        for name in self._config.interfaces:
            if name not in states or not states[name].isup:
                report.problem(f"interfaces: {name} is {'down' if name in states else 'not here'}")

    def _memory_lock(self) -> None:
        limits = re.search(r"Max locked memory +(\w+)", read(self._proc / "limits"))
        limit = int(limits[1]) if limits and limits[1].isdecimal() else resource.RLIM_INFINITY
        capabilities = re.search(r"CapEff:\s+(\w+)", read(self._proc / "status"))
        exempt = bool(capabilities and int(capabilities[1], 16) >> CAP_IPC_LOCK & 1)
        text = "unlimited" if limit == resource.RLIM_INFINITY else _mebibytes(limit)
        self._report.fact("memory lock", text + (", lifted by CAP_IPC_LOCK" if exempt else ""))
        pins = self._nccl and any(port.active for port in read_ports(self._sysfs))
        if pins and not exempt and 0 <= limit < MEMLOCK_BYTES:
            self._report.problem(
                f"the memory-lock limit is {text}, so RDMA cannot register its buffers; "
                "set LimitMEMLOCK=infinity, or run as UID 0 with the IPC_LOCK capability"
            )

    def _shared_memory(self) -> None:
        try:
            total, _, free = shutil.disk_usage(self._proc / "root/dev/shm")
            self._report.fact("/dev/shm", f"{_mebibytes(total)}, {_mebibytes(free)} free")
        except OSError as error:
            total = 0
            self._report.fact("/dev/shm", error.strerror)
        if self._nccl and total < SHM_BYTES:
            self._report.problem(
                f"/dev/shm has {_mebibytes(total)}, and NCCL wants about {_mebibytes(SHM_BYTES)}; "
                "use --shm-size, or an emptyDir with medium: Memory"
            )


def _mebibytes(size: int) -> str:
    return f"{size / (1 << 20):.{0 if size >= 1 << 20 else 3}f} MiB"
