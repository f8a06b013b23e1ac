"""Sessions among the devices of one node."""

from collections.abc import Collection, Sequence

from nccl_exporter.model.readings import Endpoint
from nccl_exporter.model.sessions import BROKEN, Outcome, Probe, Result
from nccl_exporter.rounds.node import Agent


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
    while not agent.seat.take(claim):
        await agent.world.sleep(agent.pace / 10)
    try:
        access = await agent.world.look()
        if access.devices and not agent.in_budget():
            agent.skip("node", "budget")
        elif not access.devices:
            agent.skip("node", access.reason)
        else:
            dead = () if wanted else agent.judge.dead_devices(agent.node)
            devices = [
                d for d in access.devices if d in (wanted or access.devices) and d not in dead
            ]
            result = await _run(agent, devices, probes, repeats, extra=bool(probe_names))
            if result in BROKEN and len(devices) > 2:
                await _retry_in_pairs(agent, devices, probes)
    finally:
        agent.seat.release(claim)


async def _retry_in_pairs(agent: Agent, devices: list[str], probes: tuple[Probe, ...]) -> None:
    """Tries neighbours, and each device of a pair that fails with its other neighbour too."""
    p2p = tuple(probe for probe in probes if probe.kind == "p2p")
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
    world = agent.world
    if len(devices) < 2:
        probes = tuple(probe for probe in probes if probe.kind == "host_copy")
    if not devices or not probes:
        return None
    ranks = [Endpoint(agent.node, device) for device in devices]
    plan = agent.plan(agent.new_session(), ranks, probes, repeats, extra)
    problem = await world.prepare()
    # Loading torch takes seconds, in which a tenant may have come.
    access = await world.look()
    if not set(devices) <= set(access.devices):
        agent.skip("node", access.reason or "no_devices")
        return None
    outcome = Outcome("error", error=problem) if problem else await world.run(plan, None, False)
    if not extra and outcome.result != "preempted":
        agent.node_turn, agent.node_failed = world.now(), outcome.result != "success"
    agent.settle(plan, outcome, {agent.node: agent.report(outcome, agent.node)})
    return None if problem else outcome.result
