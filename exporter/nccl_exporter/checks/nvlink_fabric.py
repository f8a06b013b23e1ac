"""Whether the fabric manager has taken the node's GPUs into their NVLink fabric."""

from collections.abc import Sequence

from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedGpu


def check(_: None, gpus: Sequence[WatchedGpu]) -> Signal | None:
    states = {gpu.info.name: gpu.health.fabric for gpu in gpus if gpu.health}
    if waiting := {name: state for name, state in states.items() if state not in ("", "ready")}:
        which = "its GPUs" if len(waiting) == len(gpus) else ", ".join(waiting)
        saw = f"has no NVLink fabric for {which} ({next(iter(waiting.values()))})"
        return Signal("bad", "fabric_not_ready", saw)
    if len(states) < len(gpus):
        return UNKNOWN
    return GOOD if any(states.values()) else None
