"""What is normal for one series, and for a class of comparable ones.

Everything here is a score, for which higher is better; a latency is scored by its inverse.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median_high, median_low

from nccl_exporter.model.readings import Series

#: Healthy readings that set a level. After them it can only rise, so a decay cannot drag it along.
BLOCK = 9
#: How long a level must hold before it counts for more than that of comparable series, or rises.
LASTING = 3 * 86400.0
#: Readings this far under the second best are left out of a level.
_OUTLIER = 0.85
_UNKNOWN_NOISE = 0.03
#: A class with fewer steps leans on _UNKNOWN_NOISE, or by chance its tolerance could hide a fault.
_TRUSTED_STEPS = 20
_QUORUM = 3
_MOST_LINKS = 128
#: One lucky session is no more than this much faster than the next.
_LUCK = 1.4


def _level(scores: Sequence[float]) -> float:
    """The typical score, which two readings must have reached, ignoring those far below it."""
    if len(scores) <= 2:
        return min(scores)
    floor = _OUTLIER * sorted(scores)[-2]
    return median_low([score for score in scores if score >= floor])


@dataclass(slots=True)
class Baseline:
    level: float = 0.0
    count: int = 0
    block: list[float] = field(default_factory=list)
    last: float = 0.0
    seen: float = 0.0
    #: The lowest level that any block has had since `trial` began, and whether one trial has ended.
    lowest: float = 0.0
    trial: float = 0.0
    established: bool = False

    def expected(self, class_level: float) -> float:
        """By the class until the history is established. It is 0 if neither is known."""
        return self.level if self.established else class_level or self.level * (self.count > 1)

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

    def settle(self) -> None:
        """Takes its last reading for its level, unless it has been faster."""
        if not self.count and self.last:
            self.level, self.count, self.block, self.established = self.last, 1, [self.last], True


class ComparisonClass:
    """Series of the same hardware, transport, size and distance, as one node knows them."""

    def __init__(self) -> None:
        self.members: dict[Series, Baseline] = {}
        #: How much two like readings differed, and the losses that wait for their like.
        self.steps: deque[float] = deque(maxlen=96)
        self.losses: dict[object, float] = {}
        #: This node's level, from each session's upper median.
        self.own = Baseline()
        #: Whether `own` was learnt while enough other nodes were known to compare it with.
        self.compared = False
        #: For the level of one rail: the nodes of the last session that it learnt from.
        self.partner: set[str] = set()

    @property
    def vote(self) -> float:
        """The level to tell other nodes. One of a first two sessions may be with a slow peer."""
        own = self.own
        return max(own.block, default=own.level) if own.count < _QUORUM else own.level

    @property
    def proven(self) -> bool:
        """Whether the node has kept up with others for long enough to be as fast as ever by it."""
        return self.compared and self.own.count >= BLOCK

    @property
    def noise(self) -> float:
        """The lower steps, which a stray reading does not widen, give its sigma."""
        if len(self.steps) < _QUORUM:
            return _UNKNOWN_NOISE
        sigma = sorted(self.steps)[len(self.steps) // 3] / 0.609
        return _UNKNOWN_NOISE + (sigma - _UNKNOWN_NOISE) * min(1, len(self.steps) / _TRUSTED_STEPS)

    def level(
        self, typical: float, count: int, votes: Sequence[float], cap: float, alike: float
    ) -> float:
        """`typical` is of a session's `count` scores, and `cap` is the partner's proven level.

        Each node has one vote, so a node that is slow in all its links is outvoted. The upper
        median stays right while up to half are slow. A proven level that is not `alike` it holds.
        """
        if len(votes) + 1 >= _QUORUM:
            level = median_high([*votes, self.vote or typical])
            if not self.compared:
                self.compared, self.own = True, Baseline(self.own.level)
        else:
            level = self.own.level if self.own.count > 1 else typical * (count >= _QUORUM)
        proven = min(cap, self.own.level if self.proven else cap)
        return proven if proven < alike * level else level

    def note_loss(self, series: Series, loss: float) -> None:
        """A link's two directions differ by noise alone, whatever slows the link."""
        key = frozenset((series[2:4], series[4:6])) if series.is_link else None
        if key in self.losses:
            self.steps.append(abs(loss - self.losses.pop(key)))
        elif len(self.losses) < _MOST_LINKS:
            self.losses[key] = loss
        else:
            self.losses = {key: loss}

    def learn(self, typical: float, slow: float, now: float) -> None:
        """One session may be luck, so the next ones count though they are slow by its level."""
        unsure = 0 < self.own.count < _QUORUM and slow <= self.own.level < _LUCK * typical
        if typical >= slow or not self.proven:
            self.own.admit(typical, 0.0 if unsure else slow, now)
