"""Whether a GPU is still there, as the kernel and as the driver see it."""

from collections.abc import Sequence

from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedGpu


def on_bus(gpu: WatchedGpu, _: Sequence[WatchedGpu]) -> Signal:
    if gpu.on_bus is None:
        return UNKNOWN
    return GOOD if gpu.on_bus else Signal("bad", "gpu_off_bus", "has left the PCI bus")


def in_driver(gpu: WatchedGpu, _: Sequence[WatchedGpu]) -> Signal:
    if gpu.lost:
        return Signal("bad", "gpu_off_bus", "is lost to the driver")
    return GOOD if gpu.health else UNKNOWN
