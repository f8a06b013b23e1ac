"""A node sends from rail to rail through the switch, which tests its NICs with no partner."""

from collections.abc import Sequence

from nccl_exporter.diagnosis.log import Symptom
from nccl_exporter.diagnosis.readings import broken
from nccl_exporter.model.readings import Link
from nccl_exporter.model.sessions import BROKEN, Outcome
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.node_session import holding_the_node, run_alone
from nccl_exporter.rounds.rail_pairs import Pair

#: One dead NIC fails two pairs. With more and no success, the fabric joins only like rails.
_MOST_FAILURES = 2


async def loopback_session(agent: Agent, urgent: bool, repeats: int = 1) -> bool:
    """Runs the pairs together, and one by one those that fail. Returns whether any was tried."""
    if not agent.vias.loopback_pairs(agent.devices):
        return False
    async with holding_the_node(agent):
        free = agent.rails(agent.inventory.backend, await agent.runtime.look())
        pairs = agent.vias.loopback_pairs(free)
        if not pairs or agent.over_budget("pair", urgent):
            return False
        dead = agent.diagnosis.dead_devices(agent.node, "nic")
        together = agent.vias.loopback_pairs([device for device in free if device not in dead])
        singly, first = [pair for pair in pairs if dead.intersection(pair)], agent.new_id()
        if len(together) > 1:
            outcome = await _run(agent, first, together, repeats)
            if not _says_something(outcome):
                return bool(outcome)
            together = together if outcome and outcome.result in BROKEN else []
        failed = await _one_by_one(agent, first, [*together, *singly], repeats)
        _record_failures(agent, first, failed)
    return True


def _says_something(outcome: Outcome | None) -> bool:
    """Whether it worked, or failed in a way that may lie in the links."""
    return bool(outcome and (outcome.suspect_links or outcome.result in ("success", "corrupt")))


async def _run(agent: Agent, first: str, pairs: Sequence[Pair], repeats: int) -> Outcome | None:
    devices = [device for device in agent.devices if any(device in pair for pair in pairs)]
    ranks = [(devices.index(a), devices.index(b)) for a, b in pairs]
    only = tuple(sorted([*ranks, *((b, a) for a, b in ranks)]))
    probes, retry = agent.vias.link_probes(), len(pairs) == 1
    outcome = await run_alone(agent, first, devices, probes, repeats, retry, only)
    for series in {each.series for each in outcome.measurements} if outcome else ():
        a, b = sorted((series.src_device, series.dst_device))
        agent.vias.rail_pairs.note_success((a, b))
    return outcome


async def _one_by_one(agent: Agent, first: str, pairs: Sequence[Pair], repeats: int) -> list[Pair]:
    """Returns the pairs that failed."""
    known, failed = agent.vias.rail_pairs, []
    for pair in pairs:
        outcome = await _run(agent, first, [pair], repeats)
        if not (outcome and _says_something(outcome)):
            break
        if outcome.result in BROKEN:
            failed.append(pair)
            known.failed[pair] = agent.runtime.now()
        if len(failed) > _MOST_FAILURES and not known.groups:
            known.give_up(agent.devices, agent.runtime.now())
            break
    return failed


def _record_failures(agent: Agent, first: str, pairs: Sequence[Pair]) -> None:
    """A failure is evidence only between rails that should reach each other."""
    diagnosis, node, now = agent.diagnosis, agent.node, agent.runtime.now()
    cut_off = agent.vias.cut_off_rails()
    pairs = [p for p in pairs if agent.vias.rail_pairs.have_met(*p) or cut_off.intersection(p)]
    symptom = Symptom("unreachable", probe=agent.vias.link_probes()[0].name)
    readings = [broken(("rails", *pair), symptom) for pair in pairs]
    if readings:
        diagnosis.record(first, diagnosis.site, readings, diagnosis.pause(False, now), now)
    ends = (each for a, b in pairs for each in ((a, b), (b, a)))
    links = [Link(node, src, node, dst, agent.inventory.backend, "nic") for src, dst in ends]
    agent.results.record((), {}, links, {}, {}, now)
    agent.update_findings()
