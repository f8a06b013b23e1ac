"""One node's past findings and its parts, as `history` and `report` read and print them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlencode

from pydantic import TypeAdapter

from nccl_exporter.errors import UserError
from nccl_exporter.fleet import printing
from nccl_exporter.fleet.documents import read_finding
from nccl_exporter.model.findings import Finding
from nccl_exporter.model.history import Event, PartRecord
from nccl_exporter.model.rates import against
from nccl_exporter.system.client import Client
from nccl_exporter.system.printable import printable


class Episode(NamedTuple):
    """One finding, as it was raised or as it stands, and the event that ended it."""

    finding: Finding
    start: float
    end: Event | None


@dataclass(frozen=True, slots=True)
class NodeHistory:
    """`/api/v1/history`. Its times are Unix times."""

    node: str
    time: float
    status: str
    versions: Mapping[str, str]
    #: To its devices and software, lately.
    changes: Sequence[str]
    #: Those that stand.
    findings: Sequence[Finding]
    #: The newest comes first.
    events: Sequence[Event]
    #: As they are now, and as they were at the events.
    parts: Sequence[PartRecord]
    earlier_parts: Sequence[PartRecord]

    def episodes(self) -> list[Episode]:
        """Returns the newest first. An event that has dropped out of the history leaves a gap."""
        episodes: list[Episode] = []
        standing: dict[Finding, Event] = {}
        for event in reversed(self.events):
            finding = event.finding
            if event.kind == "raised":
                standing[finding] = event
            elif event.kind != "unaccepted":
                accepted = event.kind == "accepted"
                ended = [
                    f for f in standing if f == finding or (accepted and f.part == finding.part)
                ]
                raised = [standing.pop(each) for each in ended]
                episodes += (Episode(each.finding, each.time, event) for each in raised)
        for finding in self.findings:
            start = standing[finding].time if finding in standing else finding.since
            episodes.append(Episode(finding, start, None))
        return sorted(episodes, key=lambda each: -each.start)


def ask(client: Client, node: str) -> tuple[NodeHistory, dict[str, Any]]:
    """Returns the history of a node, or of the exporter's own, and the JSON that it came as."""
    document = client.request(
        "GET", f"/api/v1/history?{urlencode({'node': node}, errors='replace')}"
    )
    try:
        events = [(e["time"], e["event"], read_finding(e), e["note"]) for e in document["events"]]
        findings = list(map(read_finding, document["findings"]))
        fields = document | {"events": events, "findings": findings}
        return TypeAdapter(NodeHistory).validate_python(fields), document
    except (LookupError, TypeError, ValueError):
        raise UserError("the server's answer is not a node's history from this release") from None


def reading(finding: Finding) -> str:
    if finding.measured is None or finding.expected is None:
        return ""
    return against(finding.measured, finding.expected, finding.reason)


def event_lines(history: NodeHistory, events: Sequence[Event]) -> Iterator[str]:
    """Yields a line for each event, the oldest first."""
    for event in reversed(events):
        finding = event.finding
        details = printing.seen(finding) if event.kind == "raised" else reading(finding)
        what = "; ".join(filter(None, (finding.reason, details, event.note)))
        when = printing.when(event.time, history.time)
        yield printable(f"{when:33} {event.kind:10} {printing.part(finding)}: {what}")
