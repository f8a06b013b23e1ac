"""Finds the smallest part that accounts for the bad links at one of this node's ends.

Each link's peer is asked how it fares with third nodes:

| this end is bad with | and they are, with others | and this end is | the part      |
|----------------------|---------------------------|-----------------|---------------|
| two peers            | normal                    | never normal    | this node's   |
| two outsiders        | normal                    | normal inside   | the uplink    |
| two neighbours       | bad too                   | never normal    | their switch  |

The peers reason the same way, so no victim is named.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import Literal

from nccl_exporter.diagnosis.peer_evidence import NormalReading, PeerEvidence
from nccl_exporter.diagnosis.suspicion import LinkEnd, State, Suspicion

WITNESSES = 2
#: Rounds after which a reading is too old to count. A busy node's next gap may be hours away.
_HORIZON = 96
#: Rounds for which a reading shows that a slow uplink is neither this node nor another zone.
_UPLINK_ROUNDS = 6
_NO_EVIDENCE = PeerEvidence()

Location = Literal["own", "switch", "zone"]


@dataclass(slots=True)
class LocatedFault:
    """An end whose fault has been put in a part. `suspicion` follows the end's readings."""

    suspicion: Suspicion
    part: Location
    #: The peers that it was bad with, and whether all of their links may cross an uplink.
    peers: tuple[str, ...]
    exposed: bool = False
    #: When a zone's fault last showed with a second zone, or with peers that are normal elsewhere.
    own_zone_at: float = -inf


