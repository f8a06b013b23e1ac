"""A node's part: it runs the sessions that it is given, and judges those within the node.

A daemon learns over hours what is normal. Here the first sessions go through the diagnosis twice:
once to learn this node's levels, and then afresh against the levels of all the nodes.
"""

from random import Random
from statistics import median

from nccl_exporter.diagnosis import nameplate
from nccl_exporter.diagnosis.baselines import RAIL
from nccl_exporter.diagnosis.setup import Proof
from nccl_exporter.diagnosis.telling import Told
from nccl_exporter.diagnosis.ways import THROUGH_DOMAIN
from nccl_exporter.model.findings import Status
from nccl_exporter.model.problems import PROBLEMS
from nccl_exporter.model.readings import Endpoint
from nccl_exporter.model.sessions import Plan
from nccl_exporter.peers.messages import SessionReport
from nccl_exporter.peers.roster import Contact, Members
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.loopback import loopback_session
from nccl_exporter.rounds.node_session import node_session
from nccl_exporter.rounds.recording import make_report, record_session
from nccl_exporter.rounds.retests import run_retests
from nccl_exporter.verify import messages as m
from nccl_exporter.verify import readings
from nccl_exporter.verify.machine import Machine
from nccl_exporter.verify.readings import PairSession
from nccl_exporter.verify.stepped_runtime import SteppedRuntime

#: The longest that probes may take on all rails, and on one. A dead rail costs this each time.
_PAIR_SECONDS, _RAIL_SECONDS = 20.0, 10.0
_LARGE_GROUP = 256
#: Node sessions after the first, to show that a failure has passed or a shortfall has not.
_MORE_NODE_SESSIONS = 2


