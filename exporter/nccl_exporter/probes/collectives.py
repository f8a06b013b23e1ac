"""The five collectives, with nccl-tests' definitions of size and bandwidth."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from nccl_exporter.model.kinds import bus_factor
from nccl_exporter.model.readings import Measurement
from nccl_exporter.model.sessions import Plan, Probe
from nccl_exporter.probes import pattern
from nccl_exporter.probes.context import Context, Kind
from nccl_exporter.probes.rank import Rank
from nccl_exporter.probes.timing import Operation

# torch 2.13 renamed these two.
_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
_reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


class Collective(Operation):
    """`whole` is the buffer of S bytes. `other` is the second one, unless it works in place."""

    #: Whether S is made of one part for each rank.
    in_parts = True
    #: The size of `other`: none, part or whole.
    second = "none"
    #: gloo works on a copy of the whole buffer.
    copied_by_gloo = False

    @classmethod
    def footprint(cls, rank: Rank, size: int) -> int:
        """About how many bytes a rank needs for it."""
        extra = {"none": 0, "part": size // rank.size, "whole": size}[cls.second]
        return size + extra + (size if cls.copied_by_gloo and not rank.on_gpu else 0)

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
        self.rank.line_up()
        clock.mark()
        if self.rank.on_gpu:
            clock.wait([self.launch() for _ in range(count)])
        else:
            # gloo would run two at once on the same buffer.
            for _ in range(count):
                self.launch().wait()
        clock.mark()
        return clock.laps()[0]

    def _from(self, source: int, summed: bool = False) -> torch.Tensor:
        return pattern.sent_by(self.rank, source, self.dtype, summed)

    def _parts_match(self, buffer: torch.Tensor, offset: int) -> bool:
        parts = enumerate(buffer.view(self.rank.size, self.part))
        return all(pattern.matches(part, self._from(source), offset) for source, part in parts)


class AllReduce(Collective):
    in_parts = False

    def load(self) -> None:
        pattern.fill(self.whole, self._from(self.rank.index, summed=True))

    def launch(self) -> Any:
        return dist.all_reduce(self.whole, async_op=True)

    def intact(self) -> bool:
        return pattern.matches(self.whole, pattern.total(self.rank, self.dtype))


class Broadcast(Collective):
    in_parts = False

    def load(self) -> None:
        if self.rank.index == self.root:
            pattern.fill(self.whole, self._from(self.root))
        else:
            self.whole.zero_()

    def launch(self) -> Any:
        return dist.broadcast(self.whole, self.root, async_op=True)

    def intact(self) -> bool:
        return pattern.matches(self.whole, self._from(self.root))


class AllGather(Collective):
    second = "part"
    copied_by_gloo = True

    def load(self) -> None:
        pattern.fill(self.other, self._from(self.rank.index))
        self.whole.zero_()

    def launch(self) -> Any:
        return _all_gather(self.whole, self.other, async_op=True)

    def intact(self) -> bool:
        return self._parts_match(self.whole, 0)


class ReduceScatter(Collective):
    second = "part"
    copied_by_gloo = True

    def load(self) -> None:
        pattern.fill(self.whole, self._from(self.rank.index, summed=True))
        self.other.zero_()

    def launch(self) -> Any:
        return _reduce_scatter(self.other, self.whole, async_op=True)

    def intact(self) -> bool:
        expected = pattern.total(self.rank, self.dtype)
        return pattern.matches(self.other, expected, self.rank.index * self.part)


class AllToAll(Collective):
    second = "whole"

    def load(self) -> None:
        pattern.fill(self.whole, self._from(self.rank.index))
        self.other.zero_()

    def launch(self) -> Any:
        return dist.all_to_all_single(self.other, self.whole, async_op=True)

    def intact(self) -> bool:
        return self._parts_match(self.other, self.rank.index * self.part)


OPERATIONS: dict[str, type[Collective]] = {
    "all_reduce": AllReduce,
    "broadcast": Broadcast,
    "all_gather": AllGather,
    "reduce_scatter": ReduceScatter,
    "all_to_all": AllToAll,
}


def run(context: Context, probe: Probe) -> Iterator[Measurement]:
    rank, plan = context.rank, context.plan
    devices = ",".join(place.device for place in plan.ranks if place.node == context.place.node)
    series = context.series("collective", op=probe.kind, ranks=rank.size, devices=devices)
    for root in range(turns(plan, probe)):
        if probe.kind == "broadcast":
            place = plan.ranks[root]
            series = series._replace(root=place.device if plan.scope == "node" else "/".join(place))
        make = partial(OPERATIONS[probe.kind], rank, root=root)
        for measurement in context.sweep(probe, series, make, bus_factor(probe.kind, rank.size)):
            if context.speaks_for_node:
                yield measurement


def turns(plan: Plan, probe: Probe) -> int:
    return len(plan.ranks) if probe.kind == "broadcast" else 1


KIND = Kind(run, turns)
