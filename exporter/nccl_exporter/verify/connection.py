"""A connection between a node and the coordinator: one JSON message a line."""

import asyncio
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from nccl_exporter.verify.messages import Alive, Message

LONGEST_LINE = 16 << 20
_HEARTBEAT = 2.0
MESSAGES: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def encode(message: Message) -> bytes:
    return MESSAGES.dump_json(message) + b"\n"


class Gone(Exception):
    """The other end is lost. The text follows its name in a sentence."""


class Connection:
    """Both ends keep sending, so that silence shows a frozen node as well as a cut cable."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, silence: float
    ) -> None:
        self._reader, self._writer, self._silence = reader, writer, silence
        self.remote_host: str = (writer.get_extra_info("peername") or [""])[0]
        self.local_host: str = (writer.get_extra_info("sockname") or [""])[0]
        self._timer = asyncio.get_running_loop().call_later(_HEARTBEAT, self._beat)

    def _beat(self) -> None:
        self.send(Alive())
        self._timer = asyncio.get_running_loop().call_later(_HEARTBEAT, self._beat)

    def send(self, message: Message) -> None:
        """Never blocks or fails; a broken connection shows in `receive`."""
        if not self._writer.is_closing():
            self._writer.write(encode(message))

    async def receive(self) -> Message:
        """Raises Gone."""
        while True:
            try:
                async with asyncio.timeout(self._silence):
                    line = await self._reader.readuntil()
                message = MESSAGES.validate_json(line)
            except TimeoutError:
                raise Gone(f"stopped answering for {self._silence:g} s") from None
            except (OSError, EOFError):
                raise Gone("crashed, or its connection broke") from None
            except (ValidationError, asyncio.LimitOverrunError):
                raise Gone("sent something that this version of verify cannot read") from None
            if not isinstance(message, Alive):
                return message

    def close(self) -> None:
        self._timer.cancel()
        self._writer.close()
