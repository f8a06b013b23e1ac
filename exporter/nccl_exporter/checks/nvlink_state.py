"""Whether a GPU has as many NVLinks up as it had before, and as the others of its model have."""

from collections.abc import Sequence
from statistics import median_high

from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedGpu


def check(gpu: WatchedGpu, gpus: Sequence[WatchedGpu]) -> Signal | None:
    # A GPU's links are trained as it joins its fabric.
    if not gpu.health or gpu.health.nvlinks is None or gpu.waits_for_fabric:
        return UNKNOWN
    # MIG turns NVLink off.
    if gpu.health.mig:
        return None
    up, expected = gpu.health.nvlinks, _expected(gpu, gpus)
    if up >= expected:
        return GOOD if expected else None
    # A link between two GPUs is down at both ends, so a GPU that is cut off accounts for the rest.
    if up and "switch" not in gpu.health.nvlink_ends and any(_is_cut_off(e, gpus) for e in gpus):
        return UNKNOWN
    return Signal("bad", "nvlink_inactive", f"has {up} of its {expected} NVLinks up")


def _is_cut_off(gpu: WatchedGpu, gpus: Sequence[WatchedGpu]) -> bool:
    if gpu.health is None:
        return bool(gpu.absence) or gpu.on_bus is False or gpu.passed_through
    return gpu.health.nvlinks == 0 and _expected(gpu, gpus) > 0


def _expected(gpu: WatchedGpu, gpus: Sequence[WatchedGpu]) -> int:
    model = gpu.health and gpu.health.model
    like = [e.health for e in gpus if e.health and e.health.model == model and not e.health.mig]
    # PCIe cards are bridged in pairs, and one without a bridge has its links down for good.
    on_one_board = any("switch" in e.nvlink_ends or len(e.nvlink_ends) > 1 for e in like)
    return max(gpu.most_nvlinks, median_high(e.nvlinks or 0 for e in like) if on_one_board else 0)
