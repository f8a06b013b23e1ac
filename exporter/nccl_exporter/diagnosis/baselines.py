"""Sorts series into comparable classes, and holds readings against their baselines."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import exp, inf, log, sqrt
from statistics import median, median_high
from typing import NamedTuple

from nccl_exporter.diagnosis.acceptances import Level
from nccl_exporter.diagnosis.baseline import Baseline, ComparisonClass
from nccl_exporter.diagnosis.log import SEVERE
from nccl_exporter.model.readings import Link, Measurement, Path, Series
from nccl_exporter.model.sessions import threshold_key

_MOST_BASELINES = 8192
#: For latency, and where the CPU's other work sets the speed: loopback, and gloo's collectives.
_WIDE_TOLERANCE = -log(1 - 0.5)
#: Waking a thread on a busy CPU takes this long, so a socket's latency is judged on top of it.
_SOCKET_SLACK = 2e-3
#: More readings narrow the tolerance only so far, since what is expected is noisy too.
_SIGMAS, _FEWEST_SIGMAS = 3, 2
#: One node may deny that a rail is slow everywhere, and by noise one more in this many.
_DISSENT = 8
#: It joins the names of a class and of a rail, for that rail's own level.
RAIL = "|rail "
_NO_PATH = Path()
_DISTANCES = {0: "nodes", 1: "zones", None: "unknown zones"}


@dataclass(frozen=True, slots=True)
class Conditions:
    """What makes one session's readings comparable with others."""

    hardware: Mapping[tuple[str, str], str] = field(default_factory=dict)
    paths: Mapping[Link, Path] = field(default_factory=dict)
    distances: Mapping[tuple[str, str], str] = field(default_factory=dict)
    #: The uplinks that traffic climbs. None if the cluster has zones, and a node lacks its own.
    tiers: int | None = 0
    #: The devices that were free, if a tenant had the others.
    beside_tenant: str = ""
    loopback: bool = False
    #: The least acceptable rate, by probe.
    floors: Mapping[str, float] = field(default_factory=dict)

    def class_of(self, reading: Measurement) -> str:
        series = reading.series
        quantity, backend, src_node, src_device, dst_node, dst_device, size, op, *_ = series
        within = src_node == dst_node
        distance = "within" if within else _DISTANCES.get(self.tiers) or f"{self.tiers} tiers"
        if src_device:
            path = self.paths.get(series.link, _NO_PATH) if self.paths else _NO_PATH
            route = f"{path.transport} direct" if path.gpudirect else path.transport
            if series.via:
                route = f"{route} via {series.via}"
            elif within:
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


class Compared(NamedTuple):
    """One series' readings from one session. `reading` holds their median."""

    reading: Measurement
    repeats: int
    #: It is None where there is nothing to compare with yet.
    expected: float | None
    #: In logarithms: how far it falls short, how far it always may, and one reading's noise.
    loss: float
    least: float
    noise: float
    #: The series has been faster; it is under its probe's floor.
    fell: bool
    under_floor: bool
    #: It is slower than its class by design.
    lowered: bool

    @property
    def passed(self) -> bool:
        return not self.under_floor and self.loss <= SEVERE * self.tolerance()

    def tolerance(self, series: int = 1) -> float:
        """Returns how far it may fall short, or the mean of that many such series."""
        sigmas = _SIGMAS / sqrt(series * max(1, self.repeats / 2))
        return max(self.least, max(sigmas, _FEWEST_SIGMAS) * self.noise)


class Votes(NamedTuple):
    """What other nodes know of each class, by its name."""

    #: Each peer's levels, and those that the session's partner has proven.
    levels: Sequence[Mapping[str, float]] = ()
    caps: Mapping[str, float] = {}
    #: The levels that were accepted on either node of the session.
    accepted: Sequence[Level] = ()


