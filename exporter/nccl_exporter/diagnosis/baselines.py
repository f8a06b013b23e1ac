"""Sorts series into comparable classes, and holds readings against their baselines."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf, log
from statistics import median, median_high
from typing import NamedTuple

from nccl_exporter.diagnosis.baseline import Baseline, ComparisonClass, Limits
from nccl_exporter.diagnosis.suspicion import GOOD, Comparison
from nccl_exporter.model.readings import Link, Measurement, Path, Series
from nccl_exporter.model.sessions import threshold_key

_MOST_BASELINES = 8192
#: For latency, and where the CPU's other work sets the speed: loopback, and gloo's collectives.
_WIDE_TOLERANCE = -log(1 - 0.5)
#: Waking a thread on a busy CPU takes this long, so a socket's latency is judged on top of it.
_SOCKET_SLACK = 2e-3
_NO_PATH = Path()


@dataclass(frozen=True, slots=True)
class Conditions:
    """What makes one session's readings comparable with others."""

    hardware: Mapping[tuple[str, str], str] = field(default_factory=dict)
    paths: Mapping[Link, Path] = field(default_factory=dict)
    distances: Mapping[tuple[str, str], str] = field(default_factory=dict)
    crosses_zones: bool = False
    #: The devices that were free, if a tenant had the others.
    beside_tenant: str = ""
    loopback: bool = False
    #: The least acceptable rate, by probe.
    floors: Mapping[str, float] = field(default_factory=dict)

    def class_of(self, reading: Measurement) -> str:
        series = reading.series
        quantity, backend, src_node, src_device, dst_node, dst_device, size, op, *_ = series
        within = src_node == dst_node
        distance = "within" if within else "zones" if self.crosses_zones else "nodes"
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


class Baselines:
    def __init__(self, min_tolerance: float) -> None:
        self.min_tolerance = min_tolerance
        self.classes: defaultdict[str, ComparisonClass] = defaultdict(ComparisonClass)
        #: By `threshold_key`, the mildest of the limits that the latest such readings were held to.
        self.thresholds: dict[str, float] = {}

    def levels(self) -> dict[str, float]:
        return {
            name: median_high(levels)
            for name, each in self.classes.items()
            if (levels := each.levels())
        }

    def compare(
        self,
        readings: Sequence[Measurement],
        conditions: Conditions,
        peers_levels: Sequence[Mapping[str, float]],
        now: float,
    ) -> Iterator[ComparedSeries]:
        groups: dict[tuple[Series, bool], list[Measurement]] = {}
        for reading in readings:
            if reading.value and reading.series.quantity != "replay":
                groups.setdefault((reading.series, reading.pilot), []).append(reading)
        by_class: dict[str, list[list[Measurement]]] = {}
        for group in groups.values():
            by_class.setdefault(conditions.class_of(group[0]), []).append(group)
        mildest: dict[str, float] = {}
        for name, members in by_class.items():
            each = self.classes[name]
            scale = _Scale.of(members[0][0].series, conditions)
            newcomers = []
            for group in members:
                if group[0].series not in each.members:
                    each.members[group[0].series] = Baseline()
                if not each.members[group[0].series].level:
                    newcomers.append(median(scale.score(m.value or 0) for m in group))
            reported = [levels[name] for levels in peers_levels if name in levels]
            reference = each.reference(newcomers, reported)
            least = -log(1 - self.min_tolerance)
            quantity, backend = members[0][0].series[:2]
            on_cpu = conditions.loopback or (quantity == "collective" and backend != "nccl")
            if on_cpu or scale.inverse:
                least = max(least, _WIDE_TOLERANCE)
            for group in members:
                unfloored = scale.inverse or (group[0].pilot and not group[-1].stands_in)
                floor = 0.0 if unfloored else conditions.floors.get(group[0].probe, 0.0)
                baseline = each.members[group[0].series]
                baseline.seen, limits = now, baseline.limits(reference, least, floor)
                key = threshold_key(group[0].series)
                if 0 < limits.slow < mildest.get(key, inf) and not group[0].pilot:
                    mildest[key], self.thresholds[key] = limits.slow, scale.value(limits.slow)
                yield ComparedSeries(*_compare(group, each, limits, scale), name)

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


def _compare(
    group: list[Measurement], each: ComparisonClass, limits: Limits, scale: _Scale
) -> tuple[Measurement, list[Comparison], float | None, bool]:
    last = group[-1]
    baseline = each.members[last.series]
    values = [reading.value or 0.0 for reading in group]
    typical = values[0] if len(values) == 1 else median(values)
    expected = scale.value(limits.expected) if limits.expected else None
    comparisons = []
    for value in values:
        score, before = scale.score(value), baseline.last
        slow, was_slow = score < limits.slow, before < limits.slow
        baseline.last = score
        # A fault's steps must not widen the tolerance, but a dip that a retest undoes is noise.
        if before and not slow and (not was_slow or len(values) > 1):
            step = abs(log(score / before))
            baseline.note_step(step)
            if not was_slow:
                each.steps.append(step)
        baseline.admit(score, limits)
        comparisons.append(
            Comparison(True, score < limits.severe, typical, expected) if slow else GOOD
        )
    if expected is None and baseline.level:
        expected = scale.value(baseline.level)
    normal = bool(limits.expected) and scale.score(typical) >= limits.normal
    return last if len(group) == 1 else last._replace(value=typical), comparisons, expected, normal
