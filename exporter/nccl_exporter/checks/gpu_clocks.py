"""Whether the hardware has slowed a GPU's clocks. A power cap or idling is the driver's doing."""

from collections.abc import Sequence

from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedGpu


def check(gpu: WatchedGpu, _: Sequence[WatchedGpu]) -> Signal:
    if not gpu.health:
        return UNKNOWN
    if reasons := gpu.health.slowdowns:
        return Signal("bad", "clock_slowdown", f"has its clocks slowed by {reasons[0]}")
    return GOOD
