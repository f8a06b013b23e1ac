"""Both sides of a call between two nodes, from the offer to the end of the session."""

from typing import NamedTuple

from nccl_exporter.config.schema import HOST_PROBE
from nccl_exporter.config.units import Address
from nccl_exporter.model.readings import Endpoint
from nccl_exporter.model.sessions import BROKEN, Probe, Result
from nccl_exporter.peers.channel import PROMPT, Channel, ChannelError, expect
from nccl_exporter.peers.messages import (
    ORDINARY,
    Decline,
    Offer,
    PeerInfo,
    PeerUpdate,
    Proposal,
    Ready,
    Reply,
    Report,
    Start,
)
from nccl_exporter.peers.roster import Contact
from nccl_exporter.rounds.node import HOST, Agent
from nccl_exporter.rounds.runtime import Access


class Request(NamedTuple):
    """The session that a caller wants. A retest names its probes."""

    devices: tuple[str, ...]
    host: bool = False
    probes: frozenset[str] | None = None
    repeats: int = 1


def declined(agent: Agent, reason: Decline, role: str, peer: str, detail: str = "") -> Decline:
    agent.tally.declines[reason, role] += 1
    if reason not in ORDINARY:
        agent.world.warn("call declined", reason=reason, role=role, peer=peer, detail=detail)
    agent.world.changed()
    return reason


async def call(
    agent: Agent, address: str, request: Request | None = None, wants_news: bool = False
) -> Decline | None:
    """Calls a peer, and runs the session if it accepts. Returns why not, if not.

    Without a request the two only meet, and the answer says whether the peer is free.
    """
    world, roster = agent.world, agent.roster
    proposal = None
    if request:
        backend = HOST if request.host else agent.inventory.backend
        proposal = Proposal(backend, world.version, agent.terms, request.devices)
    line, claim = None, object()
    try:
        try:
            line = await world.connect(address)
            wish = roster.wish()
            line.send(Offer(agent.card, wish, proposal, wants_news))
            reply = await expect(line, Reply)
        except ChannelError as error:
            roster.no_answer(address)
            return declined(agent, error.reason, "caller", address, str(error))
        card, now = reply.card, world.now()
        if card.boot == agent.boot:
            roster.own_addresses.add(address)
            return "unreachable"
        if reply.decline == "duplicate_name" or roster.is_namesake(card):
            return declined(agent, "duplicate_name", "caller", address, f"it is {card.node}")
        roster.heard(card, address, now, dialled=True)
        if roster.agree(card, reply.partner, address, now) != reply.partner:
            roster.dismiss(address)
        roster.take_referrals(reply.referrals, wish)
        roster.tips = [*roster.tips, *reply.free][-16:]
        if reply.news and card.node in roster.contacts:
            agent.judge.hear(card.node, reply.news, now)
            agent.conclude()
        if not request:
            return reply.decline
        if reply.decline:
            return declined(agent, reply.decline, "caller", card.node)
        if not agent.seat.take(claim, card.node):
            return "in_session"
        if not agent.in_budget():
            return "budget"
        shared = tuple(device for device in request.devices if device in reply.devices)
        contact = roster.work_with(card, address, now)
        return await _lead(agent, line, contact, request._replace(devices=shared))
    finally:
        agent.seat.release(claim)
        if line:
            line.close()


async def _lead(agent: Agent, line: Channel, contact: Contact, request: Request) -> Decline | None:
    """Runs the rails together, and one by one those that are known or turn out to fail."""
    probes = tuple(
        probe
        for probe in _allowed_probes(agent, request.host)
        if request.probes is None or probe.name in request.probes
    )
    rail_probes = tuple(probe for probe in probes if probe.kind == "p2p") or probes
    dead = agent.judge.dead_devices(contact.node)
    singly = [device for device in request.devices if device in dead]
    together = tuple(device for device in request.devices if device not in dead)
    parts_done = 0

    async def part(devices: tuple[str, ...], chosen: tuple[Probe, ...]) -> Result:
        nonlocal parts_done
        names = tuple(probe.name for probe in chosen)
        extra = request.probes is not None or parts_done > 0
        start = Start(agent.new_session(), devices, names, request.repeats, extra)
        line.send(start)
        result = await _take_part(agent, line, contact, start, request.host, leading=True)
        parts_done += 1
        return result

    try:
        if together:
            result = await part(together, probes)
            if result == "preempted":
                return None
            if result in BROKEN and len(together) > 1:
                singly = [*together, *singly]
        for device in singly:
            if await part((device,), rail_probes) == "preempted":
                break
    except ChannelError as error:
        reason = declined(agent, error.reason, "caller", contact.node, str(error))
        return None if parts_done else reason
    return None


