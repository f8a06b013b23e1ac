"""The coordinator's connections to the nodes: the real `Nodes`."""

import asyncio
import contextlib
import ipaddress
import socket
from collections.abc import Callable, Mapping
from typing import Any, Self

from nccl_exporter.errors import EXIT_NOTHING_MEASURED, UsageError
from nccl_exporter.model.sessions import BROKEN, Result
from nccl_exporter.verify import messages as m
from nccl_exporter.verify.connection import LONGEST_LINE, Connection, Gone
from nccl_exporter.verify.roll_call import RollCall
from nccl_exporter.verify.steps import Loss, R

_STANDBYS = 2
#: Seconds for the nodes to take the last message and hang up.
_PARTING = 3.0


class Hub:
    def __init__(self, listener: socket.socket, roll: RollCall, silence: float) -> None:
        self.hosts: dict[str, str] = {}
        self.lost: dict[str, Loss] = {}
        self._listener, self._roll, self._silence = listener, roll, silence
        self._connections: dict[str, Connection] = {}
        self._readers: set[asyncio.Task[None]] = set()
        self._all_came = asyncio.get_running_loop().create_future()
        #: For each node that has been asked: the request, the kind of reply, and its future.
        self._asked: dict[str, tuple[m.Request, type, asyncio.Future[Any]]] = {}
        self._aborted: set[str] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(
            self._accept, sock=self._listener, limit=LONGEST_LINE, backlog=socket.SOMAXCONN
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        if self._readers:
            await asyncio.wait(self._readers, timeout=_PARTING)
        for reader in self._readers:
            reader.cancel()

    def end(self, status: int, why: str = "") -> None:
        for connection in self._connections.values():
            connection.send(m.End(status, why))

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(Connection(reader, writer, self._silence)))
        self._readers.add(task)
        task.add_done_callback(self._readers.discard)

    async def _serve(self, connection: Connection) -> None:
        with contextlib.closing(connection), contextlib.suppress(Gone):
            hello = await connection.receive()
            if isinstance(hello, m.Hello) and self._admit(hello, connection):
                await self._listen(hello.node, connection)

    def _admit(self, hello: m.Hello, connection: Connection) -> bool:
        if self._all_came.done():
            connection.send(m.End(EXIT_NOTHING_MEASURED, "the others have begun without this task"))
            return False
        try:
            self._roll.add(hello)
        except UsageError as error:
            connection.send(m.End(error.exit_status, str(error)))
            self._all_came.set_exception(error)
            return False
        if self._roll.complete:
            self._all_came.set_result(None)
        if hello.leads:
            self._connections[hello.node] = connection
        else:
            connection.send(m.End(0))
        return hello.leads

    async def _listen(self, node: str, connection: Connection) -> None:
        try:
            while not isinstance(message := await connection.receive(), m.End):
                _, kind, reply = self._asked.get(node, (None, type(None), None))
                if not (reply and isinstance(message, kind)):
                    raise Gone("gave an answer that fits no question")
                if isinstance(message, m.Measured) and message.report.result in BROKEN:
                    self._abort_with(node, message.report.result)
                self._asked.pop(node)[2].set_result(message)
            self._lose(node, Loss(message.why))
        except Gone as error:
            self._lose(node, Loss(str(error), at_fault=True))

    def _lose(self, node: str, loss: Loss) -> None:
        self.lost.setdefault(node, loss)
        # Should it wake up, it must not take the coordinator for lost.
        if connection := self._connections.pop(node, None):
            connection.send(m.End(EXIT_NOTHING_MEASURED, f"{node} {loss.why}, and was left out"))
        if node in self._asked:
            self._abort_with(node, "preempted")
            self._asked.pop(node)[2].set_result(None)

    def _abort_with(self, node: str, result: Result) -> None:
        """Spares the others in the node's session the wait for their deadline."""
        order = self._asked[node][0]
        if isinstance(order, m.Measure) and order.session not in self._aborted:
            self._aborted.add(order.session)
            for other in self._connections.keys() & order.nodes:
                self._connections[other].send(m.Abort(order.session, result))

    async def call_roll(self, seconds: float, on_count: Callable[[int], None]) -> None:
        """Waits until all have joined, or for `seconds`. Raises UsageError if they disagree."""
        deadline = (now := asyncio.get_running_loop().time)() + seconds
        while not self._all_came.done() and now() < deadline:
            await asyncio.wait([self._all_came], timeout=min(5, deadline - now()))
            on_count(len(self._roll.leads))
        if self._all_came.done():
            self._all_came.result()
        self._all_came.cancel()
        for node, loss in self._roll.absent().items():
            self._lose(node, loss)
        # This node may know itself by a loopback address, which is of no use to the others.
        public = [c.local_host for c in self._connections.values() if not _loopback(c.local_host)]
        for node in sorted(self._connections, key=lambda node: self._roll.leads[node].rank):
            host = self._connections[node].remote_host
            self.hosts[node] = public[0] if public and _loopback(host) else host

    def welcome(self, coordinator: str) -> None:
        others = [node for node in self.hosts if node != coordinator][:_STANDBYS]
        standbys = tuple((n, self.hosts[n], self._roll.leads[n].standby_port) for n in others)
        everyone = dict.fromkeys(self.hosts, "") | {n: loss.why for n, loss in self.lost.items()}
        for node, host in self.hosts.items():
            nodes = everyone if node in others else {}
            welcome = m.Welcome(coordinator, host, self._roll.gpus(node), standbys, nodes)
            self._connections[node].send(welcome)

    async def ask(self, requests: Mapping[str, m.Request], kind: type[R]) -> dict[str, R]:
        loop = asyncio.get_running_loop()
        replies = {node: loop.create_future() for node in requests if node in self._connections}
        for node, reply in replies.items():
            self._asked[node] = requests[node], kind, reply
            self._connections[node].send(requests[node])
        if replies:
            await asyncio.wait(replies.values())
        return {node: reply.result() for node, reply in replies.items() if reply.result()}


def _loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback
