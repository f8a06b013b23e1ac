"""Runs a node's passive checks every `watch.interval`, whether or not it is busy."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

import structlog

from nccl_exporter.checks.runner import Checker
from nccl_exporter.config.schema import Config
from nccl_exporter.daemon.gate import Gate
from nccl_exporter.model.checks import CheckMemory
from nccl_exporter.model.hardware import Inventory

log = structlog.get_logger()


class NodeChecks:
    def __init__(
        self,
        memory: CheckMemory,
        gate: Gate,
        used_ports: Callable[[], Collection[str]],
        on_change: Callable[[bool], None],
    ) -> None:
        """`on_change` follows a pass with new results, and is told whether to store the memory."""
        self._checker, self.memory = Checker(memory), memory
        self.report = self._checker.report()
        self._gate, self._used_ports, self._on_change = gate, used_ports, on_change
        self._nvml: asyncio.Task[str] | None = None
        self._troubles: dict[str, str] = {}
        self._setup: tuple[Config, Inventory]
        self._interval, self._wake = 0.0, asyncio.Event()

    def configure(self, config: Config, inventory: Inventory) -> None:
        self._setup = config, inventory

    def counters(self) -> dict[str, dict[str, int]]:
        return self._checker.counters()

    def restart(self) -> None:
        """Makes a pass now, and goes on at the configured interval."""
        self._interval = self._setup[0].watch.interval
        self._wake.set()
        self._wake = asyncio.Event()

    async def run(self) -> None:
        """sysfs and NVML each have a loop, so that a slow one never delays the other."""
        await asyncio.gather(self._repeat(self.read_sysfs), self._repeat(self.read_nvml))

    async def _repeat(self, read: Callable[[], Awaitable[None]]) -> None:
        while True:
            began, wake, wait = time.monotonic(), self._wake, None
            if interval := self._interval:
                try:
                    await read()
                except Exception:
                    log.exception("checks failed")
                # A signal that must be seen twice is still named within two intervals.
                interval /= 2 if self._checker.verdicts.unconfirmed else 1
                wait = max(interval - (time.monotonic() - began), interval / 10)
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await wake.wait()

    async def read_sysfs(self) -> None:
        used, lent = self._used_ports(), self._gate.may_have_tenant
        late = await self._checker.check_sysfs(*self._setup, used, lent)
        self._publish("sysfs", f"no answer from {', '.join(late)}" if late else "")

    async def read_nvml(self) -> None:
        if self._gate.paused:
            return
        self._nvml = task = asyncio.create_task(self._checker.check_nvml(*self._setup))
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        if not task.cancelled():
            self._publish("NVML", task.result())

    async def read_nvml_once(self) -> None:
        """For a command that runs no loop: reads again if a signal must be seen twice."""
        await self.read_nvml()
        if self._checker.verdicts.unconfirmed:
            await self.read_nvml()

    async def release_driver(self) -> None:
        """Ends a reading of NVML that is under way. Its checks are unknown until the next."""
        if self._nvml:
            self._nvml.cancel()
            await asyncio.wait([self._nvml])
        self._checker.skip_nvml()
        self._publish("NVML", "")

    async def forget(self) -> None:
        """Takes the hardware as it is now for what it should be."""
        self._checker = Checker(CheckMemory())
        await self.read_sysfs()
        self.restart()

    def set_aside(self) -> None:
        self._checker.verdicts.set_aside()
        self._publish("sysfs", self._troubles.get("sysfs", ""))

    def _publish(self, source: str, trouble: str) -> None:
        if trouble and trouble != self._troubles.get(source):
            log.warning("some checks are unknown", source=source, cause=trouble)
        self._troubles[source] = trouble
        before = self.report, self.memory
        self.report, self.memory = self._checker.report(), self._checker.memory()
        if (self.report, self.memory) != before:
            self._on_change(self.memory != before[1])
