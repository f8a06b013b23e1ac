"""Chooses who measures with whom. No node is in two sessions of one step."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple, TypeVar

from nccl_exporter.model.readings import Via
from nccl_exporter.verify.messages import Standing

#: The peers that a node may ask for as witnesses: in its zone, and in others.
_NEIGHBOURS, _OUTSIDERS = 6, 4

T = TypeVar("T")


class Session(NamedTuple):
    nodes: tuple[str, ...]
    devices: tuple[str, ...]
    probes: tuple[str, ...] = ()
    via: Via = ""


class Retest(NamedTuple):
    """A session that `node` needs with any one of `peers`. The lowest `urgency` comes first."""

    urgency: tuple[int, int]
    node: str
    peers: tuple[str, ...]
    #: It is of use only with one of these rails in it.
    rails: tuple[str, ...]
    #: The first of them is tried by itself. Otherwise all take part that are not known to fail.
    alone: bool = False
    probes: tuple[str, ...] = ("p2p",)
    via: Via = ""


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


def first_pairs_within(domains: Mapping[str, str]) -> Iterator[list[tuple[str, str]]]:
    """Yields those steps for all NVLink domains at once."""
    steps = (first_pairs(dict.fromkeys(nodes, "")) for nodes in by_zone(domains))
    for each in zip_longest(*steps, fillvalue=[]):
        yield list(chain(*each))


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


def grant(
    wishes: Iterable[Retest],
    standings: Mapping[str, Standing],
    failing: Mapping[tuple[str, Via], Collection[str]],
) -> list[Session]:
    """Grants as many retests as one step can hold, the most urgent first."""
    wanted = sorted(wishes, key=lambda each: each.urgency)
    troubled = Counter(each.node for each in wanted)
    taken: set[str] = set()
    sessions = []

    def rails(retest: Retest, peer: str) -> tuple[str, ...]:
        shared = [rail for rail in standings[retest.node].rails if rail in standings[peer].rails]
        dead = {d for node in (retest.node, peer) for d in failing.get((node, retest.via), ())}
        if retest.via and not (standings[retest.node].nvlink and standings[peer].nvlink):
            return ()
        if retest.alone:
            return tuple(rail for rail in retest.rails if rail in shared)[:1]
        working = tuple(rail for rail in shared if dead.isdisjoint(("", rail)))
        return working if set(working) & set(retest.rails) else ()

    for retest in wanted:
        able = [peer for peer in retest.peers if peer in standings and rails(retest, peer)]
        sound = [
            p for p in able if standings[p].status != "degraded" and (p, retest.via) not in failing
        ]
        if retest.node not in taken and (free := [p for p in sound or able if p not in taken]):
            peer = min(free, key=troubled.__getitem__)
            taken |= {retest.node, peer}
            sessions.append(
                Session((retest.node, peer), rails(retest, peer), retest.probes, retest.via)
            )
    return sessions


def in_steps(pairs: Iterable[tuple[str, str]]) -> list[list[tuple[str, str]]]:
    """Spreads pairs over few steps."""
    steps: list[tuple[set[str], list[tuple[str, str]]]] = []
    for pair in pairs:
        if not (step := next((each for each in steps if each[0].isdisjoint(pair)), None)):
            steps.append(step := (set(), []))
        step[0].update(pair)
        step[1].append(pair)
    return [own for _, own in steps]
