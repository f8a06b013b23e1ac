"""Wires a node, its rounds and its peers together, and does what operators ask of them."""

import asyncio
from collections.abc import Sequence
from typing import Any

import structlog

from nccl_exporter.daemon.local_node import LocalNode
from nccl_exporter.daemon.node_jobs import NodeJobs
from nccl_exporter.daemon.peering import Peering
from nccl_exporter.daemon.round_runner import RoundResult, RoundRunner, round_answer
from nccl_exporter.daemon.schedule import Schedule
from nccl_exporter.daemon.settings import Settings, load_settings
from nccl_exporter.errors import UsageError, UserError
from nccl_exporter.fleet import job_printing
from nccl_exporter.jobs.watch import JobWatch
from nccl_exporter.model.status import Pause
from nccl_exporter.outputs import api, metrics
from nccl_exporter.outputs.kubernetes import NodeReporter
from nccl_exporter.peers.questions import Accept
from nccl_exporter.rounds.accepting import MAX_REASON, accept, undo
from nccl_exporter.rounds.round import run_round
from nccl_exporter.system.offload import Offload

_LOADING = 20.0
_NEED_RESTART = ("node", "state_dir")

log = structlog.get_logger()


class Daemon:
    """Its methods are what the web port calls. `service.serve` runs it."""

    def __init__(self, settings: Settings, config_file: str | None) -> None:
        self._config_file = config_file
        self.rounds = RoundRunner(self._run_round)
        self.node = LocalNode(settings, self.rounds.freed, self.rounds.check_retests)
        self._agent = self.node.agent
        watch = JobWatch(self._agent.jobs, self._agent.info)
        self.jobs = NodeJobs(self.node, watch)
        self.peering = Peering(
            self._agent,
            self.node.runtime,
            self.node.status,
            self.node.history,
            self.rounds.check_retests,
            self._accept_here,
            watch,
        )
        self.reporter = NodeReporter(settings.config.node, settings.config.kubernetes)
        self._changing = asyncio.Lock()
        self._pausing = asyncio.Lock()
        self._files = Offload(_LOADING)
        self.schedule: Schedule | None = None
        self._rendered = (-1, b"")

    @property
    def _settings(self) -> Settings:
        return self.node.runtime.settings

    async def _run_round(self) -> None:
        await self.refresh()
        await self.peering.discover()
        await run_round(self._agent, self.node.gate.requested)

    async def refresh(self) -> None:
        """Devices and the zone can change under a running daemon."""
        async with self._changing:
            await self.node.set_devices(self._settings)

    def replan(self) -> None:
        if self.schedule:
            self.schedule.plan(self._agent.config.schedule.interval)

    def metrics(self) -> bytes:
        if self._rendered[0] != self.node.revision:
            self._rendered = (self.node.revision, metrics.render(self.node.status()))
        return self._rendered[1]

    def ready(self) -> bool:
        return self.schedule is not None

    def tokens(self) -> Sequence[bytes]:
        return self._settings.tokens

    def config_text(self) -> str:
        return self._settings.text()

    def status(self) -> dict[str, Any]:
        return api.status(self.node.status())

    async def history(self, node: str) -> dict[str, Any]:
        return await self.peering.history(node)

    def sessions(self) -> list[dict[str, Any]]:
        return list(self.node.journal.sessions)

    async def matrix(self, cluster: bool) -> dict[str, Any]:
        return await self.peering.matrix(cluster)

    async def fleet(self, nodes: Sequence[str]) -> dict[str, Any]:
        return await self.peering.fleet(nodes)

    async def job(self, name: str) -> dict[str, Any]:
        return job_printing.as_json(await self.peering.job(name))

    async def probe(self, verbose: bool, operator: bool, repaired: bool) -> dict[str, Any]:
        began = self.node.clock.now()
        if repaired:
            self.node.repaired()
        # Even a routine round renews the retests that may spend the reserve.
        if not (operator or self._agent.budget.above_reserve(self.node.clock.now())):
            return round_answer(self.node, RoundResult(False, False, "paced"), began)
        self.node.journal.verbose += verbose
        try:
            result = await self.rounds.round_now(urgent=operator)
        finally:
            self.node.journal.verbose -= verbose
        return round_answer(self.node, result, began)

    async def reload(self) -> None:
        async with self._changing:
            before = self._settings.config
            try:
                settings = await self._load()
                for key in _NEED_RESTART:
                    if getattr(settings.config, key) != getattr(before, key):
                        raise UsageError(f"{self._config_file}: {key}: a change needs a restart")
                port = self.peering.bind(settings.config.peers)
            except UserError as error:
                log.error("reload failed, and the old config stays", cause=str(error))
                self.node.reloaded = False
                self.node.changed()
                raise
            config, self.node.reloaded = settings.config, True
            if config.kubernetes != before.kubernetes:
                self.reporter = NodeReporter(config.node, config.kubernetes)
            differs = await self.node.set_devices(settings)
            await self.peering.use(port)
            self.replan()
            if differs or config.peers.enabled != before.peers.enabled:
                self.rounds.round_soon()
            log.info("reloaded")

    async def _load(self) -> Settings:
        try:
            return await self._files.run(lambda: load_settings(self._config_file))
        except TimeoutError:
            what = f"{self._config_file}, or a file that it names,"
            raise UserError(f"{what} gives no answer in {_LOADING:g} s") from None

    async def pause(self, reason: str, seconds: float | None) -> str:
        """Like `resume` and `reset`, it returns a warning if the change could not be saved."""
        node = self.node
        if len(reason) > MAX_REASON or not reason.isprintable():
            raise UsageError(f"the reason must be one line of at most {MAX_REASON} characters")
        async with self._pausing:
            node.gate.paused = True
            node.pause = Pause(reason, seconds and node.clock.now() + seconds)
            node.changed()
            await node.runtime.release()
            # An inventory that is being read holds the driver too.
            async with self._changing:
                await node.checks.release_driver()
                await node.gate.watcher.suspend()
        warning = await node.save_or_warn()
        if stuck := node.runtime.forkserver.stuck():
            raise UserError(
                f"paused, but SIGKILL did not end process {stuck[0]}, which holds a GPU"
            )
        log.info("paused", note=reason, seconds=seconds)
        return warning

    async def resume(self) -> str:
        async with self._pausing:
            self._end_pause()
        return await self.node.save_or_warn()

    def resume_if_due(self) -> None:
        until = self.node.pause.until
        if until and until <= self.node.clock.now() and not self._pausing.locked():
            self._end_pause()

    def _end_pause(self) -> None:
        node = self.node
        if node.gate.paused:
            node.gate.paused, node.pause = False, Pause()
            node.gate.watcher.resume()
            node.checks.restart()
            node.changed(store=True)
            self.rounds.round_soon()
            log.info("resumed")

    async def accept(self, node: str, device: str, peer: str, reason: str, undo: bool) -> str:
        return await self.peering.accept(
            Accept(node or self._agent.node, device, peer, reason, undo)
        )

    async def _accept_here(self, request: Accept) -> str:
        act = undo if request.undo else accept
        part = act(self._agent, request.device, request.peer, request.reason).finding.part
        what = self._agent.node if part.component == "node" else f"{self._agent.node} {part}"
        event, done = "accepted", f"Accepted {what} as it is now. A further drop is a new finding."
        if request.undo:
            event, done = "acceptance undone", f"{what} is no longer accepted, and is judged "
            done += "like any other from its next reading."
        log.warning(event, part=str(part), note=request.reason)
        warning = await self.node.save_or_warn()
        self.rounds.round_soon()
        return f"{done} {warning}".strip()

    async def reset(self) -> tuple[int, str]:
        self.node.journal.equipment.changes.clear()
        async with self._changing:
            await self.node.checks.forget()
        count = self._agent.reset()
        log.info("baselines reset", forgotten=count)
        return count, await self.node.save_or_warn()
