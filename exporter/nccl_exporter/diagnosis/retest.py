"""Chooses what to measure next: the session that best parts a suspect from its rivals."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import IntEnum, auto
from functools import cache, partial
from itertools import islice, takewhile
from typing import NamedTuple

from nccl_exporter.diagnosis.chance import surprise
from nccl_exporter.diagnosis.evidence import Evidence
from nccl_exporter.diagnosis.locate import Suspect
from nccl_exporter.diagnosis.log import FAILED, Reading
from nccl_exporter.diagnosis.standing import CLEARING, good_count, good_sights
from nccl_exporter.diagnosis.verdicts import Verdict
from nccl_exporter.diagnosis.ways import ELSEWHERE, Site, WayPart, tiers_apart, way_with

#: In nats: what a session must promise in order to use the budget's reserve.
_WORTH_THE_RESERVE = 2.0
#: In a cluster of no more nodes, a suspect can soon have met them all.
_SMALL = 8
#: A retest waits for this many times the length of a dip.
_DIPS = 3
#: The peers that are asked about one part, and for how many rounds after a slow reading.
_ASKED, _ASKING_ROUNDS = 4, 1.5


class Purpose(IntEnum):
    """The most urgent comes first."""

    #: It may raise or end a finding.
    SETTLE = auto()
    #: Ask peers for their readings. It needs no session.
    ASK = auto()
    #: See how a part is doing, if the budget has room.
    RECHECK = auto()


class RetestRequest(NamedTuple):
    """A session with any one of `peers`, or within this node if there are none.

    The node itself is a peer where it can send from rail to rail.
    """

    purpose: Purpose
    peers: tuple[str, ...]
    #: The suspected devices. Empty means all of them.
    devices: frozenset[str] = frozenset()
    probes: frozenset[str] = frozenset()
    #: They cannot talk, so they are measured by themselves, or they would hide others. Otherwise
    #: the whole group takes part, because with fewer devices NCCL may choose another path.
    apart: bool = False
    #: Before this time it would show little more than the last session did.
    due: float = 0.0
    #: If the peers are busy, a node of this zone will do; and a node of any zone.
    any_neighbour: bool = False
    anyone: bool = False
    over_nvlink: bool = False


def _request(purpose: Purpose, part: WayPart, reading: Reading, *peers: str) -> RetestRequest:
    devices = frozenset(reading[1:3] if part.device else ()) - {""}
    probes = frozenset([reading.symptom.probe] if reading.symptom else ())
    request = RetestRequest(purpose, peers, devices, probes, reading.loss == FAILED)
    return request._replace(over_nvlink=part.traffic == "nvlink")


def _through(
    own: Site, peers: Iterable[Site], part: WayPart, reading: Reading
) -> dict[Site, tuple[WayPart, ...]]:
    """Returns the peers with which a session passes the part, each with that way."""
    ways = {peer: way_with(own, peer, part, part.device or reading.first_device) for peer in peers}
    return {peer: way for peer, way in ways.items() if part in way}


def _sound(evidence: Evidence, way: Iterable[WayPart], part: WayPart, reading: Reading) -> bool:
    """Whether no other part of a way is known to be as slow."""
    if part.traffic == "pair_collective":
        # It runs at the pace of anything slow in its nodes.
        nodes = {node for each in way for node in each.ends}
        return not any(
            v.part.in_node and v.part.owner in nodes and v.part != part
            for v in evidence.verdicts.all_standing()
        )
    known = (evidence.verdicts.standing(each) for each in way if each != part)
    return not any(each and each.accounts_for(reading, each.last) for each in known)


def _to_ask(parts: Iterable[WayPart], peers: Mapping[str, Site]) -> tuple[str, ...]:
    near = ([name for name, site in peers.items() if part.belongs_to(site)] for part in parts)
    return tuple(dict.fromkeys(name for names in near for name in names[:_ASKED]))


def questions(
    evidence: Evidence, suspect: Suspect, peers: Mapping[str, Site], now: float
) -> Iterator[RetestRequest]:
    """`peers` come in the order in which they are to be asked."""
    part, run, last = suspect.part, suspect.run, suspect.run.sights[-1]
    if now - last.time < _ASKING_ROUNDS * evidence.interval:
        # With no zone, any peer may know of others that are as slow.
        anywhere = [WayPart("fleet", part.traffic)] * (last.session.tiers is None and part.in_node)
        # The partners of its slow sessions have had the most cause to measure.
        partners = {name: peers[name] for name in reversed(run.partners[-2:]) if name in peers}
        if asked := _to_ask([*sorted(suspect.blocking), *anywhere], partners | {**peers}):
            yield RetestRequest(Purpose.ASK, asked)


def best_session(
    evidence: Evidence, suspect: Suspect, own: Site, peers: Mapping[str, Site], now: float
) -> RetestRequest | None:
    if suspect.outdone:
        return None
    part, reading, last = suspect.part, suspect.run.typical.reading, suspect.run.sights[-1]
    # These stand for the nodes that it has yet to meet: one of its zone, and one of another.
    neighbour = own._replace(node=f"{own.node} neighbour")
    outsider = Site(f"{own.node} outsider", (ELSEWHERE,) * bool(own.switches))
    others = [*peers.values(), neighbour, outsider]
    ways = {own: ()} if part.within else _through(own, others, part, reading)
    ways = {peer: way for peer, way in ways.items() if _sound(evidence, way, part, reading)}
    # Ways that are no faster than the fault allows cannot show whether it is still there.
    since = takewhile(lambda sight: sight.time > last.time, evidence.log.sights(part))
    too_slow = {sight.session.tiers for sight in since if not sight.reading.symptom}
    blocking, met = suspect.blocking, suspect.run.partners
    gain_with = cache(partial(_gain, evidence, suspect, now))
    gains = {
        peer: gain_with(tiers_apart(own, peer, part.traffic), peer.node in met)
        for peer, way in ways.items()
        if blocking.isdisjoint(way) and tiers_apart(own, peer, part.traffic) not in too_slow
        if not (part.within and suspect.beyond_chance)
    }
    best = max((gain for p, (gain, _) in gains.items() if p not in others[-2:]), default=0.0)
    worth = {
        p: due for p, (gain, due) in gains.items() if gain >= max(_WORTH_THE_RESERVE, best / 2)
    }
    if worth and (suspect.deep or len(suspect.run.sights) < 2) and (part.within or peers):
        # A request with no peer would be one within the node.
        names = [] if part.within else [p.node for p in worth if p.node in peers] or [""]
        return _request(Purpose.SETTLE, part, reading, *names)._replace(
            due=min(worth.values()), any_neighbour=neighbour in worth, anyone=outsider in worth
        )
    names = [peer.node for peer in gains or ways if peer.node in peers]
    due = suspect.deep and now > last.time + evidence.round and not too_slow
    if due and (names or (part.within and reading.loss >= FAILED)):
        return _request(Purpose.RECHECK, part, reading, *names)
    return None


def _gain(
    evidence: Evidence, suspect: Suspect, now: float, tiers: int | None, met: bool
) -> tuple[float, float]:
    """Returns what a session with a peer would show, in nats, and from when it would."""
    last = suspect.run.sights[-1]
    share, lasts = suspect.chance.odds(last.view.like_whole, tiers, last.urgent)
    wait = _DIPS * lasts if lasts <= evidence.dip else 0.0
    gain = surprise(share, lasts, max(wait, now - last.time))
    may_be_neighbour = tiers is None and evidence.nodes <= _SMALL and suspect.part.in_node
    # One good reading would acquit it.
    worth_parting = suspect.deep and (suspect.part.in_node or suspect.beyond_chance)
    if (may_be_neighbour and not met) or (suspect.blocking and worth_parting):
        gain = max(gain, _WORTH_THE_RESERVE)
    return gain, last.time + wait * (not last.urgent)


def for_verdict(
    evidence: Evidence,
    verdict: Verdict,
    own: Site,
    peers: Mapping[str, Site],
    now: float,
    heard: Collection[str],
) -> Iterator[RetestRequest]:
    """Routine sessions pass most parts, but seldom one link, and never one that cannot talk.

    `heard` are the peers that have told their readings in the last round.
    """
    part, reading = verdict.part, verdict.reading
    latest = next(islice(evidence.log.sights(part), 1), None)
    stale = now - (latest.time if latest else verdict.last) > evidence.round
    unheard = (p for p in (part, *verdict.rivals) if not any(p.belongs_to(peers[n]) for n in heard))
    if stale and not part.in_node and (asked := _to_ask(unheard, peers)):
        yield RetestRequest(Purpose.ASK, asked)
    ways = {} if part.within else _through(own, peers.values(), part, reading)
    names = [peer.node for peer, way in ways.items() if _sound(evidence, way, part, reading)]
    if verdict.rate or not (names or part.within):
        return
    if 0 < good_count(verdict, good_sights(evidence, verdict)) < CLEARING:
        yield _request(Purpose.SETTLE, part, reading, *names)
    elif stale and (reading.loss == FAILED if part.within else not part.in_node):
        yield _request(Purpose.RECHECK, part, reading, *names)


def merge(requests: Iterable[RetestRequest]) -> list[RetestRequest]:
    """Joins the requests that one session can serve, and puts the most urgent first."""
    merged: dict[object, RetestRequest] = {}
    for request in requests:
        ends = request.peers or (request.apart and request.devices)
        key = request.purpose, request.apart, request.over_nvlink, ends
        known = merged.get(key, request)
        merged[key] = request._replace(
            devices=request.devices and known.devices and request.devices | known.devices,
            probes=request.probes | known.probes,
            due=min(request.due, known.due),
        )
    return sorted(merged.values(), key=lambda request: request.purpose)
