"""Decides which ranks this process starts, on which devices, and where they meet the others."""

import ipaddress
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import psutil

from nccl_exporter.bench import launchers
from nccl_exporter.bench.options import Launch
from nccl_exporter.errors import UsageError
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
        return [
            make_job(
                rank=rank,
                size=self.size,
                backend=self.backend,
                device=device,
                neighbours=self.neighbours,
                rendezvous=rendezvous,
                interface=given or chosen.get(variable) or self._interface(device, rendezvous),
                chosen={k: v for k, v in chosen.items() if not (given and k == variable)},
            )
            | {"device": device.name, "uuid": device.uuid, "shares_gpu": shares_gpu(device)}
            for rank, (device, given) in self.ranks.items()
        ]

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


def place(launch: Launch, inventory: Inventory, env: Mapping[str, str]) -> Placement:
    if inventory.problem:
        raise UsageError(f"{inventory.problem}; --backend gloo measures without GPUs")
    if absent := set(launch.interfaces) - psutil.net_if_stats().keys():
        known = ", ".join(sorted(psutil.net_if_stats()))
        raise UsageError(f"--interfaces: there is no {min(absent)!r}; this node has {known}")
    launched = launchers.detect(env) if launch.world_size is None else None
    if launched and launch.nproc not in (None, 1):
        raise UsageError(f"{launched.launcher} starts a process for each rank; leave out --nproc")
    first = launched.rank if launched else launch.starting_rank or 0
    devices = _devices(launch, inventory, first, bool(launched or launch.world_size))
    local = dict(enumerate(devices))
    if launched:
        index = launched.local_rank if launch.local_rank is None else launch.local_rank
        # A launcher that binds a GPU to each task leaves just that one visible.
        local = {index: devices[index % len(devices)]}
    size = launched.size if launched else launch.world_size or len(local)
    if first + len(local) > size:
        raise UsageError(
            f"{len(local)} rank(s) from --starting-rank {first} do not fit --world-size {size}"
        )
    interfaces = launch.interfaces or ("",)
    ranks = {
        rank: (device, interfaces[index % len(interfaces)])
        for rank, (index, device) in enumerate(local.items(), first)
    }
    if len(ranks) == size:
        return Placement(inventory.backend, size, ranks, devices, on_one_node=True)
    if not (master := launch.master_addr or launchers.master_address(env, launched)):
        raise UsageError("give the address of rank 0's node as --master-addr or $MASTER_ADDR")
    port = launch.master_port or launchers.master_port(env)
    agent_serves = env.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    store_exists = agent_serves and port == launchers.master_port(env)
    one_node = bool(launched and launched.on_one_node)
    return Placement(inventory.backend, size, ranks, devices, one_node, master, port, store_exists)


def _devices(launch: Launch, inventory: Inventory, first: int, joins: bool) -> tuple[Device, ...]:
    if len(set(launch.devices)) < len(launch.devices):
        raise UsageError("--devices names a device twice; --ranks-per-gpu shares a GPU")
    if inventory.backend == "gloo":
        if launch.ranks_per_gpu > 1:
            raise UsageError("--ranks-per-gpu needs a GPU; on gloo, use --nproc")
        count = launch.nproc or (1 if joins else 2)
        names = [f"cpu{name.removeprefix('cpu')}" for name in launch.devices]
        if wrong := [name[3:] for name in names if not name[3:].isdecimal()]:
            raise UsageError(f"--devices: there is no {wrong[0]!r}; gloo's are cpu0, cpu1, ...")
        devices = [Device(name) for name in names or (f"cpu{first + i}" for i in range(count))]
    else:
        devices = [d for name in launch.devices for d in _named(name, inventory)]
        devices = devices or list(inventory.devices)
    if launch.nproc and launch.nproc > len(devices):
        raise UsageError(
            f"--nproc is {launch.nproc}, but there are only {len(devices)} device(s); "
            "use --ranks-per-gpu to share GPUs, or --backend gloo"
        )
    return tuple(devices[: launch.nproc])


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
