"""The time that probing may use, and what sessions have cost."""

from nccl_exporter.model.sessions import Outcome
from nccl_exporter.model.token_bucket import TokenBucket

_HOUR = 3600.0
#: Sessions that are kept for retests, as far as that leaves room for a whole round.
_RESERVE, _ROOM = 3, 1.5


class Budget:
    """Seconds of the whole node. It holds an hour's share, and what a session overdraws is owed."""

    def __init__(self, share: float, now: float) -> None:
        self._bucket = TokenBucket(share, share * _HOUR)
        #: About how long a session takes, which is how long it is worth waiting for one to end.
        self.session_seconds = 1.0
        self.slowest_init: float | None = None

    def left(self, now: float) -> float:
        return self._bucket.left(now)

    def above_reserve(self, now: float, extra_sessions: int = 0) -> bool:
        """Whether it is full, or holds the reserve for retests and that many sessions more."""
        session, capacity = self.session_seconds, self._bucket.capacity
        reserve = max(0, min(_RESERVE * session, capacity - _ROOM * session))
        return self.left(now) >= min(reserve + extra_sessions * session, capacity)

    def spend(self, seconds: float, now: float) -> None:
        if self._bucket.rate < 1:
            self._bucket.spend(seconds, now)

    def set_share(self, share: float, now: float) -> None:
        self._bucket.resize(share, share * _HOUR, now)
        if share == 1:
            self._bucket = TokenBucket(1, _HOUR)

    def note(self, outcome: Outcome) -> None:
        """Learns from a session on the devices how long the next will take."""
        if outcome.init_seconds is not None:
            self.slowest_init = max(self.slowest_init or 0, outcome.init_seconds)
        if outcome.result == "success":
            self.session_seconds += (outcome.seconds - self.session_seconds) / 2
