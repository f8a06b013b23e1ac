"""Notes a part's identity and counters at each event, so that they outlast a repair or a swap."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from nccl_exporter.model.checks import CheckReport, PcieLink
from nccl_exporter.model.hardware import Inventory
from nccl_exporter.model.history import Event, PartRecord

_MOST_RECORDS = 256


class PartLog:
    def __init__(self, records: Iterable[PartRecord], noted_until: float) -> None:
        self.records, self._noted_until = deque(records, _MOST_RECORDS), noted_until

    def note(self, events: Sequence[Event], parts: Callable[[], Iterable[PartRecord]]) -> None:
        """Takes the node's events, the oldest first, and notes the parts of those that are new."""
        if events and events[-1].time > self._noted_until:
            new = [each for each in events if each.time > self._noted_until]
            self._noted_until = events[-1].time
            for part in parts():
                times = {each.time for each in new if part.is_named_by(each.finding)}
                self.records += (part._replace(time=time) for time in sorted(times))


def describe_parts(
    report: CheckReport, counters: Mapping[str, Mapping[str, int]], inventory: Inventory, now: float
) -> list[PartRecord]:
    models = {device.name.partition(".")[0]: device.model for device in inventory.devices}
    gpus = [
        PartRecord(
            *(now, "gpu", gpu.name, (gpu.name,), models.get(gpu.name, ""), gpu.serial, gpu.uuid),
            *(gpu.pci_address, gpu.firmware, _link(gpu.pcie), dict(counters.get(gpu.name, {}))),
        )
        for gpu in report.gpus
    ]
    # Only root may read a NIC's serial, and its vendor knows it by its GUID or MAC.
    nics = [
        PartRecord(
            *(now, "port", nic.name, nic.gpus, nic.model, "", nic.address, nic.pci_address),
            *(nic.firmware, f"{nic.link_layer} at {nic.gigabits:g} Gb/s, {_link(nic.pcie)}"),
            {name.rpartition("/")[2]: value for name, value in counters.get(nic.name, {}).items()},
        )
        for nic in report.nics
    ]
    return gpus + nics


def _link(pcie: PcieLink) -> str:
    speed = f" at {pcie.speed:g} GT/s" if pcie.speed else ""
    return f"PCIe x{pcie.width} of {pcie.max_width}{speed}" if pcie.width else "PCIe unknown"
