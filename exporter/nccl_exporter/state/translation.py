"""Copies what an agent knows to and from the stored format."""

from collections.abc import Iterable
from dataclasses import fields
from statistics import median_high
from typing import Any, TypeVar

from nccl_exporter.diagnosis.acceptances import Acceptance, Level
from nccl_exporter.diagnosis.baseline import BLOCK, Baseline
from nccl_exporter.diagnosis.causes import complete
from nccl_exporter.diagnosis.failed_checks import FailedCheck
from nccl_exporter.diagnosis.log import Entry, Reading, Session, Symptom
from nccl_exporter.diagnosis.nameplate import Shortfall
from nccl_exporter.diagnosis.paths import HalfPath, PathHistory
from nccl_exporter.diagnosis.verdicts import Verdict
from nccl_exporter.diagnosis.ways import Site, WayPart
from nccl_exporter.model.findings import Finding
from nccl_exporter.model.hardware import Device, Inventory
from nccl_exporter.model.history import Event, PartRecord
from nccl_exporter.model.jobs import Job, LinkRate, Suspect
from nccl_exporter.model.readings import Link, Path, Series
from nccl_exporter.model.status import Latest, LinkState
from nccl_exporter.peers.roster import Contact
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.published import Published
from nccl_exporter.rounds.rail_pairs import RailPairs
from nccl_exporter.state import schema

T = TypeVar("T")


def _store(kind: type[T], source: Any, **given: Any) -> T:
    names = [each.name for each in fields(kind) if each.name not in given]  # type: ignore[arg-type]
    values = {name: _stored(getattr(source, name)) for name in names}
    return kind(**values, **given)


def _stored(value: Any) -> Any:
    """Findings sit inside many other things."""
    return _store(schema.StoredFinding, value) if isinstance(value, Finding) else value


def _load(kind: type[T], stored: Any, **given: Any) -> T:
    values = {name: _loaded(value) for name, value in vars(stored).items()}
    return kind(**values | given)


def _loaded(value: Any) -> Any:
    return _load(Finding, value) if isinstance(value, schema.StoredFinding) else value


def _load_reading(stored: Any) -> Reading:
    return Reading._make((*stored[:-1], stored[-1] and Symptom._make(stored[-1])))


def _load_sites(stored: tuple[schema.StoredSite, schema.StoredSite]) -> tuple[Site, Site]:
    return Site(*stored[0]), Site(*stored[1])


def _load_verdict(stored: schema.StoredVerdict) -> Verdict:
    parts = {"part": WayPart._make(stored.part), "rivals": tuple(map(WayPart._make, stored.rivals))}
    reading, sites = _load_reading(stored.reading), _load_sites(stored.sites)
    return _load(Verdict, stored, reading=reading, sites=sites, **parts)


def _load_acceptance(stored: schema.StoredAcceptance) -> Acceptance:
    levels, hidden = tuple(map(Level._make, stored.levels)), tuple(map(_loaded, stored.hidden))
    checks = tuple(state for each in stored.checks for state in _load_check_state(*each))
    return _load(Acceptance, stored, levels=levels, hidden=hidden, checks=checks)


def _load_job(stored: schema.StoredJob) -> Job:
    suspects = tuple(_load(Suspect, each) for each in stored.suspects)
    links = tuple(map(LinkRate._make, stored.slowest_links))
    return _load(Job, stored, suspects=suspects, slowest_links=links)


def _load_check_state(part: str, cause: str, saw: str) -> list[tuple[str, str, str]]:
    """Release 0.2.0 stored which GPUs waited for their fabric, and not how far they had come."""
    if not saw.startswith("has no NVLink fabric"):
        return [(part, cause, saw)]
    states = ("not started", "in progress")
    return [(part, cause, f"has an NVLink fabric that is {state}") for state in states]


