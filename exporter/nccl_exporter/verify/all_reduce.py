"""The all-reduce over the nodes that have passed, and the search for why it is slow or fails."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations, zip_longest
from math import ceil, isqrt, log2
from statistics import median
from typing import NamedTuple

from nccl_exporter.config.units import format_size
from nccl_exporter.model.findings import Component, Finding
from nccl_exporter.model.kinds import bus_factor
from nccl_exporter.model.rates import unit_for
from nccl_exporter.model.readings import Via
from nccl_exporter.verify.messages import Measured
from nccl_exporter.verify.pairing import Session, by_zone
from nccl_exporter.verify.steps import Steps

PROBE = "pair_all_reduce"
#: The most nodes in one group. Its ranks exchange their times through one store.
LARGEST_GROUP = 256
#: The share of the prediction that is enough. No published floor holds for a large all-reduce.
_ENOUGH = 0.5
#: Steps in which suspects each join two sound nodes, and tries after a node was lost.
_SUSPECT_STEPS, _TRIES = 4, 3
_SMALL_GROUP = 4

Group = tuple[str, ...]


class PairFigures(NamedTuple):
    node: str
    peer: str
    rate: float
    latency: float


class Trial(NamedTuple):
    """One group's all-reduce. The rates are bus bandwidths, in bytes a second."""

    nodes: Group
    #: "" if it was good, a key of `REASONS` if it was bad, and "lost" if a node dropped out.
    reason: str
    measured: float | None = None
    predicted: float | None = None
    size: int = 0
    error: str = ""

    def __str__(self) -> str:
        what = f"an all-reduce over {len(self.nodes)} nodes"
        if self.reason == "corrupt":
            return f"{what} gives wrong data"
        if not self.measured:
            return f"{what} fails ({self.error})"
        unit = unit_for(self.measured)
        pairs = f", where pairs predict {unit.number(self.predicted)}" if self.predicted else ""
        return f"{what} reaches {unit.text(self.measured)} at {format_size(self.size)}{pairs}"


@dataclass(slots=True)
class AllReduceResult:
    #: The last one over all nodes that passed; beyond `LARGEST_GROUP`, each of its groups.
    trials: list[Trial] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: The nodes that it leaves in doubt, each with why.
    doubts: dict[str, str] = field(default_factory=dict)