@dataclass(slots=True)
class Localization:
    node: str
    zone: str
    interval: float
    #: The zone of each peer that this node works with.
    peers: Mapping[str, str] = field(default_factory=dict)
    #: Whether the cluster is known to have several zones, and a third node to be a witness.
    zoned: bool = False
    has_third: bool = False
    #: When a search for a witness last found nobody free.
    no_witness_at: float = 0.0
    #: The devices on whose rails a check fails. That check is their witness.
    checked: set[str] = field(default_factory=set)
    located: dict[LinkEnd, LocatedFault] = field(default_factory=dict)
    #: When an end was clearly normal, and what it read, for the last few peers.
    normal: dict[LinkEnd, dict[str, tuple[float, float]]] = field(default_factory=dict)
    evidence: dict[str, PeerEvidence] = field(default_factory=dict)
    #: The zones whose uplink is slow just now, as far as this node has heard.
    slow_zones: Collection[str] = ()

    def set_peers(self, peers: Mapping[str, str], has_third: bool) -> None:
        self.peers, self.has_third = peers, has_third
        self.zoned = len({self.zone, *peers.values()} - {""}) > 1

    def move_to(self, zone: str) -> None:
        """Changes the zone, and drops the old zone's faults, which no reading could clear."""
        self.zone = zone
        self.located = {
            end: fault
            for end, fault in self.located.items()
            if fault.part == "own" or not (found := fault.suspicion.finding) or found.zone == zone
        }

    def evidence_from(self, peer: str) -> PeerEvidence:
        return self.evidence.get(peer, _NO_EVIDENCE)

    def inside(self, peer: str) -> bool:
        """Whether traffic with the peer crosses no uplink. Without both zones, that is unknown."""
        return not self.zoned or (bool(self.zone) and self.peers.get(peer) == self.zone)

    def outside(self, peer: str) -> bool:
        return bool(self.zone) and self.peers.get(peer, "") not in ("", self.zone)

    def other_zones(self) -> int:
        return len({self.peers[peer] for peer in self.peers if self.outside(peer)})

    def fault_for(self, end: LinkEnd, peer: str) -> LocatedFault | None:
        fault = self.located.get(end)
        return fault if fault and (fault.part != "zone" or self.outside(peer)) else None

    def explained(self, link: Suspicion) -> bool:
        """Whether either end has located the fault. With two zones, both report the uplink."""
        theirs = self.evidence_from(link.peer)
        if self.fault_for(link.end, link.peer):
            return True
        if link.peer_end in theirs.own_faults:
            # A neighbour's switch is this node's too, once a retest has confirmed the link.
            return not self._on_known_switch(link)
        if self._crosses(link, self.peers.get(link.peer, "")) and self.other_zones() > 1:
            return True
        across = self.other_zones() > 1 if self.outside(link.peer) else not self.inside(link.peer)
        return across and link.peer_end in theirs.zone_faults

    def _crosses(self, link: Suspicion, zone: str) -> bool:
        """Whether a known slow uplink accounts for it. That spares the uplink more retests."""
        return link.wide and zone in self.slow_zones and not self.inside(link.peer)

    def _on_known_switch(self, link: Suspicion) -> bool:
        known = link.peer_end in self.evidence_from(link.peer).switch_faults
        return known and self.inside(link.peer) and not link.own_normal_at

    def needs_outsider(self, peer: str) -> bool:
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

    def note_normal(self, end: LinkEnd, peer: str, value: float, now: float) -> None:
        others = [each for each in self.normal.get(end, {}).items() if each[0] != peer]
        self.normal[end] = dict([*others[-WITNESSES:], (peer, (now, value))])

    def normal_readings(self, listener: str, links: Iterable[Suspicion]) -> Iterator[NormalReading]:
        shared = [link for link in links if link.peer == listener]
        floors = {link.end: link.witness_floor for link in shared}
        since = {link.end: link.since for link in shared if link.state is State.CONFIRMED}
        outside_only = bool(self.normal) and self.needs_outsider(listener)
        for end in self.normal:
            if anywhere := self._normal_at(end, listener, False, floors.get(end, 0)):
                normal = outside_only and self._normal_at(end, listener, True, floors.get(end, 0))
                best = max(
                    value for peer, (_, value) in self.normal[end].items() if peer != listener
                )
                yield NormalReading(
                    end,
                    (normal or None) if outside_only else anywhere,
                    anywhere,
                    best,
                    since.get(end),
                )

    def bad_ends(self, listener: str, ends: Mapping[LinkEnd, list[Suspicion]]) -> Iterator[LinkEnd]:
        for end, links in ends.items():
            bad = {s.peer for s in links if s.confirmed and not self._normal_inside(s)} - {listener}
            if bad and len(bad) >= min(WITNESSES, len(self.peers) - 1):
                yield end

    def _peer_normal_at(self, link: Suspicion, anywhere: bool = False) -> float | None:
        peer_end = link.peer_end
        for each in self.evidence_from(link.peer).normal_readings:
            time = each.anywhere if anywhere else each.normal
            fast = each.value is None or each.value >= link.witness_floor
            since = min(link.since, each.bad_since or link.since)
            if each.end == peer_end and fast and time is not None and time > since:
                return time
        return None

    def peer_is_bad(self, link: Suspicion) -> bool:
        """Whether the link's other end is bad with third nodes too."""
        return link.peer_end in self.evidence_from(link.peer).bad_ends

    def _normal_inside(self, link: Suspicion) -> bool:
        return self._normal_at(link.end, link.peer, False, link.witness_floor) > link.since

    def _lately(self, fault: LocatedFault) -> float:
        return fault.suspicion.last_bad - _UPLINK_ROUNDS * self.interval

    def is_own_uplink(self, fault: LocatedFault) -> bool:
        """Whether a zone's fault has lately been shown not to be that of the zone it talks to."""
        shown = fault.suspicion.finding or fault.own_zone_at > self._lately(fault)
        return fault.part == "zone" and bool(shown or self.other_zones() < WITNESSES)

    def uplink_witnesses(self, fault: LocatedFault) -> list[str]:
        """The peers that must yet show that a zone's fault is not this node's or another zone's."""
        sample = fault.suspicion
        if fault.part != "zone" or sample.finding:
            return []
        if not self.is_own_uplink(fault):
            return self.other_outsiders(sample.peer, self.peers)
        since = max(sample.since, self._lately(fault))
        normal = any(
            self.inside(peer) and time > since and value >= sample.witness_floor
            for peer, (time, value) in self.normal.get(sample.end, {}).items()
        )
        return [] if normal else list(filter(self.inside, self.peers))

    def other_outsiders(self, last: str, peers: Iterable[str]) -> list[str]:
        return [p for p in peers if self.outside(p) and self.peers[p] != self.peers.get(last)]

    def drop_refuted(self) -> None:
        """Drops a switch's fault if more neighbours have since been normal than agree with it."""
        for end, fault in list(self.located.items()):
            if fault.part == "switch":
                sample = fault.suspicion
                near = [self.evidence_from(peer) for peer in self.peers if self.inside(peer)]
                normal = sum(
                    each.end == end and each.anywhere > sample.since
                    for theirs in near
                    for each in theirs.normal_readings
                    if (each.value or inf) >= sample.witness_floor
                    if end not in theirs.own_faults
                )
                if normal >= WITNESSES and normal > sum(end in e.switch_faults for e in near):
                    del self.located[end]

    def only_outside(self, links: list[Suspicion]) -> bool:
        return sum(map(self._normal_inside, links)) >= WITNESSES

    def _two_zones(self, link: Suspicion) -> bool:
        """With two zones there is no third to be the witness, so a zone's own nodes must do."""
        theirs = self.evidence_from(link.peer)
        return self.other_zones() == theirs.other_zones == 1 and (
            link.peer_end in theirs.zone_faults or bool(self._peer_normal_at(link, anywhere=True))
        )

    def tested_inside(self, links: list[Suspicion]) -> bool:
        """Bad only with outsiders may be the zone's uplink, unless there is no neighbour to ask."""
        return any(self.inside(link.peer) for link in links) or not any(
            map(self.inside, self.peers)
        )

    def _behind_switch(self, links: list[Suspicion]) -> bool:
        """If all rails are slow, only a normal outsider tells the zone from the whole fleet."""
        if any(map(self._on_known_switch, links)):
            return True
        neighbours = [s for s in links if self.inside(s.peer) and self.peer_is_bad(s)]
        wanted = min(WITNESSES, sum(map(self.inside, self.peers)))
        enough = len(links) >= max(WITNESSES, min(WITNESSES + 1, len(self.peers)))
        bounded = not all(link.wide for link in links) or any(
            self.outside(link.peer) and link.peer_normal_at for link in links
        )
        return enough and bounded and len(neighbours) >= max(1, wanted)

    def locate(self, end: LinkEnd, links: list[Suspicion], now: float) -> bool:
        """Updates an end's bad links. Returns whether they put the fault in a part."""
        for link in links:
            outside_only = self.needs_outsider(link.peer)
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
        never_normal = [link for link in unexplained if not self._normal_inside(link)]
        own = [link for link in never_normal if link.peer_normal_at]
        zonal = [
            link
            for link in unexplained
            if self.outside(link.peer) and self._normal_inside(link)
            if link.peer_normal_at or self._two_zones(link)
        ]
        known = [s for s in unexplained if self.outside(s.peer) and self._crosses(s, self.zone)]
        if len(own) >= WITNESSES and self.tested_inside(own):
            self._put(end, "own", own)
            # It was as bad with partners that have not been heard from since.
            times = (time for link in never_normal for time in link.bad_times)
            self.located[end].suspicion.bad_times = sorted(times)
        elif never_normal and end.device in self.checked:
            self._put(end, "own", never_normal)
        elif end.device and self._behind_switch(never_normal):
            self._put(end, "switch", never_normal)
        elif (known or len(zonal) >= WITNESSES) and end not in self.located:
            self._put(end, "zone", known or zonal)
            if len(zonal) >= WITNESSES:
                self.located[end].own_zone_at = now
        else:
            return False
        return True

    def _put(self, end: LinkEnd, part: Location, links: list[Suspicion]) -> None:
        """The links' bad readings together are the fault's."""
        first, last = min(s.since for s in links), max(links, key=lambda link: link.last_bad)
        times = sorted(time for link in links for time in link.bad_times)
        sample = replace(last, finding=None, since=first, bad_times=times)
        sample.rounds = max(link.rounds for link in links)
        exposed = not any(self.inside(link.peer) for link in links)
        self.located[end] = LocatedFault(sample, part, tuple(link.peer for link in links), exposed)

    def forget_old(self, now: float) -> None:
        recent = now - _HORIZON * self.interval
        self.normal = {
            end: kept
            for end, times in self.normal.items()
            if (
                kept := {
                    p: seen for p, seen in times.items() if seen[0] > recent and p in self.peers
                }
            )
        }
