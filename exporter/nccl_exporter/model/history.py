"""What has happened to a node's findings, and what an operator has accepted."""

from typing import Literal, NamedTuple

from nccl_exporter.model.findings import Finding

EventKind = Literal["raised", "cleared", "accepted", "unaccepted"]


class Event(NamedTuple):
    time: float
    kind: EventKind
    #: As it stood then. A cleared one has the figures of the reading that ended it, or none.
    finding: Finding
    #: The operator's reason, for an acceptance.
    note: str = ""
