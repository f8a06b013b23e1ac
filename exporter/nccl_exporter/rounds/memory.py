"""Copies an agent's knowledge to and from a snapshot, and fits it to a new config."""

from nccl_exporter.config.schema import HOST_PROBE
from nccl_exporter.diagnosis.baselines import Baselines
from nccl_exporter.diagnosis.suspicion import Suspicion
from nccl_exporter.model.readings import Series
from nccl_exporter.model.sessions import Probe
from nccl_exporter.rounds.node import HOST, Agent
from nccl_exporter.rounds.results import Latest
from nccl_exporter.state.schema import Snapshot, StoredClass


def remember(agent: Agent, snapshot: Snapshot) -> Snapshot:
    judge = agent.judge
    snapshot.values = list(agent.results.values.items())
    snapshot.links = list(agent.results.links.items())
    snapshot.succeeded = list(agent.tally.succeeded.items())
    snapshot.classes = {
        name: StoredClass(list(each.steps), list(each.members.items()))
        for name, each in judge.norms.classes.items()
    }
    snapshot.cases = list(judge.cases.values())
    snapshot.blames = list(judge.inquiry.blames.values())
    snapshot.paths, snapshot.nics = judge.paths, judge.nics
    snapshot.contacts = list(agent.roster.contacts.values())
    return snapshot


def recall(agent: Agent, snapshot: Snapshot) -> None:
    judge = agent.judge
    agent.results.values = dict(snapshot.values)
    agent.results.links = dict(snapshot.links)
    agent.tally.succeeded = dict(snapshot.succeeded)
    judge.norms = Baselines(judge.norms.min_tolerance)
    for name, stored in snapshot.classes.items():
        judge.norms.classes[name].steps.extend(stored.steps)
        judge.norms.classes[name].members = dict(stored.members)
    judge.cases = {(case.lane, case.peer, case.peer_device): case for case in snapshot.cases}
    judge.inquiry.blames = {blame.case.lane: blame for blame in snapshot.blames}
    judge.paths, judge.nics = snapshot.paths, snapshot.nics
    agent.roster.contacts = {contact.node: contact for contact in snapshot.contacts}


def drop_unmeasurable(agent: Agent) -> None:
    """Drops the results and cases that no session of this config could ever renew or clear."""
    if not agent.config.peers.enabled:
        agent.roster.clear()
        agent.judge.inquiry.blames.clear()
        agent.judge.paths.forget_rails()
    if not agent.devices:
        return
    devices = {"", *agent.devices}

    def probes_with(peer: str) -> tuple[Probe, ...]:
        return agent.probes["node" if peer == agent.node else "pair"]

    def probe_for(name: str, peer: str) -> Probe | None:
        return next((probe for probe in probes_with(peer) if probe.name == name), None)

    def renewable(series: Series, latest: Latest) -> bool:
        if series.backend == HOST:
            return True
        probe = probe_for(latest.probe, series.src_node)
        return (
            probe is not None
            and series.backend == agent.inventory.backend
            and {series.src_device, series.dst_device, *series.devices.split(",")} <= devices
            and (series.size in (0, *probe.sizes) or latest.stands_in)
            and probe.kind == _kind(series)
        )

    def clearable(case: Suspicion) -> bool:
        probe = probe_for(case.probe, case.peer)
        inner = case.peer == agent.node and not case.lane.op
        if probe is None or case.lane.device not in devices:
            return False
        sized = case.lane.size in (0, *probe.sizes) or case.pilot
        return sized and not (inner and case.peer_device not in devices)

    results, judge = agent.results, agent.judge
    results.values = {s: latest for s, latest in results.values.items() if renewable(s, latest)}
    results.links = {
        link: state
        for link, state in results.links.items()
        if link.backend == HOST
        or (
            link.backend == agent.inventory.backend
            and {link.src_device, link.dst_device} <= devices
            and any(probe.kind == "p2p" for probe in probes_with(link.src_node))
        )
    }
    judge.drop(lambda case: not clearable(case))
    judge.inquiry.blames = {k: b for k, b in judge.inquiry.blames.items() if clearable(b.case)}
    names = {HOST_PROBE.name, *agent.config.probes}
    agent.tally.succeeded = {k: t for k, t in agent.tally.succeeded.items() if k[0] in names}


def _kind(series: Series) -> str:
    if series.quantity == "collective":
        return series.op
    return "p2p" if series.is_link else series.quantity
