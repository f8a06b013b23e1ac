"""Makes passes over sysfs and NVML, and keeps the checks' results."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence

from nccl_exporter.checks.gpu_watch import GpuWatch
from nccl_exporter.checks.parts import UNKNOWN, Signal, WatchedGpu, WatchedPort
from nccl_exporter.checks.port_watch import PortChoice, PortWatch
from nccl_exporter.checks.reads import Reads
from nccl_exporter.checks.table import CHECKS, Source
from nccl_exporter.checks.verdicts import BOOT_INTERVALS, Key, Verdicts
from nccl_exporter.config.schema import Config, Watch
from nccl_exporter.hardware import pci
from nccl_exporter.model.checks import CheckMemory, CheckReport
from nccl_exporter.model.hardware import Inventory


class Checker:
    def __init__(self, memory: CheckMemory, now: Callable[[], float] = time.monotonic) -> None:
        self._now, self._reads = now, Reads()
        self._ran = False
        self._unknown_ports: tuple[str, ...] = ()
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
            self._unknown_ports,
            self._gpus.nvlink_domain,
        )

    def counters(self) -> dict[str, dict[str, int]]:
        """Returns the latest error counters of each port and GPU, by its name."""
        parts: list[WatchedPort | WatchedGpu] = [*self._ports.ports.values()]
        return {p.info.name: p.counters.values for p in [*parts, *self._gpus.gpus.values()]}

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
            virtual = pci.in_virtual_machine(config.health.sysfs)
            await self._gpus.read_sysfs(config.health.sysfs, inventory, virtual)
            choice, now = self._port_choice(config, inventory, used), self._now()
            unread = {}
            if await self._ports.read(choice, now, lent, bool(interval), virtual):
                self._unknown_ports = self._not_on_node(config.watch.ports if interval else ())
            else:
                unread = dict.fromkeys(self.verdicts.keys(lambda c: c.part == "port"), UNKNOWN)
            self._share_out_uplinks()
            signals = self._judge("sysfs") if interval else self._states_of(used)
            self.verdicts.update("sysfs", _after_boot(signals, interval) | unread, now, interval)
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
        self.verdicts.update("nvml", _after_boot(signals, interval), now, interval)
        return error

    def skip_nvml(self) -> None:
        """Makes the results that come from NVML unknown."""
        keys = self.verdicts.keys(lambda check: check.source == "nvml")
        self.verdicts.update("nvml", dict.fromkeys(keys, UNKNOWN), 0, 0)

    def _port_choice(
        self, config: Config, inventory: Inventory, used: Collection[str]
    ) -> PortChoice:
        listed = config.watch.ports if config.watch.interval else ()
        gpus = (gpu.info for gpu in self._gpus.gpus.values())
        return PortChoice(
            config.health.sysfs,
            {int(gpu.name.removeprefix("gpu")): gpu.pci_address for gpu in gpus},
            inventory.nccl_env,
            frozenset(listed or used),
            follow_nccl=not (listed or config.health.sockets_intended),
        )

    def _not_on_node(self, names: Sequence[str]) -> tuple[str, ...]:
        known = {name for port in self._ports.known for name in (port, port.partition(":")[0])}
        return tuple(name for name in names if name not in known)

    def _share_out_uplinks(self) -> None:
        """Gives each link between PCIe switches to the first card below it, so it is named once."""
        taken: set[str] = set()
        cards: list[WatchedGpu | WatchedPort] = [*self._gpus.gpus.values()]
        for card in [*cards, *self._ports.ports.values()]:
            card.own_uplinks = tuple(link for link in card.info.uplinks if link.slot not in taken)
            taken.update(link.slot for link in card.own_uplinks)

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


def _after_boot(signals: dict[Key, Signal | None], interval: float) -> dict[Key, Signal | None]:
    """Makes unknown what may be bad only because the machine is still starting."""
    if time.clock_gettime(time.CLOCK_BOOTTIME) >= BOOT_INTERVALS * interval:
        return signals
    starting = (key for key in signals if CHECKS[key[0]].transient or CHECKS[key[0]].slow_to_start)
    bad = (key for key in starting if (signals[key] or UNKNOWN).verdict == "bad")
    return signals | dict.fromkeys(bad, UNKNOWN)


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
