"""What the coordinator and the nodes say to each other. No message holds code or a path."""

from dataclasses import dataclass, field
from typing import Literal

from nccl_exporter.diagnosis.log import Entry
from nccl_exporter.diagnosis.verdicts import Verdict
from nccl_exporter.diagnosis.ways import Site
from nccl_exporter.model.checks import GpuInfo, Nic
from nccl_exporter.model.findings import Finding, Status
from nccl_exporter.model.readings import Via
from nccl_exporter.model.sessions import BROKEN, Result
from nccl_exporter.peers.fields import Name, PortNumber
from nccl_exporter.peers.messages import SessionReport

Places = dict[Name, tuple[Name, Name]]


@dataclass(frozen=True, slots=True)
class Hello:
    """A task's first message. Of a node's tasks, the one that `leads` goes on to measure."""

    node: Name
    #: Its first rank, how many it stands for, and how many its node and the whole job have.
    rank: int
    count: int
    local_size: int
    size: int
    node_rank: int | None = None
    leads: bool = True
    #: The UUIDs of the GPUs that it sees.
    gpus: tuple[Name, ...] = ()
    #: Where it would listen if it had to take the coordinator's place.
    standby_port: PortNumber = 0
    type: Literal["hello"] = "hello"


@dataclass(frozen=True, slots=True)
class Welcome:
    coordinator: Name
    #: The node's own address, as the others reach it.
    host: str
    #: The GPUs that the node's tasks see between them.
    gpus: tuple[Name, ...]
    #: The name, host and port of each node that takes over in turn if the coordinator is lost.
    standbys: tuple[tuple[Name, str, PortNumber], ...]
    #: Only for those: all nodes' names, and why each absent one is.
    nodes: dict[Name, str] = field(default_factory=dict)
    type: Literal["welcome"] = "welcome"


@dataclass(frozen=True, slots=True)
class Prepare:
    """Asks for the checks, the node session and a `NodeInfo`."""

    #: There is no other node, so it sends from rail to rail.
    alone: bool = False
    type: Literal["prepare"] = "prepare"


@dataclass(frozen=True, slots=True)
class NodeInfo:
    site: Site
    backend: Name
    devices: tuple[Name, ...]
    #: What two nodes must have in common to form a group, by its name in a sentence.
    terms: dict[str, str]
    #: Stands for its interfaces and variables, if its node session worked with them.
    proven_setup: Name = ""
    #: Whether it can go on to sessions with other nodes now.
    sound: bool = True
    #: Where the ranks will meet if this node is the first of the next session.
    port: PortNumber = 0
    #: Whether it would measure NVLink with the nodes of its domain.
    nvlink: bool = False
    type: Literal["info"] = "info"


@dataclass(frozen=True, slots=True)
class Measure:
    """Starts a session. The ranks meet at `host` and `port`, on the first of `nodes`."""

    step: int
    session: Name
    nodes: tuple[Name, ...]
    devices: tuple[Name, ...]
    #: Empty for all the pair probes.
    probes: tuple[Name, ...]
    via: Via
    repeats: int
    #: Whether it is one of the last all-reduces, which the nodes do not judge themselves.
    group: bool
    host: str
    port: PortNumber
    type: Literal["measure"] = "measure"


@dataclass(frozen=True, slots=True)
class Measured:
    report: SessionReport
    error: str
    #: The all-reduce's bus bandwidth, but no more than the rails carried together, and its size.
    #: A pair over NVLink runs none, and gives the rate of one GPU.
    rate: float | None
    size: int
    latency: float | None
    port: PortNumber
    type: Literal["measured"] = "measured"


@dataclass(frozen=True, slots=True)
class Abort:
    """Another node's part of the session has failed."""

    session: Name
    result: Result
    type: Literal["abort"] = "abort"


@dataclass(frozen=True, slots=True)
class Compare:
    """Asks for `Levels`. It brings the peers' zones and domains, and their reports by step."""

    peers: Places
    reports: dict[int, SessionReport]
    type: Literal["compare"] = "compare"


@dataclass(frozen=True, slots=True)
class Levels:
    """What a node typically read, by class of comparable series."""

    within: dict[str, float]
    between: dict[str, float]
    type: Literal["levels"] = "levels"


@dataclass(frozen=True, slots=True)
class Judge:
    """Has a node judge all that it has measured by the levels of the whole set."""

    levels: dict[str, float]
    #: The set-ups with which a node session, and a pair session, has worked on any node.
    proven: dict[Literal["node", "pair"], tuple[Name, ...]]
    type: Literal["judge"] = "judge"


@dataclass(frozen=True, slots=True)
class Update:
    """Brings the partners' reports by step, and asks for a `Standing`."""

    peers: Places
    reports: dict[int, SessionReport] = field(default_factory=dict)
    type: Literal["update"] = "update"


@dataclass(frozen=True, slots=True)
class Standing:
    """How a node stands by what it can judge alone, and what it has measured with others."""

    status: Status
    #: The rails that it can measure.
    rails: tuple[Name, ...]
    #: Its pair sessions since the last time, and the parts whose checks fail.
    entries: tuple[Entry, ...] = ()
    checks: tuple[Verdict, ...] = ()
    #: A rail needs more sessions to be held against its nameplate.
    wants_nameplate: bool = False
    #: That of its last session that failed.
    error: str = ""
    #: As in `NodeInfo`, unless it has turned out to lack IMEX.
    nvlink: bool = False
    type: Literal["standing"] = "standing"


@dataclass(frozen=True, slots=True)
class Finish:
    """Asks for a last pass of the checks, and a `NodeResult` that has these verdicts."""

    verdicts: tuple[Verdict, ...] = ()
    type: Literal["finish"] = "finish"


@dataclass(frozen=True, slots=True)
class PairReading:
    """What a node received in one session with `peer`. The figures are by device."""

    peer: Name
    step: int
    result: Result
    devices: tuple[Name, ...]
    bandwidths: dict[Name, float]
    latencies: dict[Name, float]
    via: Via = ""


@dataclass(frozen=True, slots=True)
class NodeResult:
    status: Status
    #: Why it is unknown.
    why: str = ""
    findings: tuple[Finding, ...] = ()
    #: By the name of a measure in `MEASURES`, and then by device. The whole node's is "".
    readings: dict[str, dict[Name, float]] = field(default_factory=dict)
    pairs: tuple[PairReading, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    model: str = ""
    gpus: tuple[GpuInfo, ...] = ()
    nics: tuple[Nic, ...] = ()
    #: Whether its rails were held against a nameplate.
    has_nameplate: bool = False
    #: By `via`, why a path that it has was not measured.
    not_measured: dict[str, str] = field(default_factory=dict)
    type: Literal["result"] = "result"

    @property
    def partners(self) -> dict[str, float]:
        """The slowest rail from each partner in the latest session, or 0 if that failed."""
        return {
            each.peer: 0.0 if each.result in BROKEN else min(each.bandwidths.values(), default=0.0)
            for each in self.pairs
            if not each.via
        }


@dataclass(frozen=True, slots=True)
class Alive:
    type: Literal["alive"] = "alive"


@dataclass(frozen=True, slots=True)
class End:
    """The last message either way: the exit status for all, or why the sender gives up."""

    status: int
    why: str = ""
    type: Literal["end"] = "end"


Request = Prepare | Measure | Compare | Judge | Update | Finish
Reply = NodeInfo | Measured | Levels | Standing | NodeResult
Message = Hello | Welcome | Request | Reply | Abort | Alive | End
