"""Makes passes over sysfs and NVML, and keeps the checks' results."""

import asyncio
import os
import time
from collections.abc import Callable, Collection, Sequence

from nccl_exporter.checks.gpu_watch import GpuWatch
from nccl_exporter.checks.parts import UNKNOWN, Signal, WatchedGpu, WatchedPort
from nccl_exporter.checks.port_choice import PortChoice
from nccl_exporter.checks.port_watch import PortWatch
from nccl_exporter.checks.reads import Reads
from nccl_exporter.checks.table import CHECKS, Source
from nccl_exporter.checks.verdicts import BOOT_INTERVALS, Key, Verdicts
from nccl_exporter.config.schema import Config, Watch
from nccl_exporter.model.checks import CheckMemory, CheckReport
from nccl_exporter.model.hardware import Inventory


class Checker:
    def __init__(self, memory: CheckMemory, now: Callable[[], float] = time.monotonic) -> None:
        self._now, self._reads = now, Reads()
        self._ran = False
        self._one_pass = asyncio.Lock()
        self._ports = PortWatch(self._reads, dict(memory.ports))
        self._gpus = GpuWatch(self._reads, memory.gpus)
        self.verdicts = Verdicts(
            ((check, part), Signal("bad", cause, saw))  # type: ignore[arg-type]
            for check, part, cause, saw in memory.faults
        )

    def report(self) -> CheckReport:
        return CheckReport(
            self.verdicts.results(),
            tuple(port.info for port in self._ports.ports.values()),
            tuple(gpu.info for gpu in self._gpus.gpus.values()),
            self._ran,
        )

    def memory(self) -> CheckMemory:
        faults = [(*key, str(fault.cause), fault.saw) for key, fault in self.verdicts.faults()]
        return CheckMemory(dict(self._ports.linked), self._gpus.known(), faults)

    async def check_sysfs(
        self, config: Config, inventory: Inventory, used: Collection[str] = (), lent: bool = False
    ) -> list[str]:
        """Returns what gave no answer in time.

        `used` are the ports that probes have taken. With `lent`, a tenant may have RoCE ports.
        """
        interval = config.watch.interval
        async with self._one_pass:
            await self._gpus.read_sysfs(config.health.sysfs, inventory)
            choice, now = self._port_choice(config, inventory, used), self._now()
            unread = {}
            if not await self._ports.read(choice, now, lent, counters=bool(interval)):
                unread = dict.fromkeys(self.verdicts.keys(lambda c: c.part == "port"), UNKNOWN)
            signals = self._judge("sysfs") if interval else self._states_of(used)
            self.verdicts.update("sysfs", signals | unread, now, interval)
            if not interval:
                self.verdicts.update("nvml", {}, now, 0)
            self._ran = True
            return self._reads.overdue()

    async def check_nvml(self, config: Config, inventory: Inventory) -> str:
        """Returns why NVML could not be read, or "". Cancelling it releases the driver."""
        interval, now, error = config.watch.interval, self._now(), ""
        signals: dict[Key, Signal | None] = {}
        if (
            interval
            and self._gpus.gpus
            and (inventory.backend == "nccl" or inventory.driver_version)
        ):
            error = await self._gpus.read_nvml(now)
            signals = self._judge("nvml")
        if time.clock_gettime(time.CLOCK_BOOTTIME) < BOOT_INTERVALS * interval:
            signals |= {key: UNKNOWN for key in signals if CHECKS[key[0]].transient}
        self.verdicts.update("nvml", signals, now, interval)
        return error

    def skip_nvml(self) -> None:
        """Makes the results that come from NVML unknown."""
        keys = self.verdicts.keys(lambda check: check.source == "nvml")
        self.verdicts.update("nvml", dict.fromkeys(keys, UNKNOWN), 0, 0)

    def _port_choice(
        self, config: Config, inventory: Inventory, used: Collection[str]
    ) -> PortChoice:
        hca = (inventory.nccl_conf | os.environ | config.env).get("NCCL_IB_HCA", "")
        listed = config.watch.ports if config.watch.interval else ()
        return PortChoice(
            config.health.sysfs,
            tuple(gpu.info[:2] for gpu in self._gpus.gpus.values()),
            None if listed or config.health.sockets_intended else hca,
            frozenset(listed or used),
        )

    def _judge(self, source: Source) -> dict[Key, Signal | None]:
        gpus, signals = list(self._gpus.gpus.values()), {}
        for name, check in CHECKS.items():
            parts: Sequence[WatchedPort | WatchedGpu]
            parts = list(self._ports.ports.values()) if check.part == "port" else gpus
            if check.source == source and check.part == "node":
                signals[name, ""] = check.judge(None, parts)
            elif check.source == source:
                signals |= {(name, part.info.name): check.judge(part, parts) for part in parts}
        return signals

    def _states_of(self, used: Collection[str]) -> dict[Key, Signal | None]:
        """With the checks off, only a port that probes have used can be faulted, for being down."""
        return {
            (name, port): signal
            for (name, port), signal in self._judge("sysfs").items()
            if name == "port_state" and signal
            if signal.verdict == "good" or port in used or port.partition(":")[0] in used
        }


async def check_once(config: Config, inventory: Inventory, driver: bool = True) -> CheckReport:
    """One pass with no history, also if the checks are off. NVML is read only with `driver`."""
    if not config.watch.interval:
        config = config.model_copy(update={"watch": Watch(ports=config.watch.ports)})
    checker = Checker(CheckMemory())
    await checker.check_sysfs(config, inventory)
    if driver:
        await checker.check_nvml(config, inventory)
        if checker.verdicts.unconfirmed:
            await checker.check_nvml(config, inventory)
    return checker.report()
