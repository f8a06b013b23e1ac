"""The few nodes with which this one compares its jobs' ranks, and the calls that reach them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nccl_exporter.jobs.address_book import block_of, keeper
from nccl_exporter.peers.job_messages import (
    Block,
    Membership,
    RankReport,
    RankState,
    Seat,
    SeatAddresses,
    SeatLookup,
)
from nccl_exporter.peers.messages import PeerInfo

#: The calls of one turn, whatever the jobs' sizes.
MOST_NEIGHBOURS, MOST_LOOKUPS = 8, 4
_MOST_HEARD, _MOST_BLOCKS = 32, 64
#: Seconds for which a report counts.
_FRESH = 20.0
#: Seconds between the lookups of a block, for as long as a rank in it is not heard from.
_PAUSES = (4.0, 4.0, 4.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0)


class Heard(NamedTuple):
    time: float
    address: str
    report: RankReport


class Neighbours:
    def __init__(self) -> None:
        #: By node.
        self.heard: dict[str, Heard] = {}
        self._wanted: dict[Seat, Block] = {}
        #: Where a keeper says that a wanted rank is.
        self._tips: dict[Seat, str] = {}
        #: How often each block has been looked up, and when it may be again.
        self._lookups: dict[Block, tuple[int, float]] = {}

    def hear(self, report: RankReport, address: str, now: float) -> None:
        self.no_answer(address)
        if report.info.node in self.heard or len(self.heard) < _MOST_HEARD:
            self.heard[report.info.node] = Heard(now, address, report)

    def no_answer(self, address: str) -> None:
        self._tips = {seat: tip for seat, tip in self._tips.items() if tip != address}

    def take_tips(self, answer: SeatAddresses, asked: str) -> None:
        self._tips |= {seat: found or asked for seat, found in answer.seats if seat in self._wanted}

    def forget_old(self, now: float) -> None:
        self.heard = {node: each for node, each in self.heard.items() if each.time > now - _FRESH}

    def seats(self) -> dict[Seat, tuple[Heard, RankState]]:
        return {
            member.seat: (heard, rank)
            for heard in self.heard.values()
            for rank in heard.report.ranks
            for member in rank.memberships
        }

    def want(self, ranks: Sequence[RankState], receivers: Iterable[Seat]) -> None:
        """Wants to hear from the `receivers` of this node's traffic, and from the next ranks."""
        members = [member for rank in ranks for member in rank.memberships if member.nodes > 1]
        communicators = {member.seat.communicator: member for member in members}
        beside = (
            Seat(member.seat.communicator, (member.seat.rank + step) % member.ranks)
            for member in members
            for step in (1, -1)
        )
        own = {member.seat for member in members}
        self._wanted = {
            seat: block_of(communicators[seat.communicator], seat.rank)
            for seat in (*receivers, *beside)
            if seat not in own and seat.communicator in communicators
        }
        self._tips = {seat: tip for seat, tip in self._tips.items() if seat in self._wanted}

    def addresses(self) -> list[str]:
        """Returns the nodes to exchange reports with."""
        known = self._tips | {seat: heard.address for seat, (heard, _) in self.seats().items()}
        wanted = (known[seat] for seat in self._wanted if seat in known)
        return list(dict.fromkeys(wanted))[:MOST_NEIGHBOURS]

    def due_blocks(self, ranks: Sequence[RankState], now: float) -> dict[Block, tuple[int, ...]]:
        """Returns the blocks to look up now, each with this node's ranks in it."""
        own = _by_block(member for rank in ranks for member in rank.memberships if member.nodes > 1)
        heard = self.seats()
        missing = dict.fromkeys(block for seat, block in self._wanted.items() if seat not in heard)
        # Whoever is not heard from may be looking for this node too.
        incomplete = {block.communicator for block in missing}
        unsaid = (b for b in own if b.communicator in incomplete or b not in self._lookups)
        blocks = dict.fromkeys([*missing, *unsaid])
        self._lookups = {block: (0, now) for block in own if block in self._lookups} | {
            block: tried for block, tried in self._lookups.items() if block in blocks
        }
        due = (block for block in blocks if self._lookups.get(block, (0, now))[1] <= now)
        return {block: tuple(own.get(block, ())) for block in due}

    def lookups(
        self,
        info: PeerInfo,
        due: Mapping[Block, tuple[int, ...]],
        cluster: tuple[str, ...],
        now: float,
    ) -> Iterator[tuple[str, SeatLookup]]:
        """Yields the keepers to call. The blocks that are left over stay due."""
        asked = defaultdict[str, list[Block]](list)
        for block in list(due)[:_MOST_BLOCKS] if cluster else ():
            tries, _ = self._lookups.get(block, (0, now))
            address = keeper(block, tries, cluster)
            if address in asked or len(asked) < MOST_LOOKUPS:
                asked[address].append(block)
                self._lookups[block] = tries + 1, now + _PAUSES[min(tries, len(_PAUSES) - 1)]
        for address, blocks in asked.items():
            yield address, SeatLookup(info, tuple((block, due[block]) for block in blocks))


def _by_block(members: Iterable[Membership]) -> dict[Block, list[int]]:
    blocks = defaultdict[Block, list[int]](list)
    for member in members:
        blocks[block_of(member, member.seat.rank)].append(member.seat.rank)
    return blocks
