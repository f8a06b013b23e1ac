"""Reads from sysfs, each in a thread of its own, since a faulty card may never answer."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from nccl_exporter.system.offload import Offload

T = TypeVar("T")

WAIT_SECONDS = 1.0


class Reads:
    def __init__(self) -> None:
        self._threads: defaultdict[str, Offload] = defaultdict(lambda: Offload(WAIT_SECONDS))
        self._answers: dict[str, Any] = {}

    async def get(self, what: str, read: Callable[..., T], *args: object) -> T | None:
        """Returns None if there is no answer in time. One that comes late serves the next call."""

        def keep() -> None:
            self._answers[what] = read(*args)

        if not self._threads[what].pending:
            with suppress(TimeoutError):
                await self._threads[what].run(keep)
        answer: T | None = self._answers.pop(what, None)
        return answer

    def overdue(self) -> list[str]:
        return [what for what, thread in self._threads.items() if thread.pending]
