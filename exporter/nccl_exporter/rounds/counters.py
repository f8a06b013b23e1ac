"""The node's counters."""

from collections import Counter
from dataclasses import dataclass, field
from math import inf

from nccl_exporter.model.sessions import Outcome, Plan
from nccl_exporter.model.status import DURATION_BOUNDS, Durations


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
        counts, total = self.durations.get(scope, Durations())
        buckets = zip(counts, (*DURATION_BOUNDS, inf), strict=True)
        counts = tuple(count + (outcome.seconds <= bound) for count, bound in buckets)
        self.durations[scope] = Durations(counts, total + outcome.seconds)
