"""The messages of a call. They name probes, and carry no code, path or setting.

A call is an Offer and its Reply. If a proposal is accepted, each part of the session follows on the
same channel: Start, then from both sides Ready, SessionReport and PeerUpdate.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from nccl_exporter.diagnosis.telling import Told
from nccl_exporter.diagnosis.ways import Site
from nccl_exporter.model.declines import Decline
from nccl_exporter.model.sessions import Result
from nccl_exporter.peers.fields import Age, Name, Names, PortNumber, Seconds

#: A link's five labels; then its transport, its two NICs, and whether it uses GPUDirect.
LinkPath = tuple[tuple[str, str, str, str, str], tuple[str, str, str, bool]]


@dataclass(frozen=True, slots=True)
class PeerInfo:
    """Who is speaking. `boot` is new at each start, and tells a node from its namesake."""

    node: Annotated[str, Field(min_length=1, max_length=300)]
    zone: Name
    boot: Name
    port: PortNumber
    #: Its NVLink domain.
    domain: Name = ""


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
    #: A digest of the NCCL variables that must be equal on both nodes.
    settings: Name
    #: A retest, or a round that an operator waits for, which may use the budget's reserve.
    urgent: bool


@dataclass(frozen=True, slots=True)
class Offer:
    info: PeerInfo
    preference: PartnerPreference
    proposal: Proposal | None = None
    wants_evidence: bool = False
    type: Literal["offer"] = "offer"


@dataclass(frozen=True, slots=True)
class Reply:
    info: PeerInfo
    partner: bool = False
    decline: Decline | None = None
    #: The proposed devices that are free here too.
    devices: Names = ()
    #: Addresses of nodes in the caller's zone.
    referrals: Annotated[tuple[Name, ...], Field(max_length=8)] = ()
    evidence: Told | None = None
    #: Addresses of nodes that lately asked for a session, and so were free.
    free: Annotated[tuple[Name, ...], Field(max_length=8)] = ()
    #: It would measure over NVLink too, with a node of its domain.
    nvlink: bool = False
    type: Literal["reply"] = "reply"


@dataclass(frozen=True, slots=True)
class Start:
    session: Annotated[str, Field(pattern=r"^[0-9a-f]{1,32}$")]
    devices: Names
    probes: Names
    repeats: Annotated[int, Field(ge=1, le=4)]
    #: A retest or a retry, which leaves the regular turn between the two nodes as it was.
    extra: bool
    via: Literal["", "nvlink"] = ""
    type: Literal["start"] = "start"


@dataclass(frozen=True, slots=True)
class Ready:
    version: Name
    decline: Decline | None
    #: The sender's limits, and its pair probes as they are now.
    init_timeout: Seconds
    timeout: Seconds
    probes: Name
    type: Literal["ready"] = "ready"


@dataclass(frozen=True, slots=True)
class Meet:
    """The rendezvous port, on the address that the caller's end of the channel has."""

    port: PortNumber
    type: Literal["meet"] = "meet"


@dataclass(frozen=True, slots=True)
class SessionReport:
    result: Result
    suspect_links: bool
    site: Site
    evidence: Told = field(default_factory=Told)
    #: See `diagnosis.log.Session`.
    pause: Age = 0.0
    paths: tuple[LinkPath, ...] = ()
    hardware: dict[Name, Annotated[str, Field(max_length=1000)]] = field(default_factory=dict)
    #: The free devices, if a tenant has the others.
    partial: Names = ()
    #: What decides whether a failure counts. See `diagnosis.setup`.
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
    evidence: Told
    type: Literal["update"] = "update"


CallMessage = Offer | Reply | Start | Ready | Meet | SessionReport | PeerUpdate
