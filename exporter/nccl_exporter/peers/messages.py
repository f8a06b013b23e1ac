"""The wire format. A message names probes; it carries no code, path or setting.

A call is an Offer and its Reply. If a proposal is accepted, each part of the session follows on the
same channel: Start, then from both sides Ready, SessionReport and PeerUpdate.

Every release must decode these. So no field changes its name on the wire or its type, and a new one
has a default. Unknown fields are ignored, and an unknown value is read as a cautious known one. A
new value goes only to peers whose `protocol` knows it, since those of protocol 1 would refuse it.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field

from nccl_exporter.model.findings import Status
from nccl_exporter.model.sessions import Result

Name = Annotated[str, Field(max_length=300)]
Names = Annotated[tuple[Name, ...], Field(max_length=1024)]
PortNumber = Annotated[int, Field(ge=0, lt=65536)]

#: Why a call came to nothing. The first five are ordinary, and the rest need an operator.
Decline = Literal[
    "busy",
    "in_session",
    "budget",
    "paused",
    "unreachable",
    "no_devices",
    "bad_token",
    "bad_message",
    "duplicate_name",
    "backend_differs",
    "version_differs",
    "probes_differ",
    "settings_differ",
]
ORDINARY = ("busy", "in_session", "budget", "paused", "unreachable")

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(gt=0, le=1)]
Reading = Annotated[float, Field(ge=1e-12, le=1e18)]
Age = Annotated[float, Field(ge=0, allow_inf_nan=False)]
#: A reason, a device, whether it is inbound, a size and an operation.
End = tuple[str, str, bool, int, str]
#: A link's five labels; then its transport, its two NICs, and whether it uses GPUDirect.
LinkPath = tuple[tuple[str, str, str, str, str], tuple[str, str, str, bool]]


def _or_else(known: tuple[object, ...], fallback: str) -> BeforeValidator:
    return BeforeValidator(lambda value: value if value in known else fallback)


AnyDecline = Annotated[Decline | None, _or_else((*get_args(Decline), None), "busy")]


@dataclass(frozen=True, slots=True)
class EndReading:
    end: Annotated[End, Field(alias="lane")]
    normal: Age | None
    anywhere: Age
    value: float | None = None
    bad_since: Age | None = None


@dataclass(frozen=True, slots=True)
class Evidence:
    """See `diagnosis.peer_evidence`, and `peers.evidence` for the translation."""

    levels: dict[str, Annotated[float, Field(ge=1e-6, le=1e18)]] = field(default_factory=dict)
    own_faults: tuple[End, ...] = ()
    zone_faults: tuple[End, ...] = ()
    normal_readings: Annotated[tuple[EndReading, ...], Field(alias="testimony")] = ()
    impaired: bool = False
    other_zones: int = 0
    #: From protocol 2 on.
    proven: tuple[str, ...] = ()
    switch_faults: tuple[End, ...] = ()
    bad_ends: tuple[End, ...] = ()
    devices: Names = ()
    #: By class: a peer, its zone, an age and a share.
    recent: dict[str, tuple[tuple[Name, Name, Age, Share], ...]] = field(default_factory=dict)
    depths: dict[str, Share] = field(default_factory=dict)
    agreed: tuple[str, ...] = ()
    software: str = ""
    software_age: Age = 0.0
    episodes: int = 0
    intermittent: Names = ()
    congestion_age: Age | None = None
    slow_zones: dict[Name, Age] = field(default_factory=dict)
    #: Whether it is a latency; a link's four ends; an operation, a size, a reading and its share.
    accepted: tuple[tuple[bool, Name, Name, Name, Name, Name, int, Reading, Share], ...] = ()


@dataclass(frozen=True, slots=True)
class PeerInfo:
    """Who is speaking. `boot` is new at each start, and tells a node from its namesake."""

    node: Annotated[str, Field(min_length=1, max_length=300)]
    zone: Name
    boot: Name
    port: PortNumber
    protocol: Annotated[int, Field(ge=1)] = 1


@dataclass(frozen=True, slots=True)
class PartnerPreference:
    """The caller's partners, and its room for more: 0 none, 1 some, 2 it is short of them."""

    partners: Names
    inside: int
    outside: int


@dataclass(frozen=True, slots=True)
class Proposal:
    backend: Name
    #: The transport library's version; empty until the caller has loaded it once.
    version: Name
    #: A digest of all the caller's pair probes.
    probes: Name
    devices: Names
    #: A digest of the NCCL variables that must be equal on both nodes. From protocol 2 on.
    settings: Name = ""
    #: A retest, or a round that an operator waits for, which may use the budget's reserve.
    urgent: bool = True


@dataclass(frozen=True, slots=True)
class Offer:
    info: Annotated[PeerInfo, Field(alias="card")]
    preference: Annotated[PartnerPreference, Field(alias="wish")]
    proposal: Proposal | None = None
    wants_evidence: Annotated[bool, Field(alias="wants_news")] = False
    type: Literal["offer"] = "offer"


