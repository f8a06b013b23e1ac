"""What a check is given to judge, and what it answers."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nccl_exporter.checks.counters import Counters
from nccl_exporter.hardware.nvml import Failure, GpuHealth
from nccl_exporter.hardware.ports import PortStatus
from nccl_exporter.model.checks import CheckCause, GpuInfo, Nic, PcieLink, Verdict


class Signal(NamedTuple):
    """What one check sees on one part just now. The fields are those of a `CheckResult`."""

    verdict: Verdict
    cause: CheckCause = ""
    saw: str = ""


GOOD, UNKNOWN = Signal("good"), Signal("unknown", saw="cannot be read")


@dataclass(slots=True)
class WatchedPort:
    info: Nic
    #: None if it could not be read in time, or if it may be down on purpose.
    status: PortStatus | None = None
    #: Whether it was active at this pass and at the one before.
    stayed_active: bool = False
    #: The highest rate that it has had.
    best_gigabits: float = 0.0
    #: Those of its uplinks that it speaks for: each has one card, and a GPU if it can.
    own_uplinks: tuple[PcieLink, ...] = ()
    counters: Counters = field(default_factory=Counters)

    @property
    def is_readable(self) -> bool:
        return self.status is not None and not self.status.missing


@dataclass(slots=True)
class WatchedGpu:
    info: GpuInfo
    #: None if sysfs does not tell.
    on_bus: bool | None = None
    #: None if NVML did not answer for it.
    health: GpuHealth | None = None
    #: Why NVML did not, where that is known to be this GPU's fault.
    absence: Failure | None = None
    #: A virtual machine has it, so nothing is known of it.
    passed_through: bool = False
    #: Its PCIe link has slowed down as an idle GPU's does, and may have narrowed too.
    saves_power: bool = False
    #: The highest PCIe generation that it has been seen at.
    best_generation: int = 0
    #: How often in a row its PCIe link was below its speed under load.
    slow_samples: int = 0
    #: The most NVLinks that it has had up.
    most_nvlinks: int = 0
    #: As in `WatchedPort`.
    own_uplinks: tuple[PcieLink, ...] = ()
    counters: Counters = field(default_factory=Counters)

    @property
    def waits_for_fabric(self) -> bool:
        return self.health is not None and self.health.fabric not in ("", "ready")
