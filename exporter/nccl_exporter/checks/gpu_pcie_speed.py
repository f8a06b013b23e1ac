"""Whether a GPU's PCIe link is at full speed under load. An idle GPU lowers it to save power."""

from collections.abc import Sequence

from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedGpu

_LOADED_PERCENT = 50


def check(gpu: WatchedGpu, _: Sequence[WatchedGpu]) -> Signal:
    if not (health := gpu.health):
        return UNKNOWN
    now, best = health.pcie_generation, health.max_pcie_generation
    # Idling neither confirms one slow sample, nor clears two.
    if 0 < now < best and health.load >= _LOADED_PERCENT:
        gpu.slow_samples += 1
    elif now == best or gpu.slow_samples < 2:
        gpu.slow_samples = 0
    if gpu.slow_samples:
        return Signal("bad", "pcie_speed", f"has a PCIe link that stays below Gen{best} under load")
    return GOOD