def store_equipment(
    state: schema.StoredState, inventory: Inventory, records: Iterable[PartRecord]
) -> None:
    devices = tuple(_store(schema.StoredDevice, each) for each in inventory.devices)
    state.inventory = _store(schema.StoredInventory, inventory, devices=devices)
    state.part_records = [_store(schema.StoredPartRecord, each) for each in records]


def load_inventory(stored: schema.StoredInventory) -> Inventory:
    return _load(Inventory, stored, devices=tuple(_load(Device, each) for each in stored.devices))


def load_part_records(state: schema.StoredState) -> list[PartRecord]:
    return [_load(PartRecord, each) for each in state.part_records]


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
    log, verdicts = diagnosis.evidence.log, diagnosis.evidence.verdicts
    state.format = schema.VERSION
    for time, session in (*log.of(agent.node, False), *log.of(agent.node, True)):
        state.log.append(_store(schema.StoredSession, session, time=time))
    state.set_aside = list(log.set_aside.items())
    for verdict, findings in diagnosis.named.values():
        state.verdicts.append((_store(schema.StoredVerdict, verdict), [*map(_stored, findings)]))
    state.ended = [(_store(schema.StoredVerdict, v), until) for v, until in verdicts.ended.values()]
    # What partners have said is heard again, but must explain the stored readings until then.
    told = (verdict for verdict, teller in verdicts.told.values() if teller != agent.node)
    state.ended += [(_store(schema.StoredVerdict, verdict), state.steady) for verdict in told]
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
    for job in agent.jobs.jobs.values():
        suspects = [_store(schema.StoredSuspect, each) for each in job.suspects]
        state.jobs.append(_store(schema.StoredJob, job, suspects=suspects))
    state.nvlink_domain, rails = agent.rack.home, agent.vias.rail_pairs
    state.joined_rails, state.unjoined_rails = [*map(sorted, rails.groups)], [*rails.failed.items()]
    state.unprobed = sorted(agent.jobs.unprobed)
    return schema.FORMAT.dump_json(state)


def restore(agent: Agent, state: schema.StoredState) -> None:
    """Gives a new agent all that `state` holds."""
    diagnosis, paths = agent.diagnosis, state.paths
    agent.results.values = {Series._make(key): _load(Latest, value) for key, value in state.values}
    for key, link in state.links:
        agent.results.links[Link._make(key)] = _load(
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
    log, verdicts = diagnosis.evidence.log, diagnosis.evidence.verdicts
    for kept in state.log:
        readings = tuple(map(_load_reading, kept.readings))
        log.add(Entry(kept.time, Session(kept.name, _load_sites(kept.sites), readings, kept.pause)))
    log.set_aside = {WayPart._make(part): time for part, time in state.set_aside}
    for standing, findings in state.verdicts:
        verdicts.name(verdict := _load_verdict(standing))
        diagnosis.named[verdict.part] = verdict, tuple(map(_loaded, findings))
    verdicts.ended = {WayPart._make(v.part): (_load_verdict(v), until) for v, until in state.ended}
    diagnosis.evidence.judged_at = state.steady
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
    agent.jobs.jobs = {each.id: _load_job(each) for each in state.jobs}
    agent.rack.home = state.nvlink_domain
    agent.vias.rail_pairs = RailPairs([*map(set, state.joined_rails)], dict(state.unjoined_rails))
    agent.jobs.unprobed = set(state.unprobed)
    events = [_load(Event, each) for each in state.history]
    agent.published = Published(_load_findings(agent, state), events)


def _load_findings(agent: Agent, state: schema.StoredState) -> list[Finding]:
    if state.findings is not None:
        return [_load(Finding, each) for each in state.findings]
    # Release 0.1.0 stored none. A wrong path is as old as the file.
    found = agent.diagnosis.paths.findings(agent.node, agent.config.leaf, (), "")
    starts = dict.fromkeys(found, state.steady)
    starts |= {f: f.since for _, findings in agent.diagnosis.named.values() for f in findings}
    return [each for finding, since in starts.items() for each in complete([finding], (), since)]
