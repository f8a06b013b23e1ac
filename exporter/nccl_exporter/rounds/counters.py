"""The node's counters."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

from nccl_exporter.model.sessions import Outcome, Plan

DURATION_BOUNDS = (0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 180.0)


@dataclass(slots=True)
class Durations:
    counts: list[int] = field(default_factory=lambda: [0] * (len(DURATION_BOUNDS) + 1))
    total: float = 0.0


@dataclass(slots=True)
class Counters:
    #: By probe, scope and result.
    runs: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    #: By scope and reason.
    skips: Counter[tuple[str, str]] = field(default_factory=Counter)
    #: By reason, and whether this node was the caller or the called.
    declines: Counter[tuple[str, str]] = field(default_factory=Counter)
    #: By probe and scope.
    succeeded: dict[tuple[str, str], float] = field(default_factory=dict)
    durations: dict[str, Durations] = field(default_factory=dict)
    device_seconds: float = 0.0
    rounds: int = 0

    def count(self, plan: Plan, outcome: Outcome, now: float) -> None:
        scope = plan.scope
        corrupt = {reading.probe for reading in outcome.measurements if reading.value is None}
        for probe in plan.probes:
            if probe.name in corrupt:
                result = "corrupt"
            elif probe.name in outcome.completed:
                result = "success"
                self.succeeded[probe.name, scope] = now
            else:
                result = outcome.result if outcome.result in ("timeout", "preempted") else "error"
            self.runs[probe.name, scope, result] += 1
        durations = self.durations.setdefault(scope, Durations())
        durations.counts[bisect_left(DURATION_BOUNDS, outcome.seconds)] += 1
        durations.total += outcome.seconds

    def total(self, *results: str) -> int:
        return sum(count for (_, _, result), count in self.runs.items() if result in results)
