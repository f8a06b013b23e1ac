"""Puts a finished session into the counters, the budget, the diagnosis and the results."""

from dataclasses import replace

from nccl_exporter.diagnosis.baselines import Conditions
from nccl_exporter.diagnosis.log import Reading
from nccl_exporter.diagnosis.telling import Told
from nccl_exporter.diagnosis.wiring import wiring
from nccl_exporter.model.hardware import HOST
from nccl_exporter.model.readings import Link, Path, Series
from nccl_exporter.model.sessions import Outcome, Plan
from nccl_exporter.model.status import Latest
from nccl_exporter.peers.messages import SessionReport
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.failures import failed_ways
from nccl_exporter.rounds.rating import judge_nameplates, link_nameplates, own_nameplates


def make_report(
    agent: Agent, plan: Plan, outcome: Outcome, evidence: Told, routine: bool
) -> SessionReport:
    """This node's side of a session, for the partner and for `record_session`."""
    nics = {
        link.dst_device: path.dst_nic
        for link, path in outcome.paths.items()
        if link.dst_node == agent.node and plan.scope in ("pair", "nic")
    }
    devices = plan.devices_of(agent.node)
    tag, access = agent.config.health.hardware, agent.runtime.access()
    hardware = {name: f"{tag} {agent.runtime.nic_model(nic)}" for name, nic in nics.items()}
    partial: tuple[str, ...] = ()
    carrier = "gloo"
    if plan.backend != HOST:
        partial, carrier = access.devices if access.reason else (), plan.backend
        agent.diagnosis.nics.update(nics)
        agent.setup.note(plan.scope, devices, outcome, routine or bool(plan.via))
        for device in agent.inventory.devices:
            nic = hardware.get(device.name, tag)
            hardware[device.name] = f"{device.model} {device.host_link} {nic}"
            # A NIC on the GPU's own switch adds nothing, so that stored classes keep their names.
            if (distance := device.distance_to(nics.get(device.name, ""))) not in ("", "switch"):
                hardware[device.name] += f" {distance}"
    paths = tuple(((*link[:4], carrier), path[:4]) for link, path in outcome.paths.items())
    agent.update_peers()
    proof = agent.setup.proof(plan.scope, devices)
    return SessionReport(
        outcome.result,
        outcome.suspect_links,
        agent.diagnosis.site,
        evidence,
        agent.diagnosis.pause(plan.scope == "node", agent.runtime.now()),
        paths,
        hardware,
        partial,
        outcome.network_error,
        proof.digest,
        proof.worked,
        proof.works_beside,
        outcome.stalled_devices,
        own_nameplates(agent, plan, nics),
    )


def record_session(
    agent: Agent, plan: Plan, outcome: Outcome, reports: dict[str, SessionReport], first: str
) -> Outcome:
    """`reports` has one for each node, and lacks the partner's if it was not heard from.

    `first` names the session that this one retries, or this one. Returns the outcome as it counts.
    """
    now = agent.runtime.now()
    if any(report.result == "preempted" for report in reports.values()):
        outcome = replace(outcome, result="preempted", measurements=(), completed=())
    elif plan.via:
        agent.vias.tried[plan.via] = now
        outcome = _on_its_path(agent, plan, outcome, reports)
    _pay(agent, plan, outcome, now)
    agent.update_peers()
    agent.runtime.session_ended(plan, outcome)
    if outcome.result != "preempted":
        _learn(agent, plan, outcome, reports, first)
    agent.update_findings()
    return outcome


def _on_its_path(
    agent: Agent, plan: Plan, outcome: Outcome, reports: dict[str, SessionReport]
) -> Outcome:
    """Keeps the readings that NCCL's log shows to have gone by the plan's `via`."""
    paths = _whole_paths(agent, plan, outcome, reports)
    kept = replace(outcome, paths=paths).on_path(plan.via).measurements
    if kept or not outcome.measurements or plan.peer_of(agent.node) not in reports:
        return replace(outcome, measurements=kept)
    path = paths.get(outcome.measurements[0].series.link, Path())
    error = f"by NCCL's log, the traffic took another path ({path.transport})"
    agent.setup.problems[plan.scope] = "sessions_fail", error
    return Outcome("error", error=error, seconds=outcome.seconds)


def _pay(agent: Agent, plan: Plan, outcome: Outcome, now: float) -> None:
    agent.counters.count(plan, outcome, now)
    used = {name.partition(".")[0] for name in plan.devices_of(agent.node)}
    present = {name.partition(".")[0] for name in agent.devices}
    agent.budget.spend(outcome.seconds * min(1, len(used) / max(1, len(present))), now)
    if plan.backend != HOST:
        agent.counters.device_seconds += outcome.seconds * len(used)
        agent.budget.note(outcome)


