"""Reads from sysfs off the event loop, since a faulty card may never answer.

One thread makes the reads in turn, which costs far less than one for each. If it is held up,
another takes over the rest.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from nccl_exporter.system.offload import fulfil

T = TypeVar("T")

WAIT_SECONDS = 1.0
_TAKE_OVER_SECONDS = 0.02


class Reads:
    def __init__(self) -> None:
        self._queue: deque[tuple[asyncio.Future[Any], Callable[[], Any]]] = deque()
        #: The reads whose answers have not been taken.
        self._open: dict[str, asyncio.Future[Any]] = {}

    async def get(self, what: str, read: Callable[..., T], *args: object) -> T | None:
        """Returns None if there is no answer in time. One that comes late serves the next call."""
        late = self._open.get(what)
        if late and not late.done():
            return None
        loop = asyncio.get_running_loop()
        self._open[what] = fresh = loop.create_future()
        if not self._queue:
            loop.call_soon(self._start_thread)
        self._queue.append((fresh, lambda: read(*args)))
        await asyncio.wait([fresh], timeout=WAIT_SECONDS)
        answer: asyncio.Future[T] | None = self._open.pop(what) if fresh.done() else late
        return answer.result() if answer else None

    def overdue(self) -> list[str]:
        return [what for what, answer in self._open.items() if not answer.done()]

    def _start_thread(self) -> None:
        if self._queue:
            # Not an executor's thread: the interpreter would wait for that one at exit.
            threading.Thread(target=self._work, daemon=True).start()
            asyncio.get_running_loop().call_later(_TAKE_OVER_SECONDS, self._start_thread)

    def _work(self) -> None:
        with suppress(IndexError):
            while True:
                fulfil(*self._queue.popleft())
