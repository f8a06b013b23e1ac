"""The Python API of `nccl-exporter bench`.

from nccl_exporter.bench.api import Benchmark, Launch, run

report = run(Benchmark("all-reduce", size="1MiB..64MiB"), Launch(nproc=2))
"""

import asyncio
import contextlib
import dataclasses
import os
import socket
from collections.abc import Callable
from typing import Any

from nccl_exporter import __version__
from nccl_exporter.bench.options import COMMANDS, Benchmark, Launch
from nccl_exporter.bench.placement import Placement, inventory_for, place
from nccl_exporter.config.schema import DEFAULT_SIZE
from nccl_exporter.config.trace import summarize
from nccl_exporter.errors import EXIT_USAGE, UsageError, UserError
from nccl_exporter.sessions.environment import NO_PXN, over_nvlink
from nccl_exporter.sessions.forkserver import Forkserver
from nccl_exporter.sessions.workers import Worker, WorkerEvent, Workers

__all__ = ["Benchmark", "Launch", "Report", "UsageError", "UserError", "run", "run_async"]

Report = dict[str, Any]
OnProgress = Callable[[float, str], None]
_IMPORT_TIMEOUT = 300.0
#: The ranks know better what went wrong, so they get this long to say it first.
_GRACE = 3.0


def run(
    benchmark: Benchmark,
    launch: Launch | None = None,
    on_progress: OnProgress | None = None,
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
    on_progress: OnProgress | None = None,
    on_output: Callable[[str], None] | None = None,
) -> Report | None:
    """`run`, for code that already has an event loop, as a notebook does."""
    launch = launch or Launch()
    placement = place(launch, await inventory_for(launch), os.environ)
    _check_ranks(benchmark, placement)
    task = _task(benchmark, launch, placement)
    chosen = {k: v for k, v in os.environ.items() if k.startswith(("NCCL_", "GLOO_", "TORCH_"))}
    if COMMANDS[benchmark.command].measures_links:
        chosen = NO_PXN | chosen
    if benchmark.via != "auto":
        chosen |= over_nvlink(benchmark.via == "nvlink")
    report: Report | None = None
    last_event = 0.0

    def receive(worker: Worker, event: WorkerEvent) -> None:
        nonlocal report, last_event
        last_event = now()
        if event["event"] == "report":
            report = event["report"]
        elif event["event"] == "progress" and worker.rank == 0 and on_progress:
            on_progress(event["share"], event["note"])

    now = asyncio.get_running_loop().time
    forkserver = Forkserver({}, "nccl_exporter.bench.worker")
    workers = Workers(forkserver, receive, verbose=bool(on_output))
    async with contextlib.AsyncExitStack() as cleanup:
        if on_output:
            cleanup.callback(lambda: on_output(workers.output()))
        cleanup.push_async_callback(forkserver.close)
        cleanup.push_async_callback(workers.end)
        # Once rank 0 alone holds the port, its death closes it, which tells the others at once.
        with placement.rendezvous() as rendezvous:
            jobs = placement.jobs(rendezvous, chosen)
            await forkserver.start(_IMPORT_TIMEOUT)
            for job in jobs:
                await workers.start(f"rank {job['rank']}", job | task, rendezvous.listener)
        last_event = now()
        in_time = await workers.watch(lambda: last_event + launch.timeout + _GRACE)
    if not in_time:
        raise UserError(_why_late(workers, placement, launch.timeout))
    if culprit := workers.culprit():
        failure = culprit.failure or {"error": culprit.death()}
        raise (UsageError if failure.get("status") == EXIT_USAGE else UserError)(failure["error"])
    if (
        benchmark.via == "nvlink"
        and min(w.log.ranks_in_domain for w in workers.all) < placement.size
    ):
        raise UserError("--via nvlink: NCCL's log does not show all ranks in one NVLink domain")
    return report and report | {"via": benchmark.via}


def _check_ranks(benchmark: Benchmark, placement: Placement) -> None:
    kind = COMMANDS[benchmark.command]
    to_self = "src" in kind.flags and benchmark.src == benchmark.dst
    if placement.size < kind.min_ranks and not to_self:
        advice = "--ranks-per-gpu 2" if placement.backend == "nccl" else "--nproc 2"
        others = ", ".join(name for name, other in COMMANDS.items() if other.min_ranks == 1)
        raise UsageError(
            f"{benchmark.command} needs at least two ranks, and there is one; use {advice}, or "
            f"start more with a launcher. One rank can run {others}, or p2p --src 0 --dst 0"
        )
    for name in ("src", "dst") if "src" in kind.flags else ("root",):
        if (rank := getattr(benchmark, name) or 0) >= placement.size:
            raise UsageError(f"--{name} is {rank}, but the ranks are 0 to {placement.size - 1}")


def _task(benchmark: Benchmark, launch: Launch, placement: Placement) -> dict[str, Any]:
    """Returns the part of a job that every rank gets. All ranks must agree on `terms`."""
    default = 8 if benchmark.mode == "ping-pong" else DEFAULT_SIZE[placement.backend]
    trace = benchmark.trace and os.fspath(benchmark.trace)
    summary = summarize(trace) if trace is not None else None
    terms = {
        "version": __version__,
        "backend": placement.backend,
        # With --world-size alone, the nodes may differ in this.
        "ranks_each": None if launch.world_size else len(placement.ranks),
        "world_size": placement.size,
        **dataclasses.asdict(benchmark),
        "size": benchmark.sizes(default),
        "trace": summary and f"{summary.steps} steps with digest {summary.digest}",
    }
    kind = COMMANDS[benchmark.command].name
    return {
        "terms": terms,
        "options": terms | {"kind": kind, "trace": trace, "summary": summary},
        "timeout": launch.timeout,
        "named_devices": len(launch.devices) if not (launch.nproc or launch.ngpus) else 0,
        "node": socket.gethostname(),
        "alone": not placement.master,
        "reuses_store": placement.store_exists,
        "prefix": f"nccl-exporter/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}",
    }


def _why_late(workers: Workers, placement: Placement, timeout: float) -> str:
    if stopped := [worker.name for worker in workers.all if worker.suspended]:
        return f"{', '.join(stopped)} was stopped by a signal"
    if workers.reached("started") and 0 not in placement.ranks:
        where = f"{placement.master}, port {placement.port}"
        return f"rank 0 did not arrive at {where} within {timeout:g} s"
    return f"no progress for {timeout:g} s; a link may be down, or --timeout too short"
