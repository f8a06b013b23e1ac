"""Runs this node's part of one session, under its two deadlines."""

import asyncio
import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any

from nccl_exporter.model.hardware import Device, Inventory
from nccl_exporter.model.readings import Link, Measurement, Path, Series
from nccl_exporter.model.sessions import BROKEN, Outcome, Plan, Result
from nccl_exporter.sessions.environment import NO_PXN, make_job, shares_gpu
from nccl_exporter.sessions.forkserver import Forkserver, SessionError
from nccl_exporter.sessions.nccl_log import join_halves
from nccl_exporter.sessions.rendezvous import Rendezvous
from nccl_exporter.sessions.workers import Event, Worker, Workers

#: This long after both deadlines a worker ends itself, in case the daemon is stopped or frozen.
_LAST_RESORT = 5.0


async def run_session(
    forkserver: Forkserver,
    plan: Plan,
    node: str,
    inventory: Inventory,
    rendezvous: Rendezvous,
    *,
    interfaces: Sequence[str] = (),
    abort: asyncio.Future[Result] | None = None,
    on_measurement: Callable[[Measurement], None] | None = None,
    verbose: bool = False,
) -> Outcome:
    """Runs `node`'s ranks of the plan. When this returns or is cancelled, the workers are gone.

    A worker's fault is an outcome, never an exception. If `abort` resolves, the workers are
    killed at once and its value is the result.
    """
    session = _Session(forkserver, plan, node, on_measurement, verbose)
    running = asyncio.create_task(session.run(inventory, rendezvous, interfaces))
    endings: list[asyncio.Future[Any]] = [running] if abort is None else [running, abort]
    try:
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
    finally:
        running.cancel()
        await _despite_cancellation(asyncio.create_task(session.end(running)))
    if not running.cancelled():
        return session.outcome(*running.result())
    assert abort is not None
    result = "preempted" if abort.cancelled() else abort.result()
    return session.outcome(result, "" if result == "preempted" else "the session was called off")


async def _despite_cancellation(task: asyncio.Task[None]) -> None:
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    task.result()
    if cancellation:
        raise cancellation


