"""Replays a trace: each step is one all-reduce and then two exchanges among all ranks."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import torch
import torch.distributed as dist

from nccl_exporter.config.trace import ROW_BYTES, read_steps, summarize
from nccl_exporter.model.readings import Measurement
from nccl_exporter.model.sessions import Plan, Probe
from nccl_exporter.probes import pattern
from nccl_exporter.probes.bench_run import BenchRun, Row
from nccl_exporter.probes.collectives import AllReduce, Collective
from nccl_exporter.probes.context import Context
from nccl_exporter.probes.rank import Rank
from nccl_exporter.probes.timing import TRIAL_SECONDS, WrongDataError, count_for

PHASES = ("all_reduce", "exchange")
_BATCH = 32
_BIN_RATIO = 1.005


class Distribution:
    """Percentiles to within 0.25 %, in memory that does not grow with the trace."""

    def __init__(self) -> None:
        self._bins: Counter[float] = Counter()

    def add(self, seconds: float) -> None:
        self._bins[_BIN_RATIO ** round(math.log(seconds, _BIN_RATIO)) if seconds > 0 else 0.0] += 1

    def percentile(self, percent: float) -> float:
        remaining = self._bins.total() * percent / 100
        for seconds, count in sorted(self._bins.items()):
            remaining -= count
            if remaining <= 0:
                return seconds
        return 0.0


def _exchange(rank: Rank, outbox: torch.Tensor, inbox: torch.Tensor) -> Any:
    parts = [0 if peer == rank.index else len(outbox) // (rank.size - 1) for peer in rank.everyone]
    return dist.all_to_all_single(inbox, outbox, parts, parts, async_op=True)


class Exchange(Collective):
    """An all-to-all in which no rank sends to itself."""

    in_parts = False
    second = "whole"

    def launch(self) -> Any:
        return _exchange(self.rank, self.whole, self.other)

    def intact(self) -> bool:
        me = self.rank.index
        peers = [peer for peer in self.rank.everyone if peer != me]
        return all(
            pattern.matches(part, self.sent_by(peer), (me - (me > peer)) * len(part))
            for peer, part in zip(peers, self.other.view(len(peers), -1), strict=True)
        )


def _sizes(rank: Rank, step: Sequence[int]) -> tuple[int, int]:
    """Returns the bytes of a step's all-reduce, and those that one rank sends in one exchange."""
    (average, all_reduce), peers = step, rank.size - 1
    return all_reduce * ROW_BYTES, average // peers * peers * ROW_BYTES


def _buffer_size(rank: Rank, largest: Sequence[int]) -> int:
    reduced, sent = _sizes(rank, largest)
    return max(reduced, 2 * sent, ROW_BYTES)


def _replay(
    rank: Rank, trace: str, largest: Sequence[int], on_step: Callable[[int], None] = lambda _: None
) -> list[Row]:
    """Checks the data of each phase at its largest size, then times every step.

    Returns a row for each phase, with the bytes that one rank reduces or sends, the total time of
    the slowest rank, and percentiles of each step's time on the rank that was slowest in it.
    """
    memory = rank.memory(_buffer_size(rank, largest)).view(torch.float32)
    reduced, sent = _sizes(rank, largest)
    for operation, size in ((AllReduce, reduced), (Exchange, sent)):
        if size:
            operation(rank, size).check()
    if rank.on_gpu:
        # NCCL connects anew for each algorithm, and chooses the algorithm by size.
        for size in (1 << power for power in range(8, 40, 2) if 1 << power <= reduced):
            AllReduce(rank, size).trial(1)
    sizes, totals = [0, 0], [[0.0] * rank.size for _ in PHASES]
    distributions = [Distribution() for _ in PHASES]
    steps, done, count = read_steps(trace), 0, 1
    while batch := [_sizes(rank, step) for step in islice(steps, count)]:
        laps = rank.share(_time_batch(rank, memory, batch))
        pace = max(map(sum, laps)) / len(batch)
        count = min(_BATCH, count_for(TRIAL_SECONDS, pace)) if pace else count
        for phase in range(len(PHASES)):
            sizes[phase] += (1 + phase) * sum(step[phase] for step in batch)
            by_rank = [own[phase::2] for own in laps]
            totals[phase] = [t + sum(own) for t, own in zip(totals[phase], by_rank, strict=True)]
            for times in zip(*by_rank, strict=True):
                distributions[phase].add(max(times))
        done += len(batch)
        on_step(done)
    return [
        {"phase": name, "size_bytes": sizes[phase], "seconds": max(totals[phase])}
        | {f"step_p{p}_seconds": distributions[phase].percentile(p) for p in (50, 90, 99, 100)}
        for phase, name in enumerate(PHASES)
    ]


def _time_batch(rank: Rank, memory: torch.Tensor, batch: Sequence[tuple[int, int]]) -> list[float]:
    """Returns the seconds of each step's two phases. One with no rows is not run, and gets 0."""
    clock = rank.clock
    clock.begin(3 * len(batch))
    rank.device_barrier()
    clock.mark()
    for reduced, sent in batch:
        if reduced:
            dist.all_reduce(memory[: reduced // 4])
        clock.mark()
        for _ in range(2 if sent else 0):
            _exchange(rank, memory[: sent // 4], memory[sent // 4 : sent // 2]).wait()
        clock.mark()
    sizes = [size for step in batch for size in step]
    return [lap if size else 0.0 for lap, size in zip(clock.laps(), sizes, strict=True)]


def readings(context: Context, probe: Probe) -> Iterator[Measurement]:
    try:
        rows = _replay(context.rank, probe.trace, summarize(probe.trace).largest)
    except WrongDataError:
        rows = [{"phase": name, "seconds": None} for name in PHASES]
    if context.is_first_on_node:
        for row in rows:
            series = context.series("replay", op=row["phase"], root=probe.name)
            yield Measurement(series, row["seconds"], probe.name)


def turns(plan: Plan, probe: Probe) -> int:
    return 1


def bench(run: BenchRun) -> dict[str, Any]:
    steps, largest, _ = run.options["summary"]

    def show(done: int) -> None:
        if run.rank.index == 0:
            run.progress(done / steps, f"step {done}")

    rows, report = _replay(run.rank, run.options["trace"], largest, show), {"steps": steps}
    for row in rows:
        name = row["phase"]
        report |= {f"{name}_bytes": row["size_bytes"], f"{name}_seconds": row["seconds"]}
    return report | {"results": rows}


def footprint(run: BenchRun) -> tuple[int, int]:
    return _buffer_size(run.rank, run.options["summary"][1]), 0
