"""Whether a GPU's NVLinks have had to resend or to recover. DCGM allows neither."""

from collections.abc import Sequence

from nccl_exporter.checks.counters import Limit
from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedGpu


def check(gpu: WatchedGpu, _: Sequence[WatchedGpu]) -> Signal | None:
    if not gpu.health:
        return UNKNOWN
    limits = {name: Limit(0) for name in sorted(gpu.counters.known) if name.startswith("nvlink")}
    if excess := gpu.counters.first_excess(limits):
        return Signal("bad", "nvlink_errors", f"has errors on its NVLinks ({excess})")
    return GOOD if limits else None
