"""Chooses what to measure next: the session that best parts a suspect from its rivals."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import IntEnum, auto
from itertools import islice, takewhile
from typing import NamedTuple

from nccl_exporter.diagnosis.chance import Evidence, surprise
from nccl_exporter.diagnosis.locate import Suspect, good_sights
from nccl_exporter.diagnosis.log import FAILED, Reading
from nccl_exporter.diagnosis.verdicts import Verdict
from nccl_exporter.diagnosis.ways import Site, WayPart, tiers_apart, way_with

#: In nats: what a session must promise in order to use the budget's reserve.
_WORTH_THE_RESERVE = 2.0
#: In a cluster of no more nodes, a suspect can soon have met them all.
_SMALL = 8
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
    """A session with any one of `peers`, or within this node if there are none."""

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


def _request(purpose: Purpose, part: WayPart, reading: Reading, *peers: str) -> RetestRequest:
    devices = frozenset(reading[1:3] if part.device else ()) - {""}
    probes = frozenset([reading.symptom.probe] if reading.symptom else ())
    return RetestRequest(purpose, peers, devices, probes, reading.loss == FAILED)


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


def for_suspect(
    evidence: Evidence, suspect: Suspect, own: Site, peers: Mapping[str, Site], now: float
) -> Iterator[RetestRequest]:
    """`peers` come in the order in which they are to be asked."""
    part, run, last = suspect.part, suspect.run, suspect.run.sights[-1]
    reading, round_ends = run.typical.reading, last.time + 0.75 * evidence.interval
    blocking = {rival.part for rival in suspect.rivals if not rival.healed}
    hearsay = [WayPart("fleet", part.traffic)] * (last.session.tiers is None and part.in_node)
    # The partners of its slow sessions have had the most cause to measure.
    partners = {name: peers[name] for name in reversed(run.partners[-2:]) if name in peers}
    fresh = now - last.time < _ASKING_ROUNDS * evidence.interval
    if fresh and (asked := _to_ask([*sorted(blocking), *hearsay], partners | {**peers})):
        yield RetestRequest(Purpose.ASK, asked)
    if suspect.outdone:
        return
    # Ways that are no faster than the fault allows cannot show whether it is still there.
    since = takewhile(lambda sight: sight.time > last.time, evidence.log.sights(part))
    blind = {sight.session.tiers for sight in since if not sight.reading.symptom}
    strangers = [
        own._replace(node=f"{own.node} "),
        Site(f"{own.node}  ", (" ",) * bool(own.switches)),
    ]
    ways = {own: ()} if part.within else _through(own, [*peers.values(), *strangers], part, reading)
    ways = {peer: way for peer, way in ways.items() if _sound(evidence, way, part, reading)}
    asked_for = last.urgent
    gains: dict[Site, tuple[float, float]] = {}
    for peer, way in ways.items():
        tiers = tiers_apart(own, peer)
        share, lasts = suspect.chance.odds(last.view.wide, tiers, asked_for)
        wait = 3 * lasts if lasts <= evidence.dip else 0.0
        waited = max(wait * (3 if asked_for else 1), now - last.time)
        gain = surprise(share, lasts, waited)
        if (
            tiers is None
            and part.in_node
            and evidence.nodes <= _SMALL
            and peer.node not in run.partners
        ):
            gain = max(gain, _WORTH_THE_RESERVE)
        if blocking and suspect.deep:
            # A good reading would acquit it at once.
            gain = max(gain, _WORTH_THE_RESERVE)
        if (
            blocking.isdisjoint(way)
            and not (part.within and suspect.beyond_chance)
            and tiers not in blind
        ):
            gains[peer] = gain, last.time + wait * (not asked_for)
    best = max((gain for peer, (gain, _) in gains.items() if peer not in strangers), default=0.0)
    worth = {
        p: due for p, (gain, due) in gains.items() if gain >= max(_WORTH_THE_RESERVE, best / 2)
    }
    names = [peer.node for peer in worth if peer not in (own, *strangers)]
    if (suspect.deep or len(run.sights) < 2) and worth and (names or part.within or peers):
        yield _request(
            Purpose.SETTLE, part, reading, *(names or ([] if part.within else [""]))
        )._replace(
            due=min(worth.values()),
            any_neighbour=strangers[0] in worth,
            anyone=strangers[1] in worth,
        )
    elif suspect.deep and now > round_ends and not blind:
        names = [peer.node for peer in gains or ways if peer not in (own, *strangers)]
        if names or (part.within and reading.loss >= FAILED):
            yield _request(Purpose.RECHECK, part, reading, *names)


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
    stale = now - (latest.time if latest else verdict.last) > 0.75 * evidence.interval
    unheard = (p for p in (part, *verdict.rivals) if not any(p.belongs_to(peers[n]) for n in heard))
    if stale and not part.in_node and (asked := _to_ask(unheard, peers)):
        yield RetestRequest(Purpose.ASK, asked)
    ways = {} if part.within else _through(own, peers.values(), part, reading)
    names = [peer.node for peer, way in ways.items() if _sound(evidence, way, part, reading)]
    if verdict.rate or not (names or part.within):
        return
    good = good_sights(evidence, verdict)
    if 0 < len(good) < 3 and all(sight.reading.repeats == 1 for sight in good):
        yield _request(Purpose.SETTLE, part, reading, *names)
    elif stale and (reading.loss == FAILED if part.within else not part.in_node):
        yield _request(Purpose.RECHECK, part, reading, *names)


def merge(requests: Iterable[RetestRequest]) -> list[RetestRequest]:
    """Joins the requests that one session can serve, and puts the most urgent first."""
    merged: dict[object, RetestRequest] = {}
    for request in requests:
        key = (request.purpose, request.apart, request.peers or (request.apart and request.devices))
        known = merged.get(key, request)
        merged[key] = request._replace(
            devices=request.devices and known.devices and request.devices | known.devices,
            probes=request.probes | known.probes,
            due=min(request.due, known.due),
        )
    return sorted(merged.values(), key=lambda request: request.purpose)
