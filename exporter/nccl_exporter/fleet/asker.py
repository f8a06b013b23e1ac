"""Asks peers for their status, and remembers who answered at each address."""

import asyncio
import time
from collections.abc import Callable, Collection, Container
from typing import NamedTuple

from nccl_exporter.peers.channel import ChannelError
from nccl_exporter.peers.questions import Rows, Summary, Survey
from nccl_exporter.peers.survey import MAX_SURVEYED, ask

#: Seconds that a peer has to answer. It allows for one lost SYN, which TCP repeats after 1 s.
WAIT = 1.2
_STEPS = 12
#: Callers share an answer for a second, or for as long as keeps the asking to this rate.
ASKS_PER_SECOND = 100

Answer = Rows | ChannelError


class LastAnswer(NamedTuple):
    #: On the monotonic clock.
    heard: float
    node: str
    told: Summary | None


class Asker:
    def __init__(self, token: Callable[[], bytes]) -> None:
        #: By address.
        self.last: dict[str, LastAnswer] = {}
        self._token = token
        self._slots = asyncio.Semaphore(MAX_SURVEYED)
        self._shared: dict[str, asyncio.Task[Answer]] = {}

    async def ask(self, addresses: Collection[str]) -> dict[str, Answer]:
        for address in addresses:
            if address not in self._shared:
                self._shared[address] = asyncio.create_task(self._ask(address))
        tasks = {address: self._shared[address] for address in addresses}
        if tasks:
            await asyncio.wait(tasks.values())
        return {address: task.result() for address, task in tasks.items()}

    async def _ask(self, address: str) -> Answer:
        try:
            async with self._slots:
                answer = await self._wait_for_answer(address)
        finally:
            kept = max(1, len(self._shared) / ASKS_PER_SECOND)
            asyncio.get_running_loop().call_later(kept, self._shared.pop, address)
        if isinstance(answer, Rows):
            self.last[address] = LastAnswer(time.monotonic(), answer.node, answer.status)
        return answer

    async def _wait_for_answer(self, address: str) -> Answer:
        """Waits in steps, so that time in which this process cannot run counts as one at most."""
        question = Survey(links=False, status=True)
        call = asyncio.create_task(ask(address, self._token(), question, Rows))
        for _ in range(_STEPS):
            await asyncio.wait([call], timeout=WAIT / _STEPS)
            if call.done():
                return call.result()
        call.cancel()
        return ChannelError("unreachable", f"no answer in {WAIT:g} s")

    def keep_only(self, addresses: Container[str]) -> None:
        self.last = {address: last for address, last in self.last.items() if address in addresses}
