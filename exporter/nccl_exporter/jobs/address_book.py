"""How the nodes of a job learn each other's addresses, with no scheduler and no leader.

The plugin sees only hashes and ranks. Each block of a communicator's ranks hashes to one of the
cluster's daemons, which keeps the addresses of the nodes that have those ranks.
"""

from bisect import bisect
from functools import lru_cache
from hashlib import blake2b

from nccl_exporter.peers.job_messages import Block, Membership, Seat, SeatAddresses, SeatLookup

#: The nodes of one block, which bounds the calls that its keeper gets.
_BLOCK_NODES = 16
#: The keepers that are tried in turn, since one may be down, or missing from another's list.
_KEEPERS = 3
_MOST_BLOCKS, _MOST_RANKS = 256, 512


def block_of(member: Membership, rank: int) -> Block:
    return Block(member.seat.communicator, rank * member.nodes // member.ranks // _BLOCK_NODES)


def _position(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=8).digest()


@lru_cache(maxsize=1)
def _ring(addresses: tuple[str, ...]) -> list[tuple[bytes, str]]:
    return sorted((_position(address), address) for address in addresses)


def keeper(block: Block, attempt: int, addresses: tuple[str, ...]) -> str:
    """Returns whom to ask. Lists that differ by a few addresses mostly give the same one."""
    ring = _ring(addresses)
    first = bisect(ring, (_position(f"{block.communicator}/{block.number}"), ""))
    return ring[(first + attempt % _KEEPERS) % len(ring)][1]


class AddressBook:
    """The blocks that this daemon keeps for others. The one that was asked for longest ago goes."""

    def __init__(self) -> None:
        self._blocks: dict[Block, dict[int, str]] = {}

    def answer(self, lookup: SeatLookup, caller: str) -> SeatAddresses:
        seats = []
        for block, ranks in lookup.blocks:
            known = self._blocks.pop(block, {}) | dict.fromkeys(ranks, caller)
            self._blocks[block] = dict(list(known.items())[-_MOST_RANKS:])
            seats += [(Seat(block.communicator, rank), address) for rank, address in known.items()]
            if len(self._blocks) > _MOST_BLOCKS:
                del self._blocks[next(iter(self._blocks))]
        return SeatAddresses(tuple(seats))