class Member:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._runtime = machine, SteppedRuntime(machine)
        self._problem = ""
        self._alone = False
        self._peers: m.Places = {}
        self._pairs: dict[int, PairSession] = {}

    async def handle(self, request: m.Request) -> m.Reply:
        match request:
            case m.Prepare():
                self._alone = request.alone
                return await self._prepare()
            case m.Measure():
                return await self._measure(request)
            case m.Compare():
                return self._compare(request)
            case m.Judge():
                return await self._judge(request)
            case m.Update():
                return await self._update(request)
            case m.Finish():
                return await self._finish(request)

    def _start_afresh(self) -> None:
        machine = self._machine
        self._runtime.go_to(0)
        self._agent = Agent(self._runtime, machine.config, machine.inventory, Random())
        self._agent.configure(machine.config, machine.inventory, machine.digests)
        self._agent.diagnosis.outbox, self._agent.vias.may_loop_back = [], self._alone
        self._go_to(0)

    def _go_to(self, step: int) -> None:
        self._runtime.go_to(step)
        self._agent.diagnosis.begin_requested_round(self._runtime.now())

    async def _check(self, driver: bool) -> None:
        await self._machine.check(self._agent.diagnosis.paths.users().keys(), driver)
        self._agent.update_findings()

    async def _prepare(self) -> m.NodeInfo:
        machine = self._machine
        self._problem = await machine.prepare()
        self._start_afresh()
        agent = self._agent
        await self._check(driver=True)
        if not self._problem:
            await node_session(agent, urgent=True)
        worked = not (self._problem or agent.turns.node_failed)
        terms = {
            "version of nccl-exporter": machine.versions["nccl-exporter"],
            "backend": machine.inventory.backend,
            "version of NCCL or torch": self._runtime.version,
            "--size": machine.digests.probes,
            "--timeout": f"{machine.config.schedule.init_timeout:g}s",
            "set of NCCL variables": machine.digests.shared,
        }
        return m.NodeInfo(
            agent.diagnosis.site,
            machine.inventory.backend,
            () if self._problem else agent.devices,
            terms,
            machine.digests.setup if worked else "",
            worked,
            machine.next_port(),
            agent.vias.may_use_nvlink(agent.rack.domain),
        )

    def _plan(self, order: m.Measure) -> Plan:
        agent, schedule = self._agent, self._agent.config.schedule
        ranks = tuple(Endpoint(node, device) for node in order.nodes for device in order.devices)
        probes = tuple(p for p in agent.probes["pair"] if p.name in (order.probes or [p.name]))
        alone = len(order.devices) == 1 < len(agent.devices)
        timeout = min(schedule.timeout, _RAIL_SECONDS if alone else _PAIR_SECONDS)
        limits = agent.init_timeout(retest=True), timeout
        if order.group:
            # NCCL connects a group in its first operation, which takes long if it is large.
            large = len(ranks) > _LARGE_GROUP
            limits = schedule.init_timeout, schedule.init_timeout if large else schedule.timeout
        backend, repeats = agent.inventory.backend, order.repeats
        return Plan(order.session, backend, ranks, probes, *limits, repeats, via=order.via)

    async def _measure(self, order: m.Measure) -> m.Measured:
        agent, plan = self._agent, self._plan(order)
        outcome = await self._machine.run(plan, order.host, order.port)
        if order.group:
            report = SessionReport(outcome.result, outcome.suspect_links, agent.diagnosis.site)
        else:
            # The checks have yet to read a port that this session has shown to matter.
            await self._check(driver=False)
            told = Told(impaired=agent.diagnosis.impaired(), nvlink_fails=agent.rack.fails)
            report = make_report(agent, plan, outcome, told, routine=False)
            self._pairs[order.step] = PairSession(plan.peer_of(agent.node), plan, outcome, outcome)
        rate, size = readings.all_reduce_rate(agent.node, outcome)
        latencies = [r.value for r in outcome.measurements if r.series.quantity == "latency"]
        latency = median(filter(None, latencies)) if any(latencies) else None
        return m.Measured(report, outcome.error, rate, size, latency, self._machine.next_port())

    def _set_peers(self, peers: m.Places) -> None:
        roster = self._agent.roster
        for lost in roster.contacts.keys() - peers.keys():
            self._agent.diagnosis.forget_peer(lost, self._runtime.now())
        roster.contacts = {
            name: Contact(name, zone, "", "", 0.0, domain=domain)
            for name, (zone, domain) in peers.items()
        }
        roster.members, self._peers = Members(peers), peers

    def _record(self, step: int, theirs: SessionReport) -> None:
        agent, session = self._agent, self._pairs[step]
        session.theirs = theirs
        if session.peer not in self._peers:
            return
        self._go_to(step)
        ours = make_report(agent, session.plan, session.outcome, Told(), routine=False)
        reports = {agent.node: ours, session.peer: theirs}
        name = session.plan.session
        session.counted = record_session(agent, session.plan, session.outcome, reports, name)

    def _compare(self, request: m.Compare) -> m.Levels:
        baselines = self._agent.diagnosis.baselines
        within = baselines.levels()
        self._set_peers(request.peers)
        for step, report in sorted(request.reports.items()):
            self._record(step, report)
        between = {name: level for name, level in baselines.levels().items() if name not in within}
        # One run cannot tell a rail that is slower by design from one that is faulty.
        between = {name: level for name, level in between.items() if RAIL not in name}
        return m.Levels(within, between)

    async def _judge(self, request: m.Judge) -> m.Standing:
        self._start_afresh()
        agent = self._agent
        self._set_peers(self._peers)
        agent.diagnosis.baselines.given = request.levels
        for scope, digests in request.proven.items():
            agent.setup.learn(scope, [Proof(digest, True, False) for digest in digests])
        if not self._problem:
            await self._settle_within()
            if await loopback_session(agent, urgent=True):
                await run_retests(agent, alone=True, rechecks=False)
        for step, session in sorted(self._pairs.items()):
            if session.theirs:
                self._record(step, session.theirs)
        agent.update_findings()
        return self._standing()

    async def _settle_within(self) -> None:
        agent = self._agent
        self._runtime.replay()
        for _ in range(1 + _MORE_NODE_SESSIONS):
            await node_session(agent, urgent=True)
            await run_retests(agent, alone=True, rechecks=False)
            short = any(not each.confirmed for each in agent.shortfalls.latest.values())
            if not (short or (agent.turns.node_failed and agent.status() != "degraded")):
                return

    async def _update(self, request: m.Update) -> m.Standing:
        self._set_peers(request.peers)
        for step, report in sorted(request.reports.items()):
            self._record(step, report)
        self._agent.update_findings()
        return self._standing()

    def _status(self) -> tuple[Status, str]:
        agent = self._agent
        if agent.status() == "degraded":
            return "degraded", ""
        doubts = [self._problem]
        doubts += [
            f"{PROBLEMS[k]} ({v})" if v else PROBLEMS[k] for k, v in agent.problems().items()
        ]
        if agent.turns.node_failed:
            doubts.append("its node session failed, and no part was found to be the cause")
        if any(each.deep for each in agent.diagnosis.suspects):
            doubts.append("a bad reading was neither confirmed nor cleared")
        why = next(filter(None, doubts), agent.doubt())
        return "unknown" if why else "healthy", why

    def _standing(self) -> m.Standing:
        agent, diagnosis = self._agent, self._agent.diagnosis
        entries, diagnosis.outbox = tuple(diagnosis.outbox or ()), []
        # With a problem of its own, no rail of the node is worth a session.
        problems = {name for scope, (name, _) in agent.setup.problems.items() if scope != "nvlink"}
        problems.discard("sessions_fail")
        rails = agent.rails(agent.inventory.backend, self._runtime.access())
        shortfalls = agent.shortfalls.latest.values()
        errors = [each.outcome.error for each in self._pairs.values() if each.outcome.error]
        return m.Standing(
            self._status()[0],
            () if self._problem or problems else rails,
            entries,
            tuple(each for each in diagnosis.tell("").verdicts if each.state == "check"),
            any(
                not (s.confirmed or s.op) and len(s.peers) < nameplate.SESSIONS for s in shortfalls
            ),
            "".join(errors[-1:]),
            agent.vias.may_use_nvlink(agent.rack.domain),
        )

    async def _finish(self, request: m.Finish) -> m.NodeResult:
        agent, machine = self._agent, self._machine
        verdicts = agent.diagnosis.evidence.verdicts
        for verdict in request.verdicts:
            verdicts.name(verdict)
            if verdict.part.kind == "domain":
                # The node could judge its inner links only by themselves.
                inner = (
                    p for p in verdicts.own if p.kind == "node" and p.traffic in THROUGH_DOMAIN
                )
                agent.diagnosis.drop(inner, self._runtime.now())
        await self._check(driver=True)
        pairs = list(self._pairs.values())
        outcomes = [outcome.on_path(plan.via) for plan, outcome in self._runtime.sessions]
        return m.NodeResult(
            *self._status(),
            agent.findings,
            readings.by_measure(agent.node, [*outcomes, *(each.counted for each in pairs)]),
            readings.by_session(agent.node, self._pairs),
            machine.versions,
            ", ".join(sorted({device.model for device in machine.inventory.devices} - {""})),
            machine.checks.gpus,
            machine.checks.nics,
            agent.shortfalls.rails_judged,
            agent.vias.not_measured(),
        )
