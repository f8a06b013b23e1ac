"""What one node asks of another for an operator, and the answers."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from nccl_exporter.model.findings import Status
from nccl_exporter.model.jobs import Job
from nccl_exporter.peers.fields import Age, Name, PortNumber


@dataclass(frozen=True, slots=True)
class Survey:
    """Asks for a node's part of the matrix, for its status, or only for a sign of life."""

    links: bool = True
    status: bool = False
    type: Literal["survey"] = "survey"


@dataclass(frozen=True, slots=True)
class PublishedFinding:
    """As in `/api/v1/status`."""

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
    jobs: tuple[str, ...] = ()
    one_way: bool = False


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

    status: Status
    why: str = ""
    last_success: Age | None = None
    zone: Name = ""
    findings: tuple[PublishedFinding, ...] = ()
    acceptances: tuple[PublishedAcceptance, ...] = ()
    web: WebPort | None = None
    above_zone: tuple[Name, ...] = ()
    nvlink_domain: Name = ""
    rail_bandwidth: Age | None = None


@dataclass(frozen=True, slots=True)
class Rows:
    node: Name
    links: tuple[
        dict[Name, Name | bool | int | Annotated[float, Field(allow_inf_nan=False)] | None], ...
    ]
    #: As in `PeerInfo`, and the status if it was asked for.
    boot: Name
    status: Summary | None = None
    type: Literal["rows"] = "rows"


@dataclass(frozen=True, slots=True)
class Accept:
    """An operator's `accept`, passed on to the node that it names."""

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


@dataclass(frozen=True, slots=True)
class JobQuestion:
    """Asks for a node's part in the job of that name, or in any with one of the communicators."""

    name: str
    communicators: tuple[int, ...] = ()
    type: Literal["job_question"] = "job_question"


@dataclass(frozen=True, slots=True)
class JobAnswer:
    """Its times are Unix times. The findings are those that stood while one of the jobs ran."""

    node: Name
    jobs: tuple[Job, ...] = ()
    findings: tuple[PublishedFinding, ...] = ()
    type: Literal["job_answer"] = "job_answer"


@dataclass(frozen=True, slots=True)
class HistoryQuestion:
    type: Literal["history_question"] = "history_question"


@dataclass(frozen=True, slots=True)
class HistoryAnswer:
    #: The node's `/api/v1/history`, which the asking node only passes on.
    document: dict[str, Any]
    type: Literal["history_answer"] = "history_answer"


Question = (
    Survey | Rows | Accept | Accepted | JobQuestion | JobAnswer | HistoryQuestion | HistoryAnswer
)
