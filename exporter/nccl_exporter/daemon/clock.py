"""A clock that never jumps, and that carries on across restarts."""

import time

_JUMP = 1.0


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Clock:
    def __init__(self, steady: float | None = None, wall: float = 0.0) -> None:
        """Goes on from `steady`, which is what it read when the wall clock read `wall`."""
        start = time.time() if steady is None else steady + max(0.0, time.time() - wall)
        self._origin = start - _uptime()
        self.offset = time.time() - start

    def now(self) -> float:
        return self._origin + _uptime()

    def wall(self, steady: float) -> float:
        """The Unix time of a moment, by the wall clock as it is set now."""
        return round(steady + self.offset, 3)

    def jump(self) -> float:
        """How far the wall clock has been set since the last call, or 0."""
        jump = time.time() - self.now() - self.offset
        if abs(jump) < _JUMP:
            return 0.0
        self.offset += jump
        return jump
