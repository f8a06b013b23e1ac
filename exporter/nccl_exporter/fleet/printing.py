"""Prints a report as a table, as JSON, or as the hostlist of the nodes to leave out or use."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from nccl_exporter.config.hostlist import fold, is_name
from nccl_exporter.fleet.report import FleetReport
from nccl_exporter.model.causes import ACTIONS, UNKNOWN
from nccl_exporter.model.findings import Finding
from nccl_exporter.system.printable import printable

FORMATS = ("table", "json", "exclude")


def render(report: FleetReport, format: str, now: float) -> str:
    """Returns the text to print, without its last newline. `now` is the Unix time.

    Besides `FORMATS` there is `best`, for the report's choice.
    """
    if format == "json":
        return json.dumps(report.as_json(), indent=2)
    if format == "exclude":
        return _exclude(report.left_out())
    if format == "best":
        return fold(report.best.nodes if report.best else ())
    sections = [[totals(report)]]
    for finding in report.culprits():
        title, *lines = finding_lines(finding, now)
        silent = finding.node in report.nodes and report.nodes[finding.node].last_known
        sections.append(
            [title + " (last known; the node no longer answers)" * bool(silent), *lines]
        )
    judged = [*report.named("degraded"), *report.named("healthy")]
    for title, lines in (
        ("Unknown:", list(_whys(report, report.named("unknown"), now))),
        (
            "Not measuring now:",
            list(_whys(report, [n for n in judged if report.nodes[n].why], now)),
        ),
        ("Accepted:", [_acceptance(each, now) for each in report.acceptances]),
    ):
        sections += [[title, *lines]] * bool(lines)
    if left_out := report.left_out():
        sections.append([f"Leave out: {hostlist(left_out)}"])
    if report.best:
        sections.append([best(report)])
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections)


def _exclude(names: list[str]) -> str:
    """The shell splits this text into sbatch's arguments, so an odd name must stay out of it."""
    for name in names:
        if not is_name(name):
            print(f"nccl-exporter: {name!r} is degraded, but fits no hostlist", file=sys.stderr)
    return fold(filter(is_name, names))


def hostlist(names: list[str]) -> str:
    odd = [repr(name) for name in names if not is_name(name)]
    return ",".join(filter(None, [fold(filter(is_name, names)), *odd]))


def totals(report: FleetReport) -> str:
    """Returns the headline."""
    counts = [(len(report.named(each)), each) for each in ("degraded", "unknown", "healthy")]
    parts = ", ".join(f"{count} {status}" for count, status in counts if count)
    total, faults = len(report.nodes), faults_between(report)
    parts += f", but {faults}" * bool(faults)
    text = f"{total} node{'s' * (total != 1)}: {parts}." if total else "No node is known."
    if report.not_asked:
        text += f" {report.not_asked} more were not asked; name them, or ask Prometheus."
    if report.warnings:
        return f"{text} Nodes and findings may be missing: {'; '.join(report.warnings)}"
    return text if report.findings else f"{text} No findings."


def faults_between(report: FleetReport) -> str:
    """Sums up the findings that the nodes' statuses do not show."""
    degraded = set(report.named("degraded"))
    faults = [f for f in report.culprits() if not (f.names_node and f.node in degraded)]
    more = f", and {len(faults) - 1} more" if faults[1:] else ""
    return f"a finding on {part(faults[0])} ({faults[0].reason}){more}" if faults else ""


def best(report: FleetReport) -> str:
    if not report.best:
        return ""
    if report.best.nodes:
        return f"Use: {hostlist(list(report.best.nodes))}"
    return f"Fewer than {report.best.wanted} nodes are healthy with no finding between them."


def finding_lines(finding: Finding, now: float) -> Iterator[str]:
    yield f"{part(finding)}: {finding.reason}"
    action = ACTIONS.get(finding.action, finding.action)
    for label, text in (
        ("seen", seen(finding)),
        ("since", finding.since and when(finding.since, now)),
        ("raised", finding.times_raised > 1 and f"{finding.times_raised} times in 30 days"),
        ("cause", finding.cause or UNKNOWN),
        ("action", action),
    ):
        if text:
            yield f"  {label:8}{text}"


def seen(finding: Finding) -> str:
    """Returns the evidence without its time and its action, which are shown apart."""
    evidence = finding.evidence.removesuffix(ACTIONS.get(finding.action, finding.action))
    return re.sub(r", since [\d-]+ [\d:]+ UTC", "", evidence).strip()


def part(finding: Finding) -> str:
    zone = f"zone {finding.zone}" if finding.zone else "no zone"
    match finding.component:
        case "fleet":
            return "the whole fleet"
        case "zone":
            return f"the uplink of {zone}"
        case "nvlink_domain":
            return f"the NVLink domain {finding.zone}"
        case "switch":
            return f"the switch of rail {finding.device} in {zone}"
        case "link":
            source = f"{finding.peer_node} {finding.peer_device}".strip()
            own = f"{finding.node} {finding.device}".strip()
            ends = f"from {source} to {own}" if finding.one_way else f"between {own} and {source}"
            return f"the link {ends}"
        case "node":
            return finding.node
        case _:
            devices = " ".join(dict.fromkeys(filter(None, [finding.device, finding.nic])))
            return f"{finding.node}, {finding.component} {devices}".strip()


def _whys(report: FleetReport, nodes: Iterable[str], now: float) -> Iterator[str]:
    alike: dict[tuple[str, bool], list[str]] = {}
    for name in nodes:
        node = report.nodes[name]
        why = _sentence(node.why) + "It was degraded before. " * (node.last_known == "degraded")
        alike.setdefault((why, bool(node.last_success)), []).append(name)
    for (why, _), names in alike.items():
        times = sorted(filter(None, (report.nodes[name].last_success for name in names)))
        ages = " to ".join(dict.fromkeys(_age(now - time) for time in times[-1:] + times[:1]))
        evidence = f"Last measured {ages} ago." if times else "No measurement is known."
        yield f"  {hostlist(names)}: {why}{evidence}"


def _sentence(text: str) -> str:
    return f"{text.removesuffix('.')}. " if text else ""


def _acceptance(acceptance: Mapping[str, Any], now: float) -> str:
    peer = acceptance.get("peer_node") and f"with {acceptance['peer_node']}"
    what = [acceptance.get("component"), acceptance.get("device"), peer]
    date = acceptance.get("time") and f"on {when(acceptance['time'], now)}"
    text = f"  {acceptance['node']}, {_words([*what, date])}"
    return f"{text}: {acceptance['reason']}" if acceptance.get("reason") else text


def _words(words: Iterable[Any]) -> str:
    return " ".join(filter(None, words))


def when(time: float, now: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC ({_age(now - time)} ago)"


def _age(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
