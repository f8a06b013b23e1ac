"""Runs this node's part of one session, under its two deadlines."""

import asyncio
import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any

from nccl_exporter.model.hardware import Inventory
from nccl_exporter.model.problems import PROBLEMS
from nccl_exporter.model.readings import Link, Measurement, Path, Series
from nccl_exporter.model.sessions import BROKEN, Outcome, Plan, Result
from nccl_exporter.sessions.environment import make_job, pair_interface, session_settings
from nccl_exporter.sessions.forkserver import Forkserver, SessionError
from nccl_exporter.sessions.nccl_log import join_halves, whole_rails
from nccl_exporter.sessions.rendezvous import Rendezvous
from nccl_exporter.sessions.stalls import Stalls
from nccl_exporter.sessions.workers import Worker, WorkerEvent, Workers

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
    stopped and its value is the result.
    """
    session = _Session(forkserver, plan, node, inventory, on_measurement, verbose)
    running = asyncio.create_task(session.run(rendezvous, interfaces))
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


@dataclasses.dataclass
class _Session:
    forkserver: Forkserver
    plan: Plan
    node: str
    inventory: Inventory
    on_measurement: Callable[[Measurement], None] | None
    verbose: bool

    def __post_init__(self) -> None:
        self._workers = Workers(self.forkserver, self._receive, self.verbose)
        self._interfaces: dict[int, str] = {}
        self._measurements: list[Measurement] = []
        self._completions: list[str] = []
        self._stalls = Stalls()
        self._problem = ""
        self._now = asyncio.get_running_loop().time
        #: When the session started, when all ranks had arrived, were up and began to retest, when
        #: it ended, and when the workers were gone.
        self._times: dict[str, float] = {}

    async def run(self, rendezvous: Rendezvous, interfaces: Sequence[str]) -> tuple[Result, str]:
        try:
            jobs = self._jobs(rendezvous, interfaces)
            await self.forkserver.start(self.plan.init_timeout)
            self._times["started"] = self._now()
            for job in jobs:
                name = self.plan.ranks[job["rank"]].device
                await self._workers.start(name, job, rendezvous.listener)
        except (SessionError, OSError) as error:
            self._problem = getattr(error, "problem", "workers_fail")
            return "error", str(error)
        if not await self._workers.watch(self._deadline):
            return "timeout", self._lateness()
        if self._workers.culprit():
            return "error", ""
        if wrong := sum(m.value is None for m in self._measurements):
            return "corrupt", f"the data of {wrong} reading(s) arrived wrong"
        return "success", ""

    async def end(self, running: asyncio.Task[Any]) -> None:
        self._workers.stop()
        self._times["ended"] = self._now()
        await asyncio.wait([running])
        await self._workers.end()
        self._times["gone"] = self._now()

    def outcome(self, result: Result, error: str) -> Outcome:
        plan, workers, times = self.plan, self._workers, self._times
        started, ranks = times.get("started", times["gone"]), len(plan.devices_of(self.node))
        examined = workers.all if result in BROKEN else []
        causes = {cause for worker in examined for cause in (worker.cause, *worker.log.causes)}
        if plan.via == "nvlink" and "device" in causes and "network" not in causes:
            # The GPUs have just worked on their rails. This is how a foreign IMEX domain shows.
            causes.add("imex")
        problem = self._problem or next((name for name in PROBLEMS if name in causes), "")
        local = problem or any(worker.failed_locally or worker.suspended for worker in examined)
        suspect_links = result in BROKEN and "arrived" in times and not local
        # Until NCCL is up, its sockets only bootstrap, and may be on the wrong interface.
        by_sockets = "socket" in causes and (plan.backend == "gloo" or "up" in times)
        network_error = suspect_links and ("network" in causes or by_sockets)
        hung = network_error or (suspect_links and result == "timeout")
        return Outcome(
            result,
            tuple(self._measurements),
            tuple(p.name for p in plan.probes if self._completions.count(p.name) == ranks),
            self._paths(),
            suspect_links=suspect_links,
            network_error=network_error,
            failed_devices=tuple(w.name for w in examined if w.cause == "device" and not problem),
            stalled_devices=self._stalled() if suspect_links and plan.spans_nodes else (),
            small_messages_passed=hung and bool(self._stalls.awaiting_large),
            problem=problem,
            error=(workers.error() or error) if result == "error" else error,
            log=workers.output() if result in BROKEN or self.verbose else "",
            seconds=times["gone"] - started,
            init_seconds=times["up"] - started if "up" in times else None,
            channels=min((worker.log.channels_per_peer for worker in workers.all), default=0),
        )

    def _stalled(self) -> tuple[str, ...]:
        plan, stalled = self.plan, self._stalls.devices(self._times["ended"])
        # A gloo rank, or one that measures all pairs, also gets errors from other rails' peers.
        own_rail = plan.backend == "nccl" and not any(probe.all_pairs for probe in plan.probes)
        if own_rail and "up" in self._times:
            for worker in self._workers.all:
                if {"network", "socket"} & {worker.cause, *worker.log.causes}:
                    stalled.add(worker.name)
        return tuple(device for device in plan.devices_of(self.node) if device in stalled)

    def _jobs(self, rendezvous: Rendezvous, interfaces: Sequence[str]) -> list[dict[str, Any]]:
        plan, inventory, names = self.plan, self.inventory, self.plan.devices_of(self.node)
        known = {device.name: device for device in inventory.devices}
        if not names or not known.keys() >= set(names):
            raise SessionError(f"{self.node} lacks the devices of the plan: {', '.join(names)}", "")
        devices = [known[name] for name in names]
        env = inventory.nccl_env | os.environ | self.forkserver.env
        timeouts = 1 if plan.thresholds is None else 2
        lifetime = plan.init_timeout + timeouts * plan.timeout + _LAST_RESORT
        jobs = []
        for device in devices:
            rank, interface = plan.ranks.index((self.node, device.name)), "lo"
            host = [device] if plan.via == "nic" else devices
            if plan.spans_nodes:
                index = inventory.devices.index(device)
                given = interfaces[index % len(interfaces)] if interfaces else ""
                interface = pair_interface(inventory, device, given, env, rendezvous)
            self._interfaces[rank] = interface
            job = make_job(
                rank=rank,
                size=len(plan.ranks),
                backend=plan.backend,
                device=device,
                neighbours=host,
                rendezvous=rendezvous,
                interface=interface,
                chosen=session_settings(plan, host, inventory, self.forkserver.env),
            )
            jobs.append({**job, "plan": dataclasses.asdict(plan), "lifetime": lifetime})
        return jobs

    def _receive(self, worker: Worker, event: WorkerEvent) -> None:
        if event["event"] == "measurement":
            series, *rest = event["measurement"]
            measurement = Measurement(Series(*series), *rest)
            self._measurements.append(measurement)
            if self.on_measurement:
                self.on_measurement(measurement)
        elif event["event"] == "completed":
            self._completions.append(event["probe"])
        elif event["event"] in ("step", "first_large"):
            self._stalls.note(worker.name, event, self._now())
        elif event["event"] in ("arrived", "retesting"):
            self._times.setdefault(event["event"], self._now())
        elif event["event"] == "up" and self._workers.reached("up", "done"):
            self._times["up"] = self._now()

    def _deadline(self) -> float:
        plan, times = self.plan, self._times
        if "up" in times:
            return times.get("retesting", times["up"]) + plan.timeout
        deadline = times["started"] + plan.init_timeout
        if plan.backend == "gloo" and "arrived" in times:
            # gloo's init is only a few connections. If they hang, the link is cut.
            return min(deadline, times["arrived"] + plan.timeout)
        return deadline

    def _lateness(self) -> str:
        if stopped := [worker.name for worker in self._workers.all if worker.suspended]:
            return f"the worker on {', '.join(stopped)} was stopped by a signal"
        if "up" in self._times:
            return f"the probes did not finish within the timeout of {self.plan.timeout:g} s"
        waited = self._now() - self._times["started"]
        if "arrived" in self._times:
            return f"all ranks arrived, but their group was not up after {waited:.0f} s"
        return f"not all ranks arrived within {waited:.0f} s"

    def _paths(self) -> dict[Link, Path]:
        plan = self.plan
        links = {link for p in plan.probes for link in plan.links(p)}
        measured = {m.series.link for m in self._measurements if m.series.is_link}
        paths = {}
        for src, dst in sorted(links):
            link = plan.link(src, dst)
            if (path := self._path(src, dst)) != Path() or link in measured:
                paths[link] = path
        return paths

    def _path(self, src: int, dst: int) -> Path:
        if self.plan.backend == "gloo":
            return Path("socket", self._interfaces.get(src, ""), self._interfaces.get(dst, ""))
        logs = {worker.rank: worker.log.path(src, dst) for worker in self._workers.all}
        path = join_halves(logs.get(src), logs.get(dst))
        if path.transport != "efa":
            return path
        rails = [device.nics for device in self.inventory.devices]
        src_nic, dst_nic = (whole_rails(nic, rails) for nic in (path.src_nic, path.dst_nic))
        return path._replace(src_nic=src_nic, dst_nic=dst_nic)
