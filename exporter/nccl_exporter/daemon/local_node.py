"""One node's agent in its real surroundings, with its state kept on disk."""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import structlog

from nccl_exporter.daemon.clock import Clock
from nccl_exporter.daemon.gate import Gate
from nccl_exporter.daemon.journal import Journal
from nccl_exporter.daemon.node_checks import NodeChecks
from nccl_exporter.daemon.part_log import PartLog, describe_parts
from nccl_exporter.daemon.runtime import LocalRuntime
from nccl_exporter.daemon.settings import Settings
from nccl_exporter.hardware.inventory import read_inventory
from nccl_exporter.hardware.zone import Zone, ZoneReader
from nccl_exporter.model.checks import CheckMemory
from nccl_exporter.model.hardware import Inventory
from nccl_exporter.model.history import PartRecord
from nccl_exporter.model.status import DaemonStatus, NodeStatus, Pause
from nccl_exporter.outputs import api
from nccl_exporter.outputs.findings import published
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.pruning import drop_unmeasurable
from nccl_exporter.rounds.status import node_status
from nccl_exporter.state.file import StateFile
from nccl_exporter.state.schema import StoredChecks, StoredState
from nccl_exporter.state.translation import (
    load_inventory,
    load_part_records,
    restore,
    store,
    store_equipment,
)
from nccl_exporter.system.offload import Offload

#: A change to one of these ends the session under way, whose results would no longer fit.
_SESSION_KEYS = ("env", "busy", "probes", "interfaces")
_DISK_WAIT = 5.0
#: Seconds between two tries to save, while that fails.
_SAVE_AGAIN = 2.0

log = structlog.get_logger()


