"""Copies what an agent knows to and from the stored format."""

from dataclasses import fields
from math import inf
from statistics import median_high
from typing import Any, TypeVar

from nccl_exporter.diagnosis.acceptances import Acceptance, Level
from nccl_exporter.diagnosis.baseline import BLOCK, Baseline
from nccl_exporter.diagnosis.causes import complete
from nccl_exporter.diagnosis.failed_checks import FailedCheck
from nccl_exporter.diagnosis.fleet import FleetFault
from nccl_exporter.diagnosis.inter_node import LocatedFault, Location
from nccl_exporter.diagnosis.intermittent import Incident
from nccl_exporter.diagnosis.nameplate import Shortfall
from nccl_exporter.diagnosis.paths import HalfPath, PathHistory
from nccl_exporter.diagnosis.suspicion import LinkEnd, State, Suspicion
from nccl_exporter.model.findings import REASONS, Finding
from nccl_exporter.model.history import Event
from nccl_exporter.model.readings import Link, Path, Series
from nccl_exporter.model.status import Latest, LinkState
from nccl_exporter.peers.roster import Contact
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.published import Published
from nccl_exporter.state import schema

T = TypeVar("T")

#: The stored fields whose attribute has another name.
_RENAMED = {
    "lane": "end",
    "cleared_at": "own_normal_at",
    "vouched_at": "peer_normal_at",
}


def _store(kind: type[T], source: Any, **given: Any) -> T:
    names = [each.name for each in fields(kind) if each.name not in given]  # type: ignore[arg-type]
    values = {name: _stored(getattr(source, _RENAMED.get(name, name))) for name in names}
    return kind(**values, **given)


def _stored(value: Any) -> Any:
    """Findings and suspicions sit inside many other things."""
    if isinstance(value, Finding):
        return _store(schema.StoredFinding, value)
    return _store(schema.StoredSuspicion, value) if isinstance(value, Suspicion) else value


def _load(kind: type[T], stored: Any, **given: Any) -> T:
    values = {_RENAMED.get(name, name): _loaded(value) for name, value in vars(stored).items()}
    return kind(**values | given)


def _loaded(value: Any) -> Any:
    if isinstance(value, schema.StoredFinding):
        return _load(Finding, value)
    return _load_suspicion(value) if isinstance(value, schema.StoredSuspicion) else value


def _load_suspicion(stored: schema.StoredSuspicion) -> Suspicion:
    end = LinkEnd(*stored.lane)
    settled = len(stored.run) >= REASONS[end.reason].readings
    if stored.confirmed_at is None:
        state = State.MILD if settled else State.SUSPECTED
    else:
        state = State.CONFIRMED if settled else State.RECOVERING
    return _load(Suspicion, stored, end=end, state=state)


def _load_acceptance(stored: schema.StoredAcceptance) -> Acceptance:
    levels, hidden = tuple(map(Level._make, stored.levels)), tuple(map(_loaded, stored.hidden))
    checks = tuple(state for each in stored.checks for state in _load_check_state(*each))
    return _load(Acceptance, stored, levels=levels, hidden=hidden, checks=checks)


def _load_check_state(part: str, cause: str, saw: str) -> list[tuple[str, str, str]]:
    """Release 0.2.0 stored which GPUs waited for their fabric, and not how far they had come."""
    if not saw.startswith("has no NVLink fabric"):
        return [(part, cause, saw)]
    states = ("not started", "in progress")
    return [(part, cause, f"has an NVLink fabric that is {state}") for state in states]


