"""Runs the retests, and asks the questions, that the judge needs to settle its cases."""

from collections.abc import Iterable
from itertools import chain

from nccl_exporter.diagnosis.suspicion import RetestRequest
from nccl_exporter.rounds.node import Agent
from nccl_exporter.rounds.node_session import node_session
from nccl_exporter.rounds.pair_session import Request, call

#: How often an errand is tried in one round, by its purpose, and the calls in one go at them.
_TRIES = {"confirm": 5, "witness": 6, "news": 8, "spare": 1, "recheck": 1}
_CALLS = 64
#: Calls for news count apart, or a long search for a witness would leave none to hear its worth.
_QUESTIONS = 32
_WAITS = 12
#: Standing findings are measured again, the oldest first, to see whether they have healed.
_RECHECKS = 4


def _key(errand: RetestRequest) -> tuple[object, ...]:
    return errand.purpose, errand.since, errand.peers if len(errand.peers) == 1 else ()


def next_errand(agent: Agent, alone: bool = False) -> RetestRequest | None:
    can_measure = bool(agent.world.access().devices) and agent.in_budget()
    for errand in agent.judge.errands(agent.world.now()):
        if errand.purpose.startswith("recheck") and agent.tries["rechecks"] >= _RECHECKS:
            break
        if (
            (can_measure or not errand.repeats)
            and not (errand.peers and alone)
            and agent.tries[_key(errand)] < _TRIES[errand.purpose.split()[0]]
        ):
            return errand
    return None


async def follow_up(agent: Agent, alone: bool = False) -> None:
    """With `alone`, no peer is called."""
    world = agent.world
    agent.tries["calls"] = agent.tries["questions"] = agent.tries["waits"] = 0
    while errand := next_errand(agent, alone):
        if not agent.seat.free:
            # The session under way may be the very retest, from the other side.
            await world.sleep(agent.pace / 10)
            continue
        agent.tries[_key(errand)] += 1
        agent.tries["rechecks"] += errand.purpose.startswith("recheck")
        if errand.purpose.endswith("collective"):
            # A collective's class goes by the paths, which only p2p shows.
            p2p = {name for name, probe in agent.config.probes.items() if probe.kind == "p2p"}
            errand = errand._replace(probes=errand.probes | p2p)
        if not errand.peers:
            await node_session(agent, errand.devices, errand.probes, errand.repeats)
        elif errand.repeats:
            await _retest(agent, errand)
        else:
            await _ask(agent, errand)


async def _ask(agent: Agent, errand: RetestRequest) -> None:
    """A peer needs a session or two with its own witness before it has anything to say."""
    await agent.world.sleep(2 * agent.pace)
    answers = []
    for peer in errand.peers:
        contact = agent.roster.contacts.get(peer)
        if contact and contact.address and agent.tries["questions"] < _QUESTIONS:
            agent.tries["questions"] += 1
            answers.append(await call(agent, contact.address, wants_news=True))
    if not {None, "in_session"}.intersection(answers):
        _give_up(agent, errand)


async def _retest(agent: Agent, errand: RetestRequest) -> None:
    roster, free = agent.roster, agent.world.access().devices
    devices = tuple(device for device in free if device in (errand.devices or free))
    request = Request(devices, probes=errand.probes, repeats=errand.repeats)
    contacts = [roster.contacts[peer] for peer in errand.peers if peer in roster.contacts]
    agent.rng.shuffle(contacts)
    contacts.sort(key=lambda contact: contact.silent)
    addresses = [contact.address for contact in contacts if contact.address]
    occupied = False
    for index, address in enumerate(chain(addresses, _other_witnesses(agent, errand))):
        if not devices or agent.tries["calls"] >= _CALLS or (occupied and index >= len(addresses)):
            break
        agent.tries["calls"] += 1
        answer = await call(agent, address, request)
        if answer is None:
            return
        occupied |= answer == "in_session"
        if not agent.seat.free:
            occupied = True
            break
    if not occupied:
        _give_up(agent, errand)
        return
    if agent.tries["waits"] < _WAITS:
        agent.tries["waits"] += 1
        agent.tries[_key(errand)] -= 1
    await agent.world.sleep(agent.pace * agent.rng.uniform(0.5, 1.5))


def _other_witnesses(agent: Agent, errand: RetestRequest) -> Iterable[str]:
    """When every partner is busy, any free peer on the same side of the zone's border will do."""
    roster = agent.roster
    if not errand.purpose.startswith("witness") or roster.small:
        return []
    zones = {roster.contacts[peer].zone for peer in errand.peers if peer in roster.contacts}
    known = {contact.address for contact in roster.contacts.values()}
    inside = bool(roster.zone) and zones == {roster.zone}
    pool = roster.mates() if inside else roster.tipped(roster.strangers())
    return (address for address in pool if address not in known)


def _give_up(agent: Agent, errand: RetestRequest) -> None:
    agent.tries[_key(errand)] = max(_TRIES.values())
