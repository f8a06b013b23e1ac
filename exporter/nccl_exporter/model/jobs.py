"""Tenants' jobs, as one node has seen them."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

SuspectReason = Literal["slow_link", "late", "stalled"]
#: What a send can wait for.
Phase = Literal["gpu", "receiver", "wire"]

_POD = re.compile(r"[a-z0-9-]{1,63}/[a-z0-9.-]{1,253}")
#: What controllers add to a workload's name: a role, indices, a ReplicaSet's hash, a random end.
#: The second form is JobSet's, whose roles have any name.
_SUFFIX = re.compile(
    r"(-(master|worker|launcher|head))?(-[0-9]+){0,2}(-[b-df-hj-np-tv-xz24-9]{6,10})?(-\w{5})?"
    r"|-\w+-[0-9]+-[0-9]+-\w{5}"
)


def is_slurm_job(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,10}", text))


def parse_job_name(text: str) -> str:
    """Raises ValueError."""
    if not (is_slurm_job(text) or _POD.fullmatch(text)):
        wanted = "a Slurm job's number, nor NAMESPACE/NAME of a pod or of its workload"
        raise ValueError(f"{text[:60]!r} is neither {wanted}")
    return text


class Holder(NamedTuple):
    """A job that is on this node now."""

    #: A Slurm job's number, or a pod's NAMESPACE/NAME. It is empty for one that no scheduler runs.
    job: str
    #: It is empty if the job has none, or if it is not known which.
    devices: tuple[str, ...] = ()
    #: All its nodes as a hostlist, if the scheduler says.
    hostlist: str = ""


class LinkRate(NamedTuple):
    """Bytes a second while a job's sends were on the wire. `src_device` has the sending NIC."""

    src_node: str
    src_device: str
    dst_node: str
    dst_device: str
    rate: float


@dataclass(frozen=True, slots=True)
class Suspect:
    """What a job's own counters hold against one of its ranks, or against that rank's NIC."""

    node: str
    device: str
    reason: SuspectReason
    #: Its rank in its largest communicator.
    rank: int
    since: float = field(compare=False)
    evidence: str = field(compare=False)
    #: Of a slow link: the NIC where it is known, and bytes a second on it and on the others.
    nic: str = field(default="", compare=False)
    measured: float | None = field(default=None, compare=False)
    expected: float | None = field(default=None, compare=False)
    #: When it cleared. One that stands, or stood at the job's end, has none.
    until: float | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Job:
    """One job's stay on one node."""

    id: str
    started: float
    ended: float | None = None
    devices: tuple[str, ...] = ()
    hostlist: str = ""
    #: Whether the plugin's counters were seen, and whether they were compared with other ranks'.
    profiled: bool = False
    compared: bool = False
    #: Whether all its ranks' waits could be seen, and since when they all wait in vain.
    waits_seen: bool = False
    stuck_since: float | None = None
    #: How many nodes its largest communicator spans.
    node_count: int = 0
    #: The hashes of its largest communicators, which tie the pods of one job together.
    communicators: tuple[int, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    slowest_links: tuple[LinkRate, ...] = ()

    @property
    def pod(self) -> tuple[str, str]:
        """Its namespace and name, which are empty unless it is a pod."""
        namespace, _, name = self.id.rpartition("/")
        return namespace, name if namespace else ""

    @property
    def standing(self) -> tuple[Suspect, ...]:
        return tuple(s for s in self.suspects if s.until is None and self.ended is None)

    def is_named(self, name: str) -> bool:
        """Whether `name` is its own, or that of the workload after which its pod is named."""
        owns = self.id.startswith(name) and _SUFFIX.fullmatch(self.id, len(name))
        return self.id == name or bool(owns)


class Sent(NamedTuple):
    """What jobs' timed sends through one GPU's NIC have carried, and their seconds by phase."""

    bytes: float = 0.0
    gpu: float = 0.0
    receiver: float = 0.0
    #: None until a network has been seen that can be timed.
    wire: float | None = None
