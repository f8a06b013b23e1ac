"""What the daemons of a job's nodes tell each other. A communicator is known by its hash."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from nccl_exporter.diagnosis.ways import Site
from nccl_exporter.peers.fields import Age, Name
from nccl_exporter.peers.messages import PeerInfo

#: The peers of one membership whose point-to-point calls are told.
MOST_CALLS = 32

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Seat(NamedTuple):
    """One rank of one communicator."""

    communicator: int
    rank: int


class Block(NamedTuple):
    """The ranks of a few consecutive nodes of a communicator."""

    communicator: int
    number: int


class Calls(NamedTuple):
    """The point-to-point calls that a rank has launched with one peer."""

    peer: int
    sends: int
    receives: int


class Membership(NamedTuple):
    """Where a rank stands in one communicator."""

    seat: Seat
    ranks: int
    nodes: int
    collectives: int
    calls: tuple[Calls, ...]
    #: It has launched collectives within the time that its `waiting` covers.
    active: bool
    #: It has ever had a network operation, and has one open now.
    networked: bool
    open: bool
    replays_graphs: bool

    def calls_with(self, peer: int) -> Calls | None:
        """Returns None if that peer may have been left out."""
        none = Calls(peer, 0, 0) if len(self.calls) < MOST_CALLS else None
        return next((each for each in self.calls if each.peer == peer), none)


class RankState(NamedTuple):
    """One process on one GPU."""

    device: Name
    #: The latest to be used comes first.
    memberships: tuple[Membership, ...]
    process: Literal["running", "stopped", "exited"]
    #: Seconds since it launched anything, or made any progress on the network.
    still: Age
    #: The share of its recent time that it spent in NCCL's operations, if all of them can be seen.
    waiting: Age | None
    #: The share that its NIC spent on the wire, or 0 if that is not known.
    sending: Age
    #: Its network has shown that time on the wire gives a rate.
    wire_trusted: bool

    @property
    def rank(self) -> int:
        """Its rank in its largest communicator."""
        largest = max(self.memberships, key=lambda each: (each.ranks, each.seat.communicator))
        return largest.seat.rank


class LinkSample(NamedTuple):
    """The latest rate on the wire from the NIC of `device` to a GPU of another node."""

    device: Name
    receiver: Site
    receiver_device: Name
    rate: Positive
    step_bytes: Positive
    #: The logarithm of how far its latest few rates lie apart.
    jitter: Age
    #: On the sender's clock. It only tells one sample from the next.
    time: float


class Inflow(NamedTuple):
    """The rates of the links that end at one device: their sum, and the highest."""

    device: Name
    total: Positive
    fastest: Positive


@dataclass(frozen=True, slots=True)
class RankReport:
    """A node's ranks of all jobs. It is answered with the other node's."""

    info: PeerInfo
    site: Site
    ranks: tuple[RankState, ...] = ()
    links: tuple[LinkSample, ...] = ()
    inflows: tuple[Inflow, ...] = ()
    type: Literal["ranks"] = "ranks"


@dataclass(frozen=True, slots=True)
class SeatLookup:
    """Leaves the caller's ranks in each block, which may be none, and asks for the others'."""

    info: PeerInfo
    blocks: tuple[tuple[Block, tuple[int, ...]], ...]
    type: Literal["seat_lookup"] = "seat_lookup"


@dataclass(frozen=True, slots=True)
class SeatAddresses:
    """An empty address is that of the node that answers."""

    seats: tuple[tuple[Seat, Name], ...]
    type: Literal["seat_addresses"] = "seat_addresses"


JobMessage = RankReport | SeatLookup | SeatAddresses
