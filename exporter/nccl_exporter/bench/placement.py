"""Decides which ranks this process starts, on which devices, and where they meet the others."""

import ipaddress
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import psutil

from nccl_exporter.bench import launchers
from nccl_exporter.bench.options import Launch
from nccl_exporter.config.schema import Config
from nccl_exporter.errors import UsageError
from nccl_exporter.hardware.inventory import read_inventory
from nccl_exporter.model.hardware import Backend, Device, Inventory
from nccl_exporter.sessions.environment import make_job, shares_gpu
from nccl_exporter.sessions.rendezvous import Rendezvous


@dataclass(frozen=True)
class Placement:
    backend: Backend
    size: int
    #: This process's ranks, each with its device and the interface that was asked for.
    ranks: dict[int, tuple[Device, str]]
    neighbours: tuple[Device, ...]
    on_one_node: bool
    #: Empty where this process starts all the ranks.
    master: str = ""
    port: int = 0
    #: torchrun serves the store, so rank 0 does not.
    store_exists: bool = False

    def rendezvous(self) -> Rendezvous:
        if not self.master:
            return Rendezvous.listen("127.0.0.1")
        try:
            found = socket.getaddrinfo(self.master, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise UsageError(f"cannot resolve the master {self.master!r}: {error}") from None
        address = str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])
        if self.store_exists or 0 not in self.ranks:
            return Rendezvous.remote(address, self.port)
        if self._only_here(address):
            # Debian maps a host's own name to 127.0.1.1, where no other node can reach it.
            return Rendezvous(address, self.port, Rendezvous.listen("0.0.0.0", self.port).listener)
        return Rendezvous.listen(address, self.port)

    def jobs(self, rendezvous: Rendezvous, chosen: Mapping[str, str]) -> list[dict[str, Any]]:
        variable = f"{self.backend.upper()}_SOCKET_IFNAME"
        jobs = []
        for rank, (device, given) in self.ranks.items():
            interface = given or chosen.get(variable) or self._interface(device, rendezvous)
            job = make_job(
                rank=rank,
                size=self.size,
                backend=self.backend,
                device=device,
                neighbours=self.neighbours,
                rendezvous=rendezvous,
                interface=interface,
                chosen={k: v for k, v in chosen.items() if not (given and k == variable)},
            )
            job |= {"device": device.name, "uuid": device.uuid, "shares_gpu": shares_gpu(device)}
            jobs.append(job | {"hardware": _hardware(device, interface)})
        return jobs

    def _interface(self, device: Device, rendezvous: Rendezvous) -> str:
        if self.on_one_node:
            return "lo"
        if self.backend == "nccl" and not shares_gpu(device):
            return ""
        if self._only_here(rendezvous.host):
            raise UsageError(
                f"{self.master} resolves to {rendezvous.host} here, which does not say how other "
                "nodes are reached; give --interfaces, or an address as --master-addr"
            )
        return rendezvous.interface()

    def _only_here(self, address: str) -> bool:
        named = self.master not in (address, "localhost")
        return named and not self.on_one_node and ipaddress.ip_address(address).is_loopback


def _hardware(device: Device, interface: str) -> dict[str, Any]:
    """Returns what a report says of a rank's device."""
    facts = {name: getattr(device, name) for name in ("uuid", "model", "pci_bus_id", "nics")}
    return {"device": device.name, **facts, "interface": interface}


async def inventory_for(launch: Launch) -> Inventory:
    config = Config(backend=launch.backend, ranks_per_gpu=launch.ranks_per_gpu)
    return Inventory("gloo") if launch.backend == "gloo" else await read_inventory(config)


