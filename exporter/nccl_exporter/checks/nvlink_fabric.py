"""Whether the fabric manager has taken the GPUs into their NVLink fabric, and that is sound."""

from collections.abc import Sequence

from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedGpu


def is_ready(_: None, gpus: Sequence[WatchedGpu]) -> Signal | None:
    if waiting := [gpu for gpu in gpus if gpu.waits_for_fabric]:
        # A GPU that no tenant's partition has yet waits just like one whose manager has failed.
        # An acceptance leaves out what stands in brackets, and so holds for any partition.
        state = min(gpu.health.fabric for gpu in waiting if gpu.health)
        names = ", ".join(gpu.info.name for gpu in waiting)
        return Signal("bad", "fabric_not_ready", f"has an NVLink fabric that is {state} ({names})")
    states = [gpu.health.fabric for gpu in gpus if gpu.health]
    if not states:
        return UNKNOWN
    return GOOD if any(states) else None


def is_sound(gpu: WatchedGpu, _: Sequence[WatchedGpu]) -> Signal | None:
    if not gpu.health or gpu.waits_for_fabric:
        return UNKNOWN
    if faults := gpu.health.fabric_faults:
        return Signal("bad", "fabric_unhealthy", f"has {' and '.join(faults)} in its NVLink fabric")
    return GOOD if gpu.health.fabric else None
