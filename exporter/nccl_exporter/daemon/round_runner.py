"""Runs one round at a time, whatever asks for it, and the retests between rounds."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import structlog

from nccl_exporter.daemon.local_node import LocalNode
from nccl_exporter.daemon.retested import retested
from nccl_exporter.model.readings import Judged
from nccl_exporter.model.sessions import BROKEN
from nccl_exporter.outputs import api
from nccl_exporter.rounds.checking import unverified
from nccl_exporter.rounds.retests import next_retest, run_retests

log = structlog.get_logger()


class RoundResult(NamedTuple):
    measured: bool
    failed: bool
    #: Why a session did not start, if one did not.
    skipped: str
    #: For a round that an operator waits for: what it left open, and each series' last reading.
    unverified: Sequence[str] = ()
    readings: Sequence[dict[str, Any]] = ()


def round_answer(node: LocalNode, result: RoundResult, asked_at: float) -> dict[str, Any]:
    """Returns the answer to `POST /api/v1/probe`."""
    status, fresh = node.status(), retested(node.agent, asked_at)
    findings = [asdict(each) | {"retested": each in fresh} for each in status.findings]
    return api.status(status) | result._asdict() | {"findings": findings}


async def run_and_sum_up(
    node: LocalNode, run: Callable[[], Awaitable[None]], asked: bool = True
) -> RoundResult:
    counters, diagnosis = node.agent.counters, node.agent.diagnosis
    judged: list[Judged] = []
    runs, skips = counters.runs.copy(), counters.skips.copy()
    diagnosis.judged = judged if asked else None
    try:
        async with node.runtime.in_use():
            await run()
        left_open = unverified(node.agent) if asked else []
    finally:
        diagnosis.judged = None
    # A transfer in host memory says nothing about the devices.
    ran = [
        (s, result) for name, s, result in counters.runs - runs if name in node.agent.config.probes
    ]
    # A path that was never there fails too. Where that matters, a finding or a problem says so.
    results = {result for scope, result in ran if scope in ("node", "pair") or result not in BROKEN}
    reasons = [reason for _, reason in counters.skips - skips]
    if "preempted" in results:
        reasons.append("preempted")
    failed = bool(results & {*BROKEN, "corrupt"})
    if asked and ("preempted" in results or "node" in dict(list(counters.skips - skips))):
        left_open.append("a session did not run to its end")
    skipped = reasons[0] if reasons else ""
    return RoundResult("success" in results, failed, skipped, left_open, api.readings(judged))


class RoundRunner:
    def __init__(self, run: Callable[[], Awaitable[None]]) -> None:
        self._run_round = run
        self._wake = asyncio.Event()
        self._due = self._owed = self._freed = self._running = self._urgent = False
        self._asked: asyncio.Future[RoundResult] | None = None

    def tick(self) -> None:
        """A tick that falls within a round is dropped, so rounds never pile up."""
        if not self._running:
            self.round_soon()

    def round_soon(self) -> None:
        self._due = True
        self._wake.set()

    def freed(self) -> None:
        """Devices have come free. If a round was kept from them, it runs now."""
        self._freed = True
        self._wake.set()

    def check_retests(self) -> None:
        """A peer's session, or a check, may have left something to retest."""
        self._wake.set()

    async def round_now(self, urgent: bool) -> RoundResult:
        """Waits for a round that starts after this call. Callers who wait together share one.

        An `urgent` one may spend the budget's reserve, and does not wait for `busy.settle`.
        """
        self._urgent |= urgent
        if self._asked is None:
            self._asked = asyncio.get_running_loop().create_future()
        self.round_soon()
        return await asyncio.shield(self._asked)

    async def run(self, node: LocalNode) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            try:
                if self._due or (self._owed and self._freed):
                    await self._round(node)
                elif next_retest(node.agent):
                    async with node.runtime.in_use():
                        await run_retests(node.agent)
            except Exception:
                log.exception("round failed")

    async def _round(self, node: LocalNode) -> None:
        asked, self._asked = self._asked, None
        self._running, node.gate.requested = True, self._urgent
        self._due = self._freed = self._urgent = False
        denials, result = node.gate.denials, RoundResult(False, True, "")
        try:
            result = await run_and_sum_up(node, self._run_round, asked is not None)
        finally:
            self._running = node.gate.requested = False
            self._owed = node.gate.denials != denials
            if asked:
                asked.set_result(result)
