"""What a session is to measure, and how it went."""

from dataclasses import dataclass, field
from typing import Literal

from nccl_exporter.model.hardware import Backend
from nccl_exporter.model.readings import Endpoint, Link, Measurement, Path

Scope = Literal["node", "pair"]
Result = Literal["success", "timeout", "error", "corrupt", "preempted"]

#: The results of a session that broke off through a fault.
BROKEN: tuple[Result, ...] = ("timeout", "error")
#: How two nodes run a session together. They use the lower of their two numbers.
PROTOCOL = 2


@dataclass(frozen=True, slots=True)
class Probe:
    """A named, configured measurement, with every default filled in."""

    name: str
    kind: str
    sizes: tuple[int, ...] = ()
    #: Seconds of timed traffic for each link or operation, at each size.
    duration: float = 0.05
    #: p2p between two nodes: every device pair, and not only the rails.
    all_pairs: bool = False
    #: replay: the trace's path on this node.
    trace: str = ""


@dataclass(frozen=True, slots=True)
class Plan:
    """One session. Rank i is `ranks[i]`; a node's ranks are adjacent.

    A rail joins the devices of one name on the two nodes. `repeats` runs all the probes that many
    times, each time giving readings of its own.
    """

    session: str
    backend: Backend
    ranks: tuple[Endpoint, ...]
    probes: tuple[Probe, ...]
    init_timeout: float = 120.0
    timeout: float = 30.0
    repeats: int = 1
    protocol: int = PROTOCOL

    @property
    def scope(self) -> Scope:
        return "node" if self.ranks[0].node == self.ranks[-1].node else "pair"

    def links(self, probe: Probe) -> list[tuple[int, int]]:
        """The (source, destination) ranks that a p2p probe measures, in order."""
        pairs = [
            (i, j, src, dst)
            for i, src in enumerate(self.ranks)
            for j, dst in enumerate(self.ranks)
            if i != j
        ]
        if self.scope == "node":
            return [(i, j) for i, j, _, _ in pairs]
        return [
            (i, j)
            for i, j, src, dst in pairs
            if src.node != dst.node and (probe.all_pairs or src.device == dst.device)
        ]


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a session went, as one node saw it."""

    result: Result
    #: Every reading with an end on this node, also those taken before a fault.
    measurements: tuple[Measurement, ...] = ()
    #: The probes that ran to their end.
    completed: tuple[str, ...] = ()
    #: A link between nodes has only this node's half: its own NIC, and its own use of GPUDirect.
    paths: dict[Link, Path] = field(default_factory=dict)
    #: The failure may lie in the links: every rank arrived, and none was killed or out of memory.
    suspect_links: bool = False
    #: The error is one that only the network gives, such as a NIC that ran out of retries.
    network_error: bool = False
    #: The devices on which CUDA failed, for a cause that is not a problem.
    failed_devices: tuple[str, ...] = ()
    #: A key of `PROBLEMS`, where the workers' errors show this node's set-up to be the cause.
    problem: str = ""
    error: str = ""
    log: str = ""
    seconds: float = 0.0
    #: Until the process group was up; None if it never was.
    init_seconds: float | None = None
