"""The real world for a round: workers on this node's devices, and lines to its peers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace

from nccl_exporter.config.units import parse_address
from nccl_exporter.daemon.clock import Clock
from nccl_exporter.daemon.gate import Gate
from nccl_exporter.daemon.journal import Journal
from nccl_exporter.daemon.settings import Settings
from nccl_exporter.hardware import ports
from nccl_exporter.model.hardware import Device, Inventory, Port
from nccl_exporter.model.sessions import Outcome, Plan, Result
from nccl_exporter.peers.channel import Channel, ChannelError, expect
from nccl_exporter.peers.messages import Meet, Report
from nccl_exporter.peers.signed_channel import SignedChannel
from nccl_exporter.rounds.runtime import Access
from nccl_exporter.sessions.forkserver import Forkserver, SessionError
from nccl_exporter.sessions.rendezvous import Rendezvous
from nccl_exporter.sessions.session import run_session
from nccl_exporter.system.offload import Offload

_SYSFS_WAIT = 1.0


class Machine:
    def __init__(
        self,
        settings: Settings,
        inventory: Inventory,
        clock: Clock,
        gate: Gate,
        journal: Journal,
        on_change: Callable[[bool], None],
    ) -> None:
        """`on_change` is told whether the change is worth storing."""
        self.settings, self.inventory = settings, inventory
        self.template = Forkserver(settings.config.env)
        self._clock, self._gate, self._journal, self._on_change = clock, gate, journal, on_change
        self._users = self._releases = 0
        self._last_session = float("-inf")
        self._sysfs = Offload(_SYSFS_WAIT)
        self._ports: Sequence[Port] = ()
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
            return self.template.nccl_version
        return self.template.torch_version.partition("+")[0]

    def now(self) -> float:
        return self._clock.now()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def access(self) -> Access:
        return Access((), "stuck", host=False) if self.template.stuck() else self._gate.access()

    async def look(self) -> Access:
        await self.read_ports()
        await self._gate.look()
        return self.access()

    def ports(self) -> Sequence[Port]:
        return self._ports

    async def read_ports(self) -> None:
        """A port's state is a question to the NIC's firmware, which a sick NIC leaves open."""
        sysfs = self.settings.config.health.sysfs

        def read() -> None:
            # An answer that comes too late for this call serves the next.
            self._ports = ports.read_ports(sysfs)

        try:
            await self._sysfs.run(read)
        except TimeoutError:
            self.warn("the RDMA ports give no answer, so their last state stands", sysfs=sysfs)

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
        """The template lives for as long as a round or a peer's call may need it."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            await self.stop_forkserver()

    async def stop_forkserver(self) -> None:
        """Ends an unused template, unless it is to be kept warm and no tenant is here."""
        recent = self.now() - self._last_session < self.settings.config.schedule.keep_warm
        if not self._users and (not recent or self._gate.watcher.current.reason):
            await self.template.close()

    async def prepare(self) -> str:
        if self._gate.paused:
            return "paused"
        releases = self._releases
        try:
            await self.template.start(self.settings.config.schedule.init_timeout)
        except SessionError as error:
            reloaded = releases != self._releases and not self._gate.paused
            return await self.prepare() if reloaded else str(error)
        template = self.template
        self._journal.note_equipment(
            {"torch": template.torch_version, "NCCL": template.nccl_version}
        )
        return ""

    async def release(self) -> None:
        """Ends any session as preempted, and returns once its workers and the template are gone."""
        self._releases += 1
        self._end("preempted")
        await self._idle.wait()
        await self.template.close()

    def _end(self, result: Result) -> None:
        if self._abort and not self._abort.done():
            self._abort.set_result(result)

    async def run(self, plan: Plan, line: Channel | None, host: bool) -> Outcome:
        assert line is None or isinstance(line, SignedChannel)
        self._abort = abort = asyncio.get_running_loop().create_future()
        self._idle.clear()
        node, config = self.settings.config.node, self.settings.config
        devices = [rank.device for rank in plan.ranks if rank.node == node]
        inventory = Inventory("gloo", tuple(map(Device, devices))) if host else self.inventory
        guards = []
        if not host:
            guards.append(asyncio.create_task(self._yield(devices, self.template.worker_pids)))
        elif config.busy.policy == "skip":
            # A free node helps a busy peer to measure in host memory, until it has a tenant itself.
            whole = [device.name for device in self.inventory.devices]
            guards.append(asyncio.create_task(self._yield(whole, frozenset)))
        try:
            with await self._rendezvous(line, leading=plan.ranks[0].node == node) as rendezvous:
                if line:
                    guards.append(asyncio.create_task(self._follow_partner(line)))
                access = self.access()
                if not (access.host if host else set(devices) <= set(access.devices)):
                    return Outcome("preempted")
                outcome = await run_session(
                    self.template,
                    plan,
                    node,
                    inventory,
                    rendezvous,
                    interfaces=config.interfaces,
                    abort=abort,
                    verbose=bool(self._journal.verbose),
                )
        except (SessionError, ChannelError) as error:
            return Outcome("error", error=str(error))
        finally:
            for guard in guards:
                guard.cancel()
            self._last_session = self.now()
            self._idle.set()
        # Another look can take seconds, for which the partner's ranks would spin.
        if abort.done() and abort.result() == "preempted":
            return replace(outcome, result="preempted")
        # A tenant may have come since the last look, and have overlapped the last readings.
        if not host and await self._gate.lost(devices):
            self._gate.denials += 1
            return replace(outcome, result="preempted")
        return outcome

    async def _rendezvous(self, wire: SignedChannel | None, leading: bool) -> Rendezvous:
        if wire is None:
            return Rendezvous.listen("127.0.0.1")
        if not leading:
            return Rendezvous.remote(wire.remote_host, (await expect(wire, Meet)).port)
        rendezvous = Rendezvous.listen(wire.local_host)
        wire.send(Meet(rendezvous.port))
        return rendezvous

    async def _yield(self, devices: list[str], workers: Callable[[], frozenset[int]]) -> None:
        await self._gate.watcher.wait_for_tenant(devices, workers)
        self._gate.denials += 1
        self._end("preempted")

    async def _follow_partner(self, wire: SignedChannel) -> None:
        """The partner's next word is its report. If it has given up, waiting is pointless."""
        word = await asyncio.shield(wire.upcoming())
        if not isinstance(word, Report):
            self._end("error")
        elif word.result not in ("success", "corrupt"):
            self._end(word.result)
