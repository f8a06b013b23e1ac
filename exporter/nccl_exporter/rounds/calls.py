"""Both sides of a call between two nodes, up to where they agree on a session."""

from nccl_exporter.config.units import Address
from nccl_exporter.model.declines import Decline
from nccl_exporter.model.hardware import HOST
from nccl_exporter.peers.channel import Channel, ChannelError, expect
from nccl_exporter.peers.messages import (
    Offer,
    Proposal,
    Reply,
)
from nccl_exporter.peers.namesakes import is_namesake
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.pair_session import PairSession, SessionRequest, declined, unavailable


async def call(
    agent: Agent, address: str, request: SessionRequest | None = None, wants_evidence: bool = False
) -> Decline | None:
    """Calls a peer, and runs the session if it accepts. Returns why not, if not.

    Without a request the two only meet, and the answer says whether the peer is free.
    """
    runtime, roster = agent.runtime, agent.roster
    proposal = None
    if request:
        backend, devices, urgent, *_ = request
        probes, shared_settings, _ = agent.digests
        proposal = Proposal(backend, runtime.version, probes, devices, shared_settings, urgent)
    channel, claim = None, object()
    try:
        try:
            channel = await runtime.connect(address)
            preference = roster.preference()
            channel.send(Offer(agent.info, preference, proposal, wants_evidence))
            reply = await expect(channel, Reply)
        except ChannelError as error:
            roster.no_answer(address)
            return declined(agent, error.reason, "caller", address, str(error))
        peer, now = reply.info, runtime.now()
        if peer.boot == agent.boot:
            roster.own_addresses.add(address)
            return "unreachable"
        refused = reply.decline == "duplicate_name"
        if refused or await is_namesake(roster, runtime.connect, peer, address):
            return declined(agent, "duplicate_name", "caller", address, f"it is {peer.node}")
        roster.take_reply(reply, preference, address, now)
        if reply.evidence and peer.node in roster.contacts:
            agent.add_evidence(peer.node, reply.evidence)
        if not request:
            return reply.decline
        if reply.decline:
            return declined(agent, reply.decline, "caller", peer.node)
        nvlink = reply.nvlink and request.backend != HOST and agent.vias.may_use_nvlink(peer.domain)
        request = request._replace(over_nvlink=request.over_nvlink and nvlink)
        if not (request.over_rails or request.over_nvlink):
            return "no_devices"
        if not agent.lock.take(claim, peer.node):
            return "in_session"
        if agent.over_budget("pair", request.urgent):
            return "budget"
        shared = tuple(device for device in request.devices if device in reply.devices)
        session = PairSession(agent, channel, peer, address, request.backend, leading=True)
        return await session.lead(request._replace(devices=shared))
    finally:
        agent.lock.release(claim)
        if channel:
            channel.close()


async def answer(agent: Agent, channel: Channel, offer: Offer) -> None:
    """Replies to an offer, and follows the caller through the session if it is accepted."""
    runtime, roster, peer, proposal = agent.runtime, agent.roster, offer.info, offer.proposal
    address, now = str(Address(channel.remote_host, peer.port)), runtime.now()
    if peer.boot == agent.boot:
        channel.send(Reply(agent.info))
        return
    if peer.node == agent.node or await is_namesake(roster, runtime.connect, peer, address):
        channel.send(Reply(agent.info, decline="duplicate_name"))
        declined(agent, "duplicate_name", "called", address, f"it is {peer.node}")
        return
    roster.heard(peer, address, now, dialled=False)
    partner = roster.consider(peer, offer.preference, agent.node, address, now)
    backend = HOST if proposal and proposal.backend == HOST else agent.inventory.backend
    free = agent.rails(backend, runtime.access())
    shared = tuple(device for device in free if proposal and device in proposal.devices)
    decline = _objection(agent, proposal, shared if proposal else free)
    if proposal and not decline and agent.saves_for_witness(peer.node):
        decline = "budget"
    evidence = agent.evidence_for(peer.node) if offer.wants_evidence else None
    lately = now - agent.config.schedule.interval
    tips = roster.asked_by(address, now, lately) if proposal and backend != HOST else ()
    referrals = roster.referrals(peer, offer.preference)
    nvlink = agent.vias.may_use_nvlink(peer.domain)
    channel.send(Reply(agent.info, partner, decline, shared, referrals, evidence, tips, nvlink))
    if proposal and decline:
        declined(agent, decline, "called", peer.node)
    elif proposal:
        await PairSession(agent, channel, peer, address, backend, leading=False).follow(shared)


def _objection(agent: Agent, proposal: Proposal | None, devices: tuple[str, ...]) -> Decline | None:
    if proposal and proposal.backend != HOST:
        if proposal.backend != agent.inventory.backend:
            return "backend_differs"
        if proposal.probes != agent.digests.probes:
            return "probes_differ"
        if proposal.settings != agent.digests.shared:
            return "settings_differ"
    if len({agent.runtime.version, proposal.version if proposal else ""} - {""}) > 1:
        return "version_differs"
    if not devices:
        return unavailable(agent.runtime.access())
    if agent.over_budget("pair", not proposal or proposal.urgent):
        return "budget"
    return None if agent.lock.free else "in_session"
