"""The plain sentence of evidence that each finding carries."""

from collections.abc import Iterable

from nccl_exporter.config.units import format_size
from nccl_exporter.diagnosis.suspicion import Suspicion
from nccl_exporter.model.findings import REASONS
from nccl_exporter.model.rates import unit_for

_MOST_NAMES = 3


def rail(device: str) -> str:
    return f"rail {device.removeprefix('gpu').removeprefix('cpu')}"


def listed(names: Iterable[str]) -> str:
    """Such as "a, b and c", or "a, b, c and 2 more"."""
    *first, last = names = sorted(names) or ["its partners"]
    if len(names) > _MOST_NAMES + 1:
        first, last = names[:_MOST_NAMES], f"{len(names) - _MOST_NAMES} more"
    return f"{', '.join(first)} and {last}" if first else last


def symptom(suspicion: Suspicion, other: str, both_ways: bool = False) -> str:
    """What this end does with `other`, such as "sends 11.9 GB/s to gpu-2, expected 46.8"."""
    end, value, expected = suspicion.end, suspicion.measured or 0.0, suspicion.expected or 0.0
    unit = unit_for(value, latency=True) if end.reason == "high_latency" else unit_for(expected)
    measured = unit.text(value)
    verb, towards = ("receives", "from") if end.inbound else ("sends", "to")
    if both_ways:
        verb, towards = "sends and receives", "with"
    rate = f"{verb} {measured} {towards} {other}"
    if end.op:
        rate = f"reaches {measured} in {end.op} of {format_size(end.size)} with {other}"
    return REASONS[end.reason].symptom.format(
        rate=rate,
        measured=measured,
        expected=unit.number(expected),
        verb=verb,
        towards=towards,
        other=other,
        during=f" in {end.op}" if end.op else "",
    )
