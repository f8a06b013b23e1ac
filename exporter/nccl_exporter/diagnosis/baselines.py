"""Sorts series into comparable classes, and holds readings against their baselines."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf, log
from statistics import median, median_high
from typing import NamedTuple

from nccl_exporter.diagnosis.acceptances import Level
from nccl_exporter.diagnosis.baseline import Baseline, ComparisonClass, Limits, Reference
from nccl_exporter.diagnosis.intra_node import MOST
from nccl_exporter.diagnosis.suspicion import GOOD, Comparison
from nccl_exporter.model.readings import Link, Measurement, Path, Series
from nccl_exporter.model.sessions import threshold_key

_MOST_BASELINES = 8192
#: For latency, and where the CPU's other work sets the speed: loopback, and gloo's collectives.
_WIDE_TOLERANCE = -log(1 - 0.5)
#: Waking a thread on a busy CPU takes this long, so a socket's latency is judged on top of it.
_SOCKET_SLACK = 2e-3
#: Two nodes' levels differ if they are this many least tolerances apart.
_DISPUTE = 1.5
_NO_PATH = Path()
_DISTANCES = {False: "nodes", True: "zones", None: "unknown zones"}


@dataclass(frozen=True, slots=True)
class Conditions:
    """What makes one session's readings comparable with others."""

    hardware: Mapping[tuple[str, str], str] = field(default_factory=dict)
    paths: Mapping[Link, Path] = field(default_factory=dict)
    distances: Mapping[tuple[str, str], str] = field(default_factory=dict)
    #: None if the cluster has zones, and one of the two nodes does not know its own.
    crosses_zones: bool | None = False
    #: The devices that were free, if a tenant had the others.
    beside_tenant: str = ""
    loopback: bool = False
    #: The least acceptable rate, by probe.
    floors: Mapping[str, float] = field(default_factory=dict)

    def class_of(self, reading: Measurement) -> str:
        series = reading.series
        quantity, backend, src_node, src_device, dst_node, dst_device, size, op, *_ = series
        within = src_node == dst_node
        distance = "within" if within else _DISTANCES[self.crosses_zones]
        if src_device:
            path = self.paths.get(series.link, _NO_PATH)
            route = f"{path.transport} direct" if path.gpudirect else path.transport
            if within:
                distance = self.distances.get((src_device, dst_device), distance)
            source = self.hardware.get((src_node, src_device))
            ends = f"{source}>{self.hardware.get((dst_node, dst_device))}"
        elif dst_device:
            route, ends = "", self.hardware.get((dst_node, dst_device), "")
        else:
            transports = "+".join(sorted({path.transport for path in self.paths.values()}))
            route = f"{transports} {series.ranks} {series.devices} {series.root.split('/')[-1]}"
            ends = "+".join(sorted(set(self.hardware.values())))
        pilot = "pilot" if reading.pilot else ""
        what = f"{quantity}|{backend}|{op}|{size}{pilot}"
        return f"{what}|{route}|{distance}|{ends}|{self.beside_tenant}"


class ComparedSeries(NamedTuple):
    """One series' readings from one session. `reading` holds their median."""

    reading: Measurement
    comparisons: list[Comparison]
    expected: float | None
    clearly_normal: bool
    class_name: str
    #: It was held against an accepted level, under the usual one.
    accepted: bool


class Votes(NamedTuple):
    """What other nodes know of each class, by its name."""

    #: Each peer's levels, and those that the session's partner has proven.
    levels: Sequence[Mapping[str, float]] = ()
    caps: Mapping[str, float] = {}
    #: The share of its level that a class is judged by, where the whole fleet has slowed down.
    depths: Mapping[str, float] = {}
    #: The levels that were accepted on either node of the session.
    accepted: Sequence[Level] = ()