async def answer(agent: Agent, line: Channel, offer: Offer) -> None:
    """Replies to an offer, and follows the caller through the session if it is accepted."""
    world, roster, card = agent.world, agent.roster, offer.card
    address, now = str(Address(line.remote_host, card.port)), world.now()
    if card.boot == agent.boot:
        line.send(Reply(agent.card))
        return
    if card.node == agent.node or roster.is_namesake(card):
        line.send(Reply(agent.card, decline="duplicate_name"))
        declined(agent, "duplicate_name", "called", address, f"it is {card.node}")
        return
    roster.heard(card, address, now, dialled=False)
    partner = roster.consider(card, offer.wish, agent.node, address, now)
    proposal = offer.proposal
    host = proposal is not None and proposal.backend == HOST
    free = _usable(agent, world.access(), host)
    shared = tuple(device for device in free if proposal and device in proposal.devices)
    decline = _objection(agent, proposal, free, shared)
    news = agent.judge.summary(card.node, now) if offer.wants_news else None
    lately = now - agent.config.schedule.interval
    tips = roster.asked_by(address, now, lately) if proposal and not host else ()
    referrals = roster.referrals(card, offer.wish)
    line.send(Reply(agent.card, partner, decline, shared, referrals, news, tips))
    if proposal and decline:
        declined(agent, decline, "called", card.node)
    elif proposal:
        await _follow(agent, line, card, address, shared, host)


def _usable(agent: Agent, access: Access, host: bool) -> tuple[str, ...]:
    if host:
        return agent.host_devices if access.host else ()
    return access.devices


def _allowed_probes(agent: Agent, host: bool) -> tuple[Probe, ...]:
    return (HOST_PROBE,) if host else agent.probes["pair"]


def _objection(
    agent: Agent, proposal: Proposal | None, free: tuple[str, ...], shared: tuple[str, ...]
) -> Decline | None:
    if proposal and proposal.backend != HOST:
        if proposal.backend != agent.inventory.backend:
            return "backend_differs"
        if proposal.probes != agent.terms:
            return "probes_differ"
    versions = {agent.world.version, proposal.version if proposal else ""} - {""}
    if len(versions) > 1:
        return "version_differs"
    if not free or (proposal and not shared):
        return _unavailable(agent.world.access())
    if not agent.in_budget():
        return "budget"
    return None if agent.seat.free else "in_session"


def _unavailable(access: Access) -> Decline:
    if access.reason == "paused":
        return "paused"
    return "no_devices" if access.reason in ("", "no_devices", "stuck") else "busy"


async def _follow(
    agent: Agent, line: Channel, card: PeerInfo, address: str, shared: tuple[str, ...], host: bool
) -> None:
    claim = object()
    agent.seat.reserve(claim, card.node)
    try:
        # The rails together, and then each alone.
        for _ in range(len(shared) + 1):
            start = await expect(line, Start)
            allowed = {probe.name for probe in _allowed_probes(agent, host)}
            if not (_among(start.devices, set(shared)) and _among(start.probes, allowed)):
                raise ChannelError("bad_message", "it named a device or probe that was not agreed")
            if not agent.seat.take(claim):
                return
            contact = agent.roster.work_with(card, address, agent.world.now())
            await _take_part(agent, line, contact, start, host, leading=False)
    except ChannelError as error:
        # A caller that is done simply hangs up.
        if error.reason != "unreachable":
            declined(agent, error.reason, "called", card.node, str(error))
    finally:
        agent.seat.release(claim)


def _among(names: tuple[str, ...], allowed: set[str]) -> bool:
    return 0 < len(names) == len(allowed.intersection(names))


async def _take_part(
    agent: Agent, line: Channel, contact: Contact, start: Start, host: bool, leading: bool
) -> Result:
    """One process group, the same on both sides. Raises ChannelError if it cannot begin or end."""
    world, peer = agent.world, contact.node
    await _both_ready(agent, line, start, host)
    nodes = (agent.node, peer) if leading else (peer, agent.node)
    by_name = {probe.name: probe for probe in _allowed_probes(agent, host)}
    if not _among(start.probes, set(by_name)):
        raise ChannelError("probes_differ", "the config was reloaded")
    plan = agent.plan(
        start.session,
        [Endpoint(node, device) for node in nodes for device in start.devices],
        tuple(by_name[name] for name in start.probes),
        start.repeats,
        start.extra,
    )
    outcome = await world.run(plan, line, host)
    if not start.extra:
        contact.turn = world.now()
    reports = {agent.node: agent.report(outcome, peer, host)}
    line.send(reports[agent.node])
    try:
        reports[peer] = await expect(line, Report, PROMPT)
    except ChannelError:
        agent.settle(plan, outcome, reports, host)
        raise
    agent.settle(plan, outcome, reports, host)
    line.send(PeerUpdate(agent.judge.summary(peer, world.now())))
    agent.judge.hear(peer, (await expect(line, PeerUpdate)).news, world.now())
    agent.conclude()
    results = {report.result for report in reports.values()}
    worst: tuple[Result, ...] = ("preempted", *BROKEN)
    return next((result for result in worst if result in results), outcome.result)


async def _both_ready(agent: Agent, line: Channel, start: Start, host: bool) -> None:
    """Loading torch takes seconds, so each side looks again before it touches a device."""
    world = agent.world
    problem = await world.prepare()
    decline: Decline | None = "no_devices" if problem else None
    access = await world.look()
    if not set(start.devices) <= set(_usable(agent, access, host)):
        decline = _unavailable(access)
    line.send(Ready(world.version, decline))
    if decline:
        raise ChannelError(decline, problem)
    theirs = await expect(line, Ready, agent.config.schedule.init_timeout + PROMPT)
    if theirs.decline:
        raise ChannelError(theirs.decline)
    if theirs.version != world.version:
        raise ChannelError("version_differs", f"it has {theirs.version}, this node {world.version}")
