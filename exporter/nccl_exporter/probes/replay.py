"""Replays a trace: each step is one all-reduce and then two exchanges among all ranks."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from nccl_exporter.config.trace import ROW_BYTES, Step, TraceSummary, read_steps, summarize
from nccl_exporter.model.readings import Measurement
from nccl_exporter.model.sessions import Probe
from nccl_exporter.probes import pattern
from nccl_exporter.probes.collectives import AllReduce, Collective
from nccl_exporter.probes.context import Context, Kind
from nccl_exporter.probes.rank import Rank
from nccl_exporter.probes.timing import WrongDataError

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


class Phase(NamedTuple):
    #: What one rank reduces, or sends.
    size: int
    #: The total of the slowest rank.
    seconds: float
    #: Each step's time on the rank that was slowest in it.
    steps: Distribution


def _exchange(rank: Rank, outbox: torch.Tensor, inbox: torch.Tensor) -> Any:
    parts = [0 if peer == rank.index else len(outbox) // (rank.size - 1) for peer in rank.everyone]
    return dist.all_to_all_single(inbox, outbox, parts, parts, async_op=True)


class Exchange(Collective):
    """An all-to-all in which no rank sends to itself."""

    in_parts = False
    second = "whole"

    def load(self) -> None:
        pattern.fill(self.whole, self._from(self.rank.index))
        self.other.zero_()

    def launch(self) -> Any:
        return _exchange(self.rank, self.whole, self.other)

    def intact(self) -> bool:
        me = self.rank.index
        peers = [peer for peer in self.rank.everyone if peer != me]
        return all(
            pattern.matches(part, self._from(peer), (me - (me > peer)) * len(part))
            for peer, part in zip(peers, self.other.view(len(peers), -1), strict=True)
        )


def _sizes(rank: Rank, step: Step) -> tuple[int, int]:
    """The bytes of the all-reduce, and those that one rank sends in one exchange."""
    peers = rank.size - 1
    return step.all_reduce * ROW_BYTES, step.average // peers * peers * ROW_BYTES


def footprint(rank: Rank, summary: TraceSummary) -> int:
    reduced, sent = _sizes(rank, summary.largest)
    return max(reduced, 2 * sent, ROW_BYTES)


def replay(
    rank: Rank,
    trace: str,
    summary: TraceSummary,
    on_progress: Callable[[int], None] = lambda _: None,
) -> list[Phase]:
    """Checks the data of each phase at its largest size, then times every step."""
    memory = rank.memory(footprint(rank, summary)).view(torch.float32)
    for kind, size in zip((AllReduce, Exchange), _sizes(rank, summary.largest), strict=True):
        if size:
            kind(rank, size).check()
    if rank.on_gpu:
        # NCCL connects anew for each algorithm, and chooses the algorithm by size.
        for size in (1 << power for power in range(8, 40, 2)):
            if size <= summary.largest.all_reduce * ROW_BYTES:
                AllReduce(rank, size).run(1)
    sizes, totals = [0, 0], [[0.0] * rank.size for _ in PHASES]
    distributions = [Distribution() for _ in PHASES]
    steps, done = read_steps(trace), 0
    while batch := [_sizes(rank, step) for step in islice(steps, _BATCH)]:
        laps = rank.share(_time_batch(rank, memory, batch))
        for phase in range(len(PHASES)):
            sizes[phase] += (1 + phase) * sum(step[phase] for step in batch)
            by_rank = [own[phase::2] for own in laps]
            totals[phase] = [t + sum(own) for t, own in zip(totals[phase], by_rank, strict=True)]
            for times in zip(*by_rank, strict=True):
                distributions[phase].add(max(times))
        done += len(batch)
        on_progress(done)
    return list(map(Phase, sizes, map(max, totals), distributions))


def _time_batch(rank: Rank, memory: torch.Tensor, batch: Sequence[tuple[int, int]]) -> list[float]:
    """The seconds of each step's two phases. One with no rows is left out, and takes none."""
    clock = rank.clock
    clock.begin(3 * len(batch))
    rank.line_up()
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


def run(context: Context, probe: Probe) -> Iterator[Measurement]:
    totals: Sequence[float | None]
    try:
        phases = replay(context.rank, probe.trace, summarize(probe.trace))
        totals = [phase.seconds for phase in phases]
    except WrongDataError:
        totals = [None] * len(PHASES)
    if context.speaks_for_node:
        for name, seconds in zip(PHASES, totals, strict=True):
            yield Measurement(
                context.series("replay", op=name, root=probe.name), seconds, probe.name
            )


KIND = Kind(run, lambda plan, probe: 1)
