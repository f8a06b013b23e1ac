"""What has happened to a node's findings, and what an operator has accepted."""

import re
from typing import Literal, NamedTuple

from nccl_exporter.model.findings import SHARED, Finding

EventKind = Literal["raised", "cleared", "accepted", "unaccepted"]


class Event(NamedTuple):
    time: float
    kind: EventKind
    #: As it stood then. A cleared one has the figures of the reading that ended it, or none.
    finding: Finding
    #: The operator's reason, for an acceptance.
    note: str = ""


class PartRecord(NamedTuple):
    """A GPU or an RDMA port at one moment, as its vendor would ask about it."""

    time: float
    kind: Literal["gpu", "port"]
    name: str
    #: The GPU itself, or those whose rail the port is.
    gpus: tuple[str, ...]
    model: str
    serial: str
    #: A GPU's UUID, or a port's GUID or MAC.
    id: str
    pci_address: str
    firmware: str
    link: str
    counters: dict[str, int]

    def is_named_by(self, finding: Finding) -> bool:
        """Whether it is the part at fault, or one of them."""
        if finding.component in SHARED or finding.component == "node":
            return finding.component == "node"
        within = finding.component == "device" or finding.peer_node == finding.node
        if within != (self.kind == "gpu"):
            return False
        if finding.nic:
            return not {self.name, self.name.partition(":")[0]}.isdisjoint(
                re.split("[+,]", finding.nic)
            )
        devices = [finding.device, *[finding.peer_device] * within]
        return not finding.device or any(each.partition(".")[0] in self.gpus for each in devices)
