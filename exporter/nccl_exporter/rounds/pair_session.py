"""A session between two nodes, as the caller leads it and the other follows."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nccl_exporter.model.declines import ORDINARY, Decline
from nccl_exporter.model.hardware import HOST, Backend
from nccl_exporter.model.kinds import KINDS
from nccl_exporter.model.readings import Endpoint, Via
from nccl_exporter.model.sessions import BROKEN, Plan, Probe, Result
from nccl_exporter.peers.channel import PROMPT, Channel, ChannelError, expect
from nccl_exporter.peers.messages import (
    PeerInfo,
    PeerUpdate,
    Ready,
    SessionReport,
    Start,
)
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.failures import stalled_rails
from nccl_exporter.rounds.recording import make_report, record_session
from nccl_exporter.rounds.runtime import Access


class SessionRequest(NamedTuple):
    """The session that a caller wants. A retest names its probes."""

    backend: Backend
    devices: tuple[str, ...]
    #: It may use the budget's reserve.
    urgent: bool
    probes: frozenset[str] | None = None
    repeats: int = 1
    #: A retest takes one of the two, and a routine session NVLink too where it can.
    over_rails: bool = True
    over_nvlink: bool = True


def declined(agent: Agent, reason: Decline, role: str, peer: str, detail: str = "") -> Decline:
    agent.counters.declines[reason, role] += 1
    if reason not in ORDINARY:
        agent.runtime.warn("call declined", reason=reason, role=role, peer=peer, detail=detail)
    agent.runtime.changed()
    return reason


def unavailable(access: Access) -> Decline:
    if access.reason == "paused":
        return "paused"
    if access.reason == "checks_only":
        return "budget"
    return "no_devices" if access.reason in ("", "no_devices", "stuck") else "busy"


def _among(names: tuple[str, ...], allowed: set[str]) -> bool:
    return 0 < len(names) == len(allowed.intersection(names))


@dataclass
class PairSession:
    """An accepted call. Each of its parts is one process group."""

    agent: Agent
    channel: Channel
    peer: PeerInfo
    address: str
    backend: Backend
    leading: bool
    parts_done: int = 0
    #: The name of its first part on each path.
    first: dict[Via, str] = field(default_factory=dict)
    #: The rails that held up the last part, and whether links may have been the cause at all.
    stalled: Collection[str] = ()
    suspect_links: bool = False

    async def lead(self, request: SessionRequest) -> Decline | None:
        try:
            preempted = request.over_rails and await self._measure(request, "")
            if request.over_nvlink and not preempted:
                await self._measure(request, "nvlink")
        except ChannelError as error:
            reason = declined(self.agent, error.reason, "caller", self.peer.node, str(error))
            return None if self.parts_done else reason
        return None

    async def _measure(self, request: SessionRequest, via: Literal["", "nvlink"]) -> bool:
        """Runs the rails together, and one by one those that are known or turn out to fail.

        Returns whether a tenant ended it.
        """
        agent, retest = self.agent, request.probes is not None
        offered = agent.vias.link_probes() if via else agent.pair_probes(self.backend)
        probes = [p for p in offered if not retest or p.name in (request.probes or ())]
        rail_probes = [probe for probe in probes if KINDS[probe.kind].measures_links] or probes
        dead = agent.diagnosis.dead_devices(self.peer.node, via)
        singly = [device for device in request.devices if device in dead]
        together = tuple(device for device in request.devices if device not in dead)

        async def part(devices: tuple[str, ...], chosen: list[Probe]) -> Result:
            names, extra = tuple(probe.name for probe in chosen), retest or self.parts_done > 0
            start = Start(agent.new_id(), devices, names, request.repeats, extra, via)
            self.channel.send(start)
            return await self._run(start)

        while together:
            result = await part(together, probes)
            if result == "preempted":
                return True
            if result not in BROKEN or len(together) == 1:
                break
            if via and (via in agent.setup.problems or not self.suspect_links):
                # Without IMEX, each GPU would fail alike.
                return False
            # Where the workers show which rails failed, the others are spared their own starts.
            failed = [d for d in together if d in self.stalled] or together
            singly, together = [*failed, *singly], tuple(d for d in together if d not in failed)
        for device in singly:
            if await part((device,), rail_probes) == "preempted":
                return True
        return False

    async def follow(self, shared: tuple[str, ...]) -> None:
        agent, claim = self.agent, object()
        agent.lock.reserve(claim, self.peer.node)
        try:
            # On each path: the rails together, again after each that fails, and then each alone.
            for _ in range(2 * (2 * len(shared) + 1)):
                start = await expect(self.channel, Start)
                allowed = {probe.name for probe in agent.pair_probes(self.backend)}
                if not (_among(start.devices, set(shared)) and _among(start.probes, allowed)):
                    raise ChannelError(
                        "bad_message", "it named a device or probe that was not agreed"
                    )
                if not agent.lock.take(claim):
                    return
                await self._run(start)
        except ChannelError as error:
            # A caller that is done simply hangs up.
            if error.reason != "unreachable":
                declined(agent, error.reason, "called", self.peer.node, str(error))
        finally:
            agent.lock.release(claim)

    async def _run(self, start: Start) -> Result:
        """Runs one part, alike on both sides. Raises ChannelError if it cannot begin or end."""
        agent, channel, peer = self.agent, self.channel, self.peer
        contact = agent.roster.work_with(peer, self.address, agent.runtime.now())
        plan, first = await self._agree(start), self.first.setdefault(start.via, start.session)
        outcome = await agent.runtime.run(plan, channel)
        if not start.extra:
            contact.turn = agent.runtime.now()
        reports = {
            agent.node: make_report(
                agent, plan, outcome, agent.evidence_for(peer.node), not start.extra
            )
        }
        channel.send(reports[agent.node])
        try:
            reports[peer.node] = await expect(channel, SessionReport)
        except ChannelError:
            record_session(agent, plan, outcome, reports, first)
            raise
        watched = agent.diagnosis.paths.users().keys()
        record_session(agent, plan, outcome, reports, first)
        if agent.diagnosis.paths.users().keys() - watched:
            # The checks have yet to read a port that this session has shown to matter.
            await agent.runtime.look()
        channel.send(PeerUpdate(agent.evidence_for(peer.node, with_log=False)))
        agent.add_evidence(peer.node, (await expect(channel, PeerUpdate)).evidence)
        agent.update_findings()
        self.parts_done += 1
        self.stalled = stalled_rails(reports.values())
        self.suspect_links = all(report.suspect_links for report in reports.values())
        results = {report.result for report in reports.values()}
        worst: tuple[Result, ...] = ("preempted", *BROKEN)
        return next((result for result in worst if result in results), outcome.result)

    async def _agree(self, start: Start) -> Plan:
        """Returns the plan, once both sides have loaded torch and are still free.

        Ranks size their transfers by the timeout, so both take the shorter one. Both wait as long
        for the group as the slower node needs.
        """
        agent, runtime, schedule = self.agent, self.agent.runtime, self.agent.config.schedule
        problem = await runtime.prepare()
        decline: Decline | None = "no_devices" if problem else None
        access = await runtime.look()
        if not set(start.devices) <= set(agent.rails(self.backend, access)):
            decline = unavailable(access)
        init_timeout, digest = agent.init_timeout(start.extra), agent.digests.probes
        self.channel.send(Ready(runtime.version, decline, init_timeout, schedule.timeout, digest))
        if problem and decline == "no_devices":
            agent.setup.problems["pair"] = "workers_fail", problem
        if decline:
            raise ChannelError(decline, problem)
        theirs = await expect(self.channel, Ready, schedule.init_timeout + PROMPT)
        if theirs.decline:
            raise ChannelError(theirs.decline)
        if theirs.version != runtime.version:
            raise ChannelError(
                "version_differs", f"it has {theirs.version}, this node {runtime.version}"
            )
        by_name = {probe.name: probe for probe in agent.pair_probes(self.backend)}
        alike = self.backend == HOST or theirs.probes == agent.digests.probes == digest
        if not (alike and _among(start.probes, set(by_name))):
            raise ChannelError("probes_differ", "the config was reloaded")
        nodes = (agent.node, self.peer.node) if self.leading else (self.peer.node, agent.node)
        return Plan(
            start.session,
            self.backend,
            tuple(Endpoint(node, device) for node in nodes for device in start.devices),
            tuple(by_name[name] for name in start.probes),
            max(init_timeout, theirs.init_timeout),
            min(schedule.timeout, theirs.timeout),
            start.repeats,
            agent.thresholds(self.backend, start.repeats),
            via=start.via,
        )
