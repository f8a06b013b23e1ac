"""A token bucket, for rate limits and for the probe budget. Time is an argument, in seconds."""


class TokenBucket:
    """Holds up to `capacity` tokens, starts full, and gains `rate` tokens a second."""

    def __init__(self, rate: float, capacity: float) -> None:
        self.rate, self.capacity = rate, capacity
        self._spent = self._at = 0.0

    def left(self, now: float) -> float:
        """The tokens that it holds; negative while it is overdrawn."""
        return self.capacity - max(0, self._spent - max(0, now - self._at) * self.rate)

    def spend(self, tokens: float, now: float) -> None:
        """Takes the tokens, even if that overdraws the bucket."""
        self._spent, self._at = self.capacity - self.left(now) + tokens, now

    def take(self, now: float) -> bool:
        """Takes one token if there is one."""
        if enough := self.left(now) >= 1:
            self.spend(1, now)
        return enough

    def resize(self, rate: float, capacity: float, now: float) -> None:
        """Changes the limits. What was spent and is not yet regained stays spent."""
        self.spend(0, now)
        self.rate, self.capacity = rate, capacity
