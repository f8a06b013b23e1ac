"""Separates the two ends of a bad link between nodes, with a third node as the witness.

This node blames itself only when two partners are bad with it, and each of them has since been
normal with somebody else. The partners reason the same way, so the victims stay clear.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

from nccl_exporter.diagnosis.intra_node import MOST
from nccl_exporter.diagnosis.peer_evidence import NormalReading, Summary
from nccl_exporter.diagnosis.sentences import rail, symptom
from nccl_exporter.diagnosis.suspicion import (
    CLEARING,
    CONFIRMING,
    LinkEnd,
    RetestRequest,
    Suspicion,
)
from nccl_exporter.model.findings import Finding

_WITNESSES = 2
#: Rounds for which a bad link waits for its witnesses before it is published as a link.
_PATIENCE = 2
#: Rounds after which a reading is too old to convict or to clear.
_HORIZON = 6
_NO_NEWS = (Summary(), 0.0)


@dataclass(slots=True)
class LocatedFault:
    """A lane on which this node, or its zone, is at fault. `case` follows the lane's readings."""

    case: Suspicion
    zone: bool
    witnesses: int


@dataclass(slots=True)
class Localization:
    node: str
    zone: str
    interval: float
    #: The zone of each peer that this node works with.
    peers: Mapping[str, str] = field(default_factory=dict)
    blames: dict[LinkEnd, LocatedFault] = field(default_factory=dict)
    #: Whether the cluster has a third node that could be a witness.
    has_third: bool = False
    #: When a lane was clearly normal in a retest, and what it read, by peer.
    normal: dict[LinkEnd, dict[str, tuple[float, float]]] = field(default_factory=dict)
    #: Each peer's latest summary, and when it came.
    news: dict[str, tuple[Summary, float]] = field(default_factory=dict)

    def move_to(self, zone: str) -> None:
        """A zone's fault stays behind, where no reading of this node could clear it."""
        self.zone = zone
        self.blames = {
            lane: blame
            for lane, blame in self.blames.items()
            if not blame.zone or (blame.case.finding and blame.case.finding.zone == zone)
        }

    def news_from(self, peer: str) -> Summary:
        return self.news.get(peer, _NO_NEWS)[0]

    def outside(self, peer: str) -> bool:
        return bool(self.zone) and self.peers.get(peer, "") not in ("", self.zone)

    def other_zones(self) -> int:
        return len({self.peers[peer] for peer in self.peers if self.outside(peer)})

    def blame_for(self, lane: LinkEnd, peer: str) -> LocatedFault | None:
        blame = self.blames.get(lane)
        return blame if blame and (not blame.zone or self.outside(peer)) else None

    def explained(self, case: Suspicion) -> bool:
        """Whether the peer has taken the blame. Two zones cannot be told apart, so both take it."""
        summary = self.news_from(case.peer)
        return case.mirror in summary.own_faults or (
            case.mirror in summary.zone_faults
            and self.outside(case.peer)
            and self.other_zones() > 1
        )

    def _needs_outsider(self, peer: str) -> bool:
        """A link that leaves the zone is cleared only by another one that leaves it."""
        return self.outside(peer) and any(p != peer and self.outside(p) for p in self.peers)

    def _normal_at(self, lane: LinkEnd, but: str, outside_only: bool, bar: float) -> float | None:
        return max(
            (
                time
                for peer, (time, value) in self.normal.get(lane, {}).items()
                if peer != but and value >= bar and (not outside_only or self.outside(peer))
            ),
            default=None,
        )

    def testimony(
        self, listener: str, cases: Iterable[Suspicion], now: float
    ) -> tuple[NormalReading, ...]:
        bars = {case.lane: case.bar for case in cases if case.peer == listener}
        outside_only = bool(self.normal) and self._needs_outsider(listener)
        found = []
        for lane in self.normal:
            anywhere = self._normal_at(lane, listener, False, bars.get(lane, 0))
            if anywhere is not None:
                normal = self._normal_at(lane, listener, outside_only, bars.get(lane, 0))
                age = None if normal is None else now - normal
                found.append(NormalReading(lane, age, now - anywhere))
        return tuple(found)

    def _vouched_at(self, case: Suspicion, anywhere: bool = False) -> float | None:
        summary, heard = self.news.get(case.peer, _NO_NEWS)
        mirror = case.mirror
        for each in summary.testimony:
            age = each.anywhere if anywhere else each.normal
            if each.lane == mirror and age is not None and heard - age > case.since:
                return heard - age
        return None

    def _normal_inside(self, case: Suspicion) -> bool:
        return (self._normal_at(case.lane, case.peer, False, case.bar) or 0) > case.since

    def _only_outside(self, cases: list[Suspicion]) -> bool:
        return sum(map(self._normal_inside, cases)) >= _WITNESSES

    def _two_zones(self, case: Suspicion) -> bool:
        """With two zones there is no third to vouch for either, so a zone's own nodes must do."""
        summary = self.news_from(case.peer)
        return self.other_zones() == summary.other_zones == 1 and (
            case.mirror in summary.zone_faults or self._vouched_at(case, anywhere=True) is not None
        )

    def _accusers(self, cases: list[Suspicion], now: float) -> list[Suspicion]:
        """One case for each peer with which this end is bad and has not been cleared."""
        recent = now - _HORIZON * self.interval
        return list(
            {
                case.peer: case
                for case in cases
                if case.confirmed and case.settled and not case.cleared_at
                if case.last_bad > recent
            }.values()
        )

    def _tested_inside(self, cases: list[Suspicion]) -> bool:
        """Bad only with outsiders may be the zone's uplink, unless there is no neighbour to ask."""
        return any(not self.outside(case.peer) for case in cases) or all(
            self.outside(peer) for peer in self.peers
        )

    def weigh(self, lane: LinkEnd, cases: list[Suspicion], now: float) -> bool:
        """Brings a lane's cases up to date, and says whether they convict this node or its zone."""
        for case in cases:
            normal = self._normal_at(lane, case.peer, self._needs_outsider(case.peer), case.bar)
            if not case.cleared_at and normal is not None and normal > case.since:
                case.cleared_at = normal
            case.vouched_at = case.vouched_at or self._vouched_at(case)
        accusers = self._accusers(cases, now)
        own = [case for case in accusers if case.vouched_at and not self._normal_inside(case)]
        zonal = [
            case
            for case in accusers
            if self.outside(case.peer) and self._normal_inside(case)
            if case.vouched_at or self._two_zones(case)
        ]
        if len(own) >= _WITNESSES and self._tested_inside(own):
            self.blames[lane] = LocatedFault(replace(own[-1], finding=None), False, len(own))
        elif len(zonal) >= _WITNESSES and lane not in self.blames:
            self.blames[lane] = LocatedFault(replace(zonal[-1], finding=None), True, len(zonal))
        else:
            return False
        return True

    def errands(
        self, by_lane: Mapping[LinkEnd, list[Suspicion]], now: float
    ) -> Iterator[RetestRequest]:
        suspects = {case.peer for cases in by_lane.values() for case in cases}
        suspects |= {peer for peer, (summary, _) in self.news.items() if summary.own_faults}
        good = [peer for peer in self.peers if peer not in suspects]
        for case in sorted(chain(*by_lane.values()), key=lambda case: case.last_bad):
            yield from self._errands_with_peer(case, now)
        waiting = [c for c in chain(*by_lane.values()) if c.confirmed and not c.vouched_at]
        if waiting and self.has_third:
            awaited = tuple({case.peer: None for case in waiting})
            yield RetestRequest(
                "news", awaited, frozenset(), frozenset(), 0, max(c.since for c in waiting)
            )
        for cases in by_lane.values():
            doubted = [case for case in cases if case.settled and not case.cleared_at]
            if doubted:
                tested = {case.peer for case in cases}
                untested = [peer for peer in self.peers if peer not in tested]
                witnesses = self._witnesses(doubted, good) or self._witnesses(doubted, untested)
                if witnesses:
                    enough = len(doubted) >= _WITNESSES and (
                        self._tested_inside(doubted) or self._only_outside(doubted)
                    )
                    errand = _errand(
                        "spare witness" if enough else "witness", witnesses, doubted[-1]
                    )
                    # All rails take part, or a slow node could pass for one slow rail.
                    yield errand._replace(devices=frozenset())
        for blame in self.blames.values():
            peers = tuple(p for p in good or self.peers if not blame.zone or self.outside(p))
            if peers and not blame.case.settled:
                yield _errand("confirm recovery", peers, blame.case)
            elif peers and blame.zone:
                yield _errand("recheck", peers, blame.case, repeats=1)

    def _errands_with_peer(self, case: Suspicion, now: float) -> Iterator[RetestRequest]:
        peer = (case.peer,)
        if not case.settled:
            yield _errand("confirm", peer, case, CLEARING)
        elif case.lane.inbound:
            # One that was too mild to confirm is rechecked too, as its next turn may be far off.
            if case.confirmed and case.cleared_at and case.vouched_at and not case.separated:
                yield _errand("confirm", peer, case, CLEARING)
            elif now - case.last_bad > self.interval / 2:
                yield _errand("recheck", peer, case, repeats=1)

    def _witnesses(self, doubted: list[Suspicion], peers: list[str]) -> tuple[str, ...]:
        """Which of `peers` can tell most, given who is bad already."""
        outsiders = [peer for peer in peers if self.outside(peer)]
        neighbours = [peer for peer in peers if not self.outside(peer)]
        if not all(self.outside(case.peer) for case in doubted):
            return tuple(peers)
        if len(doubted) >= _WITNESSES and neighbours and not self._only_outside(doubted):
            return tuple(neighbours)
        bad_zones = {self.peers.get(case.peer) for case in doubted}
        elsewhere = [peer for peer in outsiders if self.peers[peer] not in bad_zones]
        if any(self._needs_outsider(case.peer) for case in doubted):
            return tuple(elsewhere or outsiders)
        return tuple(neighbours)

    def findings(self, cases: list[Suspicion], rails: int, now: float) -> list[Finding]:
        steady = [blame for blame in self.blames.values() if blame.case.settled]
        for blame in steady:
            self._name(blame, cases, rails, now)
        found = [blame.case.finding for blame in self.blames.values() if blame.case.finding]
        return found + [link for case in cases if (link := self._link_finding(case, now))]

    def _name(self, blame: LocatedFault, cases: list[Suspicion], rails: int, now: float) -> None:
        case, lane = blame.case, blame.case.lane
        what = symptom(case, f"each of {blame.witnesses} partners")
        devices = {
            other.device
            for other, each in self.blames.items()
            if other.reason == lane.reason and other.device and not each.zone
        }
        if blame.zone:
            finding = Finding(self.node, self.zone, "zone", lane.reason)
            evidence = f"{self.node} {what}, all outside {self.zone}; inside the zone it is normal"
        elif not lane.device or len(devices) >= MOST * rails:
            finding = Finding(self.node, self.zone, "node", lane.reason)
            where = f" on {len(devices)} of {rails} rails" if lane.device else ""
            evidence = f"{self.node}{where} {what}; those partners are normal with others"
        else:
            undecided = any(
                other.lane.reason == lane.reason and other.lane.device not in devices
                for other in cases
                if not other.cleared_at
            )
            if undecided and not case.finding and now - case.since < _PATIENCE * self.interval:
                return
            finding = Finding(self.node, self.zone, "nic", lane.reason, lane.device)
            evidence = (
                f"{self.node} {rail(lane.device)} {what}; those partners are normal with others"
            )
        case.finding = replace(
            finding, measured=case.measured, expected=case.expected, evidence=evidence
        )

    def _link_finding(self, case: Suspicion, now: float) -> Finding | None:
        lane = case.lane
        # A collective has no destination, so the first name publishes it.
        if case.confirmed_at is None or not (
            lane.inbound if lane.device else self.node < case.peer
        ):
            return None
        waited = now - case.confirmed_at >= _PATIENCE * self.interval
        if case.separated:
            why = "both ends are normal with others"
        elif case.finding or (case.settled and (waited or not self.has_third)):
            why = self._doubt(case)
        else:
            return None
        source = case.peer_device if lane.device else ""
        here, there = f"{self.node} {lane.device}".strip(), f"{case.peer} {source}".strip()
        case.finding = Finding(
            *(self.node, self.zone, "link", lane.reason, lane.device, "", case.peer, source),
            measured=case.measured,
            expected=case.expected,
            evidence=f"{here} {symptom(case, there)}; {why}",
        )
        return case.finding

    def _doubt(self, case: Suspicion) -> str:
        """One end being normal with others does not convict the other: it may be the link."""
        if bool(case.cleared_at) == bool(case.vouched_at):
            return "no third node has shown which end is at fault"
        clear, other = (self.node, case.peer) if case.cleared_at else (case.peer, self.node)
        zone = " and its zone's uplink" if self.outside(case.peer) else ""
        return f"{clear} is normal with others, so look first at {other}{zone}"

    def forget_old(self, now: float) -> None:
        recent = now - _HORIZON * self.interval
        self.normal = {
            lane: kept
            for lane, times in self.normal.items()
            if (kept := {peer: seen for peer, seen in times.items() if seen[0] > recent})
        }


def _errand(
    purpose: str, peers: tuple[str, ...], case: Suspicion, repeats: int = CONFIRMING
) -> RetestRequest:
    devices = frozenset([case.lane.device, case.peer_device] if case.lane.device else [])
    purpose = purpose if devices else f"{purpose} collective"
    return RetestRequest(purpose, peers, devices, frozenset([case.probe]), repeats, case.since)
