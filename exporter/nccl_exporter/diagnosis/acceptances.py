"""The parts that an operator has declared to be as intended, and what they are judged by now.

A slow part's readings are held against the level that was accepted, here and on its partners, so
a further drop is found like any other. Baselines learn nothing from them, so an acceptance can be
undone. What has no level, such as a port that is down, is hidden while it stays as it was.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import exp
from typing import Annotated, NamedTuple

from pydantic import Field

from nccl_exporter.diagnosis.failed_checks import FailedCheck
from nccl_exporter.diagnosis.log import Reading, Symptom
from nccl_exporter.diagnosis.ways import via_of
from nccl_exporter.model.findings import Finding, Part
from nccl_exporter.model.history import Event
from nccl_exporter.model.readings import Series, Via

#: The reasons that a level takes the place of.
LEVELLED = ("slow", "high_latency")
#: The fleet's speed is judged elsewhere. A finding under this share of the accepted one is new.
_FURTHER = 0.9


class Level(NamedTuple):
    """What some series read when they were accepted. An empty node stands for any other."""

    latency: bool
    src_node: str
    src_device: str
    dst_node: str
    dst_device: str
    op: str
    size: int
    value: Annotated[float, Field(ge=1e-12, le=1e18)]
    #: How it compared with the usual.
    share: Annotated[float, Field(gt=0, le=1)]
    via: Via = ""

    @classmethod
    def of(
        cls, reading: Reading, nodes: tuple[str, str], earlier: Sequence["Level"]
    ) -> list["Level"]:
        """Returns the levels of a slow reading, which may have been held against `earlier` ones."""
        symptom = reading.symptom or Symptom("slow")
        first, second = (nodes[0], reading.first_device), (nodes[1], reading.second_device)
        ways = {"first": [(*second, *first)], "second": [(*first, *second)]}
        ways["both"] = ways["first"] + ways["second"]
        slow, via, levels = symptom.reason == "slow", via_of(reading.traffic, *nodes), []
        for ends in ways["first" if reading.traffic == "host_copy" else symptom.receiver]:
            series = Series("bandwidth" if slow else "latency", "", *ends, op=symptom.op, via=via)
            before = min((each.share for each in earlier if each.covers(series)), default=1.0)
            figures = symptom.measured or 1.0, min(1.0, exp(-reading.loss) * before)
            levels.append(cls(not slow, *ends, symptom.op, symptom.size, *figures, via))
            # A slower link may also have a higher latency, of which there is no reading.
            levels += [cls(True, *ends, symptom.op, -1, *figures, via)] * slow
        return levels

    def concerns(self, node: str, peer: str) -> bool:
        """Whether a session of `node` with `peer`, which may be the same, goes through it."""
        ends = {self.src_node, self.dst_node}
        return ends == {node} or (peer != node and ends <= {node, peer, ""})

    def covers(self, series: Series) -> bool:
        """A collective has no ends of its own, and runs at the pace of its slowest link."""
        if self.latency != (series.quantity == "latency"):
            return False
        # A NIC's level holds with any other end, and so also with the node's own other rails.
        of_a_nic = not (self.via or (self.src_node and self.dst_node))
        if self.via != series.via and not (of_a_nic and series.via == "nic"):
            return False
        if not series.dst_device:
            return True
        between = not series.within
        ends = (self[1:3], series[2:4]), (self[3:5], series[4:6])
        # A host copy has no source.
        same = self.op == series.op or (series.quantity == "host_copy" and "host" in self.op)
        return same and all(a == b or (between and not a[0]) for a, b in ends)


@dataclass(frozen=True, slots=True)
class Acceptance:
    #: The part's finding as it stood, with `since` set to the time of the acceptance.
    finding: Finding
    #: The operator's own words.
    reason: str
    levels: tuple[Level, ...]
    #: The findings of probes that it hides, and the checks, as `check_state` gives them.
    hidden: tuple[Finding, ...]
    checks: tuple[tuple[str, str, str], ...]
    #: Its levels hold only for traffic that leaves the zone.
    uplink: bool = False

    def event(self) -> Event:
        return Event(self.finding.since, "accepted", self.finding, self.reason)

    def hides(self, finding: Finding) -> bool:
        return any(
            each == finding and each.cause == finding.cause and not _is_worse(finding, each)
            for each in self.hidden
        )


def _is_worse(finding: Finding, accepted: Finding) -> bool:
    if finding.reason not in LEVELLED or not (finding.measured and accepted.measured):
        return False
    ratio = finding.measured / accepted.measured
    return (ratio if finding.reason == "slow" else 1 / ratio) < _FURTHER


def check_state(check: FailedCheck) -> tuple[str, str, str]:
    """Returns its part, its cause and what it saw, without the counts that follow and vary."""
    return check.name, check.cause, re.split(r",| \(", check.saw)[0]


def lies_in(part: Part, node: str, device: str, peer: str, peer_device: str) -> bool:
    """Whether the traffic of `node`'s device with a peer, "" for any, goes through the part."""
    if part.component == "link":
        return (device, peer) == part[1:3] and (not device or peer_device == part.peer_device)
    if peer == node:
        ends = ("", device, peer_device)
        return part.component in ("node", "device", "fleet") and part.device in ends
    return not peer and part.device in ("", device)


def choose(findings: Iterable[Finding], device: str, peer: str) -> Sequence[Finding]:
    """Returns one finding of each part that the operator may mean. `device` may be a NIC's name."""
    named = [
        each
        for each in findings
        if device in ("", each.device, each.nic, each.nic.partition(":")[0])
        if peer in ("", each.peer_node)
    ]
    exact = [f for f in named if (bool(f.part.device), f.peer_node) == (bool(device), peer)]
    own = [each for each in exact if each.component in ("node", "device")]
    return list({each.part: each for each in reversed(own or exact or named)}.values())
