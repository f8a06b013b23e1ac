"""Whether a GPU is there and answers, as the kernel and as the driver see it."""

from collections.abc import Sequence

from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedGpu
from nccl_exporter.hardware.nvml_reader import GPU_IS_LOST

#: The code of a `Failure` for a GPU that NVML does not list at all.
UNLISTED = -1


def on_bus(gpu: WatchedGpu, _: Sequence[WatchedGpu]) -> Signal:
    if gpu.on_bus is None:
        return UNKNOWN
    return GOOD if gpu.on_bus else Signal("bad", "gpu_off_bus", "has left the PCI bus")


def not_lost(gpu: WatchedGpu, _: Sequence[WatchedGpu]) -> Signal:
    if gpu.absence and gpu.absence.code == GPU_IS_LOST:
        return Signal("bad", "gpu_off_bus", "is lost to the driver")
    return GOOD if gpu.health else UNKNOWN


def started(gpu: WatchedGpu, _: Sequence[WatchedGpu]) -> Signal:
    if gpu.absence and gpu.absence.code == UNLISTED and gpu.on_bus:
        return Signal("bad", "gpu_not_in_driver", "is on the PCI bus but not in the driver")
    return GOOD if gpu.health else UNKNOWN


def usable(gpu: WatchedGpu, _: Sequence[WatchedGpu]) -> Signal:
    if gpu.absence and gpu.absence.code not in (UNLISTED, GPU_IS_LOST):
        return Signal("bad", "gpu_needs_reset", f"fails its queries ({gpu.absence.error})")
    if not gpu.health:
        return UNKNOWN
    if gpu.health.recovery == "reboot":
        return Signal("bad", "gpu_needs_reboot", "cannot be used until the node is rebooted")
    if gpu.health.recovery:
        return Signal("bad", "gpu_needs_reset", "cannot be used until it is reset")
    return GOOD
