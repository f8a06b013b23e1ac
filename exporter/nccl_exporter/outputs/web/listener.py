"""Accepts connections, and keeps idle and slow ones from crowding out a scrape.

aiohttp's own sites have no limit on connections and take one TLS context for life.
"""

import asyncio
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
FIRST_REQUEST_SECONDS = 30.0
IDLE_SECONDS = 330.0

log = structlog.get_logger()

# Anyone can send a malformed request, and aiohttp would log a traceback that quotes its headers.
_http_log = logging.getLogger("aiohttp.server")
_http_log.addFilter(lambda r: not (r.exc_info and isinstance(r.exc_info[1], HttpProcessingError)))


class Listener:
    def __init__(
        self,
        sockets: list[socket.socket],
        handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
        context: Callable[[], ssl.SSLContext | None],
    ) -> None:
        self.port: int = sockets[0].getsockname()[1]
        self._sockets, self._handler, self._context = sockets, handler, context
        self._loop = asyncio.get_running_loop()
        self._server = web.Server(
            self._answer,
            access_log=None,
            auto_decompress=False,
            lingering_time=1.0,
            max_headers=64,
            read_bufsize=16 << 10,
        )
        self._open: dict[web.RequestHandler, socket.socket] = {}
        #: Connections that are not being answered, longest idle first, each with its deadline.
        self._idle: dict[web.RequestHandler, asyncio.TimerHandle] = {}
        self._tasks = {self._loop.create_task(self._accept(sock)) for sock in sockets}

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for sock in self._sockets:
            sock.close()
        for connection in list(self._idle):
            self._drop(connection)
        await self._server.shutdown(0.25)

    async def _accept(self, listening: socket.socket) -> None:
        while True:
            try:
                sock, _ = await self._loop.sock_accept(listening)
            except OSError as error:
                log.warning("cannot accept a connection", error=str(error))
                self._make_room(len(self._open))
                await asyncio.sleep(0.1)
                continue
            if self._make_room(MAX_CONNECTIONS):
                connection = self._server()
                self._open[connection] = sock
                self._set_deadline(connection, FIRST_REQUEST_SECONDS)
                task = self._loop.create_task(self._connect(connection, sock))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            else:
                sock.close()
            # sock_accept does not yield while callers queue.
            await asyncio.sleep(0)

    async def _connect(self, connection: web.RequestHandler, sock: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(lambda: connection, sock, ssl=self._context())
        except OSError as error:
            log.debug("TLS handshake failed", error=str(error))

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        self._set_deadline(request.protocol, None)
        try:
            return await self._handler(request)
        finally:
            # The answer is sent from here on, so the deadline covers a slow reader too.
            self._set_deadline(request.protocol, IDLE_SECONDS)

    def _set_deadline(self, connection: web.RequestHandler, seconds: float | None) -> None:
        if deadline := self._idle.pop(connection, None):
            deadline.cancel()
        if seconds and connection in self._open:
            self._idle[connection] = self._loop.call_later(seconds, self._drop, connection)

    def _make_room(self, limit: int) -> bool:
        """Forgets closed connections and, at the limit, ends the one idle for longest."""
        for closed in [connection for connection, sock in self._open.items() if sock.fileno() < 0]:
            self._drop(closed)
        if len(self._open) >= limit and self._idle:
            self._drop(next(iter(self._idle)))
        return len(self._open) < limit

    def _drop(self, connection: web.RequestHandler) -> None:
        """Ends it in any state, a half-made handshake included; asyncio then closes the socket."""
        self._set_deadline(connection, None)
        with contextlib.suppress(OSError):
            self._open.pop(connection).shutdown(socket.SHUT_RDWR)
