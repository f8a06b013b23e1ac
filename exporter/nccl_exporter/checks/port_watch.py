"""Reads the RDMA ports that NCCL would use, and remembers them, so that one that goes is missed."""

import asyncio
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from nccl_exporter.checks.parts import WatchedPort
from nccl_exporter.checks.port_flaps import LINK_DOWNED
from nccl_exporter.checks.reads import Reads
from nccl_exporter.checks.table import CHECKS
from nccl_exporter.hardware import pci, ports
from nccl_exporter.hardware.layout import Layout, read_layout
from nccl_exporter.hardware.ports import PortStatus
from nccl_exporter.hardware.rails import Rails, find_rails
from nccl_exporter.hardware.sysfs import PCI_DEVICES, find
from nccl_exporter.model.checks import Nic, PcieLink


class PortChoice(NamedTuple):
    """All that decides which ports are watched, besides the hardware."""

    sysfs: str
    #: The PCI address of each GPU, by its index.
    gpus: Mapping[int, str]
    #: NCCL's variables.
    env: Mapping[str, str]
    #: Ports or whole devices that the config lists, or that probes have used.
    named: Collection[str]
    #: Whether the ports that NCCL would take are watched too.
    follow_nccl: bool


class PortWatch:
    def __init__(self, reads: Reads, linked: dict[str, tuple[str, float]]) -> None:
        self._reads = reads
        #: The PCI address and the best rate of each watched port that should have a link.
        self.linked = linked
        self.ports: dict[str, WatchedPort] = {}
        #: Every RDMA port that the node has or is missing, watched or not.
        self.known: set[str] = set()
        self._listing: tuple[object, dict[str, Nic], Layout] | None = None

    async def read(
        self, choice: PortChoice, now: float, lent: bool, counters: bool, virtual: bool
    ) -> bool:
        """Renews `ports`, and says whether it could. With `lent`, a tenant may have some."""
        if (listing := await self._reads.get("the ports' list", self._list, choice)) is None:
            return False
        listed, layout = listing
        gone = self._follow_names(listed)
        places = {}
        for nic, place in layout.ports.items():
            # A port that has lost its RDMA device keeps the name that it had.
            before = gone.pop(nic.pci_address, nic)
            places[nic._replace(name=before.name, address=before.address)] = place
        named = [nic for nic in listed.values() if _is_named(nic.name, choice.named)]
        nics = list(dict.fromkeys([*places, *named, *gone.values()]))
        self.known = {*listed, *(nic.name for nic in nics)}
        answers = await asyncio.gather(*(self._status(choice, n, listed, lent) for n in nics))
        statuses = dict(zip(nics, answers, strict=True))
        rates = {name: rate for name, (_, rate) in self.linked.items()}
        for nic, status in statuses.items():
            if status and status.has_link:
                rates[nic.name] = max(status.gigabits, rates.get(nic.name, 0))
        # A port that cannot be judged just now may well have a cable.
        unclear = {nic.name: 0.0 for nic, status in statuses.items() if not status}
        rails = find_rails(layout._replace(ports=places), unclear | rates)
        chosen = [*rails.cabled, *gone.values()] if choice.follow_nccl else []
        watched = [
            n for n in nics if n in chosen or _is_cabled_by_name(n, nics, choice.named, rates)
        ]
        self.linked = {
            nic.name: ("" if status and status.virtual else nic.pci_address, rates.get(nic.name, 0))
            for nic in watched
            if (status := statuses[nic]) or nic.name in rates
        }
        renewed = await asyncio.gather(
            *(
                self._renew(choice.sysfs, _in_rail(n, rails), statuses[n], now, counters, virtual)
                for n in watched
            )
        )
        self.ports = {port.info.name: port for port in renewed}
        return True

    def _list(self, choice: PortChoice) -> tuple[dict[str, Nic], Layout]:
        """Returns every RDMA port by its name, and the layout. Both change only with the bus."""
        sysfs, directories = choice.sysfs, ports.port_directories(choice.sysfs)
        key = choice[:3], directories, find(Path(sysfs, PCI_DEVICES), "*")
        if not self._listing or self._listing[0] != key:
            listed = {name: ports.describe(sysfs, name, at) for name, at in directories.items()}
            self._listing = key, listed, read_layout(sysfs, choice.gpus, choice.env)
        return self._listing[1:]

    def _follow_names(self, listed: Mapping[str, Nic]) -> dict[str, Nic]:
        """Keeps `linked` under today's names. Returns the ports that have gone, by address.

        The kernel numbers RDMA devices anew at each boot, so a name may pass to the next card.
        """
        names = {(nic.pci_address, name.rpartition(":")[2]): name for name, nic in listed.items()}
        addresses = {address for address, _ in self.linked.values()}
        linked, gone = {}, {}
        for name, (address, rate) in self.linked.items():
            number = "1" if name == address else name.rpartition(":")[2]
            present = address and names.get((address, number))
            # A VM that is started on another host has the same names at new addresses.
            if not present and name in listed and listed[name].pci_address not in addresses - {""}:
                present = name
            if present:
                linked[present] = address, rate
            elif address and not ports.has_device(address, listed.values()):
                before = self.ports[name].info if name in self.ports else Nic(name, (), address)
                gone[address] = before._replace(name=address) if name in listed else before
                linked[gone[address].name] = address, rate
        self.linked = linked
        return gone

    async def _status(
        self, choice: PortChoice, nic: Nic, listed: Collection[str], lent: bool
    ) -> PortStatus | None:
        """Returns None for a port that cannot be read, or that may be down on purpose."""
        get, sysfs = self._reads.get, choice.sysfs
        if nic.name not in listed:
            return await get(nic.name, ports.missing_status, sysfs, nic.pci_address, lent)
        status = await get(nic.name, ports.read_status, sysfs, nic.name)
        on_purpose = status and (status.turned_off or status.moved or (status.hidden and lent))
        return None if on_purpose else status

    async def _renew(
        self,
        sysfs: str,
        nic: Nic,
        status: PortStatus | None,
        now: float,
        counters: bool,
        virtual: bool,
    ) -> WatchedPort:
        port, name, get = self.ports.get(nic.name) or WatchedPort(nic), nic.name, self._reads.get
        active = bool(status and status.active)
        # A link that goes down or comes up makes errors, which say nothing more.
        files = [f for check in CHECKS.values() for f in check.files if active or f == LINK_DOWNED]
        files = files if status and counters else []
        device = Path(ports.directory(sysfs, name).parents[1], "device")
        path, values = await asyncio.gather(
            get(f"{name}'s PCIe link", pci.read_path, device, virtual),
            get(f"{name}'s counters", ports.read_counters, sysfs, name, nic.link_layer, files),
        )
        link, *uplinks = path or [PcieLink()]
        port.stayed_active = active and bool(port.status and port.status.active)
        gigabits = status.gigabits if status else 0
        port.info = nic._replace(gigabits=gigabits, pcie=link, uplinks=tuple(uplinks))
        port.status, port.best_gigabits = status, self.linked.get(name, ("", 0.0))[1]
        port.counters.update(values or {}, now)
        return port


def _in_rail(nic: Nic, rails: Rails) -> Nic:
    """A card that has left the bus keeps the GPUs that it had."""
    gpus = tuple(f"gpu{index}" for index, names in rails.of_gpu.items() if nic.name in names)
    return nic._replace(gpus=gpus or nic.gpus)


def _is_named(port: str, named: Collection[str]) -> bool:
    return port in named or port.partition(":")[0] in named


def _is_cabled_by_name(
    nic: Nic, nics: Collection[Nic], named: Collection[str], linked: Collection[str]
) -> bool:
    """Naming a port says that it has a cable. Naming a device of several ports does not."""
    device = nic.name.partition(":")[0]
    is_only_port = sum(other.name.partition(":")[0] == device for other in nics) == 1
    return nic.name in named or (device in named and (is_only_port or nic.name in linked))
