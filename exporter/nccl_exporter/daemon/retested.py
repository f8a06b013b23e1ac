"""Tells the findings that have just been seen again from those that rest on older readings."""

from nccl_exporter.model.findings import Finding
from nccl_exporter.rounds.agent import Agent


def retested(agent: Agent, since: float) -> set[Finding]:
    """Returns those whose check fails now, or whose part has been in a session since that time."""
    failing = {(r.reason, r.name) for r in agent.runtime.checks().results if r.verdict == "bad"}
    return {
        joined.finding
        for joined in agent.published.joined
        if any((check.reason, check.name) in failing for check in joined.checks)
        or any(_last_measured(agent, each) >= since for each in joined.probed)
    }


def _last_measured(agent: Agent, finding: Finding) -> float:
    log, place = agent.diagnosis.evidence.log, _place(finding)
    named = agent.diagnosis.named.items()
    if parts := [part for part, (_, findings) in named if place in map(_place, findings)]:
        return max((sight.time for part in parts for sight in log.sights(part)), default=0.0)
    # One on a path or a nameplate has no part in the log, and any session of its kind renews it.
    within = finding.component == "device" or not agent.has_rails()
    return max((entry.time for entry in log.of(agent.node, within)), default=0.0)


def _place(finding: Finding) -> tuple[str, ...]:
    return finding.component, finding.device, finding.peer_node