class Baselines:
    def __init__(self, min_tolerance: float) -> None:
        self.min_tolerance = min_tolerance
        self.classes: defaultdict[str, ComparisonClass] = defaultdict(ComparisonClass)
        #: By `threshold_key`, the mildest of the limits that the latest such readings were held to.
        self.thresholds: dict[str, float] = {}

    def levels(self) -> dict[str, float]:
        return {name: vote for name, each in self.classes.items() if (vote := each.vote)}

    def disputed(self, theirs: Iterable[Mapping[str, float]]) -> set[str]:
        """The bandwidth classes that are not yet proven here, and whose level nodes differ on."""
        alike = (1 - self.min_tolerance) ** _DISPUTE
        young = {
            name: each.vote
            for name, each in self.classes.items()
            if name.startswith("bandwidth|") and not each.proven
        }
        return {
            name
            for levels in (theirs if young else ())
            for name, own in young.items()
            if own and name in levels and not alike < levels[name] / own < 1 / alike
        }

    def compare(
        self, readings: Sequence[Measurement], conditions: Conditions, votes: Votes, now: float
    ) -> tuple[list[ComparedSeries], dict[str, float]]:
        """Also returns each class's share of its level if nearly all of it was low, and else 1."""
        groups: dict[tuple[Series, bool], list[Measurement]] = {}
        for reading in readings:
            if reading.value and reading.series.quantity != "replay":
                groups.setdefault((reading.series, reading.pilot), []).append(reading)
        by_class: dict[str, list[list[Measurement]]] = {}
        for group in groups.values():
            by_class.setdefault(conditions.class_of(group[0]), []).append(group)
        compared, shares, mildest = [], {}, dict[str, float]()
        for name, members in by_class.items():
            each, first = self.classes[name], members[0][0]
            scale, depth = _Scale.of(first.series, conditions), votes.depths.get(name, 1.0)
            scores = [scale.score(_typical(group)) for group in members]
            reference = self._reference(name, scores, votes)
            least = -log(1 - self.min_tolerance)
            on_cpu = first.series.quantity == "collective" and first.series.backend != "nccl"
            if on_cpu or conditions.loopback or scale.inverse:
                least = max(least, _WIDE_TOLERANCE)
            limits, judged = [], []
            for group in members:
                unfloored = scale.inverse or (first.pilot and not group[-1].stands_in)
                floor = 0.0 if unfloored else conditions.floors.get(group[0].probe, 0.0)
                baseline = each.members.get(group[0].series) or Baseline()
                each.members[group[0].series], baseline.seen = baseline, now
                limits.append(usual := baseline.limits(reference, least, floor))
                accepted = _accepted_share(votes.accepted, group[0].series, usual, scale)
                judged.append(usual.scaled(accepted))
            low = [
                s / own.expected for s, own in zip(scores, judged, strict=True) if s < own.normal
            ]
            share = self._common_share(low) if len(low) >= MOST * len(members) else 1.0
            lower = sum(s < own.normal * depth for s, own in zip(scores, judged, strict=True))
            wide = lower >= MOST * len(members)
            for group, usual, own in zip(members, limits, judged, strict=True):
                result = _compare(group, each, usual, own, depth, wide, scale, now)
                compared.append(ComparedSeries(*result, name, own != usual))
            slow, typical = min(own.slow for own in limits), median_high(scores)
            if typical >= slow:
                each.own.seen = now
            if typical >= slow or not each.proven:
                each.own.admit(typical, slow, now)
            key = threshold_key(first.series)
            if slow and not first.pilot:
                lowest = min(own.slow for own in judged) * depth
                shares[name], mildest[key] = share, min(lowest, mildest.get(key, inf))
                self.thresholds[key] = scale.value(mildest[key])
        return compared, shares

    def _common_share(self, shares: list[float]) -> float:
        """What all have lost, without those that a fault of their own has slowed further."""
        upper = sorted(shares)[len(shares) * 3 // 4]
        return median(each for each in shares if each >= upper * (1 - self.min_tolerance))

    def _reference(self, name: str, scores: Sequence[float], votes: Votes) -> Reference:
        """A link that may or may not cross zones need be no faster than those that do."""
        known = name.replace(f"|{_DISTANCES[None]}|", f"|{_DISTANCES[True]}|")
        reported = [levels[known] for levels in votes.levels if known in levels]
        reference = self.classes[name].reference(scores, reported, votes.caps.get(name, inf))
        if known == name:
            return reference
        return reference._replace(
            level=min(reference.level, median_high(reported or [0])), spread=0
        )

    def prune(self, unused_since: float) -> None:
        seen = sorted(b.seen for each in self.classes.values() for b in each.members.values())
        if len(seen) > _MOST_BASELINES:
            unused_since = max(unused_since, seen[-_MOST_BASELINES])
        if seen and seen[0] < unused_since:
            for name, each in list(self.classes.items()):
                each.members = {k: b for k, b in each.members.items() if b.seen >= unused_since}
                if not each.members:
                    del self.classes[name]

    def forget(self, peer: str) -> None:
        for each in self.classes.values():
            each.members = {
                series: baseline
                for series, baseline in each.members.items()
                if peer not in (series.src_node, series.dst_node)
            }


class _Scale(NamedTuple):
    """Turns values into scores, for which higher is better, and back."""

    inverse: bool
    slack: float

    @classmethod
    def of(cls, series: Series, conditions: Conditions) -> "_Scale":
        if series.quantity != "latency":
            return cls(False, 0.0)
        sockets = conditions.paths.get(series.link, _NO_PATH).transport == "socket"
        return cls(True, _SOCKET_SLACK if sockets or series.backend != "nccl" else 0.0)

    def score(self, value: float) -> float:
        return 1 / (value + self.slack) if self.inverse else value

    def value(self, score: float) -> float:
        return 1 / score - self.slack if self.inverse else score


def _accepted_share(levels: Sequence[Level], series: Series, usual: Limits, scale: _Scale) -> float:
    """Returns the share of its usual limits that a series is held to."""
    if not (levels and usual.expected):
        return 1.0
    covering = [level for level in levels if level.covers(series)]
    exact = [each for each in covering if series.dst_device and each.size == series.size]
    shares = [scale.score(each.value) / usual.expected for each in exact]
    return min([1.0, *(shares or (each.share for each in covering))])


def _typical(group: list[Measurement]) -> float:
    return (group[0].value or 0.0) if len(group) == 1 else median(m.value or 0.0 for m in group)


def _compare(
    group: list[Measurement],
    each: ComparisonClass,
    usual: Limits,
    judged: Limits,
    depth: float,
    wide: bool,
    scale: _Scale,
    now: float,
) -> tuple[Measurement, list[Comparison], float | None, bool]:
    """Holds readings against `depth` of `judged`, but learns only what meets the usual limits."""
    last, typical, limits = group[-1], _typical(group), judged.scaled(depth)
    baseline = each.members[last.series]
    expected = scale.value(limits.expected) if limits.expected else None
    comparisons = []
    for reading in group:
        score, before = scale.score(reading.value or 0.0), baseline.last
        slow, was_slow = score < limits.slow, before < limits.slow
        baseline.last = score
        # A fault's steps must not widen the tolerance, but a dip that a retest undoes is noise.
        if before and not slow and (not was_slow or len(group) > 1):
            step = abs(log(score / before))
            baseline.note_step(step)
            if not was_slow:
                each.steps.append(step)
        baseline.admit(score, usual.slow, now)
        severe = score < limits.severe
        comparisons.append(
            Comparison(True, severe, typical, expected, wide, score < limits.floor)
            if slow
            else GOOD
        )
    normal = bool(limits.expected) and scale.score(typical) >= limits.normal
    published = judged.expected or baseline.level
    reading = last if len(group) == 1 else last._replace(value=typical)
    return reading, comparisons, scale.value(published) if published else None, normal
