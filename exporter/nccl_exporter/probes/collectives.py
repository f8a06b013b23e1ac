"""The five collectives, with nccl-tests' definitions of size and bandwidth."""

import statistics
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from nccl_exporter.model.kinds import bus_factor
from nccl_exporter.model.readings import Measurement
from nccl_exporter.model.sessions import Plan, Probe
from nccl_exporter.probes import pattern, stream
from nccl_exporter.probes.bench_run import BenchRun, Row, timed_row
from nccl_exporter.probes.context import Context
from nccl_exporter.probes.rank import Rank
from nccl_exporter.probes.timing import Operation

# torch 2.13 renamed these two.
_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
_reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


class Collective(Operation):
    """Each subclass is the `Prober` of one kind.

    `whole` is the buffer of S bytes. `other` is the second one, unless it works in place.
    """

    #: Whether S is made of one part for each rank.
    in_parts = True
    #: The size of `other`: none, part or whole.
    second = "none"
    #: gloo works on a copy of the whole buffer.
    copied_by_gloo = False
    #: It runs from each rank in turn.
    rooted = False

    def __init__(
        self, rank: Rank, size: int, dtype: torch.dtype = torch.float32, root: int = 0
    ) -> None:
        parts = rank.size if self.in_parts else 1
        self.part = max(1, size // dtype.itemsize // parts)
        if self.in_parts and self.part * dtype.itemsize >= 16:
            # As in nccl-tests, each part starts on a 16-byte boundary.
            self.part -= self.part % (16 // dtype.itemsize)
        super().__init__(rank, rank.everyone, self.part * parts * dtype.itemsize)
        self.dtype, self.root = dtype, root
        extra = {"none": 0, "part": self.size // parts, "whole": self.size}[self.second]
        stride = -(-self.size // 256) * 256
        memory = rank.memory(stride + extra)
        self.whole = memory[: self.size].view(dtype)
        self.other = memory[stride:].view(dtype) if extra else self.whole

    @abstractmethod
    def launch(self) -> Any:
        """Starts one operation, and returns its work."""

    def run(self, count: int) -> float:
        clock = self.rank.clock
        clock.begin(count, self.pace)
        self.rank.device_barrier()
        self.rank.progress.sending(self.size, self.members)
        clock.mark()
        if self.rank.on_gpu:
            clock.wait([self.launch() for _ in range(count)])
        else:
            # gloo would run two at once on the same buffer.
            for _ in range(count):
                self.launch().wait()
        clock.mark()
        return clock.laps()[0]

    def load(self) -> None:
        if self.other is not self.whole:
            self.other.zero_()
        pattern.fill(self.whole, self.sent_by(self.rank.index))

    def _parts_match(self, buffer: torch.Tensor, offset: int) -> bool:
        parts = enumerate(buffer.view(self.rank.size, self.part))
        return all(pattern.matches(part, self.sent_by(source), offset) for source, part in parts)

    @classmethod
    def readings(cls, context: Context, probe: Probe) -> Iterator[Measurement]:
        rank, plan = context.rank, context.plan
        devices = ",".join(plan.devices_of(context.place.node))
        series = context.series("collective", op=probe.kind, ranks=rank.size, devices=devices)
        factor = bus_factor(probe.kind, rank.size)
        for root, place in enumerate(plan.ranks[: cls.turns(plan, probe)]):
            if cls.rooted:
                name = place.device if plan.scope == "node" else "/".join(place)
                series = series._replace(root=name)
            for measurement in context.sweep(probe, series, partial(cls, rank, root=root), factor):
                if context.is_first_on_node:
                    yield measurement

    @classmethod
    def turns(cls, plan: Plan, probe: Probe) -> int:
        return len(plan.ranks) if cls.rooted else 1

    @classmethod
    def bench(cls, run: BenchRun) -> dict[str, Any]:
        rank, dtype, root = run.rank, run.options["dtype"], run.options["root"]
        roots = rank.everyone if cls.rooted and root is None else [root or 0]
        factor = bus_factor(run.options["kind"], rank.size)

        def measure(turn: int, size: int) -> list[Row]:
            operation = cls(rank, size, getattr(torch, dtype), roots[turn])
            row, by_rank = (_burn_in if stream.is_wanted(run) else _time)(run, operation)
            rate = operation.size / row["seconds"]
            row |= {
                "algorithm_bandwidth_bytes_per_second": rate,
                "bus_bandwidth_bytes_per_second": rate * factor,
                "fastest_rank_seconds": min(by_rank),
                "slowest_rank_seconds": max(by_rank),
                "slowest_rank": by_rank.index(max(by_rank)),
            }
            return [row | {"root": roots[turn]} if cls.rooted else row]

        return {"dtype": dtype, "results": run.sweep([rank.everyone] * len(roots), measure)}

    @classmethod
    def footprint(cls, run: BenchRun) -> tuple[int, int]:
        rank, size = run.rank, max(run.options["size"])
        extra = {"none": 0, "part": size // rank.size, "whole": size}[cls.second]
        return size + extra + (size if cls.copied_by_gloo and not rank.on_gpu else 0), 0


def _time(run: BenchRun, operation: Collective) -> tuple[Row, list[float]]:
    """Returns the row of the median trial, and each rank's own median."""
    count, trials = run.time(operation)
    row = timed_row(operation.size, count, [max(times) for times in trials])
    return row, [statistics.median(times) for times in zip(*trials, strict=True)]


def _burn_in(run: BenchRun, operation: Collective) -> tuple[Row, list[float]]:
    """Returns the row of the mean over a stream, and each rank's own mean."""
    whole, totals = stream.Tally(), [0.0] * run.rank.size
    for count, times in stream.trials(run, operation):
        whole.add(count, max(times))
        totals = [total + count * seconds for total, seconds in zip(totals, times, strict=True)]
    return whole.row(operation.size), [total / whole.messages for total in totals]


class AllReduce(Collective):
    in_parts = False
    summed = True

    def launch(self) -> Any:
        return dist.all_reduce(self.whole, async_op=True)

    def intact(self) -> bool:
        return pattern.matches(self.whole, pattern.total(self.rank, self.dtype))


class Broadcast(Collective):
    in_parts = False
    rooted = True

    def load(self) -> None:
        if self.rank.index == self.root:
            pattern.fill(self.whole, self.sent_by(self.root))
        else:
            self.whole.zero_()

    def launch(self) -> Any:
        return dist.broadcast(self.whole, self.root, async_op=True)

    def intact(self) -> bool:
        return pattern.matches(self.whole, self.sent_by(self.root))


class AllGather(Collective):
    second = "part"
    copied_by_gloo = True

    def load(self) -> None:
        pattern.fill(self.other, self.sent_by(self.rank.index))
        self.whole.zero_()

    def launch(self) -> Any:
        return _all_gather(self.whole, self.other, async_op=True)

    def intact(self) -> bool:
        return self._parts_match(self.whole, 0)


class ReduceScatter(Collective):
    second = "part"
    copied_by_gloo = True
    summed = True

    def launch(self) -> Any:
        return _reduce_scatter(self.other, self.whole, async_op=True)

    def intact(self) -> bool:
        expected = pattern.total(self.rank, self.dtype)
        return pattern.matches(self.other, expected, self.rank.index * self.part)


class AllToAll(Collective):
    second = "whole"

    def launch(self) -> Any:
        return dist.all_to_all_single(self.other, self.whole, async_op=True)

    def intact(self) -> bool:
        return self._parts_match(self.other, self.rank.index * self.part)
