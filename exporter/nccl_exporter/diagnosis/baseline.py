"""What is normal for one series, and for a class of comparable ones.

Everything here is a score, for which higher is better; a latency is scored by its inverse.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import exp, inf, log, sqrt
from statistics import median, median_high, median_low
from typing import NamedTuple

from nccl_exporter.model.readings import Series

#: Healthy readings that set a level. After them it can only rise, so a decay cannot drag it along.
BLOCK = 9
#: How long a level must hold before it counts for more than that of comparable series, or rises.
LASTING = 3 * 86400.0
#: Readings this far under the second best are left out of a level.
_OUTLIER = 0.85
_NOISE_WINDOW = 24
#: With fewer, one or two stray readings would be the median.
_FEWEST_STEPS = 5
#: The class's noise weighs as much as this many of the series' own steps.
_CLASS_WEIGHT = 12
_UNKNOWN_NOISE = 0.03
#: A class with fewer steps leans on _UNKNOWN_NOISE, or by chance its tolerance could hide a fault.
_TRUSTED_STEPS = 20
_SIGMAS = 3
_QUORUM = 3
_WIDEST_SPREAD = 0.1


def _sigma(steps: Iterable[float]) -> float:
    """Noise, from the steps between successive readings, whose median ignores a fault's one."""
    ordered = sorted(steps)
    return ordered[len(ordered) // 2] / 0.954


def _level(scores: Sequence[float]) -> float:
    """The typical score, which two readings must have reached, ignoring those far below it."""
    if len(scores) <= 2:
        return min(scores)
    floor = _OUTLIER * sorted(scores)[-2]
    return median_low([score for score in scores if score >= floor])


class Reference(NamedTuple):
    """A class's level (0 if too few are known), its spread across series, and its noise."""

    level: float
    spread: float
    noise: float


class Limits(NamedTuple):
    """Below `slow` is suspect, below `severe` confirms it, and above `normal` clears a suspect."""

    expected: float
    severe: float
    slow: float
    normal: float
    floor: float

    def scaled(self, factor: float) -> "Limits":
        return self if factor == 1 else Limits(*(limit * factor for limit in self))


@dataclass(slots=True)
class Baseline:
    level: float = 0.0
    count: int = 0
    block: list[float] = field(default_factory=list)
    steps: list[float] = field(default_factory=list)
    last: float = 0.0
    seen: float = 0.0
    #: The lowest level that any block has had since `trial` began, and whether one trial has ended.
    lowest: float = 0.0
    trial: float = 0.0
    established: bool = False

    def limits(self, reference: Reference, least: float, floor: float) -> Limits:
        """By the class until the history is established. `least` is a tolerance, in logs."""
        noise = reference.noise
        if (own := len(self.steps)) >= _FEWEST_STEPS:
            noise = (own * _sigma(self.steps) + _CLASS_WEIGHT * noise) / (own + _CLASS_WEIGHT)
        tolerance = max(least, _SIGMAS * noise)
        # A level made of few readings is itself uncertain.
        young = sqrt(1 + 1.57 / self.count) if 0 < self.count < BLOCK else 1
        level, margin = self.level if self.count > 1 else 0.0, tolerance * young
        if reference.level and not self.established:
            level, margin = reference.level, max(tolerance, _SIGMAS * reference.spread)
        quarter = exp(-margin / 4)
        return Limits(
            max(level, floor),
            max(level * quarter**5, floor),
            max(level * quarter**4, floor),
            max(level * quarter**2, floor),
            floor,
        )

    def note_step(self, step: float) -> None:
        self.steps.append(step)
        del self.steps[:-_NOISE_WINDOW]

    def admit(self, score: float, slow: float, now: float) -> None:
        """Learns from a score, unless it is under `slow`."""
        if score < slow:
            if self.level < slow and not self.established:
                # It was slow from the start, before there was anything to compare it with.
                self.level, self.count, self.block, self.lowest = 0.0, 0, [], 0.0
            return
        self.count += 1
        self.block.append(score)
        if self.count <= BLOCK:
            self.level = _level(self.block)
        if len(self.block) >= BLOCK:
            recent, self.block = _level(self.block), []
            if not self.lowest:
                self.lowest, self.trial = recent, now
            self.lowest = min(self.lowest, recent)
            if now - self.trial >= LASTING:
                self.level = max(self.lowest, self.level * self.established)
                self.lowest, self.trial, self.established = recent, now, True


class ComparisonClass:
    """Series of the same hardware, transport, size and distance, as one node knows them."""

    def __init__(self) -> None:
        self.members: dict[Series, Baseline] = {}
        self.steps: deque[float] = deque(maxlen=96)
        #: This node's level, from each session's upper median. `seen` is its last healthy one.
        self.own = Baseline()
        #: Whether `own` was learnt while enough other nodes were known to compare it with.
        self.compared = False

    @property
    def vote(self) -> float:
        """The level to tell other nodes. One of a first two sessions may be with a slow peer."""
        return (
            max(self.own.block, default=self.own.level) if self.own.count <= 2 else self.own.level
        )

    @property
    def proven(self) -> bool:
        """Whether the node has kept up with others for long enough to be as fast as ever by it."""
        return self.compared and self.own.count >= BLOCK

    def reference(
        self, session: Sequence[float], reported: Sequence[float], cap: float
    ) -> Reference:
        """`session` has each member's new score, and `reported` the peers' votes.

        Each node has one vote, so a node that is slow in all its links is outvoted. The upper
        median stays right while up to half are slow. `cap` is the partner's proven level.
        """
        typical = median_high(session)
        if len(reported) + 1 >= _QUORUM:
            level = median_high([*reported, self.vote or typical])
            if not self.compared:
                self.compared, self.own = True, Baseline(self.own.level, seen=self.own.seen)
        else:
            level = self.own.level if self.own.count > 1 else typical * (len(session) >= _QUORUM)
        level = min(level, cap, self.own.level if self.proven else inf)
        noise = _UNKNOWN_NOISE
        if len(self.steps) >= _QUORUM:
            noise += (_sigma(self.steps) - noise) * min(1, len(self.steps) / _TRUSTED_STEPS)
        levels = (member.level for member in self.members.values()) if self.own.count else session
        above = [each for each in levels if each >= level] if level else []
        scatter = log(median(above) / level) / 0.674 if len(above) >= 2 * _QUORUM else 0.0
        # Noise alone scatters young levels. Members far above the rest are simply faster.
        return Reference(level, min(sqrt(max(0, scatter**2 - noise**2)), _WIDEST_SPREAD), noise)
