"""Chooses who measures with whom. No node is in two sessions of one step."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from nccl_exporter.verify.messages import Retest, Standing

#: The peers that a node may ask for as witnesses: in its zone, and in others.
_NEIGHBOURS, _OUTSIDERS = 6, 4

T = TypeVar("T")


class Session(NamedTuple):
    nodes: tuple[str, ...]
    devices: tuple[str, ...]
    probes: tuple[str, ...] = ()


def by_zone(zones: Mapping[str, str]) -> list[list[str]]:
    """Groups the nodes, and keeps their order. `zones` is by node."""
    groups: dict[str, list[str]] = {}
    for node, zone in zones.items():
        groups.setdefault(zone, []).append(node)
    return list(groups.values())


def first_pairs(zones: Mapping[str, str]) -> Iterator[list[tuple[str, str]]]:
    """Yields the steps that give each node a partner near it, and then one far from it."""
    nodes = [node for group in by_zone(zones) for node in group]
    half, odd = divmod(len(nodes), 2)
    if half:
        yield list(zip(nodes[::2], nodes[1::2], strict=False))
    if len(nodes) > 2:
        yield list(zip(nodes[odd : half + odd], nodes[half + odd :], strict=True))
    if half and odd:
        yield [(nodes[0], nodes[-1])]
    # Of four nodes two may be slow, and the other two must then have met.
    if len(nodes) == 4:
        yield [(nodes[0], nodes[3]), (nodes[1], nodes[2])]


def witnesses(zones: Mapping[str, str]) -> dict[str, list[str]]:
    """Returns a few peers for each node. They lie far apart, as faults cluster in racks."""
    groups, chosen = by_zone(zones), {}
    for place, group in enumerate(groups):
        others = groups[place + 1 :] + groups[:place]
        far = _spread(others, _OUTSIDERS) * _OUTSIDERS
        offsets = _spread(range(1, len(group)), _NEIGHBOURS)
        for index, node in enumerate(group):
            near = [group[(index + offset) % len(group)] for offset in offsets]
            outside = [zone[(index + k) % len(zone)] for k, zone in enumerate(far[:_OUTSIDERS])]
            chosen[node] = list(dict.fromkeys(near + outside))
    return chosen


def _spread(items: Sequence[T], count: int) -> list[T]:
    count = min(count, len(items))
    return [items[k * len(items) // count] for k in range(count)]


def retests(standings: Mapping[str, Standing]) -> list[Session]:
    """Grants as many of the nodes' wishes as one step can hold, the most urgent first."""
    suspected = Counter(peer for each in standings.values() for peer in each.suspects)
    wishes = [
        (retest.urgency, -suspected[node], order, node, retest)
        for node, standing in standings.items()
        for order, retest in enumerate(standing.retests)
    ]
    taken: set[str] = set()
    sessions = []
    for *_, node, retest in sorted(wishes):
        able = [peer for peer in retest.peers if _rails(standings, node, peer, retest)]
        sound = [peer for peer in able if standings[peer].status != "degraded"]
        if node in taken or not (free := [peer for peer in sound or able if peer not in taken]):
            continue
        peer = min(free, key=lambda peer: (suspected[peer], len(standings[peer].retests)))
        taken |= {node, peer}
        rails = _rails(standings, node, peer, retest)
        sessions.append(Session((node, peer), rails, retest.probes))
    return sessions


def _rails(
    standings: Mapping[str, Standing], node: str, peer: str, retest: Retest
) -> tuple[str, ...]:
    if peer not in standings:
        return ()
    ours, theirs = standings[node], standings[peer]
    shared = [rail for rail in ours.rails if rail in theirs.rails]
    if retest.alone:
        return tuple(rail for rail in shared if rail in retest.rails)[:1]
    working = tuple(rail for rail in shared if rail not in ours.failing + theirs.failing)
    return working if set(working) & set(retest.rails) else ()
