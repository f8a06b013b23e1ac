"""The plain sentence of evidence that each finding carries."""

from collections.abc import Iterable

from nccl_exporter.config.units import format_size
from nccl_exporter.diagnosis.log import Symptom
from nccl_exporter.diagnosis.ways import WayPart
from nccl_exporter.model.findings import REASONS
from nccl_exporter.model.rates import unit_for

_MOST_NAMES = 3


def rail(device: str) -> str:
    return f"rail {device.removeprefix('gpu').removeprefix('cpu')}"


def listed(names: Iterable[str], word: str = "and") -> str:
    """Such as "a, b and c", or "a, b, c and 2 more"."""
    *first, last = names = sorted(names) or ["its partners"]
    if len(names) > _MOST_NAMES + 1:
        first, last = names[:_MOST_NAMES], f"{len(names) - _MOST_NAMES} more"
    return f"{', '.join(first)} {word} {last}" if first else last


def name_of(part: WayPart) -> str:
    """Such as "gpu-3 rail 2" or "the uplink of leaf-1"."""
    if part.kind == "link":
        return "the link"
    if part.in_node:
        return f"{part.owner} {rail(part.device) if part.kind == 'nic' else part.device}".strip()
    if part.kind == "software":
        return "the new software"
    if part.kind == "domain":
        return f"the NVLink domain {part.owner}"
    return f"the {part.kind} of {part.owner}" if part.owner else "the fabric"


def describe(symptom: Symptom, other: str, inbound: bool | None) -> str:
    """What an end does with `other`, such as "sends 11.9 GB/s to gpu-2, expected 46.8"."""
    value, expected = symptom.measured or 0.0, symptom.expected or 0.0
    unit = unit_for(value, latency=True) if symptom.reason == "high_latency" else unit_for(expected)
    measured = unit.text(value)
    verbs = {
        True: ("receives", "from"),
        False: ("sends", "to"),
        None: ("sends and receives", "with"),
    }
    verb, towards = verbs[inbound]
    rate = f"{verb} {measured} {towards} {other}"
    if symptom.op:
        rate = f"reaches {measured} in {symptom.op} of {format_size(symptom.size)} with {other}"
    return REASONS[symptom.reason].symptom.format(
        rate=rate,
        measured=measured,
        expected=unit.number(expected),
        verb=verb,
        towards=towards,
        other=other,
        during=f" in {symptom.op}" if symptom.op else "",
    )