class _Session:
    def __init__(
        self,
        forkserver: Forkserver,
        plan: Plan,
        node: str,
        on_measurement: Callable[[Measurement], None] | None,
        verbose: bool,
    ) -> None:
        self._forkserver, self._plan, self._node = forkserver, plan, node
        self._on_measurement, self._verbose = on_measurement, verbose
        self._workers = Workers(forkserver, self._receive, verbose)
        self._ranks = [rank for rank, place in enumerate(plan.ranks) if place.node == node]
        self._interfaces: dict[int, str] = {}
        self._measurements: list[Measurement] = []
        self._completions: list[str] = []
        self._now = asyncio.get_running_loop().time
        #: When the session started, when all ranks had arrived, were up, and were gone.
        self._times: dict[str, float] = {}

    async def run(
        self, inventory: Inventory, rendezvous: Rendezvous, interfaces: Sequence[str]
    ) -> tuple[Result, str]:
        try:
            jobs = self._jobs(inventory, rendezvous, interfaces)
            await self._forkserver.start(self._plan.init_timeout)
            self._times["started"] = self._now()
            for job in jobs:
                name = self._plan.ranks[job["rank"]].device
                await self._workers.start(name, job, rendezvous.listener)
        except (SessionError, OSError) as error:
            return "error", str(error)
        if not await self._workers.watch(self._deadline):
            return "timeout", self._lateness()
        if self._workers.culprit():
            return "error", ""
        if wrong := sum(m.value is None for m in self._measurements):
            return "corrupt", f"the data of {wrong} reading(s) arrived wrong"
        return "success", ""

    async def end(self, running: asyncio.Task[Any]) -> None:
        self._forkserver.kill_workers()
        await asyncio.wait([running])
        await self._workers.end()
        self._times["gone"] = self._now()

    def outcome(self, result: Result, error: str) -> Outcome:
        plan, workers, times = self._plan, self._workers, self._times
        started = times.get("started", times["gone"])
        failed = result in BROKEN
        ailing = any(w.died or w.stopped or (w.failure and w.failure["local"]) for w in workers.all)
        return Outcome(
            result,
            tuple(self._measurements),
            tuple(
                probe.name
                for probe in plan.probes
                if self._completions.count(probe.name) == len(self._ranks)
            ),
            self._paths(),
            suspect_links=failed and "arrived" in times and not ailing,
            error=(workers.problem() or error) if result == "error" else error,
            log=workers.output() if failed or self._verbose else "",
            seconds=times["gone"] - started,
            init_seconds=times["up"] - started if "up" in times else None,
        )

    def _jobs(
        self, inventory: Inventory, rendezvous: Rendezvous, interfaces: Sequence[str]
    ) -> list[dict[str, Any]]:
        plan = self._plan
        known = {device.name: device for device in inventory.devices}
        names = [plan.ranks[rank].device for rank in self._ranks]
        if not names or not known.keys() >= set(names):
            raise SessionError(f"{self._node} lacks the devices of the plan: {', '.join(names)}")
        devices = [known[name] for name in names]
        jobs = []
        for rank, device in zip(self._ranks, devices, strict=True):
            index = inventory.devices.index(device)
            given = interfaces[index % len(interfaces)] if interfaces else ""
            self._interfaces[rank] = self._interface(device, given, rendezvous)
            chosen = {**NO_PXN, **self._forkserver.env}
            if given or plan.backend == "gloo":
                chosen.pop(f"{plan.backend.upper()}_SOCKET_IFNAME", None)
            job = make_job(
                rank=rank,
                size=len(plan.ranks),
                backend=plan.backend,
                device=device,
                neighbours=devices,
                rendezvous=rendezvous,
                interface=self._interfaces[rank],
                chosen=chosen,
            )
            lifetime = plan.init_timeout + plan.timeout + _LAST_RESORT
            jobs.append({**job, "plan": dataclasses.asdict(plan), "lifetime": lifetime})
        return jobs

    def _interface(self, device: Device, given: str, rendezvous: Rendezvous) -> str:
        if self._plan.scope == "node":
            return "lo"
        variable = f"{self._plan.backend.upper()}_SOCKET_IFNAME"
        configured = self._forkserver.env.get(variable) or os.environ.get(variable)
        if self._plan.backend == "gloo":
            return given or configured or rendezvous.interface()
        return given or (rendezvous.interface() if shares_gpu(device) and not configured else "")

    def _receive(self, worker: Worker, event: Event) -> None:
        if event["event"] == "measurement":
            series, *rest = event["measurement"]
            measurement = Measurement(Series(*series), *rest)
            self._measurements.append(measurement)
            if self._on_measurement:
                self._on_measurement(measurement)
        elif event["event"] == "completed":
            self._completions.append(event["probe"])
        elif event["event"] == "arrived":
            self._times.setdefault("arrived", self._now())
        elif event["event"] == "up" and self._workers.reached("up", "done"):
            self._times["up"] = self._now()

    def _deadline(self) -> float:
        plan, times = self._plan, self._times
        if "up" in times:
            return times["up"] + plan.timeout
        deadline = times["started"] + plan.init_timeout
        if plan.backend == "gloo" and "arrived" in times:
            # gloo's init is only a few connections. If they hang, the link is cut.
            return min(deadline, times["arrived"] + plan.timeout)
        return deadline

    def _lateness(self) -> str:
        if stopped := [worker.name for worker in self._workers.all if worker.stopped]:
            return f"the worker on {', '.join(stopped)} was stopped by a signal"
        if "up" in self._times:
            return f"the probes did not finish within the timeout of {self._plan.timeout:g} s"
        waited = self._now() - self._times["started"]
        if "arrived" in self._times:
            return f"all ranks arrived, but their group was not up after {waited:.0f} s"
        return f"not all ranks arrived within {waited:.0f} s"

    def _paths(self) -> dict[Link, Path]:
        plan = self._plan
        links = {link for p in plan.probes if p.kind == "p2p" for link in plan.links(p)}
        measured = {m.series.link for m in self._measurements if m.series.is_link}
        paths = {}
        for src, dst in sorted(links):
            link = Link(*plan.ranks[src], *plan.ranks[dst], plan.backend)
            if (path := self._path(src, dst)) != Path() or link in measured:
                paths[link] = path
        return paths

    def _path(self, src: int, dst: int) -> Path:
        if self._plan.backend == "gloo":
            return Path("socket", self._interfaces.get(src, ""), self._interfaces.get(dst, ""))
        logs = {worker.rank: worker.log for worker in self._workers.all}
        return join_halves(
            *(logs[end].path(src, dst) if end in logs else None for end in (src, dst))
        )
