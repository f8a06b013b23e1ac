"""A round: a node session, a pair session or a loopback, and the retests that they call for."""

from itertools import chain, islice

from nccl_exporter.model.hardware import HOST
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.calls import call
from nccl_exporter.rounds.checking import finish_check
from nccl_exporter.rounds.loopback import loopback_session
from nccl_exporter.rounds.node_session import node_session
from nccl_exporter.rounds.pair_session import SessionRequest
from nccl_exporter.rounds.retests import run_retests

#: A call costs three messages, so these keep a round under a hundred in a cluster of any size.
_CALLS = 28
_CALLS_FOR_STRANGERS = 10
_INTRODUCTIONS = 8
_WAITS = 4
_GRACE_ROUNDS = 3
_SOON = ("budget", "in_session", "unreachable")
_DIFFERENCES = ("backend_differs", "version_differs", "probes_differ", "settings_differ")


async def run_round(agent: Agent, requested: bool = False) -> None:
    """A round that an operator has `requested` may use the budget's reserve."""
    search = _PartnerSearch(agent, agent.runtime.now(), requested)
    agent.turns.tries.clear()
    if requested:
        agent.diagnosis.begin_requested_round(agent.runtime.now())
    # The gap between two jobs may be too short for everything.
    await run_retests(agent, rechecks=False)
    await node_session(agent, urgent=requested)
    if agent.config.peers.enabled:
        await search.run()
    # Only a loopback passes the pair of a node's two rails.
    own_pair = any(
        p.peer == p.owner and not p.within for p in agent.diagnosis.open_parts() if p.peer
    )
    if own_pair or search.leaves_rails_due():
        await loopback_session(agent, urgent=requested)
    agent.counters.rounds += 1
    agent.diagnosis.forget_old(agent.runtime.now())
    agent.update_findings()
    await run_retests(agent)
    if requested and agent.diagnosis.judged is not None:
        await finish_check(agent, search.began)


