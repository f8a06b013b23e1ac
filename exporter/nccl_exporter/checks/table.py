"""The table of checks. A new check is one module here and one row."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, NamedTuple

from nccl_exporter.checks import (
    gpu_clocks,
    gpu_pcie_speed,
    gpu_present,
    nvlink_errors,
    nvlink_fabric,
    nvlink_state,
    pcie_link,
    pcie_replays,
    port_errors,
    port_flaps,
    port_rate,
    port_state,
)
from nccl_exporter.checks.parts import Signal
from nccl_exporter.model.checks import PartKind

Source = Literal["sysfs", "nvml"]


class Check(NamedTuple):
    reason: str
    part: PartKind
    source: Source
    #: Takes a part and all the parts of its kind; for the node, None and the GPUs. It reads
    #: nothing itself, and returns None where it does not apply.
    judge: Callable[[Any, Sequence[Any]], Signal | None]
    #: Errors come in bursts, so such a check must be quiet for longer to be good again.
    counts_errors: bool = False
    #: The signal is bad for a while when a GPU starts up, so it must be seen twice.
    transient: bool = False
    #: The signal is bad for a while after the machine's boot, as all transient ones are too.
    slow_to_start: bool = False
    #: The counters that it needs, as paths below a port's directory.
    files: Collection[str] = ()


#: The keys are stored with a bad result.
CHECKS = {
    "port_state": Check("port_down", "port", "sysfs", port_state.check, slow_to_start=True),
    "port_rate": Check("port_rate_low", "port", "sysfs", port_rate.check),
    "port_flaps": Check(
        *("port_flapping", "port", "sysfs", port_flaps.check),
        counts_errors=True,
        files=port_flaps.LIMITS,
    ),
    "port_errors": Check(
        *("port_errors", "port", "sysfs", port_errors.check),
        counts_errors=True,
        files=port_errors.PHYSICAL | port_errors.TRANSPORT,
    ),
    "nic_pcie": Check("pcie_degraded", "port", "sysfs", pcie_link.own_link),
    "nic_uplinks": Check("pcie_degraded", "port", "sysfs", pcie_link.uplinks),
    "gpu_pcie": Check("pcie_degraded", "gpu", "sysfs", pcie_link.own_link),
    "gpu_uplinks": Check("pcie_degraded", "gpu", "sysfs", pcie_link.uplinks),
    "gpu_on_bus": Check("gpu_missing", "gpu", "sysfs", gpu_present.on_bus),
    "gpu_in_driver": Check("gpu_missing", "gpu", "nvml", gpu_present.not_lost),
    "gpu_started": Check("gpu_missing", "gpu", "nvml", gpu_present.started, transient=True),
    "gpu_usable": Check("gpu_failed", "gpu", "nvml", gpu_present.usable, transient=True),
    "gpu_clocks": Check(
        *("gpu_throttled", "gpu", "nvml", gpu_clocks.check), counts_errors=True, transient=True
    ),
    "gpu_pcie_speed": Check("pcie_degraded", "gpu", "nvml", gpu_pcie_speed.check, transient=True),
    "pcie_replays": Check("pcie_degraded", "gpu", "nvml", pcie_replays.check, counts_errors=True),
    "nvlink_state": Check("nvlink_down", "gpu", "nvml", nvlink_state.check, transient=True),
    "nvlink_errors": Check("nvlink_errors", "gpu", "nvml", nvlink_errors.check, counts_errors=True),
    "nvlink_fabric": Check("nvlink_down", "node", "nvml", nvlink_fabric.is_ready, transient=True),
    "fabric_health": Check("nvlink_down", "gpu", "nvml", nvlink_fabric.is_sound, transient=True),
}