@dataclass(frozen=True, slots=True)
class Reply:
    info: Annotated[PeerInfo, Field(alias="card")]
    partner: bool = False
    decline: AnyDecline = None
    #: The proposed devices that are free here too.
    devices: Names = ()
    #: Addresses of nodes in the caller's zone.
    referrals: Annotated[tuple[Name, ...], Field(max_length=8)] = ()
    evidence: Annotated[Evidence | None, Field(alias="news")] = None
    #: Addresses of nodes that lately asked for a session, and so were free.
    free: Annotated[tuple[Name, ...], Field(max_length=8)] = ()
    type: Literal["reply"] = "reply"


@dataclass(frozen=True, slots=True)
class Start:
    session: Annotated[str, Field(pattern=r"^[0-9a-f]{1,32}$")]
    devices: Names
    probes: Names
    repeats: Annotated[int, Field(ge=1, le=4)]
    #: A retest or a retry, which leaves the regular turn between the two nodes as it was.
    extra: bool
    type: Literal["start"] = "start"


@dataclass(frozen=True, slots=True)
class Ready:
    version: Name
    decline: AnyDecline = None
    #: From protocol 2 on: the sender's limits, and its pair probes as they are now.
    init_timeout: Seconds | None = None
    timeout: Seconds | None = None
    probes: Name = ""
    type: Literal["ready"] = "ready"


@dataclass(frozen=True, slots=True)
class Meet:
    """The rendezvous port, on the address that the caller's end of the channel has."""

    port: PortNumber
    type: Literal["meet"] = "meet"


@dataclass(frozen=True, slots=True)
class SessionReport:
    result: Annotated[Result, _or_else(get_args(Result), "error")]
    suspect_links: bool
    evidence: Annotated[Evidence, Field(alias="news")]
    paths: tuple[LinkPath, ...] = ()
    hardware: dict[Name, Annotated[str, Field(max_length=1000)]] = field(default_factory=dict)
    #: The free devices, if a tenant has the others.
    partial: Names = ()
    #: From protocol 2 on: what decides whether a failure counts. See `diagnosis.setup`.
    network_error: bool = False
    setup: Name = ""
    setup_worked: bool = False
    works_beside: bool = False
    stalled: Names = ()
    #: By device, the bytes a second that the sender's half of its rail is rated for.
    nameplates: dict[Name, Annotated[float, Field(ge=1, le=1e18)]] = field(default_factory=dict)
    type: Literal["report"] = "report"


@dataclass(frozen=True, slots=True)
class PeerUpdate:
    evidence: Annotated[Evidence, Field(alias="news")]
    type: Literal["news"] = "news"


@dataclass(frozen=True, slots=True)
class Survey:
    """Asks for a node's part of the matrix, for its status, or only for a sign of life."""

    links: bool = True
    #: From protocol 2 on.
    status: bool = False
    type: Literal["survey"] = "survey"


@dataclass(frozen=True, slots=True)
class PublishedFinding:
    """As in `/api/v1/status`. A later release may have other components and reasons."""

    node: str
    component: str
    reason: str
    zone: str = ""
    device: str = ""
    nic: str = ""
    peer_node: str = ""
    peer_device: str = ""
    measured: float | None = None
    expected: float | None = None
    evidence: str = ""
    cause: str = ""
    action: str = ""
    since: float | None = None
    times_raised: int = 0


@dataclass(frozen=True, slots=True)
class PublishedAcceptance:
    node: str
    component: str = ""
    device: str = ""
    nic: str = ""
    peer_node: str = ""
    reason: str = ""
    time: Age | None = None
    measured: Age | None = None
    expected: Age | None = None


@dataclass(frozen=True, slots=True)
class WebPort:
    """Where a node serves its page. Without a host, it listens on every interface."""

    host: Annotated[str, Field(max_length=300, pattern=r"^[A-Za-z0-9_.:%-]*$")]
    port: PortNumber
    tls: bool


@dataclass(frozen=True, slots=True)
class Summary:
    """The part of `/api/v1/status` that the fleet's report needs."""

    status: Annotated[Status, _or_else(get_args(Status), "unknown")]
    why: str = ""
    last_success: Age | None = None
    zone: Name = ""
    findings: tuple[PublishedFinding, ...] = ()
    acceptances: tuple[PublishedAcceptance, ...] = ()
    web: WebPort | None = None


@dataclass(frozen=True, slots=True)
class Rows:
    node: Name
    links: tuple[
        dict[Name, Name | bool | int | Annotated[float, Field(allow_inf_nan=False)] | None], ...
    ]
    #: From protocol 2 on: as in `PeerInfo`, and the status if it was asked for.
    boot: Name = ""
    status: Summary | None = None
    type: Literal["rows"] = "rows"


@dataclass(frozen=True, slots=True)
class Accept:
    """An operator's `accept`, passed on to the node that it names. From protocol 2 on."""

    node: str
    device: str = ""
    peer: str = ""
    reason: str = ""
    undo: bool = False
    type: Literal["accept"] = "accept"


@dataclass(frozen=True, slots=True)
class Accepted:
    """What was done, or why it was refused."""

    message: str
    refused: bool = False
    type: Literal["accepted"] = "accepted"


Message = (
    Accept
    | Accepted
    | Offer
    | Reply
    | Start
    | Ready
    | Meet
    | SessionReport
    | PeerUpdate
    | Survey
    | Rows
)
