"""Finds which end of a bad link between nodes is at fault, with a third node as the witness.

This node names itself only when two partners are bad with it, and each of them has since been
normal with somebody else. The partners reason the same way, so no victim is named.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

from nccl_exporter.diagnosis.intra_node import MOST
from nccl_exporter.diagnosis.peer_evidence import NormalReading, PeerEvidence
from nccl_exporter.diagnosis.retest import Purpose, RetestRequest
from nccl_exporter.diagnosis.sentences import rail, symptom
from nccl_exporter.diagnosis.suspicion import LinkEnd, State, Suspicion
from nccl_exporter.model.findings import Finding

_WITNESSES = 2
#: Rounds for which a bad link waits for its witnesses before it is published as a link.
_PATIENCE = 2
#: Rounds after which a reading is too old to count for or against an end.
_HORIZON = 6
_NO_EVIDENCE = (PeerEvidence(), 0.0)


@dataclass(slots=True)
class LocatedFault:
    """An end at which this node, or its zone, is at fault. `suspicion` follows its readings."""

    suspicion: Suspicion
    zone: bool
    witnesses: int


@dataclass(slots=True)
class Localization:
    node: str
    zone: str
    interval: float
    #: The zone of each peer that this node works with.
    peers: Mapping[str, str] = field(default_factory=dict)
    located: dict[LinkEnd, LocatedFault] = field(default_factory=dict)
    #: Whether the cluster has a third node that could be a witness.
    has_third: bool = False
    #: When an end was clearly normal in a retest, and what it read, by peer.
    normal: dict[LinkEnd, dict[str, tuple[float, float]]] = field(default_factory=dict)
    #: Each peer's latest evidence, and when it came.
    evidence: dict[str, tuple[PeerEvidence, float]] = field(default_factory=dict)

    def move_to(self, zone: str) -> None:
        """Changes the zone, and drops the old zone's faults, which no reading could clear."""
        self.zone = zone
        self.located = {
            end: fault
            for end, fault in self.located.items()
            if not fault.zone or ((found := fault.suspicion.finding) and found.zone == zone)
        }

    def evidence_from(self, peer: str) -> PeerEvidence:
        return self.evidence.get(peer, _NO_EVIDENCE)[0]

    def outside(self, peer: str) -> bool:
        return bool(self.zone) and self.peers.get(peer, "") not in ("", self.zone)

    def other_zones(self) -> int:
        return len({self.peers[peer] for peer in self.peers if self.outside(peer)})

    def fault_for(self, end: LinkEnd, peer: str) -> LocatedFault | None:
        fault = self.located.get(end)
        return fault if fault and (not fault.zone or self.outside(peer)) else None

    def explained(self, link: Suspicion) -> bool:
        """Whether either end has located the fault. With two zones, both report the uplink."""
        theirs = self.evidence_from(link.peer)
        if self.fault_for(link.end, link.peer) or link.peer_end in theirs.own_faults:
            return True
        in_their_zone = link.peer_end in theirs.zone_faults
        return in_their_zone and self.outside(link.peer) and self.other_zones() > 1

    def _needs_outsider(self, peer: str) -> bool:
        """A link that leaves the zone is cleared only by another one that leaves it."""
        return self.outside(peer) and any(p != peer and self.outside(p) for p in self.peers)

    def _normal_at(self, end: LinkEnd, but: str, outside_only: bool, floor: float) -> float:
        """When the end last read at least `floor` with a peer other than `but`; 0 if never."""
        times = (
            time
            for peer, (time, value) in self.normal.get(end, {}).items()
            if peer != but and value >= floor and (not outside_only or self.outside(peer))
        )
        return max(times, default=0.0)

    def normal_readings(
        self, listener: str, links: Iterable[Suspicion], now: float
    ) -> Iterator[NormalReading]:
        floors = {link.end: link.witness_floor for link in links if link.peer == listener}
        outside_only = bool(self.normal) and self._needs_outsider(listener)
        for end in self.normal:
            if anywhere := self._normal_at(end, listener, False, floors.get(end, 0)):
                normal = self._normal_at(end, listener, outside_only, floors.get(end, 0))
                yield NormalReading(end, now - normal if normal else None, now - anywhere)

    def _peer_normal_at(self, link: Suspicion, anywhere: bool = False) -> float | None:
        theirs, heard = self.evidence.get(link.peer, _NO_EVIDENCE)
        peer_end = link.peer_end
        for each in theirs.normal_readings:
            age = each.anywhere if anywhere else each.normal
            if each.end == peer_end and age is not None and heard - age > link.since:
                return heard - age
        return None

    def _normal_inside(self, link: Suspicion) -> bool:
        return self._normal_at(link.end, link.peer, False, link.witness_floor) > link.since

    def _only_outside(self, links: list[Suspicion]) -> bool:
        return sum(map(self._normal_inside, links)) >= _WITNESSES

    def _two_zones(self, link: Suspicion) -> bool:
        """With two zones there is no third to be the witness, so a zone's own nodes must do."""
        theirs = self.evidence_from(link.peer)
        return self.other_zones() == theirs.other_zones == 1 and (
            link.peer_end in theirs.zone_faults or bool(self._peer_normal_at(link, anywhere=True))
        )

    def _tested_inside(self, links: list[Suspicion]) -> bool:
        """Bad only with outsiders may be the zone's uplink, unless there is no neighbour to ask."""
        inside = any(not self.outside(link.peer) for link in links)
        return inside or all(map(self.outside, self.peers))

    def locate(self, end: LinkEnd, links: list[Suspicion], now: float) -> bool:
        """Updates an end's bad links. Returns whether they put the fault in this node or zone."""
        for link in links:
            outside_only = self._needs_outsider(link.peer)
            normal = self._normal_at(end, link.peer, outside_only, link.witness_floor)
            if not link.own_normal_at and normal > link.since:
                link.own_normal_at = normal
            link.peer_normal_at = link.peer_normal_at or self._peer_normal_at(link)
        unexplained = {
            link.peer: link
            for link in links
            if link.state is State.CONFIRMED and not link.own_normal_at
            if link.last_bad > now - _HORIZON * self.interval
        }.values()
        own = [s for s in unexplained if s.peer_normal_at and not self._normal_inside(s)]
        zonal = [
            link
            for link in unexplained
            if self.outside(link.peer) and self._normal_inside(link)
            if link.peer_normal_at or self._two_zones(link)
        ]
        if len(own) >= _WITNESSES and self._tested_inside(own):
            self.located[end] = LocatedFault(replace(own[-1], finding=None), False, len(own))
        elif len(zonal) >= _WITNESSES and end not in self.located:
            self.located[end] = LocatedFault(replace(zonal[-1], finding=None), True, len(zonal))
        else:
            return False
        return True

    def retests(
        self, ends: Mapping[LinkEnd, list[Suspicion]], now: float
    ) -> Iterator[RetestRequest]:
        every = list(chain(*ends.values()))
        suspects = {link.peer for link in every}
        suspects |= {peer for peer, (theirs, _) in self.evidence.items() if theirs.own_faults}
        good = [peer for peer in self.peers if peer not in suspects]
        for link in sorted(every, key=lambda link: link.last_bad):
            if purpose := self._purpose_with_peer(link, now):
                yield RetestRequest.of(link, purpose, link.peer)
        waiting = [link for link in every if link.confirmed and not link.peer_normal_at]
        if waiting and self.has_third:
            awaited = tuple({link.peer: None for link in waiting})
            yield RetestRequest(Purpose.ASK, awaited, max(link.since for link in waiting))
        for links in ends.values():
            if doubted := [link for link in links if link.settled and not link.own_normal_at]:
                untested = [peer for peer in self.peers if all(s.peer != peer for s in links)]
                witnesses = self._witnesses(doubted, good) or self._witnesses(doubted, untested)
                enough = len(doubted) >= _WITNESSES and (
                    self._tested_inside(doubted) or self._only_outside(doubted)
                )
                if witnesses:
                    purpose = Purpose.SPARE_WITNESS if enough else Purpose.WITNESS
                    # All rails take part, or a slow node could pass for one slow rail.
                    request = RetestRequest.of(doubted[-1], purpose, *witnesses)
                    yield request._replace(devices=frozenset())
        for fault in self.located.values():
            peers = [p for p in good or self.peers if not fault.zone or self.outside(p)]
            if peers and not fault.suspicion.settled:
                yield RetestRequest.of(fault.suspicion, Purpose.CONFIRM, *peers)
            elif peers and fault.zone:
                yield RetestRequest.of(fault.suspicion, Purpose.RECHECK, *peers)

    def _purpose_with_peer(self, link: Suspicion, now: float) -> Purpose | None:
        if not link.settled:
            return Purpose.CONFIRM
        if not link.end.inbound:
            return None
        if link.confirmed and link.own_normal_at and link.peer_normal_at and not link.link_at_fault:
            return Purpose.CONFIRM
        # One that was too mild to confirm is rechecked too, as its next turn may be far off.
        return Purpose.RECHECK if now - link.last_bad > self.interval / 2 else None

    def _witnesses(self, doubted: list[Suspicion], peers: list[str]) -> list[str]:
        """Which of `peers` can tell most, given who is bad already."""
        outsiders = [peer for peer in peers if self.outside(peer)]
        neighbours = [peer for peer in peers if not self.outside(peer)]
        if not all(self.outside(link.peer) for link in doubted):
            return peers
        if len(doubted) >= _WITNESSES and neighbours and not self._only_outside(doubted):
            return neighbours
        bad_zones = {self.peers.get(link.peer) for link in doubted}
        elsewhere = [peer for peer in outsiders if self.peers[peer] not in bad_zones]
        if any(self._needs_outsider(link.peer) for link in doubted):
            return elsewhere or outsiders
        return neighbours

    def findings(self, links: list[Suspicion], rails: int, now: float) -> list[Finding]:
        for fault in self.located.values():
            # A daemon that starts paused has not counted its rails, and keeps the stored name.
            if fault.suspicion.settled and rails:
                self._name(fault, links, rails, now)
        found = [fault.suspicion.finding for fault in self.located.values()]
        return [each for each in (*found, *(self._link_finding(s, now) for s in links)) if each]

    def _name(self, fault: LocatedFault, links: list[Suspicion], rails: int, now: float) -> None:
        sample, end = fault.suspicion, fault.suspicion.end
        what = symptom(sample, f"each of {fault.witnesses} partners")
        why = "; those partners are normal with others"
        devices = {
            other.device
            for other, each in self.located.items()
            if other.reason == end.reason and other.device and not each.zone
        }
        if fault.zone:
            finding = Finding(self.node, self.zone, "zone", end.reason)
            where, why = "", f", all outside {self.zone}; inside the zone it is normal"
        elif not end.device or len(devices) >= MOST * rails:
            finding = Finding(self.node, self.zone, "node", end.reason)
            where = f" on {len(devices)} of {rails} rails" if end.device else ""
        else:
            undecided = any(
                link.end.reason == end.reason and link.end.device not in devices
                for link in links
                if not link.own_normal_at
            )
            if undecided and not sample.finding and now - sample.since < _PATIENCE * self.interval:
                return
            finding = Finding(self.node, self.zone, "nic", end.reason, end.device)
            where = f" {rail(end.device)}"
        sample.name(finding, f"{self.node}{where} {what}{why}")

    def _link_finding(self, link: Suspicion, now: float) -> Finding | None:
        end = link.end
        # A collective has no destination, so the first name publishes it.
        if link.confirmed_at is None or not (end.inbound if end.device else self.node < link.peer):
            return None
        waited = now - link.confirmed_at >= _PATIENCE * self.interval
        if link.link_at_fault:
            why = "both ends are normal with others"
        elif link.finding or (link.settled and (waited or not self.has_third)):
            why = self._doubt(link)
        else:
            return None
        source = link.peer_device if end.device else ""
        here, there = f"{self.node} {end.device}".strip(), f"{link.peer} {source}".strip()
        finding = Finding(
            self.node, self.zone, "link", end.reason, end.device, "", link.peer, source
        )
        link.name(finding, f"{here} {symptom(link, there)}; {why}")
        return link.finding

    def _doubt(self, link: Suspicion) -> str:
        """Says where to look. One normal end does not prove the other bad: it may be the link."""
        if bool(link.own_normal_at) == bool(link.peer_normal_at):
            return "no third node has shown which end is at fault"
        clear, other = (self.node, link.peer) if link.own_normal_at else (link.peer, self.node)
        zone = " and its zone's uplink" if self.outside(link.peer) else ""
        return f"{clear} is normal with others, so look first at {other}{zone}"

    def forget_old(self, now: float) -> None:
        recent = now - _HORIZON * self.interval
        self.normal = {
            end: kept
            for end, times in self.normal.items()
            if (kept := {peer: seen for peer, seen in times.items() if seen[0] > recent})
        }
