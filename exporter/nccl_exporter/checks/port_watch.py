"""Reads the watched RDMA ports, and remembers which have had a link and at what rate."""

import asyncio
from pathlib import Path

from nccl_exporter.checks.parts import WatchedPort
from nccl_exporter.checks.port_choice import PortChoice, cabled, choose
from nccl_exporter.checks.port_flaps import LINK_DOWNED
from nccl_exporter.checks.reads import Reads
from nccl_exporter.checks.table import CHECKS
from nccl_exporter.hardware import pci, ports
from nccl_exporter.hardware.ports import PortStatus
from nccl_exporter.model.checks import Nic, PcieLink


class PortWatch:
    def __init__(self, reads: Reads, linked: dict[str, tuple[str, float]]) -> None:
        self._reads = reads
        #: The PCI address and the best rate of each port that has had a link.
        self.linked = linked
        self.ports: dict[str, WatchedPort] = {}
        self._chosen: tuple[object, list[Nic]] = (None, [])

    async def read(self, choice: PortChoice, now: float, lent: bool, counters: bool) -> bool:
        """Renews `ports`, and says whether it could. With `lent`, a tenant may have some."""
        if (listed := await self._reads.get("the ports' list", self._list, choice)) is None:
            return False
        nics, gone = listed
        sysfs, get = choice.sysfs, self._reads.get
        answers = await asyncio.gather(
            *(get(nic.name, ports.read_status, sysfs, nic.name) for nic in nics)
        )
        statuses = {nic.name: status for nic, status in zip(nics, answers, strict=True)}
        for nic, status in zip(nics, answers, strict=True):
            if status and (status.active or status.waits_for_manager):
                best = max(status.gigabits, self.linked.get(nic.name, ("", 0.0))[1])
                self.linked[nic.name] = "" if status.virtual else nic.pci_address, best
        # A port that cannot be judged may well have a cable.
        unclear = {name for name, status in statuses.items() if not _judged(status, lent)}
        watched = [*cabled(nics, {*self.linked, *unclear}, choice.named), *gone]
        statuses |= dict.fromkeys((nic.name for nic in gone), PortStatus(off_bus=True))
        renewed = await asyncio.gather(
            *(
                self._renew(sysfs, nic, _judged(statuses[nic.name], lent), now, counters)
                for nic in watched
            )
        )
        self.ports = {port.info.name: port for port in renewed}
        return True

    def _list(self, choice: PortChoice) -> tuple[list[Nic], list[Nic]]:
        """The chosen ports, and those that have left the bus along with their card."""
        directories = ports.port_directories(choice.sysfs)
        if self._chosen[0] != (key := (choice, directories)):
            self._chosen = key, choose(choice, directories)
        # A card that is still on the bus may be in a tenant's namespace, or have another name.
        gone = [
            self.ports[name].info if name in self.ports else Nic(name, pci_address=address)
            for name, (address, _) in list(self.linked.items())
            if name not in directories and address and pci.is_on_bus(choice.sysfs, address) is False
        ]
        return self._chosen[1], gone

    async def _renew(
        self, sysfs: str, nic: Nic, status: PortStatus | None, now: float, counters: bool
    ) -> WatchedPort:
        port, name, get = self.ports.get(nic.name) or WatchedPort(nic), nic.name, self._reads.get
        active = bool(status and status.active)
        # A link that goes down or comes up makes errors, which say nothing more.
        files = [f for check in CHECKS.values() for f in check.files if active or f == LINK_DOWNED]
        files = files if status and counters else []
        device = Path(ports.directory(sysfs, name).parents[1], "device")
        link, values = await asyncio.gather(
            get(f"{name}'s PCIe link", pci.read_link, device),
            get(f"{name}'s counters", ports.read_counters, sysfs, name, nic.link_layer, files),
        )
        port.stayed_active = active and bool(port.status and port.status.active)
        port.info = nic._replace(gigabits=status.gigabits if status else 0, pcie=link or PcieLink())
        port.status, port.best_gigabits = status, self.linked.get(name, ("", 0.0))[1]
        port.counters.update(values or {}, now)
        return port


def _judged(status: PortStatus | None, lent: bool) -> PortStatus | None:
    """Returns None for a RoCE port that may read as down only because a tenant has it."""
    return None if status and (status.moved or (status.hidden and lent)) else status
