"""The Python API of `nccl-exporter bench`.

from nccl_exporter.bench.api import Benchmark, Launch, run

report = run(Benchmark("all-reduce", size="1MiB..64MiB"), Launch(nproc=2))
"""

import asyncio
import dataclasses
import os
import socket
from collections.abc import Callable
from typing import Any

from nccl_exporter import __version__
from nccl_exporter.bench.options import Benchmark, Launch
from nccl_exporter.bench.placement import Placement, place
from nccl_exporter.config.schema import DEFAULT_SIZE, Config
from nccl_exporter.config.trace import summarize
from nccl_exporter.errors import EXIT_USAGE, UsageError, UserError
from nccl_exporter.hardware.inventory import read_inventory
from nccl_exporter.model.hardware import Inventory
from nccl_exporter.sessions.environment import NO_PXN
from nccl_exporter.sessions.forkserver import Forkserver
from nccl_exporter.sessions.rendezvous import Rendezvous
from nccl_exporter.sessions.workers import Event, Worker, Workers

__all__ = ["Benchmark", "Launch", "Report", "UsageError", "UserError", "run", "run_async"]

Report = dict[str, Any]
Progress = Callable[[float, str], None]
_IMPORT_TIMEOUT = 300.0
#: The ranks know better what went wrong, so they get this long to say it first.
_GRACE = 3.0


def run(
    benchmark: Benchmark,
    launch: Launch | None = None,
    on_progress: Progress | None = None,
    on_output: Callable[[str], None] | None = None,
) -> Report | None:
    """Returns what `--format json` prints, or None in a process that does not have rank 0.

    `on_progress` gets the share that is done and a note such as the running rate. `on_output` gets
    the workers' output at the end. Raises UsageError for bad input, and UserError for a failure.
    """
    return asyncio.run(run_async(benchmark, launch, on_progress, on_output))


async def run_async(
    benchmark: Benchmark,
    launch: Launch | None = None,
    on_progress: Progress | None = None,
    on_output: Callable[[str], None] | None = None,
) -> Report | None:
    """`run`, for code that already has an event loop, as a notebook does."""
    launch = launch or Launch()
    inventory = Inventory("gloo")
    if launch.backend != "gloo":
        config = Config(backend=launch.backend, ranks_per_gpu=launch.ranks_per_gpu)
        inventory = await read_inventory(config)
    placement = place(launch, inventory, os.environ)
    _check_ranks(benchmark, placement)
    task = _task(benchmark, placement, launch.timeout)
    chosen = {k: v for k, v in os.environ.items() if k.startswith(("NCCL_", "GLOO_", "TORCH_"))}
    if benchmark.command in ("p2p", "matrix"):
        chosen = NO_PXN | chosen
    template = Forkserver({}, "nccl_exporter.bench.worker")
    supervisor = _Supervisor(template, placement, launch.timeout, on_progress, bool(on_output))
    try:
        with placement.rendezvous() as rendezvous:
            jobs = [job | task for job in placement.jobs(rendezvous, chosen)]
            await template.start(_IMPORT_TIMEOUT)
            await supervisor.run(jobs, rendezvous)
    finally:
        await template.close()
        if on_output:
            on_output(supervisor.workers.output())
    return supervisor.report


def _check_ranks(benchmark: Benchmark, placement: Placement) -> None:
    to_self = benchmark.command == "p2p" and benchmark.src == benchmark.dst
    if placement.size < 2 and benchmark.command != "host-copy" and not to_self:
        advice = "--ranks-per-gpu 2" if placement.backend == "nccl" else "--nproc 2"
        raise UsageError(
            f"{benchmark.command} needs at least two ranks, and there is one; use {advice}, or "
            "start more with a launcher. One rank can run host-copy, or p2p --src 0 --dst 0"
        )
    named = {"--root": benchmark.root}
    if benchmark.command == "p2p":
        named = {"--src": benchmark.src, "--dst": benchmark.dst}
    for name, rank in named.items():
        if rank is not None and rank >= placement.size:
            raise UsageError(f"{name} is {rank}, but the ranks are 0 to {placement.size - 1}")


def _task(benchmark: Benchmark, placement: Placement, timeout: float) -> dict[str, Any]:
    """What the workers are to do. All ranks must agree on `terms`."""
    default = 8 if benchmark.mode == "ping-pong" else DEFAULT_SIZE[placement.backend]
    summary = summarize(benchmark.trace) if benchmark.trace is not None else None
    terms = {
        "version": __version__,
        "backend": placement.backend,
        "world_size": placement.size,
        **dataclasses.asdict(benchmark),
        "size": benchmark.sizes(default),
        "trace": summary and f"{summary.steps} steps with digest {summary.digest}",
    }
    return {
        "terms": terms,
        "trace": benchmark.trace and os.fspath(benchmark.trace),
        "summary": summary,
        "timeout": timeout,
        "node": socket.gethostname(),
        "alone": not placement.master,
        "reuses_store": placement.store_exists,
        "prefix": f"nccl-exporter/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}",
    }


class _Supervisor:
    def __init__(
        self,
        template: Forkserver,
        placement: Placement,
        timeout: float,
        on_progress: Progress | None,
        verbose: bool,
    ) -> None:
        self.report: Report | None = None
        self.workers = Workers(template, self._receive, verbose)
        self._placement, self._timeout, self._on_progress = placement, timeout, on_progress
        self._now = asyncio.get_running_loop().time
        self._last_sign = 0.0

    async def run(self, jobs: list[dict[str, Any]], rendezvous: Rendezvous) -> None:
        try:
            for job in jobs:
                await self.workers.start(f"rank {job['rank']}", job, rendezvous.listener)
            # From here on the port closes when rank 0 dies, which tells the others at once.
            rendezvous.close()
            self._last_sign = self._now()
            in_time = await self.workers.watch(lambda: self._last_sign + self._timeout + _GRACE)
        finally:
            await self.workers.end()
        if not in_time:
            raise UserError(self._lateness(rendezvous))
        if culprit := self.workers.culprit():
            if not culprit.failure:
                raise UserError(culprit.death())
            usage = culprit.failure.get("status") == EXIT_USAGE
            raise (UsageError if usage else UserError)(culprit.failure["error"])

    def _lateness(self, rendezvous: Rendezvous) -> str:
        if stopped := [worker.name for worker in self.workers.all if worker.stopped]:
            return f"{', '.join(stopped)} was stopped by a signal"
        if self.workers.reached("started") and 0 not in self._placement.ranks:
            where = f"{self._placement.master}, port {rendezvous.port}"
            return f"rank 0 did not arrive at {where} within {self._timeout:g} s"
        return f"no progress for {self._timeout:g} s; a link may be down, or --timeout too short"

    def _receive(self, worker: Worker, event: Event) -> None:
        self._last_sign = self._now()
        if event["event"] == "report":
            self.report = event["report"]
        elif event["event"] == "progress" and worker.rank == 0 and self._on_progress:
            self._on_progress(event["share"], event["note"])
