"""The real `Runtime`: workers on this node's devices, and channels to its peers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import replace

from nccl_exporter.config.units import parse_address
from nccl_exporter.daemon.clock import Clock
from nccl_exporter.daemon.gate import Gate
from nccl_exporter.daemon.journal import Journal
from nccl_exporter.daemon.node_checks import NodeChecks
from nccl_exporter.daemon.settings import Settings
from nccl_exporter.hardware import ports
from nccl_exporter.model.checks import CheckReport
from nccl_exporter.model.hardware import HOST, Device, Inventory
from nccl_exporter.model.sessions import Outcome, Plan, Result, Software
from nccl_exporter.peers.channel import Channel, ChannelError, expect
from nccl_exporter.peers.messages import Meet, SessionReport
from nccl_exporter.peers.signed_channel import SignedChannel
from nccl_exporter.rounds.runtime import Access
from nccl_exporter.sessions.forkserver import Forkserver, SessionError
from nccl_exporter.sessions.rendezvous import Rendezvous
from nccl_exporter.sessions.session import run_session


class LocalRuntime:
    def __init__(
        self,
        settings: Settings,
        inventory: Inventory,
        clock: Clock,
        gate: Gate,
        journal: Journal,
        checks: NodeChecks,
        on_change: Callable[[bool], None],
    ) -> None:
        """`on_change` is told whether the change is worth storing."""
        self.settings, self.inventory = settings, inventory
        self.forkserver = Forkserver(settings.config.env)
        self._clock, self._gate, self._journal, self._on_change = clock, gate, journal, on_change
        self._users = self._releases = 0
        self._last_session = float("-inf")
        self._checks = checks
        self._abort: asyncio.Future[Result] | None = None
        self._idle = asyncio.Event()
        self._idle.set()

    @property
    def probing(self) -> bool:
        return not self._idle.is_set()

    @property
    def version(self) -> str:
        """gloo has no version of its own, and is part of torch."""
        if self.inventory.backend == "nccl":
            return self.forkserver.nccl_version
        return self.forkserver.torch_version.partition("+")[0]

    @property
    def software(self) -> Software:
        return self._journal.software()

    def now(self) -> float:
        return self._clock.now()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def access(self) -> Access:
        return Access((), "stuck", host=False) if self.forkserver.stuck() else self._gate.access()

    async def look(self) -> Access:
        await self._checks.read_sysfs()
        await self._gate.look()
        return self.access()

    def checks(self) -> CheckReport:
        return self._checks.report

    def nic_model(self, nic: str) -> str:
        return ports.nic_model(self.settings.config.health.sysfs, nic) if nic else ""

    def warn(self, event: str, **fields: object) -> None:
        self._journal.warn(event, **fields)

    def changed(self) -> None:
        self._on_change(False)

    def session_ended(self, plan: Plan, outcome: Outcome) -> None:
        self._journal.session(plan, outcome)
        self._on_change(True)

    async def connect(self, address: str) -> Channel:
        if self.settings.token is None or not address:
            raise ChannelError("unreachable", "there is no token, or no address")
        source = parse_address(self.settings.config.peers.listen_address).host
        return await SignedChannel.connect(address, self.settings.token, source)

    @contextlib.asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        """The forkserver lives for as long as a round or a peer's call may need it."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            await self.stop_forkserver()

    async def stop_forkserver(self) -> None:
        """Ends an unused forkserver, unless it is to be kept warm and no tenant is here."""
        recent = self.now() - self._last_session < self.settings.config.schedule.keep_warm
        if not self._users and (not recent or self._gate.watcher.current.reason):
            await self.forkserver.close()

    async def prepare(self) -> str:
        if self._gate.paused:
            return "paused"
        if self._gate.checks_only:
            return "schedule.budget is 0"
        releases = self._releases
        try:
            await self.forkserver.start(self.settings.config.schedule.init_timeout)
        except SessionError as error:
            reloaded = releases != self._releases and not self._gate.paused
            return await self.prepare() if reloaded else str(error)
        forkserver = self.forkserver
        self._journal.note_equipment(
            {"torch": forkserver.torch_version, "NCCL": forkserver.nccl_version}
        )
        return ""

    async def release(self) -> None:
        """Preempts any session, and returns once its workers and the forkserver are gone."""
        self._releases += 1
        self._end("preempted")
        await self._idle.wait()
        await self.forkserver.close()

    def _end(self, result: Result) -> None:
        if self._abort and not self._abort.done():
            self._abort.set_result(result)

    async def run(self, plan: Plan, channel: Channel | None) -> Outcome:
        devices = plan.devices_of(self.settings.config.node)
        if plan.backend == HOST:
            return await self._run_in_host_memory(plan, channel, devices)
        eviction = self._yield(devices, self.forkserver.worker_pids)
        outcome = await self._run(
            plan,
            channel,
            self.inventory,
            [eviction],
            lambda access: set(devices) <= set(access.devices),
        )
        # A tenant may have come since the last look, and have overlapped the last readings.
        if outcome.result != "preempted" and await self._gate.lost(devices):
            self._gate.denials += 1
            return replace(outcome, result="preempted")
        return outcome

    async def _run_in_host_memory(
        self, plan: Plan, channel: Channel | None, devices: list[str]
    ) -> Outcome:
        """Runs it on gloo, under series of its own, also on a node that has only gloo."""
        # A free node helps a busy peer, until it has a tenant itself.
        whole = [device.name for device in self.inventory.devices]
        guards = (
            [self._yield(whole, frozenset)] if self.settings.config.busy.policy == "skip" else []
        )
        inventory = Inventory("gloo", tuple(map(Device, devices)))
        outcome = await self._run(
            replace(plan, backend="gloo"), channel, inventory, guards, lambda access: access.host
        )
        readings = (
            m._replace(series=m.series._replace(backend=HOST)) for m in outcome.measurements
        )
        paths = {link._replace(backend=HOST): path for link, path in outcome.paths.items()}
        return replace(outcome, measurements=tuple(readings), paths=paths)

    async def _run(
        self,
        plan: Plan,
        channel: Channel | None,
        inventory: Inventory,
        watchers: list[Coroutine[None, None, None]],
        allowed: Callable[[Access], bool],
    ) -> Outcome:
        assert channel is None or isinstance(channel, SignedChannel)
        self._abort = abort = asyncio.get_running_loop().create_future()
        self._idle.clear()
        node, config = self.settings.config.node, self.settings.config
        guards = [asyncio.create_task(watcher) for watcher in watchers]
        try:
            with await self._rendezvous(channel, leading=plan.ranks[0].node == node) as rendezvous:
                if channel:
                    guards.append(asyncio.create_task(self._follow_partner(channel)))
                if not allowed(self.access()):
                    return Outcome("preempted")
                outcome = await run_session(
                    self.forkserver,
                    plan,
                    node,
                    inventory,
                    rendezvous,
                    interfaces=config.interfaces,
                    abort=abort,
                    verbose=bool(self._journal.verbose),
                )
        except (SessionError, ChannelError) as error:
            return Outcome("error", problem=getattr(error, "problem", ""), error=str(error))
        finally:
            for guard in guards:
                guard.cancel()
            self._last_session = self.now()
            self._idle.set()
        preempted = abort.done() and abort.result() == "preempted"
        return replace(outcome, result="preempted") if preempted else outcome

    async def _rendezvous(self, channel: SignedChannel | None, leading: bool) -> Rendezvous:
        if channel is None:
            return Rendezvous.listen("127.0.0.1")
        if not leading:
            return Rendezvous.remote(channel.remote_host, (await expect(channel, Meet)).port)
        rendezvous = Rendezvous.listen(channel.local_host)
        channel.send(Meet(rendezvous.port))
        return rendezvous

    async def _yield(self, devices: list[str], workers: Callable[[], frozenset[int]]) -> None:
        await self._gate.watcher.wait_for_tenant(devices, workers)
        self._gate.denials += 1
        self._end("preempted")

    async def _follow_partner(self, channel: SignedChannel) -> None:
        """Ends the session as soon as the partner reports a failure, or goes away."""
        message = await asyncio.shield(channel.upcoming())
        if not isinstance(message, SessionReport):
            self._end("error")
        elif message.result not in ("success", "corrupt"):
            self._end(message.result)