class _PartnerSearch:
    """Keeps the roster in order, and finds somebody to measure with."""

    def __init__(self, agent: Agent, began: float, urgent: bool) -> None:
        self.agent, self.began, self.urgent = agent, began, urgent
        self.calls_left = _CALLS
        self.strangers = agent.roster.strangers()
        #: The latest answer from each address; None is from a free node that was only met.
        self.answers: dict[str, str | None] = {}

    async def run(self) -> None:
        agent = self.agent
        grace = agent.runtime.now() - max(_GRACE_ROUNDS * agent.config.schedule.interval, 10)
        await self._update_roster(grace)
        if not agent.probes["pair"] or await self._find_partner():
            return
        agent.skip("pair", self._obstacle() or "no_partner")
        differing = [f"{a}: {why}" for a, why in self.answers.items() if why in _DIFFERENCES]
        # Every roll-out brings a round or two of that.
        if differing and not self._obstacle() and agent.pair_turn() <= max(grace, 0):
            agent.setup.problems["pair"] = "settings_differ", differing[0]
        elif agent.setup.problems.get("pair", ("",))[0] == "settings_differ":
            del agent.setup.problems["pair"]

    def leaves_rails_due(self) -> bool:
        """Whether it found no partner. One that may soon be ready is worth a few rounds' wait."""
        agent, own = self.agent, self.agent.roster.own_addresses
        soon = any(why in _SOON for address, why in self.answers.items() if address not in own)
        patience = _GRACE_ROUNDS * agent.config.schedule.interval * (soon and not self.urgent)
        return (
            not self._had_turn() and max(agent.rails_turn(), agent.started) + patience <= self.began
        )

    async def _update_roster(self, grace: float) -> None:
        agent, roster, schedule = self.agent, self.agent.roster, self.agent.config.schedule
        for address in roster.calls_owed(grace)[:_INTRODUCTIONS]:
            await self._call(address, None)
        roster.expire(grace, min(grace, agent.runtime.now() - schedule.stale_after))
        most = roster.most + 1 if roster.small else _INTRODUCTIONS
        for address in islice(self.strangers, most if roster.seeking() else 0):
            await self._call(address, None)
        agent.update_peers()
        # Also with no budget left, as a slow node soon has: its partners still measure with it.
        for peer in agent.diagnosis.outdated_votes(agent.runtime.now()) if self._request() else ():
            if (contact := roster.contacts.get(peer)) and contact.address and not contact.silent:
                self.calls_left -= 1
                await call(agent, contact.address, wants_evidence=True)
        self.calls_left = max(self.calls_left, _INTRODUCTIONS)

    async def _call(self, address: str, request: SessionRequest | None) -> None:
        self.calls_left -= 1
        self.answers[address] = await call(self.agent, address, request)

    def _request(self, address: str = "") -> SessionRequest | None:
        agent, access = self.agent, self.agent.runtime.access()
        on_host = not access.devices and agent.config.busy.policy == "host"
        backend = HOST if on_host else agent.inventory.backend
        devices = agent.rails(backend, access)
        # A partner whose links would otherwise go stale is asked to use its reserve.
        overdue = agent.runtime.now() - agent.config.schedule.stale_after / 2
        turns = [each.turn for each in agent.roster.partners() if each.address == address]
        urgent = self.urgent or any(max(turn, agent.started) < overdue for turn in turns)
        return SessionRequest(backend, devices, urgent) if devices else None

    def _obstacle(self) -> str:
        if not self._request():
            return self.agent.runtime.access().reason or "no_devices"
        return self.agent.over_budget("pair", self.urgent)

    def _had_turn(self) -> bool:
        return self.agent.pair_turn() > self.began

    async def _find_partner(self) -> bool:
        """The stalest partner comes first, then the others, and then any free peer."""
        agent, roster = self.agent, self.agent.roster
        contacts = [contact for contact in roster.contacts.values() if contact.address]
        agent.rng.shuffle(contacts)
        contacts.sort(key=lambda contact: (not contact.partner, contact.silent, contact.turn))
        partners = [contact.address for contact in contacts if contact.partner]
        roster.tips = []
        kept = 0 if roster.small else _CALLS_FOR_STRANGERS
        self.calls_left -= kept
        for _ in range(_WAITS // 2):
            await self._offer(partners[:1])
            await self._wait_for(partners[:1])
        for _ in range(_WAITS // 2):
            await self._offer(partners)
            await self._wait_for(partners)
        self.calls_left += kept
        await self._offer(list(self.answers))
        spares = [contact.address for contact in contacts if roster.small and not contact.partner]
        others = roster.tipped(chain(spares, self.strangers))
        while not self._over() and self.calls_left > self._awaited():
            if not (address := next(others, None)):
                break
            await self._offer([] if address in self.answers else [address])
        for _ in range(_WAITS):
            await self._wait_for(list(self.answers))
            await self._offer(list(self.answers))
        return self._had_turn()

    def _awaited(self) -> int:
        """The calls to keep for free peers that were in a session."""
        return _WAITS if "in_session" in self.answers.values() else 0

    def _over(self) -> bool:
        return self.calls_left <= 0 or self._had_turn() or bool(self._obstacle())

    async def _offer(self, addresses: list[str]) -> None:
        for address in addresses:
            request = self._request()
            # A peer that is too busy for devices may still take a transfer in host memory.
            hopeful = (None, "in_session", "busy" if request and request.backend == HOST else None)
            if self.answers.get(address) not in hopeful:
                continue
            while not self.agent.lock.free:
                await self.agent.wait(0.1)
            if self._over():
                return
            await self._call(address, self._request(address))
            if request and request.backend == HOST and self.answers[address] == "busy":
                self.answers[address] = "declined"

    async def _wait_for(self, addresses: list[str]) -> None:
        if not self._over() and any(self.answers.get(a) == "in_session" for a in addresses):
            await self.agent.wait(self.agent.rng.uniform(0.5, 1.5))
