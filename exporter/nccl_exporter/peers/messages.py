"""What daemons say to each other. A message names probes; it carries no code, path or setting.

A call is an Offer and its Reply. If a proposal is accepted, each part of the session follows on the
same line: Start, then from both sides Ready, Report and PeerUpdate.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from nccl_exporter.diagnosis.peer_evidence import Summary
from nccl_exporter.model.readings import Link, Path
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
]
ORDINARY = ("busy", "in_session", "budget", "paused", "unreachable")


@dataclass(frozen=True, slots=True)
class PeerInfo:
    """Who is speaking. `boot` is new at each start, and tells a node from its namesake."""

    node: Annotated[str, Field(min_length=1, max_length=300)]
    zone: Name
    boot: Name
    port: PortNumber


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


@dataclass(frozen=True, slots=True)
class Offer:
    card: PeerInfo
    wish: PartnerPreference
    proposal: Proposal | None = None
    wants_news: bool = False
    type: Literal["offer"] = "offer"


@dataclass(frozen=True, slots=True)
class Reply:
    card: PeerInfo
    partner: bool = False
    decline: Decline | None = None
    #: The proposed devices that are free here too.
    devices: Names = ()
    #: Addresses of nodes in the caller's zone.
    referrals: Annotated[tuple[Name, ...], Field(max_length=8)] = ()
    news: Summary | None = None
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
    decline: Decline | None = None
    type: Literal["ready"] = "ready"


@dataclass(frozen=True, slots=True)
class Meet:
    """The rendezvous port, on the address that the caller's end of the line has."""

    port: PortNumber
    type: Literal["meet"] = "meet"


@dataclass(frozen=True, slots=True)
class Report:
    result: Result
    suspect_links: bool
    news: Summary
    paths: tuple[tuple[Link, Path], ...] = ()
    hardware: dict[Name, Annotated[str, Field(max_length=1000)]] = field(default_factory=dict)
    #: The free devices, if a tenant has the others.
    partial: Names = ()
    type: Literal["report"] = "report"


@dataclass(frozen=True, slots=True)
class PeerUpdate:
    news: Summary
    type: Literal["news"] = "news"


@dataclass(frozen=True, slots=True)
class Survey:
    """Asks for a node's part of the matrix, or with `links` false only for a sign of life."""

    links: bool = True
    type: Literal["survey"] = "survey"


@dataclass(frozen=True, slots=True)
class Rows:
    node: Name
    links: tuple[
        dict[Name, Name | bool | int | Annotated[float, Field(allow_inf_nan=False)] | None], ...
    ]
    type: Literal["rows"] = "rows"


Message = Offer | Reply | Start | Ready | Meet | Report | PeerUpdate | Survey | Rows
