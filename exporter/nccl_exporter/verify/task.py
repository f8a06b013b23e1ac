"""One process of a run: it follows the coordinator, and on rank 0 also is the coordinator.

If the coordinator's node is lost, the next one takes its place and the run starts again.
"""

import asyncio
import contextlib
import ipaddress
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

from nccl_exporter.errors import EXIT_NOTHING_MEASURED, UsageError, UserError
from nccl_exporter.fleet.choosing import with_best
from nccl_exporter.sessions.forkserver import SessionError
from nccl_exporter.sessions.rendezvous import Rendezvous
from nccl_exporter.verify import messages as m
from nccl_exporter.verify.connection import LONGEST_LINE, Connection, Gone
from nccl_exporter.verify.coordinator import Coordinator
from nccl_exporter.verify.hub import Hub
from nccl_exporter.verify.local_machine import LocalMachine
from nccl_exporter.verify.member import Member
from nccl_exporter.verify.roll_call import RollCall
from nccl_exporter.verify.setup import Setup
from nccl_exporter.verify.steps import Loss, Steps
from nccl_exporter.verify.verdict import Verdict, make_report

OpenProgressBar = Callable[[], AbstractContextManager[Callable[[float, str], None]]]
#: The bounds of the seconds of silence after which a node is lost.
_SILENCE = (10.0, 20.0)


class NoVerdict(UserError):
    def __init__(self, why: str, exit_status: int = EXIT_NOTHING_MEASURED) -> None:
        super().__init__(why)
        self.exit_status = exit_status


class _Candidate(NamedTuple):
    """A node that is to coordinate, if those before it cannot."""

    host: str
    port: int
    is_self: bool
    #: Seconds to keep calling it, since it may be yet to start.
    patience: float