class Baselines:
    def __init__(self, min_tolerance: float) -> None:
        self.min_tolerance = min_tolerance
        self.classes: defaultdict[str, ComparisonClass] = defaultdict(ComparisonClass)
        #: Levels from somebody who has seen all nodes, which take the place of a vote.
        self.given: Mapping[str, float] = {}
        #: By `threshold_key`, the mildest of the limits that the latest such readings were held to.
        self.thresholds: dict[str, float] = {}

    def levels(self) -> dict[str, float]:
        known = (item for item in self.classes.items() if item[1].own.count > 1 or item[1].members)
        return {name: vote for name, each in known if (vote := each.vote)}

    def compare(
        self, readings: Sequence[Measurement], conditions: Conditions, votes: Votes, now: float
    ) -> list[Compared]:
        groups: dict[tuple[Series, bool], list[Measurement]] = {}
        for reading in readings:
            if reading.value and reading.series.quantity != "replay":
                groups.setdefault((reading.series, reading.pilot), []).append(reading)
        by_class: dict[str, list[tuple[Measurement, int]]] = {}
        for group in groups.values():
            last = group[-1]
            if len(group) > 1:
                last = last._replace(value=median(each.value or 0.0 for each in group))
            by_class.setdefault(conditions.class_of(last), []).append((last, len(group)))
        compared, mildest = [], dict[str, float]()
        for name, members in by_class.items():
            first = members[0][0]
            scale, key = _Scale.of(first.series, conditions), threshold_key(first.series)
            own, lowest = self._compare_class(name, members, scale, conditions, votes, now)
            compared += own
            if lowest and not first.pilot:
                mildest[key] = min(lowest, mildest.get(key, inf))
                self.thresholds[key] = scale.value(mildest[key])
        return compared

    def _compare_class(
        self,
        name: str,
        members: list[tuple[Measurement, int]],
        scale: "_Scale",
        conditions: Conditions,
        votes: Votes,
        now: float,
    ) -> tuple[list[Compared], float]:
        """Also returns the lowest score that was not slow. Baselines learn no accepted level."""
        group, series = self.classes[name], members[0][0].series
        scores = [scale.score(reading.value or 0.0) for reading, _ in members]
        # From rail to rail, one slow NIC of three is in two thirds of the readings.
        typical = sorted(scores)[int(len(scores) * (0.75 if series.via == "nic" else 0.5))]
        level, least = self._level(name, typical, len(scores), votes), -log(1 - self.min_tolerance)
        on_cpu = series.quantity == "collective" and series.backend != "nccl"
        if on_cpu or conditions.loopback or scale.inverse:
            least = max(least, _WIDE_TOLERANCE)
        elif series.quantity == "collective":
            # It is the slowest of many links, each of which is judged by itself.
            least *= 2
        least, noise = max(least, 1e-3), group.noise
        slow_share = exp(-max(least, _SIGMAS * noise))
        compared, usual_limits, limits = [], [], []
        rails = self._slower_rails(name, [reading for reading, _ in members], votes, now)
        for (reading, repeats), score in zip(members, scores, strict=True):
            unfloored = scale.inverse or (reading.pilot and not reading.stands_in)
            floor = 0.0 if unfloored else conditions.floors.get(reading.probe, 0.0)
            baseline = group.members.get(reading.series) or Baseline()
            group.members[reading.series], baseline.seen, baseline.last = baseline, now, score
            usual = baseline.expected(level * rails.get(reading.series.dst_device, 1.0))
            share = _accepted_share(votes.accepted, reading.series, max(usual, floor), scale)
            expected, under_floor = share * max(usual, floor), score < share * floor
            usual_limits.append(max(usual * slow_share, floor))
            limits.append(share * usual_limits[-1])
            baseline.admit(score, usual_limits[-1], now)
            loss = log(expected / score) if expected else 0.0
            # A fault's steps must not widen the tolerance.
            if expected and score >= limits[-1] * slow_share**0.25:
                group.note_loss(reading.series, loss)
            published = expected or baseline.level
            facts = least, noise, baseline.count > 0 or under_floor, under_floor
            lowered = baseline.established and usual < level * exp(-least)
            shown = scale.value(published) if published else None
            compared.append(Compared(reading, repeats, shown, loss, *facts, lowered))
        group.learn(typical, max(level * slow_share, min(usual_limits)), now)
        return compared, min(limits)

    def _level(self, name: str, typical: float, count: int, votes: Votes) -> float:
        """A link that may or may not cross zones need be no faster than those that do."""
        known = name.replace(f"|{_DISTANCES[None]}|", f"|{_DISTANCES[1]}|")
        reported = [levels[name] for levels in votes.levels if name in levels]
        cap, alike = votes.caps.get(name, inf), 1 - self.min_tolerance
        level = self.classes[name].level(typical, count, reported, cap, alike)
        level = self.given.get(name, level)
        across = [levels[known] for levels in (*votes.levels, self.given) if known in levels]
        return min(level, median_high(across)) if known != name and across else level

    def _slower_rails(
        self, name: str, readings: Sequence[Measurement], votes: Votes, now: float
    ) -> dict[str, float]:
        """Returns the share of the class's level for each rail that is slower everywhere."""
        series, values, slower = readings[0].series, dict[str, float](), {}
        if self.given or series.quantity != "bandwidth" or series.src_node == series.dst_node:
            return {}
        for each in readings:
            device = each.series.dst_device
            values[device] = max(each.value or 0.0, values.get(device, 0.0))
        prefix = name + RAIL
        for device in values if len(values) > 1 else ():
            rail = self.classes[prefix + device]
            # One partner with a slow NIC must not pass for the design.
            if rail.partner != (partner := {series.src_node, series.dst_node}):
                rail.own.admit(values[device], 0.0, now)
                rail.partner = partner
        # A rail that is measured by itself is still compared with the others.
        rails = {k.removeprefix(prefix): v for k, v in self.classes.items() if k.startswith(prefix)}
        if not rails:
            return {}
        typical, limit = median_high(each.vote for each in rails.values()), 1 - self.min_tolerance
        for device in (device for device, rail in rails.items() if rail.vote < limit * typical):
            reported = [shares for each in votes.levels if (shares := _rail_shares(each, device))]
            # It shows most where little else holds traffic back, whichever class that is.
            least = [rails[device].vote / typical, *(min(each.values()) for each in reported)]
            # Nearly all must agree, or a zone behind a slow switch could outvote the rest.
            if len(least) > 2 and sorted(least)[-2 - len(least) // _DISSENT] < limit:
                alike = [least[0], *(each[name] for each in reported if name in each)]
                slower[device] = max(median_high(least), median_high(alike))
        return slower

    def settle(self, chosen: Callable[[Series], bool]) -> None:
        for each in self.classes.values():
            for series, baseline in each.members.items():
                if chosen(series):
                    baseline.settle()

    def prune(self, unused_since: float) -> None:
        seen = sorted(b.seen for each in self.classes.values() for b in each.members.values())
        if len(seen) > _MOST_BASELINES:
            unused_since = max(unused_since, seen[-_MOST_BASELINES])
        if seen and seen[0] < unused_since:
            for each in self.classes.values():
                each.members = {k: b for k, b in each.members.items() if b.seen >= unused_since}
            used = {name for name, each in self.classes.items() if each.members}
            for name in [name for name in self.classes if name.partition(RAIL)[0] not in used]:
                del self.classes[name]

    def forget(self, peer: str) -> None:
        for each in self.classes.values():
            each.members = {
                series: baseline
                for series, baseline in each.members.items()
                if peer not in (series.src_node, series.dst_node)
            }


def _rail_shares(levels: Mapping[str, float], device: str) -> dict[str, float]:
    """Returns a rail's share of the level of each class, by what one node has told."""
    rails = ((name, levels.get(f"{name}{RAIL}{device}")) for name in levels if RAIL not in name)
    return {name: level / levels[name] for name, level in rails if level}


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


def _accepted_share(levels: Sequence[Level], series: Series, usual: float, scale: _Scale) -> float:
    """Returns the share of its usual score that a series is held to."""
    if not (levels and usual):
        return 1.0
    covering = [level for level in levels if level.covers(series)]
    exact = [each for each in covering if series.dst_device and each.size == series.size]
    shares = [scale.score(each.value) / usual for each in exact]
    return min([1.0, *(shares or (each.share for each in covering))])
