"""The tick that starts rounds."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.interval import IntervalTrigger


class Schedule:
    """Ticks at once, and then every interval."""

    def __init__(self, interval: float, on_tick: Callable[[], None]) -> None:
        self._on_tick = on_tick
        self._last_tick = float("-inf")
        self._scheduler = AsyncIOScheduler(timezone=UTC)
        self._scheduler.start()
        self.plan(interval)

    def plan(self, interval: float) -> None:
        """Call it again when the interval changes, or the wall clock that APScheduler follows."""
        wait = max(0.0, self._last_tick + interval - time.monotonic())
        self._scheduler.add_job(
            self._tick,
            IntervalTrigger(seconds=interval, timezone=UTC),
            id="round",
            replace_existing=True,
            next_run_time=datetime.now(UTC) + timedelta(seconds=wait),
            coalesce=True,
            misfire_grace_time=None,
        )

    async def _tick(self) -> None:
        self._last_tick = time.monotonic()
        self._on_tick()

    def close(self) -> None:
        self._scheduler.shutdown(wait=False)
