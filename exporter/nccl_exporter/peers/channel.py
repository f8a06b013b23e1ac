"""A connection to one peer, as the pairing code sees it."""

from typing import Protocol, TypeVar

from nccl_exporter.model.declines import Decline
from nccl_exporter.peers.job_messages import JobMessage
from nccl_exporter.peers.messages import CallMessage
from nccl_exporter.peers.questions import Question

Message = CallMessage | Question | JobMessage

#: Seconds to wait for a message that the peer can send at once.
PROMPT = 10.0

M = TypeVar("M")


class ChannelError(Exception):
    def __init__(self, reason: Decline, detail: str = "") -> None:
        super().__init__(detail or reason)
        self.reason: Decline = reason


class Channel(Protocol):
    @property
    def remote_host(self) -> str: ...

    def send(self, message: Message) -> None:
        """Never blocks or fails; a broken channel shows in `receive`."""

    async def receive(self, timeout: float) -> Message:
        """Raises ChannelError if the channel breaks or stays silent."""

    def close(self) -> None: ...


async def expect(channel: Channel, kind: type[M], timeout: float = PROMPT) -> M:
    message = await channel.receive(timeout)
    if not isinstance(message, kind):
        raise ChannelError("bad_message", f"expected {kind.__name__}, got {type(message).__name__}")
    return message
