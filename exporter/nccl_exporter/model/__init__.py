"""Plain, frozen data that every layer shares."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Backend = Literal["nccl", "gloo"]
Scope = Literal["node", "pair"]
Result = Literal["success", "timeout", "error", "corrupt", "preempted"]
Quantity = Literal["bandwidth", "latency", "collective", "host_copy", "replay"]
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

#: The results of a session that broke off through a fault.
BROKEN: tuple[Result, ...] = ("timeout", "error")
COLLECTIVES = ("all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all")


def bus_factor(op: str, ranks: int) -> float:
    """Bus bandwidth divided by algorithm bandwidth, as nccl-tests defines it."""
    if op == "broadcast":
        return 1.0
    return (2 if op == "all_reduce" else 1) * (ranks - 1) / ranks


class Endpoint(NamedTuple):
    """One rank's place: a device of a node."""

    node: str
    device: str


@dataclass(frozen=True, slots=True)
class Device:
    """What one rank runs on. Ranks that share a GPU (`gpu0.0`, `gpu0.1`) share its UUID."""

    name: str
    uuid: str = ""
    model: str = ""
    pci_bus_id: str = ""
    #: What the device's host link is built for, such as "pcie5x16"; not what it trained at.
    host_link: str = ""


@dataclass(frozen=True, slots=True)
class Inventory:
    """What this node can probe with. `problem` says why `devices` is empty, if it is."""

    backend: Backend
    devices: tuple[Device, ...] = ()
    driver_version: str = ""
    #: How two local devices are wired, by their names, such as "nvlink18" or "host_bridge".
    distances: dict[tuple[str, str], str] = field(default_factory=dict)
    problem: str = ""


class Port(NamedTuple):
    """An RDMA port, named as NCCL names it: `mlx5_0:1`."""

    name: str
    active: bool
    rate: str = ""


class Path(NamedTuple):
    """The way that a link's traffic really took.

    `transport` is one of p2p, shm, ib, roce, efa, socket, net (another network plugin) or unknown.
    NCCL's fused NICs are joined with "+".
    """

    transport: str = "unknown"
    src_nic: str = ""
    dst_nic: str = ""
    gpudirect: bool = False


class Link(NamedTuple):
    """One direction between two devices. The fields are the metrics' labels."""

    src_node: str
    src_device: str
    dst_node: str
    dst_device: str
    backend: str


class Series(NamedTuple):
    """What a number is a measurement of. It is published by `dst_node`.

    | quantity   | value               | fields beside `backend` and `dst_node`                   |
    |------------|---------------------|----------------------------------------------------------|
    | bandwidth  | bytes a second      | the link's ends, `size`                                  |
    | latency    | seconds             | the link's ends                                          |
    | collective | bus bytes a second  | `op`, `size`, `ranks`, `devices`, `root`, `src_node`     |
    | host_copy  | bytes a second      | `dst_device`, `size`, `op` (the direction), `src_node`   |
    | replay     | seconds             | `op` (the phase), `root` (the probe's name), `src_node`  |

    Where there is no link, `src_node` is the partner in a pair session and `dst_node` otherwise.
    `devices` joins the session's devices on `dst_node` with commas. A broadcast's `root` is a
    device name in a node session, and `node/device` in a pair session.
    """

    quantity: Quantity
    backend: str
    src_node: str
    src_device: str
    dst_node: str
    dst_device: str
    size: int = 0
    op: str = ""
    root: str = ""
    ranks: int = 0
    devices: str = ""

    @property
    def link(self) -> Link:
        return Link(self.src_node, self.src_device, self.dst_node, self.dst_device, self.backend)

    @property
    def is_link(self) -> bool:
        return self.quantity in ("bandwidth", "latency")


class Measurement(NamedTuple):
    """One reading. A value of None means that the data arrived wrong.

    A pilot is the small transfer that sizes the real one. It is always reported, so that it has a
    history, and `stands_in` when the link was too slow for even one full message.
    """

    series: Series
    value: float | None
    probe: str = ""
    pilot: bool = False
    stands_in: bool = False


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
    error: str = ""
    log: str = ""
    seconds: float = 0.0
    #: Until the process group was up; None if it never was.
    init_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Tenancy:
    """Which devices may be probed now. `reason` says why some may not, and is empty otherwise."""

    free: tuple[str, ...]
    reason: str = ""
    detail: str = ""
