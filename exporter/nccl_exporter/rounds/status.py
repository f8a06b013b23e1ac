"""Takes a `NodeStatus` from an agent."""

from collections.abc import Iterable, Mapping
from itertools import product
from types import MappingProxyType
from typing import Any, get_args

from nccl_exporter.model.declines import Decline
from nccl_exporter.model.sessions import Result
from nccl_exporter.model.skips import SKIPS
from nccl_exporter.model.status import DaemonStatus, NodeStatus, PeerStatus
from nccl_exporter.rounds.agent import Agent


def _frozen(values: Mapping[Any, Any], zeros: Iterable[object] = ()) -> Mapping[Any, Any]:
    """Returns a read-only copy. Counters start at 0, or `increase` would miss a first step."""
    return MappingProxyType({**dict.fromkeys(zeros, 0), **values})


def _why(agent: Agent) -> str:
    doubt = agent.doubt() if agent.status() == "unknown" else ""
    obstacle = agent.runtime.access().reason or agent.over_budget("node", urgent=True)
    # The doubt has said these already.
    waiting = "" if obstacle in ("no_devices", "checks_only") else SKIPS.get(obstacle, "")
    nvlink = agent.vias.not_measured().get("nvlink", "")
    nvlink = nvlink and f"NVLink between nodes is not measured: {nvlink}"
    text = "; ".join(filter(None, (doubt, waiting, nvlink)))
    return text and f"{text[0].upper()}{text[1:]}."


def node_status(agent: Agent, daemon: DaemonStatus) -> NodeStatus:
    counters, paired = agent.counters, agent.config.peers.enabled
    scopes = [scope for scope in agent.probes if paired or scope == "node"]
    runs = [
        (p.name, s, result) for s in scopes for p in agent.probes[s] for result in get_args(Result)
    ]
    return NodeStatus(
        node=agent.node,
        zone=agent.config.leaf,
        above_zone=agent.config.zone[1:],
        nvlink_domain=agent.rack.domain,
        not_measured=_frozen(agent.vias.not_measured()),
        inventory=agent.inventory,
        daemon=daemon,
        status=agent.status(),
        why=_why(agent),
        time=agent.runtime.now(),
        findings=agent.findings,
        acceptances=tuple(each.event() for each in agent.diagnosis.acceptances.values()),
        history=tuple(agent.published.history.events),
        jobs=tuple(agent.jobs.jobs.values()),
        sent=_frozen(agent.jobs.sent),
        problems=_frozen(agent.problems()),
        congested=agent.diagnosis.congested(agent.runtime.now()),
        values=_frozen(agent.results.values),
        links=_frozen(agent.results.links),
        peers=tuple(
            PeerStatus(each.node, each.zone, each.address, "partner" if each.partner else "spare")
            for each in agent.roster.contacts.values()
        ),
        known_peers=agent.roster.known(),
        interval=agent.config.schedule.interval,
        budget_seconds=round(agent.budget.left(agent.runtime.now()), 1),
        runs=_frozen(counters.runs, runs),
        skips=_frozen(counters.skips, product(scopes, SKIPS)),
        declines=_frozen(
            counters.declines, product(get_args(Decline), ("caller", "called") * paired)
        ),
        succeeded=_frozen(counters.succeeded),
        durations=_frozen(counters.durations),
        device_seconds=counters.device_seconds,
        rounds=counters.rounds,
    )
