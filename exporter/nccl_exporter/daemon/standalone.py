"""One node session and its retests, for `check` and `doctor` where no daemon runs."""

import asyncio
from typing import Any, NamedTuple

from nccl_exporter.daemon.local_node import LocalNode
from nccl_exporter.daemon.round_runner import RoundResult, round_answer, run_and_sum_up
from nccl_exporter.daemon.settings import Settings
from nccl_exporter.model.hardware import Tenancy
from nccl_exporter.model.sessions import Outcome
from nccl_exporter.rounds.loopback import loopback_session
from nccl_exporter.rounds.node_session import node_session
from nccl_exporter.rounds.retests import run_retests


class Standalone(NamedTuple):
    #: What `POST /api/v1/probe` would answer.
    status: dict[str, Any]
    tenancy: Tenancy
    outcomes: list[Outcome]


async def measure(
    settings: Settings,
    timeout: float | None = None,
    *,
    store: bool,
    verbose: bool = False,
    probe: bool = True,
    repaired: bool = False,
) -> Standalone:
    """With `verbose` the outcomes hold the workers' whole output, and nothing is retested."""
    node = LocalNode(settings)
    node.state.writable &= store
    outcomes: list[Outcome] = []
    node.journal.verbose, node.journal.on_outcome = verbose, outcomes.append

    async def run() -> None:
        # A session with no probe would leave the tenancy unread.
        await node.runtime.look()
        await node.checks.read_nvml_once()
        if repaired:
            node.repaired()
        if probe:
            await node_session(node.agent)
        if probe and not verbose:
            await loopback_session(node.agent, urgent=True)
            await run_retests(node.agent, alone=True)

    await node.set_devices(settings)
    node.agent.diagnosis.begin_requested_round(began := node.clock.now())
    try:
        async with asyncio.timeout(timeout):
            result = await run_and_sum_up(node, run)
    except TimeoutError:
        result = RoundResult(measured=False, failed=True, skipped="")
    finally:
        await node.close()
    return Standalone(round_answer(node, result, began), node.gate.watcher.current, outcomes)