class LocalNode:
    def __init__(
        self,
        settings: Settings,
        on_free: Callable[[], None] = lambda: None,
        on_checked: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_checked` follows each pass of the checks that changed a result."""
        config = settings.config
        self.state = StateFile(config.state_dir, config.node)
        stored = self.state.load() or StoredState(time.time(), time.time())
        #: Goes up whenever something that is published may have changed.
        self.revision = 0
        self._unsaved = asyncio.Event()
        self._disk = Offload(_DISK_WAIT)
        self._document = self._taken = b""
        self.clock = Clock(stored.steady, stored.wall)
        self.journal = Journal(config.node, self.clock, stored.equipment)
        self._zones = ZoneReader(config.node, Zone(*stored.zone, stored.above_zone))
        self.gate = Gate(self.changed, on_free)
        self.gate.paused, self.pause = stored.paused, Pause(*stored.pause)
        known = Inventory("gloo" if config.backend == "gloo" else "nccl")
        if stored.paused and stored.inventory:
            known = load_inventory(stored.inventory)
        self.part_log = PartLog(load_part_records(stored), stored.steady * bool(stored.history))
        self._on_checked = on_checked
        memory = CheckMemory(**vars(stored.checks))
        self.checks = NodeChecks(memory, self.gate, self._used_ports, self._checked)
        self.runtime = LocalRuntime(
            settings, known, self.clock, self.gate, self.journal, self.checks, self.changed
        )
        self.agent = Agent(self.runtime, config, known, random.Random())
        restore(self.agent, stored)
        self._has_devices = False
        #: Whether the last reload worked.
        self.reloaded = True

    async def set_devices(self, settings: Settings) -> bool:
        """Puts settings and devices into use. Says whether what a session measures has changed."""
        zone = await self._zones.read(settings.given_zone, settings.config.kubernetes.zone_label)
        settings = settings.in_zone(zone.switches)
        runtime, config = self.runtime, settings.config
        before, known = runtime.settings.config, runtime.inventory
        # While paused, nothing may open the driver.
        inventory = known if self.gate.paused else await read_inventory(config)
        differs = not self._has_devices or inventory != known
        differs |= any(getattr(config, key) != getattr(before, key) for key in _SESSION_KEYS)
        differs |= self.gate.checks_only != (config.schedule.budget == 0)
        self.gate.checks_only = config.schedule.budget == 0
        runtime.forkserver.env = dict(config.env)
        if differs:
            await runtime.release()
        runtime.settings, runtime.inventory = settings, inventory
        self.checks.configure(config, inventory)
        self.agent.configure(config, inventory, settings.digests(inventory))
        if differs:
            await self.gate.watch(config.busy, inventory)
            self._describe(inventory)
        self._has_devices = True
        drop_unmeasurable(self.agent)
        self.expire()
        await self.checks.read_sysfs()
        if differs or config.watch != before.watch:
            self.checks.restart()
        self.agent.update_findings()
        return differs

    def _used_ports(self) -> set[str]:
        paths = self.agent.diagnosis.paths.usual.values()
        return {nic for path in paths for nic in path.nic.replace(",", "+").split("+")}

    def _checked(self, store: bool) -> None:
        self.agent.update_findings()
        self.changed(store)
        self._on_checked()

    def _describe(self, inventory: Inventory) -> None:
        if inventory.problem:
            log.error("no usable device", backend=inventory.backend, cause=inventory.problem)
        facts = {d.name: f"{d.model} {d.uuid}".strip() for d in inventory.devices if d.uuid}
        count = str(len(inventory.devices) or "")
        self.journal.note_equipment({**facts, "devices": count, "driver": inventory.driver_version})

    def changed(self, store: bool = False) -> None:
        self.revision += 1
        self.part_log.note(self.agent.published.history.events, self.parts)
        if self.journal.findings(self.agent.findings) or store:
            self._unsaved.set()

    def parts(self) -> list[PartRecord]:
        checks = self.checks
        return describe_parts(
            checks.report, checks.counters(), self.agent.inventory, self.clock.now()
        )

    def expire(self) -> None:
        if self.agent.results.expire(self.clock.now() - self.agent.config.schedule.stale_after):
            self.changed()

    async def keep_saving(self) -> None:
        while True:
            await self._unsaved.wait()
            await self.save()
            if self.state.problem:
                await asyncio.sleep(_SAVE_AGAIN)

    async def save(self) -> None:
        self._unsaved.clear()
        head = StoredState(self.clock.now(), time.time(), self.gate.paused, self.journal.equipment)
        head.checks = StoredChecks(**vars(self.checks.memory))
        head.zone, head.above_zone = self._zones.zone[:2], self._zones.zone.above
        head.pause = self.pause
        store_equipment(head, self.agent.inventory, self.part_log.records)
        self._document = store(self.agent, head)
        try:
            await self._disk.run(self._write)
        except TimeoutError:
            self.state.report(f"the disk gives no answer in {self._disk.seconds:g} s")
            if self._document is not self._taken:
                self._unsaved.set()
        else:
            if self.state.problem and self.state.writable:
                self._unsaved.set()
        self.revision += 1

    async def save_or_warn(self) -> str:
        """Saves what an operator has changed. Returns a warning if a restart would lose it."""
        await self.save()
        if not self.state.problem:
            return ""
        later = " It is saved as soon as that works." * self.state.writable
        return f"This will not survive a restart; the state file: {self.state.problem}.{later}"

    def _write(self) -> None:
        """Whichever of several waiting calls comes last, it takes the newest document."""
        self._taken = self._document
        self.state.save(self._taken)

    def repaired(self) -> None:
        """Sets aside the evidence so far, so that good readings and checks end any finding."""
        self.agent.diagnosis.repaired()
        self.checks.set_aside()
        self.agent.update_findings()

    def stuck(self) -> int:
        return len(self.runtime.forkserver.stuck()) + len(self.gate.watcher.stuck())

    def status(self) -> NodeStatus:
        facts = self.journal.equipment.facts
        daemon = DaemonStatus(
            clock_offset=self.clock.offset,
            zone_source=self._zones.zone.source if self.agent.config.leaf else "",
            torch_version=facts.get("torch", ""),
            nccl_version=facts.get("NCCL", ""),
            busy=self.gate.busy,
            busy_reason=self.gate.watcher.current.reason,
            paused=self.gate.paused,
            pause=self.pause,
            probing=self.runtime.probing,
            stuck=self.stuck(),
            state_problem=self.state.problem,
            reloaded=self.reloaded,
            changes=tuple(self.journal.recent_changes()),
        )
        findings = tuple(published(each, self.clock.offset) for each in self.agent.findings)
        status, tenancy = node_status(self.agent, daemon), self.gate.watcher.current
        unread = {"busy_source": tenancy.detail} if tenancy.reason == "source_error" else {}
        return replace(status, findings=findings, problems={**status.problems, **unread})

    def history(self) -> dict[str, Any]:
        return api.history(self.status(), self.parts(), self.part_log.records)

    async def close(self) -> None:
        await self.runtime.release()
        await self.gate.close()
        await self.save()
