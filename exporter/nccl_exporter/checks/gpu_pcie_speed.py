"""Whether a GPU's PCIe link is at full speed under load. An idle GPU lowers it to save power."""

from collections.abc import Sequence
from math import inf
from statistics import median_high

from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedGpu

_LOADED_PERCENT = 50
#: GT/s, from Gen1 on.
_SPEEDS = (2.5, 5, 8, 16, 32, 64, 128)


def check(gpu: WatchedGpu, gpus: Sequence[WatchedGpu]) -> Signal:
    if not (health := gpu.health):
        return UNKNOWN
    now, best = health.pcie_generation, min(health.max_pcie_generation, _expected(gpu, gpus))
    # Idling neither confirms one slow sample, nor clears two.
    if 0 < now < best and health.load >= _LOADED_PERCENT:
        gpu.slow_samples += 1
    elif now >= best or gpu.slow_samples < 2:
        gpu.slow_samples = 0
    if gpu.slow_samples:
        return Signal("bad", "pcie_speed", f"has a PCIe link that stays below Gen{best} under load")
    return GOOD


def _expected(gpu: WatchedGpu, gpus: Sequence[WatchedGpu]) -> int:
    """A VM may hide a slot that is slower than its card. Then what its like have reached counts."""
    link = gpu.info.pcie
    if link.slot_known:
        return sum(speed <= (link.max_speed or inf) for speed in _SPEEDS)
    like = (each for each in gpus if each.info.pcie.max_speed == link.max_speed)
    return max(gpu.best_generation, median_high(each.best_generation for each in like))
