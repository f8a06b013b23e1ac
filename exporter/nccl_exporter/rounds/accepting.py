"""Accepts a part of this node as it is, and undoes that."""

from collections.abc import Collection
from dataclasses import replace
from itertools import islice

from nccl_exporter.diagnosis.acceptances import (
    LEVELLED,
    Acceptance,
    Level,
    check_state,
    choose,
    lies_in,
)
from nccl_exporter.diagnosis.log import FAILED, Reading
from nccl_exporter.diagnosis.verdicts import Verdict
from nccl_exporter.diagnosis.ways import WayPart
from nccl_exporter.errors import UsageError
from nccl_exporter.model.findings import Finding, Part
from nccl_exporter.model.history import Event
from nccl_exporter.rounds.agent import Agent

MAX_REASON = 500


def accept(agent: Agent, device: str, peer: str, reason: str) -> Acceptance:
    """Accepts the findings on the part that `device` and `peer` pick. Raises UsageError."""
    if len(reason) > MAX_REASON or not reason.isprintable():
        raise UsageError(f"the reason must be one line of at most {MAX_REASON} characters")
    agent.update_findings()
    finding, now = _one(agent, agent.findings, device, peer, "finding"), agent.runtime.now()
    part, diagnosis = finding.part, agent.diagnosis
    joined = [each for each in agent.published.joined if each.finding.part == part]
    probed = [found for each in joined for found in each.probed]
    if any(each.reason == "corrupt" for each in probed):
        raise UsageError(f"{agent.node} {part}: wrong data cannot be accepted")
    others = {
        f.part.as_probed
        for each in agent.published.joined
        if each not in joined
        for f in each.probed
    }
    parts = {part, *(each.part for each in probed)}
    levels, uplink = _take_levels(agent, {each.as_probed for each in parts} - others)
    # Those that another finding accounted for would show as soon as that one is hidden.
    behind = [
        each
        for each in diagnosis.found
        if each.part.as_probed not in others and each.reason != "corrupt"
        if any(lies_in(p, agent.node, each.device, each.peer_node, each.peer_device) for p in parts)
    ]
    hidden = [f for f in (*probed, *behind) if f.reason not in LEVELLED or f.component == "fleet"]
    checks = [check_state(check) for each in joined for check in each.checks]
    if before := diagnosis.acceptances.get(part):
        renewed = {(*level[:7], level.via) for level in levels}
        levels += [level for level in before.levels if (*level[:7], level.via) not in renewed]
        hidden, uplink = [*hidden, *before.hidden], uplink or before.uplink
        checks += before.checks
    acceptance = Acceptance(
        replace(finding, since=now),
        reason,
        tuple(levels),
        tuple(dict.fromkeys(hidden)),
        tuple(dict.fromkeys(checks)),
        uplink,
    )
    diagnosis.acceptances[part] = acceptance
    agent.published.accept(Event(now, "accepted", finding, reason))
    agent.update_findings()
    return acceptance


def undo(agent: Agent, device: str, peer: str, reason: str) -> Acceptance:
    """Ends the acceptance that `device` and `peer` pick, and returns it. Raises UsageError."""
    acceptances, now = agent.diagnosis.acceptances, agent.runtime.now()
    finding = _one(agent, [a.finding for a in acceptances.values()], device, peer, "acceptance")
    acceptance = acceptances.pop(finding.part)
    event = Event(now, "unaccepted", finding, reason[:MAX_REASON])
    agent.published.undo(event, bool(acceptance.levels))
    agent.update_findings()
    return acceptance


def _one(agent: Agent, findings: Collection[Finding], device: str, peer: str, what: str) -> Finding:
    chosen = choose(findings, device, peer)
    if len(chosen) == 1:
        return chosen[0]
    if not findings:
        raise UsageError(f"{agent.node} has no {what}")
    listing = "; ".join(dict.fromkeys(f"{f.part} ({_flags(f)})" for f in chosen or findings))
    how = "more than one such" if chosen else "no such"
    raise UsageError(f"{agent.node} has {how} {what}. Choose from: {listing}")


def _flags(finding: Finding) -> str:
    device = finding.nic or finding.device
    flags = [device and f"--device {device}", finding.peer_node and f"--peer {finding.peer_node}"]
    return " ".join(filter(None, flags)) or "no flag"


def _take_levels(agent: Agent, parts: set[Part]) -> tuple[list[Level], bool]:
    """Turns the verdicts on these parts into levels. Also says whether they are an uplink's."""
    diagnosis, node, levels = agent.diagnosis, agent.node, []
    earlier = [level for each in diagnosis.acceptances.values() for level in each.levels]
    chosen = [
        verdict
        for verdict, findings in diagnosis.named.values()
        if verdict.state == "steady" and verdict.reading.loss < FAILED
        for f in findings
        if f.part.as_probed in parts
        or (
            f.names_node
            and any(lies_in(p, node, f.device, f.peer_node, f.peer_device) for p in parts)
        )
        if f.component != "fleet"
    ]
    for verdict in chosen:
        for reading, nodes in _slow_readings(agent, verdict):
            first, second = (
                name * _is_own_end(verdict.part, node, name, device)
                for name, device in zip(nodes, reading[1:3], strict=True)
            )
            levels += Level.of(reading, (first, second), earlier)
    diagnosis.drop((each.part for each in chosen), agent.runtime.now())
    return levels, {each.part.kind for each in chosen} == {"uplink"}


def _is_own_end(part: WayPart, own: str, node: str, device: str) -> bool:
    """Whether a level holds for just this end of a reading, and not for any other in its place."""
    other_rail = part.kind == "nic" and device != part.device
    return bool(part.peer) or (node == own and not other_rail)


def _slow_readings(agent: Agent, verdict: Verdict) -> list[tuple[Reading, tuple[str, str]]]:
    """Returns the median of the latest few on each of this node's ways through a part."""
    sights = (
        s
        for s in agent.diagnosis.evidence.log.sights(verdict.part)
        if agent.node in s.session.nodes
    )
    ways: dict[object, list[tuple[Reading, tuple[str, str]]]] = {}
    for _, session, view in islice((s for s in sights if s.time >= verdict.since), 5):
        for reading in (session.readings[index] for index in view.indices):
            if reading.symptom and reading.loss < FAILED:
                ways.setdefault(reading[:3], []).append((reading, session.nodes))
    typical = [sorted(own, key=lambda each: each[0].speed)[len(own) // 2] for own in ways.values()]
    if typical:
        return typical
    # The log no longer has them, so one reading stands for all rails.
    by_rail = verdict.part.traffic in ("rails", "nvlink") and not verdict.part.device
    rails = agent.devices if by_rail else ()
    readings = [verdict.reading._replace(first_device=d, second_device=d) for d in rails]
    return [
        (each, (verdict.sites[0].node, verdict.sites[1].node))
        for each in readings or [verdict.reading]
    ]
