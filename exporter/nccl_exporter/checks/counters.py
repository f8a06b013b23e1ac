"""Turns readings of a part's error counters into rises, and holds those against limits."""

from collections import defaultdict, deque
from collections.abc import Mapping
from typing import NamedTuple

#: A failed read of a wide counter may give all ones.
_FAILED_READS = ((1 << 32) - 1, (1 << 64) - 1)
_MOST_RISES = 256


class Limit(NamedTuple):
    """A counter may rise by `amount` in `seconds`."""

    amount: float
    seconds: float = 1.0
    #: The counter's width. It stays at its largest value until somebody clears it.
    bits: int = 64


class _Rise(NamedTuple):
    start: float
    end: float
    amount: int


class Counters:
    def __init__(self) -> None:
        #: The latest reading.
        self.values: dict[str, int] = {}
        self._time = 0.0
        self._rises: defaultdict[str, deque[_Rise]] = defaultdict(lambda: deque(maxlen=_MOST_RISES))
        #: The counters that had a value at the last two readings.
        self.known: set[str] = set()

    def update(self, values: Mapping[str, int], now: float) -> None:
        """Takes a reading. A counter that was missing or reset starts afresh."""
        usable = {name: value for name, value in values.items() if value not in _FAILED_READS}
        self.known = usable.keys() & self.values.keys()
        for name in self.known:
            if (count := usable[name] - self.values[name]) > 0:
                self._rises[name].append(_Rise(self._time, now, count))
            elif count < 0:
                self._rises[name].clear()
        self.values, self._time = usable, now

    def excess(self, name: str, limit: Limit) -> str:
        """If the counter has just risen and is over its limit, says how; otherwise returns "".

        One that was over its limit when it ran full cannot show that the errors have ended.
        """
        rises, is_full = self._rises.get(name), self.values.get(name) == (1 << limit.bits) - 1
        if not rises or not (rises[-1].end == self._time or is_full):
            return ""
        start, end, _ = rises[-1]
        seconds = max(limit.seconds, end - start)
        count = sum(rise.amount for rise in rises if rise.end > end - limit.seconds)
        if count <= limit.amount * seconds / limit.seconds:
            return ""
        within = f"{seconds / 3600:.0f} h" if seconds >= 3600 else f"{seconds:.0f} s"
        full = "; it is full, so clear it after the repair" if is_full else ""
        return f"{name.rpartition('/')[2]} rose by {count} within {within}{full}"

    def first_excess(self, limits: Mapping[str, Limit]) -> str:
        return next(filter(None, map(self.excess, limits, limits.values())), "")
