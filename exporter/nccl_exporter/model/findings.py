"""Findings, and the table of their reasons."""

from dataclasses import dataclass, field
from typing import Literal

Component = Literal["device", "nic", "node", "link", "zone"]
Reason = Literal[
    "slow",
    "high_latency",
    "unreachable",
    "corrupt",
    "port_down",
    "path_changed",
    "transport_fallback",
]
Status = Literal["healthy", "degraded", "unknown"]


@dataclass(frozen=True, slots=True)
class Finding:
    """A verdict. All but the last three fields are the labels of `nccl_finding`."""

    node: str
    zone: str
    component: Component
    reason: Reason
    device: str = ""
    nic: str = ""
    peer_node: str = ""
    peer_device: str = ""
    measured: float | None = field(default=None, compare=False)
    expected: float | None = field(default=None, compare=False)
    evidence: str = field(default="", compare=False)

    @property
    def names_node(self) -> bool:
        """Whether the fault lies within `node`, and not somewhere between it and others."""
        if self.component == "link":
            return self.peer_node == self.node
        return self.component != "zone"