def store(agent: Agent, state: schema.StoredState) -> bytes:
    """Adds what the agent knows to `state`, and returns the document."""
    diagnosis, paths = agent.diagnosis, agent.diagnosis.paths
    state.values = [(s, _store(schema.StoredValue, v)) for s, v in agent.results.values.items()]
    state.links = [(k, _store(schema.StoredLink, v)) for k, v in agent.results.links.items()]
    state.succeeded = list(agent.counters.succeeded.items())
    for name, each in diagnosis.baselines.classes.items():
        members = [(s, _store(schema.StoredBaseline, b)) for s, b in each.members.items()]
        state.classes[name] = schema.StoredClass(
            list(each.steps), list(members), _store(schema.StoredBaseline, each.own), each.compared
        )
    state.cases = list(map(_stored, diagnosis.suspicions.values()))
    for fault in diagnosis.localization.located.values():
        parts = fault.part == "zone", len(fault.peers), fault.part == "switch"
        sample = _stored(fault.suspicion)
        state.blames.append(schema.StoredFault(sample, *parts, fault.peers, fault.exposed))
    state.fleet = {k: _store(schema.StoredFleetFault, v) for k, v in diagnosis.fleet.faults.items()}
    intermittent, state.congested_at = diagnosis.intermittent, diagnosis.persistence.congested_at
    held = [(_stored(each), last) for each, last in intermittent.held.items()]
    state.intermittent = schema.StoredIncidents(
        intermittent.sessions, [*intermittent.incidents], held
    )
    state.paths.usual = {key: _store(schema.StoredPath, path) for key, path in paths.usual.items()}
    for end, (usual, now) in paths.changed.items():
        state.paths.changed[end] = _store(schema.StoredPath, usual), _store(schema.StoredPath, now)
    state.paths.on_sockets, state.nics = paths.on_sockets, diagnosis.nics
    state.contacts = [_store(schema.StoredContact, each) for each in agent.roster.contacts.values()]
    state.failed_checks = [_store(schema.StoredCheck, c) for c in agent.failed_checks.standing]
    state.shortfalls = [_store(schema.StoredShortfall, s) for s in agent.shortfalls.latest.values()]
    state.findings = list(map(_stored, agent.findings))
    for accepted in diagnosis.acceptances.values():
        hidden = tuple(map(_stored, accepted.hidden))
        state.acceptances.append(_store(schema.StoredAcceptance, accepted, hidden=hidden))
    state.history = [_store(schema.StoredEvent, each) for each in agent.published.history.events]
    return schema.FORMAT.dump_json(state)


def restore(agent: Agent, state: schema.StoredState) -> None:
    """Gives a new agent all that `state` holds."""
    diagnosis, paths = agent.diagnosis, state.paths
    agent.results.values = {Series._make(key): _load(Latest, value) for key, value in state.values}
    for key, link in state.links:
        agent.results.links[Link(*key)] = _load(
            LinkState, link, path=link.path and Path(*link.path)
        )
    agent.counters.succeeded = dict(state.succeeded)
    for name, stored in state.classes.items():
        each = diagnosis.baselines.classes[name]
        each.steps.extend(stored.steps)
        each.members = {Series._make(key): _load(Baseline, value) for key, value in stored.members}
        # An earlier release kept only each series' level.
        levels = [member.level for member in each.members.values() if member.level]
        earlier = Baseline(median_high(levels), BLOCK) if levels else Baseline()
        each.own = _load(Baseline, stored.own) if stored.own else earlier
        each.compared = stored.compared
    diagnosis.fleet.faults = {name: _load(FleetFault, slow) for name, slow in state.fleet.items()}
    intermittent, diagnosis.persistence.congested_at = diagnosis.intermittent, state.congested_at
    intermittent.sessions = state.intermittent.sessions
    intermittent.incidents = [Incident(*each) for each in state.intermittent.incidents]
    intermittent.held = {_load(Finding, each): last for each, last in state.intermittent.held}
    for suspicion in map(_load_suspicion, state.cases):
        diagnosis.suspicions[suspicion.end, suspicion.peer, suspicion.peer_device] = suspicion
    for fault in state.blames:
        part: Location = "zone" if fault.zone else "switch" if fault.switch else "own"
        located = LocatedFault(
            _load_suspicion(fault.case), part, fault.peers, fault.exposed or fault.zone
        )
        diagnosis.localization.located[located.suspicion.end] = located
    diagnosis.paths = PathHistory(
        {key: _load(HalfPath, path) for key, path in paths.usual.items()},
        {end: (_load(HalfPath, a), _load(HalfPath, b)) for end, (a, b) in paths.changed.items()},
        paths.on_sockets,
    )
    diagnosis.nics = state.nics
    agent.roster.contacts = {each.node: _load(Contact, each) for each in state.contacts}
    agent.failed_checks.standing = [_load(FailedCheck, each) for each in state.failed_checks]
    agent.shortfalls.latest = {(s.device, s.op): _load(Shortfall, s) for s in state.shortfalls}
    diagnosis.acceptances = {a.finding.part: a for a in map(_load_acceptance, state.acceptances)}
    events = [_load(Event, each) for each in state.history]
    agent.published = Published(_load_findings(agent, state), events)


def _load_findings(agent: Agent, state: schema.StoredState) -> list[Finding]:
    if state.findings is not None:
        return [_load(Finding, each) for each in state.findings]
    # Release 0.1.0 stored when a suspicion was confirmed. A wrong path is as old as the file.
    found = agent.diagnosis.paths.findings(agent.node, agent.config.zone, (), "")
    starts = dict.fromkeys(found, state.steady)
    for each in (*state.cases, *(fault.case for fault in state.blames)):
        if each.finding:
            finding = _load(Finding, each.finding)
            starts[finding] = min(each.confirmed_at or each.since, starts.get(finding, inf))
    return [each for finding, since in starts.items() for each in complete([finding], (), since)]
