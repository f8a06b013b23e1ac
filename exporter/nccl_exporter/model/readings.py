"""Links, the paths that they take, and what is measured on them."""

from typing import Literal, NamedTuple

Quantity = Literal["bandwidth", "latency", "collective", "host_copy", "replay"]
#: A path other than NCCL's usual one: NVLink between nodes, or a node's NICs to reach itself.
Via = Literal["", "nvlink", "nic"]
RDMA = ("ib", "roce", "efa", "net")


class Endpoint(NamedTuple):
    """One rank's place: a device of a node."""

    node: str
    device: str


class Path(NamedTuple):
    """The way that a link's traffic really took.

    `transport` is one of p2p, shm, ib, roce, efa, socket, net (another network plugin) or unknown.
    NCCL's fused NICs are joined with "+".
    """

    transport: str = "unknown"
    src_nic: str = ""
    dst_nic: str = ""
    gpudirect: bool = False

    def goes(self, via: Via) -> bool:
        """Whether it is NVLink, or else RDMA from one NIC to another."""
        if via == "nvlink":
            return self.transport == "p2p"
        apart = set(self.src_nic.split("+")).isdisjoint(self.dst_nic.split("+"))
        return self.transport in RDMA and apart


class Link(NamedTuple):
    """One direction between two devices. The fields are the metrics' labels."""

    src_node: str
    src_device: str
    dst_node: str
    dst_device: str
    backend: str
    via: Via = ""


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
    via: Via = ""

    @property
    def link(self) -> Link:
        ends = self.src_node, self.src_device, self.dst_node, self.dst_device
        return Link(*ends, self.backend, self.via)

    @property
    def within(self) -> bool:
        """Whether its traffic stays inside one node."""
        return self.src_node == self.dst_node and not self.via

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


class Judged(NamedTuple):
    """What a series read in one session, and whether that was good enough."""

    series: Series
    value: float
    expected: float | None
    passed: bool
