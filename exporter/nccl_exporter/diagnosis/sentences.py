"""The plain sentence of evidence that each finding carries."""

from nccl_exporter.config.units import format_size
from nccl_exporter.diagnosis.suspicion import Suspicion


def rail(device: str) -> str:
    return f"rail {device.removeprefix('gpu').removeprefix('cpu')}"


def figures(case: Suspicion) -> tuple[str, str]:
    """The measured value with its unit, and the expected one in the same unit."""
    measured, expected = case.measured or 0.0, case.expected or 0.0
    if case.lane.reason == "high_latency":
        scale, unit = (1e-3, "ms") if measured >= 1e-3 else (1e-6, "µs")
    else:
        scale, unit = (1e9, "GB/s") if expected >= 1e9 else (1e6, "MB/s")
    return f"{measured / scale:.3g} {unit}", f"{expected / scale:.3g}"


def symptom(case: Suspicion, other: str) -> str:
    """What this end does with `other`, such as "sends 11.9 GB/s to gpu-2, expected 46.8"."""
    lane = case.lane
    verb, towards = ("receives", "from") if lane.inbound else ("sends", "to")
    if lane.reason == "unreachable":
        return f"cannot complete a transfer with {other}"
    if lane.reason == "corrupt":
        during = f" in {lane.op}" if lane.op else ""
        return f"{verb} wrong data {towards} {other}{during}"
    measured, expected = figures(case)
    if lane.reason == "high_latency":
        return f"has a latency of {measured} with {other}, expected {expected}"
    if lane.op:
        what = f"{lane.op} of {format_size(lane.size)}"
        return f"reaches {measured} in {what} with {other}, expected {expected}"
    return f"{verb} {measured} {towards} {other}, expected {expected}"
