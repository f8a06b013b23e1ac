"""What a check is given to judge, and what it answers."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nccl_exporter.checks.counters import Counters
from nccl_exporter.hardware.nvml import GpuHealth
from nccl_exporter.hardware.ports import PortStatus
from nccl_exporter.model.checks import CheckCause, GpuInfo, Nic, Verdict


class Signal(NamedTuple):
    """What one check sees on one part just now. The fields are those of a `CheckResult`."""

    verdict: Verdict
    cause: CheckCause = ""
    saw: str = ""


GOOD, UNKNOWN = Signal("good"), Signal("unknown", saw="cannot be read")


@dataclass(slots=True)
class WatchedPort:
    info: Nic
    #: None if it could not be read in time, or if a tenant may have the port.
    status: PortStatus | None = None
    #: Whether it was active at this pass and at the one before.
    stayed_active: bool = False
    #: The highest rate that it has had.
    best_gigabits: float = 0.0
    counters: Counters = field(default_factory=Counters)


@dataclass(slots=True)
class WatchedGpu:
    info: GpuInfo
    #: None if sysfs does not tell.
    on_bus: bool | None = None
    #: None if NVML did not answer for it.
    health: GpuHealth | None = None
    #: NVML says that it has lost this GPU.
    lost: bool = False
    #: How often in a row its PCIe link was below its speed under load.
    slow_samples: int = 0
    #: The most NVLinks that it has had up.
    most_nvlinks: int = 0
    counters: Counters = field(default_factory=Counters)
