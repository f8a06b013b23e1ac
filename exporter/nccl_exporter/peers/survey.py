"""Asks many peers at once for their status, or for their part of the matrix."""

import asyncio
from collections.abc import Sequence

from nccl_exporter.config.schema import Config
from nccl_exporter.config.token import read_token
from nccl_exporter.peers.channel import ChannelError, M, Message, expect
from nccl_exporter.peers.discovery import Discovery
from nccl_exporter.peers.questions import Rows, Survey
from nccl_exporter.peers.signed_channel import SignedChannel

#: Larger clusters are for Prometheus to show; their matrix would not fit in a light daemon.
MAX_SURVEYED = 256
_AT_ONCE = 64
_WAIT = 5.0


async def ask(address: str, token: bytes, question: Message, kind: type[M]) -> M | ChannelError:
    """Returns one peer's answer, or why there is none."""
    channel = None
    try:
        channel = await SignedChannel.connect(address, token)
        channel.send(question)
        return await expect(channel, kind, _WAIT)
    except ChannelError as error:
        return error
    finally:
        if channel:
            channel.close()


async def survey(
    addresses: Sequence[str], token: bytes, links: bool = True
) -> dict[str, Rows | ChannelError]:
    slots = asyncio.Semaphore(_AT_ONCE)

    async def in_turn(address: str) -> Rows | ChannelError:
        async with slots:
            return await ask(address, token, Survey(links), Rows)

    asked = addresses[:MAX_SURVEYED]
    return dict(zip(asked, await asyncio.gather(*map(in_turn, asked)), strict=True))


async def reach_peers(config: Config) -> dict[str, str]:
    """For each peer's address, "ok" or what is wrong."""
    if not (config.peers.enabled and config.peers.token_file):
        return {}
    members = await Discovery().members(config.peers)
    answers = await survey(members.addresses, read_token(config.peers.token_file), links=False)
    return {
        address: "ok" if isinstance(answer, Rows) else f"{answer.reason}: {answer}"
        for address, answer in answers.items()
    }
