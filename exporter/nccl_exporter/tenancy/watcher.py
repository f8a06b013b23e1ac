"""Keeps the verdict on which devices are free, from every source that the node has."""

import asyncio
from collections.abc import Callable, Collection

from nccl_exporter.config.schema import Busy
from nccl_exporter.errors import UserError
from nccl_exporter.hardware import nvml
from nccl_exporter.model.hardware import Inventory, Tenancy
from nccl_exporter.tenancy.busy_file import FileSource
from nccl_exporter.tenancy.claims import Claim, verdict
from nccl_exporter.tenancy.schedulers import SlurmSource, find_kubelet
from nccl_exporter.tenancy.sources import KubeletSource, NvmlSource, Source
from nccl_exporter.tenancy.verify_mark import VerifySource

#: Seconds between two questions: when idle, and during a session.
FILE_PERIODS = (2.0, 0.05)
KUBELET_PERIODS = (4.0, 0.2)


class Watcher:
    """Asks each source on its own, so that a slow one never delays another's warning."""

    def __init__(
        self, busy: Busy, inventory: Inventory, on_change: Callable[[Tenancy], None]
    ) -> None:
        self.current = Tenancy(tuple(device.name for device in inventory.devices))
        self._busy = busy
        self._inventory = inventory
        self._on_change = on_change
        self._told = False
        self._changed = asyncio.Event()
        self._polled: dict[Source, tuple[float, float]] = {VerifySource(self._judge): FILE_PERIODS}
        self._kubelet = self._nvml = None
        if busy.file:
            self._polled[FileSource(busy.file, self._judge)] = FILE_PERIODS
        if busy.detect:
            self._polled[SlurmSource(self._judge)] = FILE_PERIODS
        if busy.kubelet_socket or busy.detect:
            self._kubelet = KubeletSource(
                lambda: busy.kubelet_socket or find_kubelet(), self._judge
            )
            self._polled[self._kubelet] = KUBELET_PERIODS
        # gloo takes no GPU, but on a node that has some it shares their tenants' CPUs and NICs.
        if inventory.devices and (inventory.backend == "nccl" or inventory.driver_version):
            self._nvml = NvmlSource(inventory, self._judge)

    async def run(self) -> None:
        """Watches between sessions, until cancelled."""
        try:
            await self._ask_polled()
            async with asyncio.TaskGroup() as group:
                for source, (period, _) in self._polled.items():
                    group.create_task(source.poll(period))
                if self._nvml:
                    group.create_task(self._nvml.watch())
                await asyncio.Future()
        finally:
            sources = [*self._polled, *([self._nvml] if self._nvml else [])]
            await asyncio.gather(*(source.close() for source in sources))

    async def refresh(self) -> Tenancy:
        """Asks every source now. During a session, it uses NVML's latest reading."""
        await self._ask_polled()
        if self._nvml:
            await self._nvml.ask()
        return self.current

    async def wait_for_tenant(
        self, devices: Collection[str], own_pids: Callable[[], frozenset[int]]
    ) -> Tenancy:
        """Returns once a session on `devices` must yield, which under policy `probe` is never.

        Run it during every session, since it also keeps our workers from counting as tenants.
        """
        wanted = {device.name for device in self._inventory.devices} & set(devices)
        polls = [asyncio.create_task(s.poll(period)) for s, (_, period) in self._polled.items()]
        if self._nvml and wanted:
            self._nvml.begin_session(wanted, own_pids)
        try:
            while self._busy.policy == "probe" or wanted <= set(self.current.free):
                self._changed.clear()
                await self._changed.wait()
            return self.current
        finally:
            for poll in polls:
                poll.cancel()
            if self._nvml and wanted:
                self._nvml.end_session()

    async def suspend(self) -> None:
        """Returns once no child of this watcher holds the driver. None starts until `resume`."""
        if self._nvml:
            self._nvml.suspend()
            await self._nvml.close()
        try:
            await nvml.wait_until_released()
        except nvml.NvmlError as error:
            raise UserError(f"the driver is still held: {error}") from error

    def resume(self) -> None:
        if self._nvml:
            self._nvml.resume()

    def job_claims(self) -> list[Claim] | None:
        """Returns the schedulers' latest claims, or None until they have been asked."""
        if any(source.claims is None for source in self._polled):
            return None
        return [claim for source in self._polled for claim in source.job_claims]

    def stuck(self) -> tuple[int, ...]:
        """Returns the PIDs of NVML readers that SIGKILL has not ended."""
        return nvml.stuck()

    async def _ask_polled(self) -> None:
        # The sleep lets a `wait_for_tenant` that was cancelled a moment ago end its session.
        await asyncio.gather(asyncio.sleep(0), *(source.ask() for source in self._polled))
        self._judge()

    def _judge(self) -> None:
        partial = self._busy.partial and self._inventory.backend == "nccl"
        if self._kubelet and self._nvml:
            self._kubelet.place(self._nvml.gpus)
        claims = [claim for source in self._polled for claim in source.claims or ()]
        pending = any(source.claims is None for source in self._polled)
        if self._nvml:
            # With `partial`, it takes NVML to tell which GPUs the pods' IDs leave free.
            some_free = all(partial and claim.reason == "kubelet" for claim in claims)
            # And it takes one reading to tell whose GPU an ID such as `nvidia3` stands for.
            unplaced = any(claim.reason == "kubelet" and not claim.uuid for claim in claims)
            self._nvml.set_needed(some_free or (unplaced and not self._nvml.gpus))
            claims += self._nvml.claims or ()
            pending |= self._nvml.pending
        tenancy = verdict(claims, self._inventory, partial)
        # One source is enough to call the node busy; to call a device free takes them all.
        if pending and tenancy.free:
            free = tuple(name for name in tenancy.free if name in self.current.free)
            if not self._told or free == self.current.free:
                return
            tenancy = Tenancy(free, tenancy.reason, tenancy.detail)
        if tenancy != self.current or not self._told:
            self.current, self._told = tenancy, True
            self._changed.set()
            self._on_change(tenancy)
