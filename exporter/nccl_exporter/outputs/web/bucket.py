"""A rate limit."""


class Bucket:
    """Allows `burst` calls at once, and `rate` a second over time."""

    def __init__(self, rate: float, burst: int) -> None:
        self.rate = rate
        self.burst = burst
        self._level = float(burst)
        self._time: float | None = None

    def take(self, now: float) -> bool:
        if self._time is not None:
            self._level = min(self.burst, self._level + (now - self._time) * self.rate)
        self._time = now
        if self._level < 1:
            return False
        self._level -= 1
        return True
