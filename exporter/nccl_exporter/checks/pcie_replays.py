"""Whether a GPU's PCIe link resends more packets than the bus's error rate allows."""

from collections.abc import Sequence
from math import ceil

from nccl_exporter.checks.counters import Limit
from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedGpu

#: DCGM's threshold: one bit in 1e12, which is this many a minute on a lane of Gen3.
_PER_LANE = 0.48


def check(gpu: WatchedGpu, _: Sequence[WatchedGpu]) -> Signal | None:
    if not gpu.health:
        return UNKNOWN
    if "pcie_replays" not in gpu.counters.known or not gpu.health.max_pcie_generation:
        return None
    lanes = gpu.info.pcie.max_width or 16
    limit = Limit(ceil(_PER_LANE * lanes * 2.0 ** (gpu.health.max_pcie_generation - 3)), 60)
    if excess := gpu.counters.excess("pcie_replays", limit):
        return Signal("bad", "pcie_replays", f"has errors on its PCIe link ({excess})")
    return GOOD
