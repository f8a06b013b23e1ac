"""What is normal for one series, and for a class of comparable ones.

Everything here is a score, for which higher is better; a latency is scored by its inverse.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import exp, log, sqrt
from statistics import median, median_high
from typing import NamedTuple

from nccl_exporter.model.readings import Series

#: Healthy readings that set a level. After them it can only rise, so a decay cannot drag it along.
BLOCK = 9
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


@dataclass(slots=True)
class Baseline:
    level: float = 0.0
    count: int = 0
    block: list[float] = field(default_factory=list)
    steps: list[float] = field(default_factory=list)
    last: float = 0.0
    seen: float = 0.0

    def limits(self, reference: Reference, least: float, floor: float) -> Limits:
        """The strictest of history, class and floor. `least` is the smallest tolerance, in logs."""
        noise = reference.noise
        if (own := len(self.steps)) >= _FEWEST_STEPS:
            noise = (own * _sigma(self.steps) + _CLASS_WEIGHT * noise) / (own + _CLASS_WEIGHT)
        tolerance = max(least, _SIGMAS * noise)
        # A level made of few readings is itself uncertain.
        young = sqrt(1 + 1.57 / self.count) if 0 < self.count < BLOCK else 1
        level, margin = self.level, tolerance * young
        class_margin = max(tolerance, _SIGMAS * reference.spread)
        if reference.level * exp(-class_margin) > level * exp(-margin):
            level, margin = reference.level, class_margin
        quarter = exp(-margin / 4)
        return Limits(
            max(level, floor),
            max(level * quarter**5, floor),
            max(level * quarter**4, floor),
            max(level * quarter**2, floor),
        )

    def note_step(self, step: float) -> None:
        self.steps.append(step)
        del self.steps[:-_NOISE_WINDOW]

    def admit(self, score: float, limits: Limits) -> None:
        if score < limits.slow:
            if self.level < limits.slow:
                # It was slow from the start, before there was anything to compare it with.
                self.level, self.count, self.block = 0.0, 0, []
            return
        self.count += 1
        self.block.append(score)
        if self.count <= BLOCK:
            self.level = median(self.block)
        if len(self.block) == BLOCK:
            recent = median(self.block)
            if recent * limits.normal > self.level * limits.expected:
                self.level = recent
            self.block = []


class ComparisonClass:
    """Series of the same hardware, transport, size and distance, as one node knows them."""

    def __init__(self) -> None:
        self.members: dict[Series, Baseline] = {}
        self.steps: deque[float] = deque(maxlen=96)

    def levels(self) -> list[float]:
        return [member.level for member in self.members.values() if member.level]

    def reference(self, newcomers: Sequence[float], reported: Sequence[float]) -> Reference:
        """`newcomers` are first readings, and `reported` the levels that partners see.

        Each node has one vote, so a node that is slow in all its links is outvoted. The upper
        median and the upper half's spread stay right while up to half of the members are slow.
        """
        levels = [*self.levels(), *newcomers]
        votes = [*reported, median_high(levels)] if levels else list(reported)
        if len(votes) >= _QUORUM:
            level = median_high(votes)
        else:
            level = median_high(levels) if len(levels) >= _QUORUM else 0.0
        noise = _UNKNOWN_NOISE
        if len(self.steps) >= _QUORUM:
            noise += (_sigma(self.steps) - noise) * min(1, len(self.steps) / _TRUSTED_STEPS)
        above = [each for each in levels if each >= level] if level else []
        scatter = log(median(above) / level) / 0.674 if len(above) >= 2 * _QUORUM else 0.0
        # Noise alone scatters young levels. Members far above the rest are simply faster.
        return Reference(level, min(sqrt(max(0, scatter**2 - noise**2)), _WIDEST_SPREAD), noise)
