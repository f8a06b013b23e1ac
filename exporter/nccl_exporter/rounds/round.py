"""A round: a node session, a pair session, and then the retests that they call for."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import chain, islice

from nccl_exporter.model.hardware import HOST
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.node_session import node_session
from nccl_exporter.rounds.pair_session import SessionRequest, call
from nccl_exporter.rounds.retests import run_retests

#: A call costs three messages, so these keep a round under a hundred in a cluster of any size.
_CALLS = 28
_CALLS_FOR_STRANGERS = 10
_INTRODUCTIONS = 8
_WAITS = 4
_GRACE_ROUNDS = 3


async def run_round(agent: Agent) -> None:
    search = _PartnerSearch(agent, agent.runtime.now())
    agent.tries.clear()
    sessions: list[Callable[[], Awaitable[None]]] = [partial(node_session, agent)]
    if agent.config.peers.enabled:
        sessions.append(search.run)
    if agent.overdrawn:
        # The budget does not cover a whole round, so what was left out last time goes first.
        await run_retests(agent)
        if all(contact.turn < agent.node_turn for contact in agent.roster.contacts.values()):
            sessions.reverse()
    for session in sessions:
        await session()
    agent.counters.rounds += 1
    agent.diagnosis.forget_old(agent.runtime.now())
    agent.update_findings()
    await run_retests(agent)
    agent.overdrawn = not agent.in_budget()


class _PartnerSearch:
    """Keeps the roster in order, and finds somebody to measure with."""

    def __init__(self, agent: Agent, began: float) -> None:
        self.agent = agent
        self.began = began
        self.calls_left = _CALLS
        self.strangers = agent.roster.strangers()
        #: The latest answer from each address; None is from a free node that was only met.
        self.answers: dict[str, str | None] = {}

    async def run(self) -> None:
        agent = self.agent
        await self._update_roster()
        if not agent.probes["pair"]:
            return
        if not await self._find_partner():
            agent.skip("pair", self._obstacle() or "no_partner")

    async def _update_roster(self) -> None:
        agent, roster, schedule = self.agent, self.agent.roster, self.agent.config.schedule
        grace = agent.runtime.now() - max(_GRACE_ROUNDS * schedule.interval, 10)
        for address in roster.calls_owed(grace)[:_INTRODUCTIONS]:
            await self._call(address, None)
        roster.expire(grace, min(grace, agent.runtime.now() - schedule.stale_after))
        most = roster.most + 1 if roster.small else _INTRODUCTIONS
        for address in islice(self.strangers, most if roster.seeking() else 0):
            await self._call(address, None)
        self.calls_left = max(self.calls_left, _INTRODUCTIONS)

    async def _call(self, address: str, request: SessionRequest | None) -> None:
        self.calls_left -= 1
        self.answers[address] = await call(self.agent, address, request)

    def _request(self) -> SessionRequest | None:
        access = self.agent.runtime.access()
        if access.devices:
            return SessionRequest(self.agent.inventory.backend, access.devices)
        if access.host and self.agent.config.busy.policy == "host":
            return SessionRequest(HOST, self.agent.rails(HOST, access))
        return None

    def _obstacle(self) -> str:
        if not self._request():
            return self.agent.runtime.access().reason
        return "" if self.agent.in_budget() else "budget"

    def _had_turn(self) -> bool:
        return any(contact.turn > self.began for contact in self.agent.roster.contacts.values())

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
            await self._call(address, self._request())
            if request and request.backend == HOST and self.answers[address] == "busy":
                self.answers[address] = "declined"

    async def _wait_for(self, addresses: list[str]) -> None:
        if not self._over() and any(self.answers.get(a) == "in_session" for a in addresses):
            await self.agent.wait(self.agent.rng.uniform(0.5, 1.5))