def _learn(
    agent: Agent, plan: Plan, outcome: Outcome, reports: dict[str, SessionReport], first: str
) -> None:
    peer, devices = plan.peer_of(agent.node), plan.devices_of(agent.node)
    diagnosis, now = agent.diagnosis, agent.runtime.now()
    links = {
        plan.link(src, dst): probe.name
        for probe in reversed(plan.probes)
        for src, dst in plan.links(probe)
    }
    paths, expected = _whole_paths(agent, plan, outcome, reports), dict[Series, float]()
    failures: list[Reading] = []
    # Without the partner's report its hardware is unknown, and so is why a session failed.
    if peer in reports:
        if peer != agent.node:
            diagnosis.peers[peer] = reports[peer].site
            agent.add_evidence(peer, reports[peer].evidence)
        conditions = _conditions(agent, plan, paths, reports)
        expected, ways = diagnosis.compare(outcome.measurements, conditions, peer, now)
        judge_nameplates(agent, plan, outcome, reports, conditions, expected)
        if agent.config.ranks_per_gpu == 1 and not plan.via:
            theirs = _paths_of(reports[peer], plan)
            offered = wiring(agent.inventory, agent.runtime.checks())
            diagnosis.paths.observe(agent.node, ",".join(devices), outcome.paths, theirs, offered)
        if plan.backend != HOST:
            agent.failed_checks.note_session(plan.scope, devices)
            if plan.scope in ("pair", "nic"):
                agent.jobs.unprobed.difference_update(devices)
            failures = failed_ways(agent, plan, outcome, reports.values(), links)
            pause = max(report.pause for report in reports.values())
            diagnosis.record(first, reports[peer].site, [*ways, *failures], pause, now)

    names, present = {probe.name for probe in plan.probes}, {"", *devices}

    def covered(series: Series, latest: Latest) -> bool:
        ours = (series.src_node, series.backend, series.via) == (peer, plan.backend, plan.via)
        return ours and latest.probe in names and {series.src_device, series.dst_device} <= present

    corrupt = {reading.probe for reading in outcome.measurements if reading.value is None}
    agent.results.withdraw(covered, set(outcome.completed) - corrupt)
    if plan.via and not failures:
        # A path that the exporter cannot use, or that was never there, is not a link that is down.
        measured = {reading.series.link for reading in outcome.measurements}
        for link in links.keys() - measured:
            del links[link]
            agent.results.links.pop(link, None)
    rated = link_nameplates(links, reports)
    agent.results.record(outcome.measurements, expected, links, paths, rated, now)


def _conditions(
    agent: Agent, plan: Plan, paths: dict[Link, Path], reports: dict[str, SessionReport]
) -> Conditions:
    config, peer = agent.config, reports[plan.peer_of(agent.node)].site
    # The floor of pairs is that of a rail, whoever is at its other end.
    side = "node" if plan.scope == "node" else "pair"
    floors = {name: getattr(probe.floor, side) or 0 for name, probe in config.probes.items()}
    return Conditions(
        hardware={rank: reports[rank.node].hardware.get(rank.device, "") for rank in plan.ranks},
        paths=paths,
        distances=agent.inventory.distances,
        tiers=0 if plan.via else agent.diagnosis.tiers_to(peer),
        beside_tenant="/".join(sorted({",".join(r.partial) for r in reports.values()})),
        loopback=any(path.dst_nic == "lo" for path in paths.values()),
        floors={} if plan.backend == HOST or plan.via == "nvlink" else floors,
    )


def _paths_of(report: SessionReport, plan: Plan) -> dict[Link, Path]:
    return {Link(*link[:4], plan.backend, plan.via): Path(*path) for link, path in report.paths}


def _whole_paths(
    agent: Agent, plan: Plan, outcome: Outcome, reports: dict[str, SessionReport]
) -> dict[Link, Path]:
    """Joins the halves of two nodes, since each node's log shows only its own NIC."""
    node, peer = agent.node, plan.peer_of(agent.node)
    if peer == node or peer not in reports:
        return outcome.paths
    theirs, joined = _paths_of(reports[peer], plan), {}
    for link, own in outcome.paths.items():
        other = theirs.get(link, Path())
        sender, receiver = (own, other) if link.src_node == node else (other, own)
        transport = receiver.transport if receiver.transport != "unknown" else sender.transport
        direct = sender.gpudirect and receiver.gpudirect
        joined[link] = Path(transport, sender.src_nic, receiver.dst_nic, direct)
    return joined
