"""What a round that an operator waits for adds: proof that each part works, and fresh numbers."""

from collections.abc import Iterable
from itertools import product

from nccl_exporter.diagnosis.retest import Purpose, RetestRequest
from nccl_exporter.diagnosis.sentences import listed, rail
from nccl_exporter.model.kinds import KINDS
from nccl_exporter.model.rates import LOW
from nccl_exporter.model.skips import explain
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.retests import Retests, run_retests

#: Further partners to try, if the first was too slow to show that this node's rails are sound.
_OTHER_PARTNERS = 2
#: How often to wait for a partner that is in a session.
_WAITS = 12
_RAIL_PARTS = ("nic", "node")


async def finish_check(agent: Agent, began: float) -> None:
    """Follows a round that began at that time."""
    if any(each.component in _RAIL_PARTS for each in agent.findings):
        return
    for _ in range(_OTHER_PARTNERS):
        met = {each.series.src_node for each in agent.diagnosis.judged or ()} - {agent.node}
        if met and _unproven_rails(agent):
            await _measure_with(agent, agent.roster.contacts.keys() - met)
    for peer in _measured_before_repair(agent, began):
        await _measure_with(agent, [peer])


async def _measure_with(agent: Agent, peers: Iterable[str]) -> None:
    """Runs the pair probes with one of them whose own rails are not known to be bad."""
    faulty = {
        each.part.owner
        for each in agent.diagnosis.evidence.verdicts.all_standing()
        if each.part.in_node
    }
    sound = tuple(peer for peer in sorted(peers) if peer not in faulty)
    probes = frozenset(probe.name for probe in agent.probes["pair"])
    retests, request = Retests(agent), RetestRequest(Purpose.RECHECK, sound, probes=probes)
    before = len(agent.diagnosis.judged or ())
    for _ in range(_WAITS):
        if not sound or agent.over_budget("pair", urgent=True):
            break
        if not await retests.measure(request) or len(agent.diagnosis.judged or ()) > before:
            break
    await run_retests(agent)


def _measured_before_repair(agent: Agent, began: float) -> list[str]:
    """Returns the peers whose links with this node last read low, or were read during a fault.

    A node holds only what it receives, so the second rule is for what it sends.
    """
    ended = [
        (event.finding.since - agent.config.schedule.interval, min(event.time, began))
        for event in agent.published.history.events
        if event.kind in ("cleared", "accepted") and event.finding.component in _RAIL_PARTS
    ]
    low = {
        series.link
        for series, latest in agent.results.values.items()
        if series.quantity == "bandwidth" and (latest.value or 0) < LOW * (latest.expected or 0)
    }
    peers = {
        link.src_node
        for link, state in agent.results.links.items()
        for start, end in ended
        if state.attempted < end and (state.attempted > start or link in low or not state.up)
        if link.backend == agent.inventory.backend
    }
    return sorted(peers - {agent.node})


def _unproven_rails(agent: Agent) -> list[str]:
    """Returns the devices that have not passed with a peer in both directions and at each size."""
    if not agent.has_rails() or not any(KINDS[p.kind].measures_links for p in agent.probes["pair"]):
        return []
    passed: dict[tuple[str, bool], dict[int, bool]] = {}
    for series, _, _, good in agent.diagnosis.judged or ():
        if series.quantity != "bandwidth" or series.within or series.via == "nvlink":
            continue
        for (node, device), inbound in ((series.link[:2], False), (series.link[2:4], True)):
            if node == agent.node:
                sizes = passed.setdefault((device, inbound), {})
                sizes[series.size] = good or sizes.get(series.size, False)
    # A link that is too slow for a whole message has a smaller one stand in, which nothing repeats.
    wanted = {size for probe in agent.probes["pair"] for size in probe.sizes}
    dead = {
        finding.device
        for each in agent.diagnosis.acceptances.values()
        for finding in each.hidden
        if finding.reason == "unreachable" and finding.component != "link"
    }

    def proven(sizes: dict[int, bool]) -> bool:
        return any(sizes.values()) and all(sizes[size] for size in wanted & sizes.keys())

    ends = product((d for d in agent.devices if d not in dead), (True, False))
    return list(dict.fromkeys(end[0] for end in ends if not proven(passed.get(end, {}))))


def unverified(agent: Agent) -> list[str]:
    """Returns what the round has left open, in words."""
    open_points = []
    if rails := _unproven_rails(agent):
        which = "any rail" if len(rails) == len(agent.devices) else listed(map(rail, rails))
        open_points.append(f"no good reading with a peer on {which}")
    if (access := agent.runtime.access()).devices and access.reason:
        open_points.append(f"some devices were not free, since {explain(access.reason)}")
    if not rails and any(
        each.part.in_node and each.deep and not each.outdone for each in agent.diagnosis.suspects
    ):
        open_points.append("a bad reading has yet to be retested")
    return open_points
