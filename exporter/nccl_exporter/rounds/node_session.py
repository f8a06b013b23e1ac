"""Sessions among the devices of one node."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from nccl_exporter.diagnosis.retest import RetestRequest
from nccl_exporter.diagnosis.telling import Told
from nccl_exporter.model.kinds import KINDS
from nccl_exporter.model.readings import Endpoint, Via
from nccl_exporter.model.sessions import BROKEN, RETESTS, Outcome, Plan, Probe
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.recording import make_report, record_session


@asynccontextmanager
async def holding_the_node(agent: Agent) -> AsyncIterator[None]:
    """Waits for the session under way, and lets no other begin."""
    claim = object()
    while not agent.lock.take(claim):
        await agent.wait(0.1)
    try:
        yield
    finally:
        agent.lock.release(claim)


async def node_session(
    agent: Agent, retest: RetestRequest | None = None, urgent: bool = False
) -> None:
    """Measures the free devices, with every probe or with those of a retest."""
    probes = tuple(p for p in agent.probes["node"] if not retest or p.name in retest.probes)
    if not probes:
        return
    first = agent.new_id()
    async with holding_the_node(agent):
        access = await agent.runtime.look()
        if reason := agent.over_budget("node", urgent) if access.devices else access.reason:
            agent.skip("node", reason)
            return
        dead = agent.diagnosis.dead_devices(agent.node)
        devices = [device for device in access.devices if device not in dead]
        if retest and retest.apart and retest.devices:
            # A single suspect needs a sound device to talk to.
            pair = [*retest.devices, *(d for d in devices if d not in retest.devices)][:2]
            devices = [device for device in access.devices if device in pair]
        outcome = await run_alone(
            agent, first, devices, probes, RETESTS if retest else 1, bool(retest)
        )
        while outcome and outcome.failed_devices:
            devices = [device for device in devices if device not in outcome.failed_devices]
            outcome = await run_alone(agent, first, devices, probes, 1, extra=True)
        if outcome and outcome.result in BROKEN and len(devices) > 2:
            await _retry_in_pairs(agent, first, devices, probes)


async def _retry_in_pairs(
    agent: Agent, first: str, devices: list[str], probes: tuple[Probe, ...]
) -> None:
    """Tries neighbours, and each device of a pair that fails with its other neighbour too."""
    p2p = tuple(probe for probe in probes if KINDS[probe.kind].measures_links)
    ring = [{devices[i], devices[(i + 1) % len(devices)]} for i in range(len(devices))]
    failed: set[str] = set()
    uncounted = []
    for index in [*range(0, len(ring), 2), *range(1, len(ring), 2)]:
        if index % 2 == 0 or ring[index] & failed:
            pair = [device for device in devices if device in ring[index]]
            outcome = await run_alone(agent, first, pair, p2p, 1, extra=True)
            if not outcome or outcome.result == "preempted":
                return
            if outcome.result != "success":
                failed |= ring[index]
                uncounted += [pair] * (not agent.setup.proof("node", pair).worked)
    # A failure counts only once the set-up has worked, which a later pair may have shown.
    for pair in uncounted:
        if agent.setup.proof("node", pair).worked:
            await run_alone(agent, first, pair, p2p, 1, extra=True)


async def run_alone(
    agent: Agent,
    first: str,
    devices: Sequence[str],
    probes: tuple[Probe, ...],
    repeats: int,
    extra: bool,
    through_nics: tuple[tuple[int, int], ...] = (),
) -> Outcome | None:
    """Returns None if no workers were started. `through_nics` are the links of a loopback."""
    runtime = agent.runtime
    via: Via = "nic" if through_nics else ""
    probes = tuple(probe for probe in probes if len(devices) >= KINDS[probe.kind].min_ranks)
    if not probes:
        return None
    ranks = tuple(Endpoint(agent.node, device) for device in devices)
    limits = agent.init_timeout(extra), agent.config.schedule.timeout
    backend, thresholds = (
        agent.inventory.backend,
        agent.thresholds(agent.inventory.backend, repeats),
    )
    plan = Plan(
        agent.new_id(), backend, ranks, probes, *limits, repeats, thresholds, through_nics, via
    )
    problem = await runtime.prepare()
    # Loading torch takes seconds, in which a tenant may have come.
    access = await runtime.look()
    if not set(devices) <= set(access.devices):
        agent.skip("pair" if via else "node", access.reason or "no_devices")
        return None
    outcome = (
        Outcome("error", problem="workers_fail", error=problem)
        if problem
        else await runtime.run(plan, None)
    )
    if not (extra or via) and outcome.result != "preempted":
        agent.turns.note_node_session(runtime.now(), failed=outcome.result != "success")
    report = make_report(agent, plan, outcome, Told(), not extra)
    outcome = record_session(agent, plan, outcome, {agent.node: report}, first)
    return None if problem else outcome
