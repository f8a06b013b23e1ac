"""Runs one round at a time, whatever asks for it, and the retests between rounds."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import structlog

from nccl_exporter.daemon.local_node import Node
from nccl_exporter.model.sessions import BROKEN
from nccl_exporter.rounds.retests import follow_up, next_errand

log = structlog.get_logger()


class RoundResult(NamedTuple):
    measured: bool
    failed: bool
    #: Why a session did not start, if one did not.
    skipped: str


async def play_and_sum_up(node: Node, play: Callable[[], Awaitable[None]]) -> RoundResult:
    tally = node.agent.tally
    runs, skips = tally.runs.copy(), tally.skips.copy()
    async with node.machine.in_use():
        await play()
    # A transfer in host memory says nothing about the devices.
    results = {result for name, _, result in tally.runs - runs if name in node.agent.config.probes}
    reasons = [reason for _, reason in tally.skips - skips]
    if "preempted" in results:
        reasons.append("preempted")
    failed = bool(results & {*BROKEN, "corrupt"})
    return RoundResult("success" in results, failed, reasons[0] if reasons else "")


class Driver:
    def __init__(self, play: Callable[[], Awaitable[None]]) -> None:
        self._play = play
        self._wake = asyncio.Event()
        self._due = self._owed = self._freed = self._playing = False
        self._asked: asyncio.Future[RoundResult] | None = None

    def tick(self) -> None:
        """A tick that falls within a round is dropped, so rounds never pile up."""
        if not self._playing:
            self.round_soon()

    def round_soon(self) -> None:
        self._due = True
        self._wake.set()

    def freed(self) -> None:
        """Devices have come free. If a round was kept from them, it runs now."""
        self._freed = True
        self._wake.set()

    def nudge(self) -> None:
        """A peer's session may have left something to retest."""
        self._wake.set()

    async def round_now(self) -> RoundResult:
        """Waits for a round that starts after this call. Callers who wait together share one."""
        if self._asked is None:
            self._asked = asyncio.get_running_loop().create_future()
        self.round_soon()
        return await asyncio.shield(self._asked)

    async def run(self, node: Node) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            try:
                if self._due or (self._owed and self._freed):
                    await self._round(node)
                elif next_errand(node.agent):
                    async with node.machine.in_use():
                        await follow_up(node.agent)
            except Exception:
                log.exception("round failed")

    async def _round(self, node: Node) -> None:
        asked, self._asked = self._asked, None
        self._due = self._freed = False
        self._playing, node.gate.hurried = True, asked is not None
        denials, result = node.gate.denials, RoundResult(False, True, "")
        try:
            result = await play_and_sum_up(node, self._play)
        finally:
            self._playing = node.gate.hurried = False
            self._owed = node.gate.denials != denials
            if asked:
                asked.set_result(result)