class Task:
    def __init__(
        self, setup: Setup, progress: OpenProgressBar, publish: Callable[[Verdict], None]
    ) -> None:
        self._setup, self._place, self._hello = setup, setup.place, setup.place.hello
        self._progress, self._publish = progress, publish
        self._timeout = setup.config.schedule.init_timeout
        self._silence = max(_SILENCE[0], min(self._timeout, _SILENCE[1]))
        self._began = time.monotonic()
        self._machine: LocalMachine | None = None
        self._standby: Rendezvous | None = None
        #: Once a coordinator has been lost, all nodes, with a loss for those that are out.
        self._earlier: dict[str, Loss | None] | None = None
        place, hello = self._place, self._hello
        self._candidates = [_Candidate(place.host, place.port, hello.rank == 0, self._timeout)]
        self._candidates += [
            _Candidate(name, place.port, hello.leads and hello.node_rank == rank, self._silence)
            for rank, name in enumerate(place.names[1:3], 1)
        ]

    async def run(self) -> int:
        """Returns the exit status. Raises UserError."""
        setup = self._setup
        if self._hello.leads:
            self._machine = LocalMachine(setup.config, setup.inventory, setup.most_devices)
        try:
            return await self._with_any_coordinator()
        finally:
            if self._standby:
                self._standby.close()
            if self._machine:
                await self._machine.close()

    async def _with_any_coordinator(self) -> int:
        first_loss = ""
        while self._candidates:
            candidate = self._candidates.pop(0)
            try:
                if candidate.is_self:
                    return await self._lead(candidate, first_loss)
                return await self._follow(candidate)
            except Gone as error:
                where = f"{candidate.host}, port {candidate.port}"
                first_loss = first_loss or f"the coordinator at {where}, {error}"
        raise NoVerdict(f"{first_loss}, so this node has no verdict")

    async def _lead(self, candidate: _Candidate, first_loss: str) -> int:
        place = self._place
        listener = self._listener(candidate)
        host, port = listener.getsockname()[:2]
        skipped = self._hello.node_rank or 0
        roll = RollCall(self._hello.size, place.nnodes, place.names, self._earlier, skipped)
        async with Hub(listener, roll, self._silence) as hub:
            own = _Candidate("127.0.0.1" if host == "0.0.0.0" else host, port, True, self._silence)
            following = asyncio.create_task(self._follow(own))
            try:
                verdict = await self._coordinate(hub, first_loss)
                # A launcher may kill every task once one has failed, so printing comes first.
                self._publish(verdict)
                hub.end(verdict.report.exit_status)
                return verdict.report.exit_status
            except BaseException as error:
                status = (
                    error.exit_status if isinstance(error, UserError) else EXIT_NOTHING_MEASURED
                )
                hub.end(status, f"{self._hello.node}: {str(error) or 'interrupted'}")
                raise
            finally:
                following.cancel()
                await asyncio.gather(following, return_exceptions=True)

    def _listener(self, candidate: _Candidate) -> socket.socket:
        if self._earlier and self._standby:
            rendezvous = self._standby
        else:
            try:
                rendezvous = Rendezvous.listen(_listen_address(candidate.host), candidate.port)
            except (SessionError, OSError, UnicodeError) as error:
                advice = "--master-addr must name rank 0's node, and --master-port a free port"
                raise UsageError(f"{candidate.host}: {error}; {advice}") from None
        assert rendezvous.listener
        return rendezvous.listener

    async def _coordinate(self, hub: Hub, first_loss: str) -> Verdict:
        setup = self._setup
        with self._progress() as show:
            seconds = 2 * self._silence if first_loss else self._timeout
            await hub.call_roll(seconds, lambda count: show(0.01, f"{count} node(s) have joined"))
            # Otherwise it is this node that is cut off, and the others have their coordinator.
            if first_loss and len(hub.hosts) < len(hub.lost):
                raise NoVerdict(f"{first_loss}, and most other nodes are out of reach too")
            # Once the others have joined, a bad file ends them too.
            standards = await asyncio.to_thread(setup.standards)
            hub.welcome(self._hello.node)
            steps = Steps(hub, secrets.token_hex(4), show)
            results = await Coordinator(steps).run()
        losses = {name: loss for name, loss in hub.lost.items() if name not in results.nodes}
        report = make_report(results, losses, time.time(), standards)
        report = with_best(report, setup.options.best) if setup.options.best else report
        seconds = time.monotonic() - self._began
        return Verdict(report, results, time.time(), seconds, steps.count, setup.size, standards)

    async def _connect(self, candidate: _Candidate) -> Connection:
        deadline = time.monotonic() + candidate.patience
        while True:
            try:
                async with asyncio.timeout(self._silence):
                    streams = await asyncio.open_connection(*candidate[:2], limit=LONGEST_LINE)
                return Connection(*streams, self._silence)
            except (OSError, UnicodeError) as error:
                if time.monotonic() >= deadline:
                    raise Gone(f"cannot be reached ({str(error) or 'no answer'})") from None
            await asyncio.sleep(0.25)

    async def _follow(self, candidate: _Candidate) -> int:
        """Does as the coordinator says, and returns the exit status that it gives. Raises Gone."""
        with contextlib.closing(await self._connect(candidate)) as connection:
            hello = self._hello
            if hello.leads and hello.size > hello.count:
                self._standby = self._standby or Rendezvous.listen(connection.local_host)
                hello = replace(hello, standby_port=self._standby.port)
            connection.send(hello)
            try:
                end = await self._serve(connection)
            except Gone:
                raise
            except BaseException as error:
                failed = f"failed with {error!r}" if isinstance(error, Exception) else ""
                connection.send(m.End(EXIT_NOTHING_MEASURED, failed or "was interrupted"))
                raise
        if end.why:
            raise NoVerdict(end.why, end.status)
        return end.status

    async def _serve(self, connection: Connection) -> m.End:
        welcome, machine = await connection.receive(), self._machine
        if isinstance(welcome, m.End):
            return welcome
        if not (machine and isinstance(welcome, m.Welcome)):
            raise Gone("is not a coordinator of verify")
        if not machine.host:
            machine.host, machine.gpus = welcome.host, welcome.gpus
        self._candidates = [
            _Candidate(host, port, name == self._hello.node, 0)
            for name, host, port in welcome.standbys
        ]
        try:
            return await _answer(connection, machine)
        except Gone as error:
            if welcome.nodes:
                self._earlier = {n: Loss(why) if why else None for n, why in welcome.nodes.items()}
                self._earlier[welcome.coordinator] = Loss(str(error), at_fault=True)
            raise


async def _answer(connection: Connection, machine: LocalMachine) -> m.End:
    """Answers requests, and goes on listening meanwhile, so that a session can be ended."""
    member = Member(machine)
    requests: asyncio.Queue[m.Request] = asyncio.Queue()

    async def work() -> m.End:
        while True:
            connection.send(await member.handle(await requests.get()))

    async def listen() -> m.End:
        while not isinstance(message := await connection.receive(), m.End):
            if isinstance(message, m.Abort):
                machine.abort(message.session, message.result)
            elif isinstance(message, m.Request):
                requests.put_nowait(message)
        return message

    both = [asyncio.create_task(work()), asyncio.create_task(listen())]
    try:
        done, _ = await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()
    finally:
        for task in both:
            task.cancel()
        await asyncio.gather(*both, return_exceptions=True)


def _listen_address(host: str) -> str:
    """Debian maps a host's own name to 127.0.1.1, where no other node can reach it."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    address = str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])
    by_name = host not in (address, "localhost")
    return "0.0.0.0" if by_name and ipaddress.ip_address(address).is_loopback else address
