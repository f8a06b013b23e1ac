"""Finds that a whole class of series has slowed down on all nodes, as after a driver update.

Such a class is then judged by its new level, so that a fault on top of it still shows.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from nccl_exporter.diagnosis.peer_evidence import ClassReading, PeerEvidence
from nccl_exporter.diagnosis.sentences import symptom
from nccl_exporter.diagnosis.suspicion import CLEARING, Suspicion
from nccl_exporter.model.findings import Finding

#: Sessions with no node in common that must be slow, and how many of them outvote a normal one.
_QUORUM = 3
#: Shares of the usual speed that differ by less than this may have one cause.
ALIKE = 0.1


@dataclass(slots=True)
class FleetFault:
    #: One of the slow series, for its figures.
    sample: Suspicion
    #: The share of their usual speed that the class's series reach.
    depth: float
    #: Other nodes are as slow. Otherwise it rests on this node's change of software alone.
    agreed: bool
    good_run: int = 0


class Fleet:
    def __init__(self, node: str) -> None:
        self.node = node
        #: By class: how the sessions with the last two peers read, the latest last.
        self.recent: dict[str, tuple[ClassReading, ...]] = {}
        self.faults: dict[str, FleetFault] = {}

    def depths(self, partner: PeerEvidence) -> dict[str, float]:
        """By class, the level that a session with this partner is judged by, as a share."""
        own = {name: fault.depth for name, fault in self.faults.items()}
        return own | {name: min(depth, own.get(name, 1)) for name, depth in partner.depths.items()}

    def note(self, name: str, reading: ClassReading) -> None:
        others = [each for each in self.recent.get(name, ()) if each.peer != reading.peer]
        self.recent[name] = (*others[-1:], reading)
        if fault := self.faults.get(name):
            fault.good_run = fault.good_run + 1 if reading.share == 1 else 0
            if fault.good_run >= CLEARING:
                del self.faults[name]

    def slow_with_all(self, suspicion: Suspicion, peers: int, level: float) -> bool:
        """Whether the suspicion's whole class was slow in the latest sessions, with any peer."""
        name = suspicion.class_name
        own = self.recent.get(name, ())
        enough = suspicion.peer == self.node or len(own) >= min(2, peers)
        return bool(own) and enough and all(each.share < self._bar(name, level) for each in own)

    def _bar(self, name: str, level: float) -> float:
        """Halfway from the share `level` down to that of this node's latest session."""
        return (level + self.recent[name][-1].share) / 2

    def sessions(
        self, name: str, heard: Mapping[str, PeerEvidence], level: float, normal_since: float
    ) -> tuple[list[tuple[str, ClassReading]], list[tuple[str, ClassReading]]]:
        """The latest sessions of these nodes that were as slow as this node's, and the others."""
        known = [(node, each) for node, own in heard.items() for each in own.recent.get(name, ())]
        bar = self._bar(name, level)
        slow = [(node, each) for node, each in known if each.share < bar]
        return slow, [
            (n, each) for n, each in known if each.share >= bar and each.time > normal_since
        ]

    def is_agreed(
        self,
        suspicion: Suspicion,
        heard: Mapping[str, PeerEvidence],
        zones: Mapping[str, str],
        level: float,
        normal_since: float,
    ) -> bool:
        """Whether so many sessions are as slow that no node and no zone accounts for them."""
        name, within = suspicion.class_name, suspicion.peer == self.node
        bar = self._bar(name, level)
        if any(name in each.agreed and each.depths.get(name, 1) < bar for each in heard.values()):
            return True
        slow, normal = self.sessions(name, heard, level, normal_since)
        slow += [(self.node, each) for each in self.recent[name]]
        # One cause slows all alike and at once. Unrelated faults differ in depth and in age.
        share = self.recent[name][-1].share
        slow = [(n, e) for n, e in slow if abs(e.share - share) < ALIKE and e.time > normal_since]
        ends = [{node, each.peer} for node, each in slow]
        places = [{zones[node], each.peer_zone} for node, each in slow]
        if not slow:
            return False
        in_one_zone = not within and len(set(zones.values())) > 1 and set.intersection(*places)
        wanted = min(_QUORUM, len(zones) if within else len(zones) // 2)
        enough = _disjoint(ends) >= wanted and len(slow) >= _QUORUM * len(normal)
        # One slow node and one stray session must not pass for the fleet either.
        distinct = set(map(frozenset, ends))
        beside = min(sum(node not in each for each in distinct) for node in set.union(*ends))
        widespread = beside >= max(1, min(2, len(zones) - (1 if within else 2)))
        return enough and widespread and not in_one_zone

    def add(self, suspicion: Suspicion, agreed: bool) -> None:
        depth = self.recent[suspicion.class_name][-1].share
        self.faults[suspicion.class_name] = FleetFault(replace(suspicion), depth, agreed)

    def findings(self, change: str) -> list[Finding]:
        """`change` names the node's latest change of software, if that may be the cause."""
        for fault in self.faults.values():
            sample = fault.sample
            other = "its own devices" if sample.peer == self.node else "its partners"
            why = (
                "other nodes are as slow"
                if fault.agreed
                else "no node is normal with that software"
            )
            after = f", after its {change}" if change else ""
            part = Finding(
                self.node, "", "fleet", sample.end.reason, cause=change and "software_change"
            )
            sample.name(part, f"{self.node} {symptom(sample, other)}{after}; {why}")
        return [fault.sample.finding for fault in self.faults.values() if fault.sample.finding]


def _disjoint(groups: Iterable[set[str]]) -> int:
    """About how many of the groups can be chosen so that no two have a member in common."""
    taken: set[str] = set()
    count = 0
    for group in groups:
        if taken.isdisjoint(group):
            taken, count = taken | group, count + 1
    return count
