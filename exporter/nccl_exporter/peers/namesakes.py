"""Tells two live nodes with one name from one node that has restarted or moved."""

from collections.abc import Awaitable, Callable

from nccl_exporter.peers.channel import Channel, ChannelError, expect
from nccl_exporter.peers.messages import PeerInfo
from nccl_exporter.peers.questions import Rows, Survey
from nccl_exporter.peers.roster import Roster

#: With the time to connect and to greet, this stays within the `PROMPT` that the caller waits.
_WAIT = 3.0


async def is_namesake(
    roster: Roster, connect: Callable[[str], Awaitable[Channel]], peer: PeerInfo, address: str
) -> bool:
    """Whether another process still answers to this peer's name, where the name was last known."""
    known = roster.contacts.get(peer.node)
    if not known or known.boot == peer.boot or known.address in ("", address):
        return False
    channel, before = None, known.address
    try:
        channel = await connect(before)
        channel.send(Survey(links=False))
        there = await expect(channel, Rows, _WAIT)
    except ChannelError:
        there = None
    finally:
        if channel:
            channel.close()
    if there and there.node == peer.node:
        return there.boot != peer.boot
    roster.no_answer(before)
    return False
