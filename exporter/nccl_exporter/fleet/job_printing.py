"""A job's report as JSON, and as a screen of text."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter

from nccl_exporter.fleet.job_report import JobReport
from nccl_exporter.fleet.printing import finding_lines, hostlist, when
from nccl_exporter.model.jobs import Suspect
from nccl_exporter.model.rates import rate_text
from nccl_exporter.system.printable import printable

#: Of each kind, how many the text shows.
_SHOWN = 5


def as_json(report: JobReport) -> dict[str, Any]:
    return asdict(report) | {"slowest_links": [each._asdict() for each in report.slowest_links]}


def from_json(document: Mapping[str, Any]) -> JobReport:
    """Raises ValueError."""
    return TypeAdapter(JobReport).validate_python(document)


def as_text(report: JobReport, now: float) -> str:
    sections = [list(_head(report, now))]
    sections += [list(_suspect(each, now)) for each in report.suspects[-_SHOWN:]]
    sections += [list(finding_lines(each, now)) for each in report.findings[:_SHOWN]]
    if more := len(report.suspects[_SHOWN:]) + len(report.findings[_SHOWN:]):
        sections.append([f"{more} more are in --format json."])
    cleared = [
        f"  {_title(each)}, until {when(each.until or now, now)}"
        for each in report.cleared_suspects[-_SHOWN:]
    ]
    links = [
        f"  {rate_text(rate):>10}  {src} {src_device} to {dst} {dst_device}"
        for src, src_device, dst, dst_device, rate in report.slowest_links
    ]
    for title, lines in (
        ("Suspected earlier:", cleared),
        ("Slowest links, on the wire:", links),
        ("Not seen:", [f"  {sentence}" for sentence in report.unseen]),
    ):
        if lines:
            sections.append([title, *lines])
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections)


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'s' * (number != 1)}"


def _head(report: JobReport, now: float) -> Iterator[str]:
    if report.started is None:
        yield f"Job {report.id} is not known."
        return
    found = [_count(len(report.findings), "finding")]
    if any(node.profiled for node in report.nodes.values()):
        found.insert(0, _count(len(report.suspects), "suspect"))
    yield f"Job {report.id} {'has ended' if report.ended else 'is running'}: {', '.join(found)}."
    devices = sum(len(node.devices) for node in report.nodes.values())
    yield f"  nodes   {hostlist(list(report.nodes))}, with {_count(devices, 'device')}"
    if pods := [pod.partition("/")[2] for node in report.nodes.values() for pod in node.pods]:
        more = f", and {len(pods) - _SHOWN} more" if pods[_SHOWN:] else ""
        yield f"  pods    {', '.join(pods[:_SHOWN])}{more}"
    yield f"  started {when(report.started, now)}"
    if report.ended:
        yield f"  ended   {when(report.ended, now)}"


def _title(suspect: Suspect) -> str:
    place = " ".join(filter(None, (suspect.node, suspect.device, suspect.nic)))
    return f"{place}, rank {suspect.rank}: {suspect.reason}"


def _suspect(suspect: Suspect, now: float) -> Iterator[str]:
    yield f"Suspect {_title(suspect)}"
    yield f"  seen    {suspect.evidence}"
    yield f"  since   {when(suspect.since, now)}"
    if suspect.until:
        yield f"  until   {when(suspect.until, now)}"
