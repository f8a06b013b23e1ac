"""Chooses the sessions and questions that would settle the bad links between nodes."""

from collections.abc import Iterator, Mapping
from itertools import chain

from nccl_exporter.diagnosis.inter_node import WITNESSES, Localization
from nccl_exporter.diagnosis.retest import Purpose, RetestRequest
from nccl_exporter.diagnosis.suspicion import SIGHTINGS, LinkEnd, Suspicion


def retests(
    known: Localization, ends: Mapping[LinkEnd, list[Suspicion]], last_round: float
) -> Iterator[RetestRequest]:
    """What was last bad before `last_round` is due for a recheck."""
    every = list(chain(*ends.values()))
    suspects = {link.peer for link in every}
    suspects |= {
        peer for peer, theirs in known.evidence.items() if theirs.own_faults or theirs.accepted
    }
    good = [peer for peer in known.peers if peer not in suspects]
    for link in sorted(every, key=lambda link: link.last_bad):
        if purpose := _purpose_with_peer(known, link, last_round):
            yield RetestRequest.of(link, purpose, link.peer)
    waiting = [link for link in every if link.confirmed and not link.peer_normal_at]
    if waiting and known.has_third:
        awaited = tuple({link.peer: None for link in waiting})
        yield RetestRequest(Purpose.ASK, awaited, max(link.since for link in waiting))
    # A bad rail slows a collective too, so a collective's witness would show nothing.
    bad_rail = any(s.end.device and s.confirmed and not s.own_normal_at for s in every)
    for links in (links for end, links in ends.items() if end.device or not bad_rail):
        if doubted := [link for link in links if link.settled and not link.own_normal_at]:
            untested = [peer for peer in known.peers if all(s.peer != peer for s in links)]
            witnesses = _witnesses(known, doubted, good) or _witnesses(known, doubted, untested)
            usable = [link for link in doubted if not known.peer_is_bad(link)]
            enough = len(doubted) > 2 * WITNESSES or (
                len(usable) >= WITNESSES
                and (known.tested_inside(usable) or known.only_outside(usable))
            )
            if witnesses:
                purpose = Purpose.SPARE_WITNESS if enough else Purpose.WITNESS
                if all(_inconclusive(known, link) for link in doubted):
                    continue
                # All rails take part, or a slow node could pass for one slow rail.
                request = RetestRequest.of(doubted[-1], purpose, *witnesses)
                yield request._replace(devices=frozenset())
    for fault in known.located.values():
        sample, peers = fault.suspicion, good or list(known.peers)
        if fault.part == "zone":
            # Rechecks with one other zone would keep up a fault that is that zone's.
            peers = known.other_outsiders(sample.peer, peers) or [*filter(known.outside, peers)]
        if sample.settled and sample.rounds > WITNESSES:
            bad = {link.peer for link in ends.get(sample.end, ())}
            if wanted := [peer for peer in known.uplink_witnesses(fault) if peer not in bad]:
                wanted = [peer for peer in wanted if peer in good] or wanted
                tried = known.normal.get(sample.end, {}).items()
                vain = any(
                    known.inside(p) and time > sample.since
                    for p, (time, v) in tried
                    if v < sample.witness_floor
                )
                purpose = Purpose.RECHECK if vain else Purpose.WITNESS
                yield RetestRequest.of(sample, purpose, *wanted)._replace(devices=frozenset())
        if peers and not sample.settled:
            yield RetestRequest.of(sample, Purpose.CONFIRM, *peers)
        elif peers and (fault.part == "zone" or not sample.finding):
            due = fault.exposed and sample.round_at < last_round
            if due or not (fault.exposed or sample.finding):
                yield RetestRequest.of(sample, Purpose.RECHECK if due else Purpose.LASTING, *peers)


def _inconclusive(known: Localization, link: Suspicion) -> bool:
    """Whether witnesses have passed since its last bad reading, but too slowly to clear this end.

    More of them would take the whole budget, and leave none for the link or for routine sessions.
    """
    passed = known.normal.get(link.end, {}).values()
    return sum(t > link.last_bad and v < link.witness_floor for t, v in passed) >= WITNESSES


def _purpose_with_peer(known: Localization, link: Suspicion, last_round: float) -> Purpose | None:
    if not link.settled:
        return Purpose.CONFIRM
    if not link.end.inbound:
        return None
    both_normal = link.own_normal_at and link.peer_normal_at
    if link.confirmed and both_normal and not link.link_at_fault:
        return Purpose.CONFIRM
    waits = link.confirmed and not link.finding and (both_normal or not known.has_third)
    if waits and (known.inside(link.peer) or not link.wide) and len(link.bad_times) < SIGHTINGS:
        return Purpose.LASTING
    # One that was too mild to confirm is rechecked too, as its next turn may be far off.
    return Purpose.RECHECK if link.round_at < last_round else None


def _witnesses(known: Localization, doubted: list[Suspicion], peers: list[str]) -> list[str]:
    """Which of `peers` can tell most, given who is bad already."""
    outsiders = [peer for peer in peers if known.outside(peer)]
    neighbours = [peer for peer in peers if known.inside(peer)]
    near = [link for link in doubted if known.inside(link.peer)]
    if len(doubted) > len(near) == 1 and known.peer_is_bad(near[0]):
        return neighbours or peers
    if near or not known.zone:
        return (outsiders if len(near) == len(doubted) > WITNESSES else []) or peers
    bad_zones = {known.peers.get(link.peer) for link in doubted}
    elsewhere = [peer for peer in outsiders if known.peers[peer] not in bad_zones]
    if len(doubted) >= WITNESSES and neighbours and not known.only_outside(doubted):
        return neighbours
    if any(known.needs_outsider(link.peer) for link in doubted):
        return elsewhere or outsiders
    return neighbours
