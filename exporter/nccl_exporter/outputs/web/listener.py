"""Accepts connections, and keeps idle and slow ones from crowding out a scrape.

aiohttp's own sites have no limit on connections and take one TLS context for life.
"""

import asyncio
import asyncio.sslproto
import contextlib
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable

import structlog
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

#: Half of the usual limit on open files; sessions and peers need the rest.
MAX_CONNECTIONS = 512
MAX_HEADERS = 64
MAX_LINE_BYTES = 8190
FIRST_REQUEST_SECONDS = 30.0
IDLE_SECONDS = 330.0

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

log = structlog.get_logger()

# asyncio gives each TLS connection 256 KiB, which for 200 idle ones doubles the daemon's size.
asyncio.sslproto.SSLProtocol.max_size = 16 << 10

# Anyone can send a malformed request, and aiohttp would log a traceback that quotes its headers.
_http_log = logging.getLogger("aiohttp.server")
_http_log.addFilter(lambda r: not (r.exc_info and isinstance(r.exc_info[1], HttpProcessingError)))


class _Connection(web.RequestHandler):
    def __init__(self, server: web.Server, sock: socket.socket) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            lingering_time=1.0,
            max_headers=MAX_HEADERS,
            max_line_size=MAX_LINE_BYTES,
            max_field_size=MAX_LINE_BYTES,
            read_bufsize=16 << 10,
        )
        self.sock = sock
        self.lost = asyncio.Event()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.lost.set()


class Listener:
    def __init__(
        self,
        sockets: list[socket.socket],
        handler: Handler,
        context: Callable[[], ssl.SSLContext | None],
    ) -> None:
        self.port: int = sockets[0].getsockname()[1]
        self._sockets = sockets
        self._handler = handler
        self._context = context
        self._loop = asyncio.get_running_loop()
        self._server = web.Server(self._answer)
        self._open: dict[_Connection, asyncio.Task[None]] = {}
        #: Those that no handler works for, longest waiting first, each with its deadline.
        self._waiting: dict[_Connection, asyncio.TimerHandle] = {}
        self._acceptors = [self._loop.create_task(self._accept(sock)) for sock in sockets]

    async def close(self) -> None:
        for task in self._acceptors:
            task.cancel()
        await asyncio.gather(*self._acceptors, return_exceptions=True)
        for sock in self._sockets:
            sock.close()
        for connection in list(self._waiting):
            self._drop(connection)
        await self._server.shutdown(0.25)
        for connection in list(self._open):
            self._drop(connection)
        if self._open:
            await asyncio.wait(self._open.values(), timeout=0.5)

    async def _accept(self, listening: socket.socket) -> None:
        while True:
            try:
                sock, _ = await self._loop.sock_accept(listening)
            except OSError as error:
                log.warning("cannot accept a connection", error=str(error))
                self._drop_oldest()
                await asyncio.sleep(0.1)
                continue
            if len(self._open) >= MAX_CONNECTIONS and not self._drop_oldest():
                sock.close()
            else:
                connection = _Connection(self._server, sock)
                self._wait(connection, FIRST_REQUEST_SECONDS)
                self._open[connection] = self._loop.create_task(self._serve(connection))
            # sock_accept does not yield while callers queue.
            await asyncio.sleep(0)

    async def _serve(self, connection: _Connection) -> None:
        try:
            await self._loop.connect_accepted_socket(
                lambda: connection, connection.sock, ssl=self._context()
            )
            await connection.lost.wait()
        except OSError as error:
            log.debug("TLS handshake failed", error=str(error))
        finally:
            self._stop_waiting(connection)
            self._open.pop(connection, None)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = request.protocol
        assert isinstance(connection, _Connection)
        self._stop_waiting(connection)
        try:
            return await self._handler(request)
        finally:
            # The answer is sent from here on, so the deadline covers a slow reader too.
            if connection in self._open:
                self._wait(connection, IDLE_SECONDS)

    def _wait(self, connection: _Connection, seconds: float) -> None:
        self._waiting[connection] = self._loop.call_later(seconds, self._drop, connection)

    def _stop_waiting(self, connection: _Connection) -> None:
        if deadline := self._waiting.pop(connection, None):
            deadline.cancel()

    def _drop_oldest(self) -> bool:
        oldest = next(iter(self._waiting), None)
        if oldest is not None:
            self._drop(oldest)
        return oldest is not None

    def _drop(self, connection: _Connection) -> None:
        """Ends it in any state, a half-made handshake included; asyncio then closes the socket."""
        self._stop_waiting(connection)
        with contextlib.suppress(OSError):
            connection.sock.shutdown(socket.SHUT_RDWR)
