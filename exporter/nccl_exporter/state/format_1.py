"""Opens a document of state format 1, which kept a suspicion for each bad series and no log."""

from dataclasses import dataclass, field, replace
from math import inf, log

from pydantic import TypeAdapter

from nccl_exporter.state.schema import StoredFinding, StoredState, StoredVerdict

_LOSSES = {"unreachable": 20.0, "corrupt": 40.0}
#: An intermittent part was held for about as many sessions as this share of bad ones asks for.
_RATE = 0.1


@dataclass
class _Suspicion:
    #: A reason, this node's device, whether it receives, a size and an operation.
    lane: tuple[str, str, bool, int, str]
    peer: str
    peer_device: str
    probe: str
    since: float
    pilot: bool
    last_bad: float
    confirmed_at: float | None
    measured: float | None
    expected: float | None
    finding: StoredFinding | None
    cause: str = ""


@dataclass
class _Located:
    case: _Suspicion
    zone: bool


@dataclass
class _FleetFault:
    sample: _Suspicion


@dataclass
class _Intermittent:
    held: list[tuple[StoredFinding, int]] = field(default_factory=list)


@dataclass
class _Format1(StoredState):
    cases: list[_Suspicion] = field(default_factory=list)
    blames: list[_Located] = field(default_factory=list)
    fleet: dict[str, _FleetFault] = field(default_factory=dict)
    intermittent: _Intermittent = field(default_factory=_Intermittent)


def upgrade(document: bytes) -> StoredState:
    """Each finding becomes a verdict. What was only suspected is measured again."""
    old = TypeAdapter(_Format1).validate_json(document)
    state = StoredState(**{name: vars(old)[name] for name in vars(StoredState(0, 0))})
    bad = [(each, False) for each in (*old.cases, *(fault.sample for fault in old.fleet.values()))]
    bad += [(fault.case, fault.zone) for fault in old.blames]
    # Findings keep their order: within the node, then located ones, then links.
    bad.sort(key=lambda each: _order(each[0]))
    probes = {key[2] == key[4]: value.probe for key, value in old.values if key[0] == "bandwidth"}
    for finding, _ in old.intermittent.held:
        within = finding.component == "device" or finding.peer_node == finding.node
        lane, peer = (
            ("slow", finding.device, True, 0, ""),
            finding.peer_node or finding.node * within,
        )
        ends = peer, finding.peer_device, probes.get(within, "p2p")
        bad.append(
            (_Suspicion(lane, *ends, old.steady, False, old.steady, None, 1, 2, finding), False)
        )
    verdicts: dict[object, tuple[StoredVerdict, list[StoredFinding]]] = {}
    for suspicion, uplink in bad:
        if found := suspicion.finding:
            verdict = _verdict(suspicion, found, uplink)
            # Release 0.1.0 stored when a suspicion was confirmed, and no finding's start.
            alike = (s for s, _ in bad if s.finding and _labels(s.finding) == _labels(found))
            start = min((each.confirmed_at or each.since for each in alike), default=inf)
            findings = verdicts.setdefault(verdict.part, (verdict, []))[1]
            findings += [replace(found, since=start)] * (
                _labels(found) not in map(_labels, findings)
            )
    state.verdicts = list(verdicts.values())
    return state


def _order(bad: _Suspicion) -> tuple[bool, bool]:
    found = bad.finding
    between = bool(found and bad.peer != found.node)
    return between, between and bool(found and found.peer_node)


def _labels(finding: StoredFinding) -> tuple[str, ...]:
    return finding.component, finding.reason, finding.device, finding.peer_node, finding.peer_device


def _verdict(bad: _Suspicion, finding: StoredFinding, uplink: bool) -> StoredVerdict:
    (reason, device, inbound, size, op), node = bad.lane, finding.node
    within = bad.peer == node
    traffic = "devices" if within else "rails"
    if op:
        collective = "node_collective" if within else "pair_collective"
        traffic = "cuda" if op == "cuda" else "host_copy" if device else collective
    first, second = sorted(
        [(node, device), (bad.peer, bad.peer_device * (not op))], reverse=bool(op and within)
    )
    kind, owner = finding.component, node
    if kind in ("switch", "zone", "fleet"):
        kind, owner = "uplink" if uplink else "fleet" if kind == "fleet" else "switch", finding.zone
    part = (kind, traffic, owner, finding.device, "", "")
    if kind == "link":
        part = (kind, traffic, *first, *second)
    loss = _LOSSES.get(reason) or abs(log((bad.expected or 1) / (bad.measured or 1)))
    speed = log(bad.measured or 1) if reason == "slow" and finding.reason == "slow" else -loss
    receiver = "first" if (first == (node, device)) == inbound else "second"
    what = bad.probe, op * (op != "cuda"), size * (not bad.pilot), True, False, bad.cause
    symptom = (reason, receiver, bad.measured, bad.expected, *what)
    reading = (traffic, first[1], second[1], speed, loss, 0.1, 1, symptom)
    sites = (first[0], (), 0, "", ""), (second[0], (), 0, "", "")
    verdict = StoredVerdict(
        part, "steady", reading, sites, None, bad.since, bad.last_bad, (bad.peer,)
    )
    held = finding.reason == "intermittent"
    return replace(verdict, state="intermittent", episodes=3, rate=_RATE) if held else verdict
