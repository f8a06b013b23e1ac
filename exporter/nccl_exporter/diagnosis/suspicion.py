"""A suspicion about one series, from its first bad reading until good ones close it."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from nccl_exporter.model.findings import REASONS, Finding

#: Good readings in a row that close a confirmed suspicion.
CLEARING = 3
#: How often, a dip's length apart, a part must be bad in a row to be named.
SIGHTINGS = 4


class State(Enum):
    SUSPECTED = auto()
    #: Bad often enough, but not by enough to be confirmed.
    MILD = auto()
    CONFIRMED = auto()
    #: Confirmed, and good at least once since. Its finding still stands.
    RECOVERING = auto()
    CLOSED = auto()


class Observation(Enum):
    GOOD = auto()
    #: `CLEARING` good readings in a row.
    GOOD_RUN = auto()
    #: As many bad readings in a row as the reason asks for, with at most one that is not severe.
    SEVERE_RUN = auto()
    #: As many bad readings in a row, with more that are not severe.
    MILD_RUN = auto()
    #: A severe reading, in a later session than the last bad one.
    SEVERE = auto()
    #: Another suspicion behind the same finding has had a good reading.
    PART_RECOVERS = auto()


#: Any other event leaves the state as it is.
TRANSITIONS = {
    (State.SUSPECTED, Observation.GOOD): State.CLOSED,
    (State.SUSPECTED, Observation.SEVERE_RUN): State.CONFIRMED,
    (State.SUSPECTED, Observation.MILD_RUN): State.MILD,
    (State.MILD, Observation.GOOD): State.CLOSED,
    (State.MILD, Observation.SEVERE): State.SUSPECTED,
    (State.MILD, Observation.SEVERE_RUN): State.CONFIRMED,
    (State.CONFIRMED, Observation.GOOD): State.RECOVERING,
    (State.CONFIRMED, Observation.PART_RECOVERS): State.RECOVERING,
    (State.RECOVERING, Observation.SEVERE_RUN): State.CONFIRMED,
    (State.RECOVERING, Observation.MILD_RUN): State.CONFIRMED,
    (State.RECOVERING, Observation.GOOD_RUN): State.CLOSED,
}


class LinkEnd(NamedTuple):
    """This node's end of one kind of traffic, whoever is at the other end.

    A collective has no device; it and a host copy have an `op`.
    """

    reason: str
    device: str
    inbound: bool = True
    size: int = 0
    op: str = ""


class Comparison(NamedTuple):
    """One reading, held against its baseline. Failures and wrong data have no figures."""

    bad: bool
    severe: bool = True
    measured: float | None = None
    expected: float | None = None
    #: Nearly all series of its class were low in that session.
    wide: bool = False
    #: It is under the floor that the config sets.
    under_floor: bool = False


GOOD, BAD = Comparison(False), Comparison(True)


@dataclass(slots=True)
class Suspicion:
    end: LinkEnd
    peer: str
    peer_device: str
    probe: str
    since: float
    pilot: bool = False
    state: State = State.SUSPECTED
    #: The class of the latest bad reading.
    class_name: str = ""
    last_bad: float = 0.0
    #: For each of the latest bad readings in a row, whether it was severe.
    run: list[bool] = field(default_factory=list)
    good_run: int = 0
    #: The latest times at which it was bad since its last good reading, a dip's length apart.
    bad_times: list[float] = field(default_factory=list)
    #: Since the last good reading: in how many rounds it was bad, and when the last of them began.
    rounds: int = 0
    round_at: float = 0.0
    wide: bool = False
    under_floor: bool = False
    #: "mtu" if only large messages fail.
    cause: str = ""
    confirmed_at: float | None = None
    measured: float | None = None
    expected: float | None = None
    #: What its latest bad sessions read, since one of them alone may be a stray.
    readings: list[float] = field(default_factory=list)
    #: When this end, and when the peer's, was shown to be normal with a third node.
    own_normal_at: float | None = None
    peer_normal_at: float | None = None
    finding: Finding | None = None

    @property
    def confirmed(self) -> bool:
        return self.state in (State.CONFIRMED, State.RECOVERING)

    @property
    def settled(self) -> bool:
        """False while it needs a retest at once, to be confirmed or closed."""
        return self.state in (State.MILD, State.CONFIRMED)

    @property
    def witness_floor(self) -> float:
        """The least that a witness must read to count, since it may be as slow by design."""
        if self.end.reason != "slow" or not (self.measured and self.expected):
            return 0.0
        return (self.measured + self.expected) / 2

    @property
    def link_at_fault(self) -> bool:
        """Whether both ends were normal with others, and the link was bad again after that."""
        if not (self.own_normal_at and self.peer_normal_at):
            return False
        return self.last_bad > max(self.own_normal_at, self.peer_normal_at)

    @property
    def peer_end(self) -> LinkEnd:
        """The same traffic, as the peer names it."""
        if not self.end.device:
            return self.end
        return self.end._replace(device=self.peer_device, inbound=not self.end.inbound)

    def add(self, comparison: Comparison, now: float) -> None:
        """Takes one reading."""
        if not comparison.bad:
            self.run, self.good_run, self.bad_times, self.rounds = [], self.good_run + 1, [], 0
            self.apply(Observation.GOOD)
            if self.good_run >= CLEARING:
                self.apply(Observation.GOOD_RUN)
            return
        if comparison.severe and now > self.last_bad:
            self.apply(Observation.SEVERE)
        if comparison.measured and now > self.last_bad:
            self.readings = [*self.readings[-2:], comparison.measured]
        needed = REASONS[self.end.reason].readings
        self.run, self.good_run = [*self.run, comparison.severe][-needed:], 0
        self.last_bad, self.measured, self.expected = now, comparison.measured, comparison.expected
        self.wide, self.under_floor = comparison.wide, comparison.under_floor
        if len(self.run) == needed:
            self.apply(
                Observation.SEVERE_RUN if sum(self.run) >= needed - 1 else Observation.MILD_RUN
            )
        if self.confirmed and self.confirmed_at is None:
            self.confirmed_at = now

    def apply(self, event: Observation) -> None:
        """Follows `TRANSITIONS`. A state that needs a retest begins with an empty run."""
        if state := TRANSITIONS.get((self.state, event)):
            self.state = state
            if not self.settled:
                self.run = []

    def name(self, part: Finding, evidence: str) -> None:
        """Gives it a finding on `part`, with its own figures."""
        self.finding = replace(
            part, measured=self.measured, expected=self.expected, evidence=evidence
        )
