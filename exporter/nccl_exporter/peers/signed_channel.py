"""Signed messages over TCP.

Each side opens with a random nonce, and the channel's key is made from the token and both nonces. A
frame is signed together with its direction and its number, so it is worthless on any other channel
and in any other place. No clock is involved. Frames are not encrypted.
"""

import asyncio
import contextlib
import hmac
import secrets
import socket
from typing import Annotated, Self

from pydantic import Field, TypeAdapter, ValidationError

from nccl_exporter.config.units import parse_address
from nccl_exporter.peers.channel import ChannelError, Message

#: The digit is the protocol. Raise it with any change to a message, or to how ranks meet.
GREETING = b"nccl-exporter/6\n"
CONNECT_SECONDS = 3.0
#: The first frame comes from somebody who has proved nothing yet.
MAX_FIRST_FRAME = 256 << 10
MAX_FRAME = 4 << 20
_NONCE = 16
_SIGNATURE = 32
_messages: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def decode(body: bytes) -> Message:
    try:
        return _messages.validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))
        raise ChannelError("bad_message", f"{place}: {first['msg']}"[:200]) from None


def _sign(key: bytes, from_caller: bool, number: int, body: bytes) -> bytes:
    return hmac.digest(key, bytes([from_caller]) + number.to_bytes(8) + body, "sha256")


class SignedChannel:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, calling: bool
    ) -> None:
        self._reader, self._writer, self._calling = reader, writer, calling
        #: A key for each token, until the first frame has shown which one the caller has.
        self._keys: list[bytes] = []
        self._sent = self._received = 0
        self._upcoming: asyncio.Task[Message | ChannelError] | None = None
        # A connection that was reset at once has no peer.
        self.remote_host: str = (writer.get_extra_info("peername") or [""])[0]
        self.local_host: str = (writer.get_extra_info("sockname") or [""])[0]

    @classmethod
    async def connect(cls, address: str, token: bytes, source: str = "") -> Self:
        """`source` is the address that this node listens on, so that the peer can call back."""
        host, port = parse_address(address) if address else ("", 0)
        bound = source not in ("", "0.0.0.0", "::") and (":" in source) == (":" in host)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                streams = await asyncio.open_connection(
                    host, port, local_addr=(source, 0) if bound else None
                )
        except (OSError, UnicodeError) as error:
            raise ChannelError("unreachable", str(error) or "no answer") from None
        channel = cls(*streams, calling=True)
        await channel.greet(token)
        return channel

    async def greet(self, *tokens: bytes) -> None:
        """Raises ChannelError, and has then closed the channel."""
        own = secrets.token_bytes(_NONCE)
        try:
            self._keep_alive()
            self._writer.write(GREETING + own)
            async with asyncio.timeout(CONNECT_SECONDS):
                theirs = await self._reader.readexactly(len(GREETING) + _NONCE)
            if not theirs.startswith(GREETING[:-2]):
                raise ChannelError("bad_message", "it is no nccl-exporter")
            if not theirs.startswith(GREETING):
                raise ChannelError("version_differs", "it runs a release with another protocol")
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | EOFError):
                raise ChannelError("unreachable", "no greeting") from None
            raise
        nonces = own + theirs[-_NONCE:] if self._calling else theirs[-_NONCE:] + own
        self._keys = [hmac.digest(token, GREETING + nonces, "sha256") for token in tokens]

    def _keep_alive(self) -> None:
        """Notices in about ten seconds that a peer is cut off, so that the GPUs are let go."""
        sock = self._writer.get_extra_info("socket")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in (
            (socket.TCP_KEEPIDLE, 3),
            (socket.TCP_KEEPINTVL, 1),
            # Unlike a count of probes, this also holds while a message is unacknowledged.
            (socket.TCP_USER_TIMEOUT, 11_000),
        ):
            sock.setsockopt(socket.IPPROTO_TCP, option, value)

    def send(self, message: Message) -> None:
        self._send(_messages.dump_json(message))

    def _send(self, body: bytes) -> None:
        if not self._writer.is_closing():
            signature = _sign(self._keys[0], self._calling, self._sent, body)
            self._writer.write(len(body).to_bytes(4) + signature + body)
            self._sent += 1

    def upcoming(self) -> "asyncio.Future[Message | ChannelError]":
        """What `receive` will give next, to wait for without taking it."""
        if self._upcoming is None:
            self._upcoming = asyncio.create_task(self._read())
        return self._upcoming

    async def receive(self, timeout: float) -> Message:
        upcoming = self.upcoming()
        await asyncio.wait([upcoming], timeout=timeout)
        if not upcoming.done() or upcoming.cancelled():
            raise ChannelError("unreachable", f"no answer in {timeout:g} s")
        message = upcoming.result()
        if isinstance(message, ChannelError):
            raise message
        self._upcoming = None
        return message

    async def _read(self) -> Message | ChannelError:
        limit = MAX_FRAME if self._received or self._calling else MAX_FIRST_FRAME
        try:
            head = await self._reader.readexactly(4 + _SIGNATURE)
            size = int.from_bytes(head[:4])
            if size > limit:
                return ChannelError("bad_message", f"{size} bytes is over the limit of {limit}")
            body = await self._reader.readexactly(size)
        except (OSError, EOFError):
            return ChannelError("unreachable", "the connection ended")
        signed = (not self._calling, self._received, body)
        keys = [key for key in self._keys if hmac.compare_digest(head[4:], _sign(key, *signed))]
        if not keys:
            # The caller cannot verify this frame either, and so learns the reason too.
            self._send(b"")
            return ChannelError(
                "bad_token", "the signature is wrong; do the nodes share one token?"
            )
        self._keys = keys
        self._received += 1
        try:
            return decode(body)
        except ChannelError as error:
            return error

    def close(self) -> None:
        if self._upcoming:
            self._upcoming.cancel()
        with contextlib.suppress(OSError):
            self._writer.close()
