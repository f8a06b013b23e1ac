"""Whether a GPU's NVLinks have had to resend or to recover. DCGM allows neither."""

from collections.abc import Sequence

from nccl_exporter.checks.counters import Limit
from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedGpu

_LIMITS = {"nvlink_replays": Limit(0), "nvlink_recoveries": Limit(0)}


def check(gpu: WatchedGpu, _: Sequence[WatchedGpu]) -> Signal | None:
    if not gpu.health:
        return UNKNOWN
    if excess := gpu.counters.first_excess(_LIMITS):
        return Signal("bad", "nvlink_errors", f"has errors on its NVLinks ({excess})")
    return GOOD if gpu.counters.known & _LIMITS.keys() else None
