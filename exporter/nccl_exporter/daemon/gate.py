"""Decides what may be probed: the tenants' claims, the policy, the settling time and a pause."""

import asyncio
import random
import time
from collections.abc import Callable, Collection
from dataclasses import replace

import structlog

from nccl_exporter.config.schema import Busy
from nccl_exporter.model.hardware import Inventory, Tenancy
from nccl_exporter.rounds.runtime import Access
from nccl_exporter.tenancy.watcher import Watcher

#: The nodes of one job come free together; this share of `settle` spreads their rounds out.
_JITTER = 0.2

log = structlog.get_logger()


class Gate:
    def __init__(self, on_change: Callable[[], None], on_free: Callable[[], None]) -> None:
        self.paused = False
        #: `schedule.budget` is 0.
        self.checks_only = False
        #: Set while an operator waits for a round, who knows that the gap is there.
        self.requested = False
        #: How often a session was kept from a device, which tells the daemon that a round is owed.
        self.denials = 0
        self._on_change, self._on_free = on_change, on_free
        self._settled_at: dict[str, float] = {}
        self._taken: set[str] = set()
        self._watched = Inventory("gloo")
        self._last = Tenancy(())
        self._answered = False
        self._timer: asyncio.TimerHandle | None = None
        self._watching: asyncio.Task[None] | None = None

    async def watch(self, busy: Busy, inventory: Inventory) -> None:
        """Starts watching, in place of any earlier watcher."""
        await self.close()
        self._busy = busy
        self._devices = tuple(device.name for device in inventory.devices)
        self._watched = _to_watch(inventory, self._watched)
        self.watcher = Watcher(busy, self._watched, self._changed)
        if self._last.reason:
            # Until its sources have answered, a new watcher knows of no tenant.
            free = tuple(d for d in self.watcher.current.free if d in self._last.free)
            self.watcher.current = replace(self._last, free=free)
        if self.paused:
            await self.watcher.suspend()
        self._watching = asyncio.create_task(self.watcher.run())

    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()
            await asyncio.wait([self._watching])

    @property
    def busy(self) -> bool:
        return bool(self._watched.devices) and not self.watcher.current.free

    @property
    def may_have_tenant(self) -> bool:
        """Whether a tenant is here, has only just left, or could be here unseen."""
        settling = any(at > time.monotonic() for at in self._settled_at.values())
        return self.paused or not self._answered or bool(self._last.reason) or settling

    def access(self) -> Access:
        if self.paused:
            return Access((), "paused", host=False)
        if self.checks_only:
            return Access((), "checks_only", host=False)
        if not self._devices:
            failed = self._watched.devices and self.watcher.current.reason == "source_error"
            return Access((), "source_error" if failed else "no_devices", host=False)
        if self._busy.policy == "probe":
            return Access(self._devices)
        tenancy, now = self.watcher.current, time.monotonic()
        free = tuple(d for d in tenancy.free if self.requested or self._settled_at.get(d, 0) <= now)
        reason = tenancy.reason or ("settling" if free != tenancy.free else "")
        return Access(free, reason, host=not reason or self._busy.policy == "host")

    async def look(self) -> Access:
        if not self.paused:
            await self.watcher.refresh()
        access = self.access()
        self.denials += bool(access.reason)
        return access

    async def lost(self, devices: Collection[str]) -> bool:
        """Whether a tenant has one of these devices now, and the policy is to yield."""
        if self._busy.policy == "probe":
            return False
        return not set(devices) <= set((await self.watcher.refresh()).free)

    def _changed(self, tenancy: Tenancy) -> None:
        taken = {device.name for device in self._watched.devices} - set(tenancy.free)
        if freed := self._taken - taken:
            wait = self._busy.settle * random.uniform(1, 1 + _JITTER)
            self._settled_at.update(dict.fromkeys(freed, time.monotonic() + wait))
            if self._timer:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_later(wait + 0.01, self._on_free)
        if tenancy.reason == "source_error":
            log.error("a busy source failed", reason=tenancy.reason, detail=tenancy.detail)
        elif taken != self._taken or tenancy.reason != self._last.reason:
            event = "node is busy" if taken else "node is free"
            log.info(event, reason=tenancy.reason, detail=tenancy.detail, free=len(tenancy.free))
        self._taken, self._last, self._answered = taken, tenancy, True
        self._on_change()


def _to_watch(inventory: Inventory, before: Inventory) -> Inventory:
    """NVML that worked and now fails is a failed source, and is watched until it works again."""
    if inventory.driver_version or not before.driver_version or inventory.backend != before.backend:
        return inventory
    if inventory.backend == "gloo":
        return replace(inventory, driver_version=before.driver_version)
    return before
