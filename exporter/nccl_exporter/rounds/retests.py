"""Runs the retests, and asks the questions, that the diagnosis requests."""

from collections.abc import Iterable
from itertools import chain

from nccl_exporter.diagnosis.retest import Purpose, RetestRequest, merge
from nccl_exporter.model.kinds import KINDS
from nccl_exporter.model.sessions import RETESTS
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.calls import call
from nccl_exporter.rounds.loopback import loopback_session
from nccl_exporter.rounds.node_session import node_session
from nccl_exporter.rounds.pair_session import SessionRequest

#: How often a round tries one request, and all of one purpose.
_TRIES = {Purpose.SETTLE: 6, Purpose.ASK: 3, Purpose.RECHECK: 1}
_IN_ALL = {Purpose.SETTLE: 16, Purpose.ASK: 8, Purpose.RECHECK: 4}
#: The peers that are asked at one time.
_ASKED = 6


def _key(request: RetestRequest) -> tuple[object, ...]:
    one_peer = len(request.peers) < 2 or request.purpose is Purpose.ASK
    peer = request.peers[:1] if one_peer else None
    return request.purpose, request.devices, peer, request.over_nvlink


def _may_recheck(agent: Agent, now: float) -> bool:
    """While the budget is short there is one recheck after a routine session, and no more.

    Otherwise rechecks could take every turn, and the node would be nobody's witness.
    """
    after_routine = (
        now - max(agent.turns.node, agent.pair_turn()) < agent.config.schedule.interval / 2
    )
    most = _IN_ALL[Purpose.RECHECK] if agent.budget.above_reserve(now, 2) else after_routine
    return agent.turns.tries[Purpose.RECHECK] < most


def next_retest(agent: Agent, alone: bool = False, rechecks: bool = True) -> RetestRequest | None:
    """The most urgent request that may be tried now. With `alone`, none that needs a peer."""
    now = agent.runtime.now()
    can_measure = bool(agent.runtime.access().devices) and agent.budget.left(now) > 0
    usable = set(agent.runtime.access().devices) - agent.diagnosis.dead_devices(agent.node)
    peers = tuple(agent.roster.contacts)
    checked = agent.failed_checks.retests(agent.probes, usable, peers)
    suspected = agent.jobs.retests(agent.probes["pair"], usable, peers)
    rack = agent.rack.questions(agent.neighbours(), agent.config.schedule.interval, now)
    for request in merge([*agent.diagnosis.retests(now, can_measure), *checked, *suspected, *rack]):
        if request.purpose is Purpose.RECHECK and not (rechecks and _may_recheck(agent, now)):
            break
        needs_peer = bool(request.peers) and agent.node not in request.peers
        possible = (can_measure or request.purpose is Purpose.ASK) and not (needs_peer and alone)
        tries, purpose = agent.turns.tries, request.purpose
        if (
            possible
            and tries[_key(request)] < _TRIES[purpose]
            and tries[purpose] < _IN_ALL[purpose]
        ):
            return request
    return None


async def run_retests(agent: Agent, alone: bool = False, rechecks: bool = True) -> None:
    retests = Retests(agent)
    while request := next_retest(agent, alone, rechecks):
        # The reading comes at the session's end. Other requests may come up in the meantime.
        early = request.due - agent.budget.session_seconds - agent.runtime.now()
        if early > 0:
            await agent.runtime.sleep(min(early + 0.01, agent.diagnosis.evidence.dip))
        elif agent.lock.free:
            await retests.run(request)
        else:
            # The session under way may be the very retest, from the other side.
            await agent.wait(0.1)


class Retests:
    """One pass over the requests, with limits on its calls."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        #: Questions count apart, or a long search for a witness would leave no call for them.
        self.calls_left, self.questions_left, self.waits_left = 64, 32, 12
        #: The addresses whose devices a job has.
        self.busy: set[str] = set()

    async def run(self, request: RetestRequest) -> None:
        agent, probes = self.agent, self.agent.config.probes
        agent.turns.tries.update([_key(request), request.purpose])
        # A collective's class goes by the paths, which only the probes of links show. And a
        # link is only shown to be well at all its sizes.
        links = {name for name, probe in probes.items() if KINDS[probe.kind].measures_links}
        if not request.devices or request.probes & links:
            request = request._replace(probes=request.probes | links)
        if not request.peers:
            await node_session(agent, request, urgent=True)
        elif not await (self._ask if request.purpose is Purpose.ASK else self.measure)(request):
            agent.turns.tries[_key(request)] = _TRIES[request.purpose]
        agent.update_findings()

    async def _ask(self, request: RetestRequest) -> bool:
        """Asks the peers for their evidence. Returns whether it is worth asking again."""
        agent, answers = self.agent, []
        # A peer needs a session or two with its own witness before it has anything to say.
        await agent.wait(2)
        for peer in request.peers[:_ASKED]:
            contact = agent.roster.contacts.get(peer)
            if contact and contact.address and self.questions_left:
                self.questions_left -= 1
                answers.append(await call(agent, contact.address, wants_evidence=True))
        return None in answers or "in_session" in answers

    async def measure(self, request: RetestRequest) -> bool:
        """Measures with one of the peers. Returns whether it is worth trying again."""
        agent, known, backend = self.agent, self.agent.roster.contacts, self.agent.inventory.backend
        free = agent.rails(backend, agent.runtime.access())
        if request.apart:
            devices = tuple(device for device in free if device in (request.devices or free))
        else:
            peers = [peer for peer in request.peers if peer != agent.node]
            peer = peers[0] if len(peers) == 1 else ""
            dead = agent.diagnosis.dead_devices(peer, "nvlink" if request.over_nvlink else "")
            devices = tuple(device for device in free if device not in dead)
        paths = not request.over_nvlink, request.over_nvlink
        wanted = SessionRequest(backend, devices, True, request.probes, RETESTS, *paths)
        contacts = [known[peer] for peer in request.peers if peer in known]
        agent.rng.shuffle(contacts)
        contacts.sort(key=lambda contact: contact.silent)
        addresses = [contact.address for contact in contacts if contact.address]
        occupied = False
        for index, address in enumerate(chain(addresses, self._other_witnesses(request))):
            if not devices or not self.calls_left or (occupied and index >= len(addresses)):
                break
            if address in self.busy:
                continue
            self.calls_left -= 1
            if (answer := await call(agent, address, wanted, wants_evidence=True)) is None:
                return True
            if answer == "busy":
                self.busy.add(address)
            occupied |= answer == "in_session" or not agent.lock.free
            if not agent.lock.free:
                break
        if occupied:
            if self.waits_left:
                self.waits_left -= 1
                agent.turns.tries.subtract([_key(request), request.purpose])
            await agent.wait(agent.rng.uniform(0.5, 1.5))
        elif agent.node in request.peers:
            return await loopback_session(agent, urgent=True, repeats=RETESTS)
        return occupied

    def _other_witnesses(self, request: RetestRequest) -> Iterable[str]:
        """When every partner is busy, any free peer on the same side of the zone's border does."""
        roster = self.agent.roster
        if not (request.anyone or request.any_neighbour) or roster.small:
            return []
        known = {contact.address for contact in roster.contacts.values()}
        pool = roster.tipped(roster.strangers()) if request.anyone else roster.mates()
        return (address for address in pool if address not in known)