def _bad(trials: Iterable[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.reason not in ("", "lost")]


def _split(nodes: Sequence[str], parts: int) -> list[Group]:
    return [
        tuple(nodes[k * len(nodes) // parts : (k + 1) * len(nodes) // parts]) for k in range(parts)
    ]


def _crossed(nodes: Group) -> Iterable[tuple[str, str]]:
    """Returns the pairs that a ring joins, and in a small group all that a tree might."""
    small = len(nodes) <= _SMALL_GROUP
    return combinations(nodes, 2) if small else zip(nodes, nodes[1:] + nodes[:1], strict=True)


def _alternating(groups: Iterable[Sequence[str]]) -> list[str]:
    return [node for node in chain(*zip_longest(*groups)) if node]


class AllReduce:
    via: Via = ""

    def __init__(
        self,
        steps: Steps,
        zones: Mapping[str, str],
        devices: tuple[str, ...],
        backend: str,
        figures: Iterable[PairFigures],
        look_at: Callable[[Iterable[tuple[str, str]], Via], Awaitable[set[str]]],
    ) -> None:
        """`zones` has that of each node that has passed. `look_at` has pairs diagnosed."""
        self._look_at, self._unfit = look_at, set[str]()
        self._steps, self._zones, self._devices, self._backend = steps, zones, devices, backend
        self._result = AllReduceResult()
        passed = [each for each in figures if {each.node, each.peer} <= zones.keys()]
        kinds = [
            [each for each in passed if (zones[each.node] == zones[each.peer]) == inside]
            for inside in (True, False)
        ]
        self._rate = min((median(f.rate for f in kind) for kind in kinds if kind), default=0.0)
        self._latency = median([each.latency for each in passed] or [0.0])

    async def run(self) -> AllReduceResult:
        result = self._result
        # A dip, or a failure that does not come back, is no fault.
        if not (await self._whole() and (bad := await self._whole())):
            return self._done()
        self._steps.on_step(0.92, "narrowing down the all-reduce")
        while await self._has_bad_link(bad):
            if not (bad := await self._whole()):
                return self._done()
        parts = await self._run(self._parts(bad))
        sound = [node for trial in parts if not trial.reason for node in trial.nodes]
        suspects = [node for trial in _bad(parts) for node in trial.nodes]
        if sound and suspects:
            await self._try_each(suspects, sound)
        elif sound:
            await self._try_zones()
        if self._left().keys() < {node for trial in result.trials for node in trial.nodes}:
            bad = await self._whole()
        if bad and not any(finding.component == "zone" for finding in result.findings):
            self._blame_nobody(bad, suspects, set(sound))
        return self._done()

    async def _has_bad_link(self, trials: Iterable[Trial]) -> bool:
        """Measures the links that the groups crossed, and leaves out an end of each bad one."""
        before = self._left()
        self._unfit = await self._look_at(
            (p for each in trials for p in _crossed(each.nodes)), self.via
        )
        return not self._unfit.isdisjoint(before)

    def _done(self) -> AllReduceResult:
        for trial in self._result.trials:
            if trial.reason == "lost":
                why = "each try of the all-reduce with it lost a node"
                self._result.doubts |= dict.fromkeys(trial.nodes, why)
        return self._result

    def _left(self) -> dict[str, str]:
        named = {finding.node for finding in self._result.findings if finding.names_node}
        present = self._steps.present([*self._zones])
        return {n: self._zones[n] for n in present if n not in named and n not in self._unfit}

    async def _whole(self) -> list[Trial]:
        """Returns the bad groups. Zones alternate, so that a ring loads the uplinks."""
        for _ in range(_TRIES):
            nodes = _alternating(by_zone(self._left()))
            self._steps.on_step(0.88, f"an all-reduce over {len(nodes)} nodes")
            self._result.trials = await self._run(_split(nodes, ceil(len(nodes) / LARGEST_GROUP)))
            if all(trial.reason != "lost" for trial in self._result.trials):
                break
        return _bad(self._result.trials)

    def _parts(self, bad: list[Trial]) -> list[Group]:
        """Splits all nodes by zone, or with no zones into groups too small to hold many faults."""
        zones = by_zone(self._left())
        size = LARGEST_GROUP // 2 if len(zones) > 1 else max(3, isqrt(len(bad[0].nodes)))
        return [part for zone in zones for part in _split(zone, ceil(len(zone) / size))]

    async def _try_each(self, suspects: list[str], sound: list[str]) -> None:
        """Names the suspects that spoil a group of sound nodes, twice and with different ones."""
        strikes, waiting = Counter[str](), list(suspects)
        for turn in range(1, _SUSPECT_STEPS + 1):
            sound = self._steps.present(sound[1:] + sound[:1])
            groups = list(zip(waiting, sound[::2], sound[1::2], strict=False))
            del waiting[: len(groups)]
            trials = await self._run(groups)
            await self._has_bad_link(_bad(trials))
            sound = [node for node in sound if node not in self._unfit]
            for trial in (each for each in trials if self._unfit.isdisjoint(each.nodes)):
                node = trial.nodes[0]
                strikes[node] += bool(_bad([trial]))
                if not trial.reason:
                    sound.append(node)
                elif strikes[node] == 1 and turn < _SUSPECT_STEPS:
                    waiting.insert(0, node)
                elif strikes[node] == 2:
                    self._name(
                        "node", trial, node, f"with {node}, {trial}; without it, it is normal"
                    )

    async def _try_zones(self) -> None:
        """Names the zones that are bad with both of two others."""
        zones = [zone[: LARGEST_GROUP // 2] for zone in by_zone(self._left())]
        ring = list(zip(zones, zones[1:] + zones[:1], strict=True)) if len(zones) > 2 else []
        last = len(ring) - len(ring) % 2
        trials: list[Trial] = []
        for pairs in (ring[:last:2], ring[1::2], ring[last:]):
            trials += await self._run([tuple(_alternating(pair)) for pair in pairs])
        bad = _bad(trials)
        counts = Counter(z for trial in bad for z in {self._zones[n] for n in trial.nodes})
        for trial in bad if len(bad) < len(trials) else ():
            for node in trial.nodes:
                zone = self._zones[node]
                if zone and counts.pop(zone, 0) == 2:
                    why = (
                        f"between {zone} and each of two other zones, {trial}; inside it is normal"
                    )
                    self._name("zone", trial, node, why)

    def _blame_nobody(self, bad: list[Trial], suspects: list[str], sound: set[str]) -> None:
        trial, zoned = bad[0], len(by_zone(self._zones)) > 1
        hint = "smaller groups show no single cause"
        if sound and not suspects:
            hint = "each zone by itself is normal" if zoned else "smaller groups are normal"
        self._name("fleet", trial, trial.nodes[0], f"{trial}; {hint}")
        for each in bad:
            doubted = [n for n in each.nodes if n not in sound or each.reason != "slow"]
            why = "the all-reduce over it and others is bad, and it may be the cause"
            self._result.doubts |= dict.fromkeys(doubted, why)

    def _name(self, component: Component, trial: Trial, node: str, evidence: str) -> None:
        zone = "" if component == "fleet" else self._zones[node]
        part = Finding(node, zone, component, trial.reason, evidence=evidence)
        self._result.findings.append(
            replace(part, measured=trial.measured, expected=trial.measured and trial.predicted)
        )

    async def _run(self, groups: Sequence[Group]) -> list[Trial]:
        sessions = [
            Session(group, self._devices, (PROBE,), self.via) for group in groups if len(group) > 1
        ]
        if not sessions:
            return []
        replies = await self._steps.measure(sessions, 1, group=True)
        return [
            self._trial(s.nodes, list(r.values())) for s, r in zip(sessions, replies, strict=True)
        ]

    def _trial(self, nodes: Group, replies: list[Measured]) -> Trial:
        if len(replies) < len(nodes):
            return Trial(nodes, "lost", error="a node was lost")
        if any(each.report.result == "corrupt" for each in replies):
            return Trial(nodes, "corrupt")
        if not (rates := [each.rate for each in replies if each.rate]):
            # Nodes that were told to stop know least about the cause.
            errors = Counter(each.error for each in replies)
            error = min(errors, key=lambda error: ("called off" in error, errors[error]))
            return Trial(nodes, "unreachable", error=error)
        measured, size = min(rates), max(each.size for each in replies)
        predicted = self._predicted(len(nodes), size) if self._rate else None
        slow = predicted and measured < _ENOUGH * predicted
        return Trial(nodes, "slow" if slow else "", measured, predicted, size)

    def _predicted(self, nodes: int, size: int) -> float:
        """The pairs' bus bandwidth, less the latency of a tree on NCCL or of a ring on gloo."""
        ranks = nodes * len(self._devices)
        hops = log2(nodes) + len(self._devices) if self._backend == "nccl" else ranks - 1
        traffic = size * bus_factor("all_reduce", ranks)
        return traffic / (traffic / self._rate + 2 * hops * self._latency)


class DomainAllReduce(AllReduce):
    """One all-reduce over each NVLink domain, all at once. Its `zones` are the domains."""

    via = "nvlink"

    async def run(self) -> AllReduceResult:
        bad = await self._whole() and await self._whole()
        while bad and await self._has_bad_link(bad):
            bad = await self._whole()
        for trial in bad:
            why = f"over NVLink, {trial}; its links are normal one at a time"
            self._name("nvlink_domain", trial, trial.nodes[0], why)
            doubt = "the all-reduce over its NVLink domain is bad, and it may be the cause"
            self._result.doubts |= dict.fromkeys(trial.nodes, doubt)
        return self._done()

    async def _whole(self) -> list[Trial]:
        self._result.trials = await self._run([*map(tuple, by_zone(self._left()))])
        return _bad(self._result.trials)
