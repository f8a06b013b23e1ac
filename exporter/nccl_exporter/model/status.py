"""All that a node publishes, at one moment. The outputs read this and nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nccl_exporter.model.findings import Finding, Status
from nccl_exporter.model.hardware import Inventory
from nccl_exporter.model.history import Event
from nccl_exporter.model.jobs import Job, Sent
from nccl_exporter.model.readings import Link, Path, Series

DURATION_BOUNDS = (0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 180.0)


class Latest(NamedTuple):
    """A series' result. `value` is None after a failure; `time` stays that of the last success."""

    value: float | None
    expected: float | None
    time: float
    probe: str
    stands_in: bool = False


class LinkState(NamedTuple):
    up: bool
    attempted: float
    succeeded: float | None = None
    path: Path | None = None
    #: Bytes a second that the slowest known part of the path is rated for.
    nameplate: float | None = None


class Durations(NamedTuple):
    """How many sessions took at most each of `DURATION_BOUNDS`, and how many there were."""

    counts: tuple[int, ...] = (0,) * (len(DURATION_BOUNDS) + 1)
    total: float = 0.0


class PeerStatus(NamedTuple):
    node: str
    zone: str
    address: str
    role: str


class Pause(NamedTuple):
    reason: str = ""
    #: When it ends by itself, on the node's clock.
    until: float | None = None


class DaemonStatus(NamedTuple):
    """What only the daemon knows, and a simulation leaves as it is."""

    #: Added to one of the node's times, it gives the Unix time.
    clock_offset: float = 0.0
    torch_version: str = ""
    nccl_version: str = ""
    busy: bool = False
    busy_reason: str = ""
    paused: bool = False
    pause: Pause = Pause()
    probing: bool = False
    stuck: int = 0
    state_problem: str = ""
    reloaded: bool = True
    changes: tuple[str, ...] = ()
    zone_source: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeStatus:
    node: str
    zone: str
    #: The switches above it, the nearest first.
    above_zone: tuple[str, ...] = ()
    nvlink_domain: str = ""
    #: By `via`, why a path that the node has is not measured.
    not_measured: Mapping[str, str] = field(default_factory=dict)
    inventory: Inventory
    daemon: DaemonStatus
    status: Status
    #: Why the status is unknown, and why nothing is being measured just now, if either is so.
    why: str = ""
    time: float = 0.0
    findings: tuple[Finding, ...]
    #: The event that made each acceptance that stands, and the latest events, the oldest first.
    acceptances: tuple[Event, ...] = ()
    history: tuple[Event, ...] = ()
    #: Those that run, and those that have ended within a day; and what all have sent, by device.
    jobs: tuple[Job, ...] = ()
    sent: Mapping[str, Sent] = field(default_factory=dict)
    #: The detail of each problem that holds, by its key in `PROBLEMS`.
    problems: Mapping[str, str]
    #: Traffic across the border of its zone is slow, but not yet for long enough to be a fault.
    congested: bool = False
    values: Mapping[Series, Latest]
    links: Mapping[Link, LinkState]
    peers: tuple[PeerStatus, ...]
    known_peers: int
    interval: float
    budget_seconds: float
    #: The counters, as `rounds.counters.Counters` keys them.
    runs: Mapping[tuple[str, str, str], int]
    skips: Mapping[tuple[str, str], int]
    declines: Mapping[tuple[str, str], int]
    succeeded: Mapping[tuple[str, str], float]
    durations: Mapping[str, Durations]
    device_seconds: float
    rounds: int

    def unix_time(self, time: float | None) -> float | None:
        return time and round(time + self.daemon.clock_offset, 3)
