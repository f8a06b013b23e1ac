"""The peer port: accepts connections, and passes on those whose first message is signed."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from nccl_exporter.config.units import Address
from nccl_exporter.peers.channel import ChannelError, Message
from nccl_exporter.peers.signed_channel import CONNECT_SECONDS, SignedChannel
from nccl_exporter.system.listening import bind, use_small_segments

#: Callers that have not yet shown the token. Past this, the one that has waited longest goes.
MAX_UNPROVEN = 128
_SETTING = "peers.listen_address"


class PeerPort:
    def __init__(
        self,
        address: Address,
        tokens: Callable[[], Sequence[bytes]],
        serve: Callable[[SignedChannel, Message], Awaitable[None]],
        refused: Callable[[str, ChannelError], None],
    ) -> None:
        """Binds at once, so that a port in use is known before anything else changes."""
        self.address = address
        everywhere = address.host == "::"
        self._sockets = bind(Address("", address.port) if everywhere else address, _SETTING)
        for sock in self._sockets:
            use_small_segments(sock)
        self.port: int = self._sockets[0].getsockname()[1]
        self._tokens, self._serve, self._refused = tokens, serve, refused
        self._unproven: dict[SignedChannel, None] = {}
        self._calls: set[asyncio.Task[None]] = set()
        self._servers: list[asyncio.Server] = []

    async def open(self) -> None:
        for sock in self._sockets:
            self._servers.append(await asyncio.start_server(self._accept, sock=sock, backlog=1024))

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        for sock in self._sockets:
            sock.close()
        for call in self._calls:
            call.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        channel = SignedChannel(reader, writer, calling=False)
        if len(self._unproven) >= MAX_UNPROVEN:
            oldest = next(iter(self._unproven))
            del self._unproven[oldest]
            oldest.close()
        self._unproven[channel] = None
        call = asyncio.create_task(self._answer(channel))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)

    async def _answer(self, channel: SignedChannel) -> None:
        try:
            await channel.greet(*self._tokens())
            first = await channel.receive(CONNECT_SECONDS)
            self._unproven.pop(channel, None)
            await self._serve(channel, first)
        except ChannelError as error:
            if error.reason != "unreachable":
                self._refused(channel.remote_host, error)
        finally:
            self._unproven.pop(channel, None)
            channel.close()