def place(launch: Launch, inventory: Inventory, env: Mapping[str, str]) -> Placement:
    if inventory.problem:
        raise UsageError(f"{inventory.problem}; --backend gloo measures without GPUs")
    if absent := set(launch.interfaces) - psutil.net_if_stats().keys():
        known = ", ".join(sorted(psutil.net_if_stats()))
        raise UsageError(f"--interfaces: there is no {min(absent)!r}; this node has {known}")
    launched = launchers.read(launch, env)
    if launched and launched.launcher != launchers.BY_HAND:
        count = _ranks_of_task(launch, inventory, launched)
        first, size = launched.rank * count, launched.size * count
        devices = choose_devices(launch, inventory, range(first, first + count))
        start = _first_device(launch, launched, count, len(devices))
    else:
        # This process starts all the ranks of its node.
        joins = launch.world_size or (launch.nnodes or 1) > 1
        wanted = launch.nproc or (launch.ngpus or 0) * launch.ranks_per_gpu
        devices = choose_devices(launch, inventory, range(wanted or (1 if joins else 2)))
        count, start = wanted or len(devices), 0
        first = launch.starting_rank or (launch.node_rank or 0) * count
        size = launch.world_size or (launch.nnodes or 1) * count
        devices = choose_devices(launch, inventory, range(first, first + count))[:count]
    if count > len(devices):
        raise UsageError(
            f"{count} ranks are asked for here, but there are only {len(devices)} device(s); "
            "use --ranks-per-gpu to share GPUs, or --backend gloo"
        )
    if first + count > size:
        raise UsageError(
            f"{count} rank(s) from --starting-rank {first} do not fit --world-size {size}"
        )
    interfaces = launch.interfaces or ("",)
    # A launcher that binds GPUs to each task leaves just those visible, so the index wraps.
    ranks = {
        rank: (devices[index % len(devices)], interfaces[index % len(interfaces)])
        for rank, index in enumerate(range(start, start + count), first)
    }
    if count == size:
        return Placement(inventory.backend, size, ranks, devices, on_one_node=True)
    one_node = bool(launched and launched.nnodes == 1)
    master = launchers.master(launch, launched, env)
    return Placement(inventory.backend, size, ranks, devices, one_node, *master)


def _ranks_of_task(launch: Launch, inventory: Inventory, launched: launchers.Launched) -> int:
    """Returns 1, unless the flags ask for more ranks on this node than it has tasks."""
    if launch.ngpus:
        return launch.ngpus * launch.ranks_per_gpu
    named = len(choose_devices(launch, inventory, range(0))) if launch.devices else 1
    wanted, tasks = launch.nproc or named, launched.local_size
    if not tasks and (launch.nproc or 1) > 1:
        raise UsageError(
            f"{launched.launcher} does not say how many tasks this node has; leave out --nproc, "
            "or give the GPUs of each task as -g"
        )
    if not tasks or wanted <= tasks:
        return 1
    if wanted % tasks:
        flag = "--nproc" if launch.nproc else "--devices"
        raise UsageError(
            f"{flag} asks for {wanted} ranks on this node, which its {tasks} tasks cannot share "
            "evenly; start one task a node, or one a rank"
        )
    return wanted // tasks


def _first_device(launch: Launch, launched: launchers.Launched, count: int, devices: int) -> int:
    """Returns the index, among this node's ranks, of a task's first rank."""
    if launched.local_rank is None and max(devices, len(launch.interfaces)) > count:
        raise UsageError(
            f"nothing says which device or interface is task {launched.rank}'s; set LOCAL_RANK, "
            "or with one task a node give --nnodes and --node-rank"
        )
    return (launched.local_rank or 0) * count


def choose_devices(launch: Launch, inventory: Inventory, ranks: range) -> tuple[Device, ...]:
    """Returns those of `--devices`, else all GPUs, or on gloo a device for each of `ranks`."""
    if len(set(launch.devices)) < len(launch.devices):
        raise UsageError("--devices names a device twice; --ranks-per-gpu shares a GPU")
    if inventory.backend != "gloo":
        named = tuple(device for name in launch.devices for device in _named(name, inventory))
        return named or inventory.devices
    if launch.ranks_per_gpu > 1:
        raise UsageError("--ranks-per-gpu needs a GPU; on gloo, use --nproc")
    numbers = [name.removeprefix("cpu") for name in launch.devices]
    if wrong := [number for number in numbers if not number.isdecimal()]:
        raise UsageError(f"--devices: there is no {wrong[0]!r}; gloo's are cpu0, cpu1, ...")
    return tuple(Device(f"cpu{number}") for number in numbers or ranks)


def _named(name: str, inventory: Inventory) -> list[Device]:
    wanted = name if name.startswith("gpu") else f"gpu{name}"
    found = [
        device
        for device in inventory.devices
        if wanted in (device.name, device.name.partition(".")[0]) or name == device.uuid
    ]
    if not found:
        known = ", ".join(device.name for device in inventory.devices)
        raise UsageError(f"--devices: there is no {name!r}; this node has {known}")
    return found
