"""Turns readings of a part's error counters into rises, and holds those against limits."""

from collections import defaultdict, deque
from collections.abc import Mapping
from typing import NamedTuple

#: A counter stops at the largest value of its width, and a failed read may give all ones too.
_SATURATED = {(1 << bits) - 1 for bits in (4, 8, 16, 32, 64)}
_MOST_RISES = 256


class Limit(NamedTuple):
    """A counter may rise by `amount` in `seconds`."""

    amount: float
    seconds: float = 1.0


class _Rise(NamedTuple):
    start: float
    end: float
    amount: int


class Counters:
    def __init__(self) -> None:
        self._values: dict[str, int] = {}
        self._time = 0.0
        self._rises: defaultdict[str, deque[_Rise]] = defaultdict(lambda: deque(maxlen=_MOST_RISES))
        #: The counters that had a value at the last two readings.
        self.known: set[str] = set()

    def update(self, values: Mapping[str, int], now: float) -> None:
        """Takes a reading. A counter that was missing, saturated or reset starts afresh."""
        usable = {name: value for name, value in values.items() if value not in _SATURATED}
        self.known = usable.keys() & self._values.keys()
        for name in self.known:
            if (count := usable[name] - self._values[name]) > 0:
                self._rises[name].append(_Rise(self._time, now, count))
            elif count < 0:
                self._rises[name].clear()
        self._values, self._time = usable, now

    def excess(self, name: str, limit: Limit) -> str:
        """If the counter has just risen and is over its limit, says how; otherwise returns ""."""
        rises = self._rises[name]
        if not rises or rises[-1].end != self._time:
            return ""
        seconds = max(limit.seconds, self._time - rises[-1].start)
        count = sum(rise.amount for rise in rises if rise.end > self._time - limit.seconds)
        if count <= limit.amount * seconds / limit.seconds:
            return ""
        within = f"{seconds / 3600:.0f} h" if seconds >= 3600 else f"{seconds:.0f} s"
        return f"{name.rpartition('/')[2]} rose by {count} within {within}"

    def first_excess(self, limits: Mapping[str, Limit]) -> str:
        return next(filter(None, map(self.excess, limits, limits.values())), "")
