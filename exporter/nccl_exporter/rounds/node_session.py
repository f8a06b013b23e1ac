"""Sessions among the devices of one node."""

from collections.abc import Collection, Sequence

from nccl_exporter.model.kinds import KINDS
from nccl_exporter.model.readings import Endpoint
from nccl_exporter.model.sessions import BROKEN, Outcome, Plan, Probe, Result
from nccl_exporter.peers.messages import Evidence
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.recording import make_report, record_session


async def node_session(
    agent: Agent,
    wanted: Collection[str] = (),
    probe_names: Collection[str] = (),
    repeats: int = 1,
) -> None:
    """Measures the free devices. A retest names its probes, and perhaps the devices it wants."""
    probes = tuple(p for p in agent.probes["node"] if not probe_names or p.name in probe_names)
    if not probes:
        return
    claim = object()
    while not agent.lock.take(claim):
        await agent.wait(0.1)
    try:
        access = await agent.runtime.look()
        if access.devices and not agent.in_budget():
            agent.skip("node", "budget")
        elif not access.devices:
            agent.skip("node", access.reason)
        else:
            dead = () if wanted else agent.diagnosis.dead_devices(agent.node)
            devices = [
                d for d in access.devices if d in (wanted or access.devices) and d not in dead
            ]
            result = await _run(agent, devices, probes, repeats, extra=bool(probe_names))
            if result in BROKEN and len(devices) > 2:
                await _retry_in_pairs(agent, devices, probes)
    finally:
        agent.lock.release(claim)


async def _retry_in_pairs(agent: Agent, devices: list[str], probes: tuple[Probe, ...]) -> None:
    """Tries neighbours, and each device of a pair that fails with its other neighbour too."""
    p2p = tuple(probe for probe in probes if KINDS[probe.kind].measures_links)
    ring = [{devices[i], devices[(i + 1) % len(devices)]} for i in range(len(devices))]
    failed: set[str] = set()
    for index in [*range(0, len(ring), 2), *range(1, len(ring), 2)]:
        if index % 2 == 0 or ring[index] & failed:
            pair = [device for device in devices if device in ring[index]]
            result = await _run(agent, pair, p2p, 1, extra=True)
            if result in (None, "preempted"):
                return
            if result != "success":
                failed |= ring[index]


async def _run(
    agent: Agent, devices: Sequence[str], probes: tuple[Probe, ...], repeats: int, extra: bool
) -> Result | None:
    """Returns None if no workers were started."""
    runtime = agent.runtime
    probes = tuple(probe for probe in probes if len(devices) >= KINDS[probe.kind].min_ranks)
    if not probes:
        return None
    ranks = tuple(Endpoint(agent.node, device) for device in devices)
    limits = agent.init_timeout(extra), agent.config.schedule.timeout
    plan = Plan(agent.new_id(), agent.inventory.backend, ranks, probes, *limits, repeats)
    problem = await runtime.prepare()
    # Loading torch takes seconds, in which a tenant may have come.
    access = await runtime.look()
    if not set(devices) <= set(access.devices):
        agent.skip("node", access.reason or "no_devices")
        return None
    outcome = Outcome("error", error=problem) if problem else await runtime.run(plan, None)
    if not extra and outcome.result != "preempted":
        agent.node_turn, agent.node_failed = runtime.now(), outcome.result != "success"
    record_session(
        agent, plan, outcome, {agent.node: make_report(agent, plan, outcome, Evidence())}
    )
    return None if problem else outcome.result
