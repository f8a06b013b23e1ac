"""Findings, and the table of their reasons."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nccl_exporter.model.sessions import Scope

Component = Literal["device", "nic", "node", "link", "switch", "zone", "nvlink_domain", "fleet"]
#: The parts that many nodes share. Draining a node mends none of them.
SHARED: tuple[Component, ...] = ("switch", "zone", "nvlink_domain", "fleet")
#: The share of a node's rails or devices that makes the node itself the culprit.
MOST = 0.75
Status = Literal["healthy", "degraded", "unknown"]


class Reason(NamedTuple):
    """What the rest of the program knows of one value of a finding's `reason`."""

    #: For one that readings show: what an end does, as `diagnosis.sentences` fills it in.
    symptom: str = ""
    #: The reasons that it accounts for on the same part, which are then not published.
    explains: tuple[str, ...] = ()
    #: For one that a check shows on a GPU or on the node: the sessions that it affects.
    scopes: tuple[Scope, ...] = ("node", "pair")


_SYMPTOMS = ("slow", "high_latency", "unreachable")
REASONS = {
    "slow": Reason("{rate}, expected {expected}", explains=("high_latency",)),
    "high_latency": Reason("has a latency of {measured} with {other}, expected {expected}"),
    "unreachable": Reason("cannot complete a transfer with {other}"),
    "corrupt": Reason("{verb} wrong data {towards} {other}{during}"),
    "port_down": Reason(),
    "path_changed": Reason(explains=_SYMPTOMS),
    "transport_fallback": Reason(),
    "intermittent": Reason(explains=_SYMPTOMS),
    "below_nameplate": Reason(),
    "port_rate_low": Reason(),
    "port_flapping": Reason(),
    "port_errors": Reason(),
    "pcie_degraded": Reason(),
    "nvlink_down": Reason(scopes=("node",)),
    "nvlink_errors": Reason(scopes=("node",)),
    "gpu_missing": Reason(),
    "gpu_failed": Reason(),
    "gpu_throttled": Reason(),
}


class Part(NamedTuple):
    """One thing that findings can name, as its node sees it."""

    component: str
    device: str = ""
    peer_node: str = ""
    peer_device: str = ""
    #: Which of the rail's ports it is, if it is a single one.
    port: str = ""

    def __str__(self) -> str:
        source = f"from {self.peer_node} {self.peer_device}" if self.peer_node else ""
        port = self.port if self.port != self.device else ""
        return " ".join(f"{self.component} {self.device} {port} {source}".split())

    @property
    def as_probed(self) -> "Part":
        """The part as probes see it, which measure a rail's ports together."""
        return self._replace(port="")


@dataclass(frozen=True, slots=True)
class Finding:
    """A confirmed fault. The fields up to `peer_device` are the labels of `nccl_finding`."""

    node: str
    zone: str
    component: Component
    reason: str
    device: str = ""
    nic: str = ""
    peer_node: str = ""
    peer_device: str = ""
    measured: float | None = field(default=None, compare=False)
    expected: float | None = field(default=None, compare=False)
    evidence: str = field(default="", compare=False)
    #: A link that is known to be at fault only from `peer_node` to `node`.
    one_way: bool = field(default=False, compare=False, kw_only=True)
    #: A key of `CAUSES`. The diagnosis may leave it empty, and it is then published as "unknown".
    cause: str = field(default="", compare=False)
    #: A key of `ACTIONS`.
    action: str = field(default="", compare=False)
    #: When it was raised: on the node's clock, and in a `NodeStatus` as a Unix time.
    since: float = field(default=0.0, compare=False)
    #: How often its part was named in the last 30 days, this time included.
    times_raised: int = field(default=1, compare=False)
    #: The latest jobs that have used its part while it was at fault.
    jobs: tuple[str, ...] = field(default=(), compare=False)

    @property
    def part(self) -> "Part":
        """What it names. Plugins may leave the number out of a port's name."""
        port = self.nic if ":" in self.nic else self.nic and f"{self.nic}:1"
        port = "" if "+" in port or "," in port else port
        return Part(self.component, self.device or port, self.peer_node, self.peer_device, port)

    @property
    def names_node(self) -> bool:
        """Whether the fault lies within `node`, and not somewhere between it and others."""
        if self.component == "link":
            return self.peer_node == self.node
        return self.component not in SHARED
