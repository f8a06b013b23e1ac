"""Copies between pinned host memory and one GPU, which show a PCIe link that trained low."""

import contextlib
import os
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch

from nccl_exporter.hardware import pci
from nccl_exporter.model.readings import Measurement
from nccl_exporter.model.sessions import Plan, Probe
from nccl_exporter.probes import pattern
from nccl_exporter.probes.bench_run import BenchRun, Row, timed_row
from nccl_exporter.probes.context import Context
from nccl_exporter.probes.memory import require_host_memory
from nccl_exporter.probes.rank import Rank
from nccl_exporter.probes.timing import Operation, WrongDataError, measure

DIRECTIONS = ("host_to_device", "device_to_host")
#: Less than one worker takes. A container that is full of page cache still has room for it.
_ALWAYS_FITS = 1 << 30


def local_cpus(cpulist: str) -> set[int]:
    """Reads the kernel's notation, such as `0-23,48-71`."""
    spans = [span.split("-") for span in cpulist.strip().split(",") if span]
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


def cpus_near(pci_bus_id: str, sysfs: str = "/sys") -> set[int]:
    return local_cpus((pci.directory(sysfs, pci_bus_id) / "local_cpulist").read_text())


def host_footprint(rank: Rank, size: int) -> int:
    """Returns the bytes that a buffer takes; torch rounds pinned memory up to a power of two."""
    return 1 << (size - 1).bit_length() if rank.on_gpu else size


def pinned_memory(rank: Rank, size: int) -> torch.Tensor:
    """Returns host memory on the GPU's own NUMA node; on another, readings would vary."""
    if not rank.on_gpu:
        return torch.empty(size, dtype=torch.uint8)
    allowed = os.sched_getaffinity(0)
    with contextlib.suppress(OSError, ValueError):
        os.sched_setaffinity(0, cpus_near(rank.pci_bus_id) & allowed or allowed)
    try:
        return torch.empty(size, dtype=torch.uint8, pin_memory=True)
    finally:
        os.sched_setaffinity(0, allowed)


class HostCopy(Operation):
    def __init__(self, rank: Rank, host: torch.Tensor, direction: str, size: int) -> None:
        super().__init__(rank, (rank.index,), size)
        ends = host[:size], rank.memory(size)
        self.source, self.destination = ends if direction == DIRECTIONS[0] else ends[::-1]

    def load(self) -> None:
        pattern.fill(self.source, self.sent_by(self.rank.index))
        self.destination.zero_()

    def run(self, count: int) -> float:
        clock = self.rank.clock
        clock.begin(count, self.pace)
        clock.mark()
        for _ in range(count):
            self.destination.copy_(self.source, non_blocking=True)
        clock.mark()
        return clock.laps()[0]

    def intact(self) -> bool:
        return pattern.matches(self.destination, self.sent_by(self.rank.index))


def readings(context: Context, probe: Probe) -> Iterator[Measurement]:
    rank, largest = context.rank, max(probe.sizes)
    neighbours = len(context.plan.devices_of(context.place.node))
    if (needed := neighbours * host_footprint(rank, largest)) > _ALWAYS_FITS:
        require_host_memory(needed)
    # Every rank looks before any takes its part.
    rank.share(None)
    host = pinned_memory(rank, largest)
    # GPUs may share a PCIe switch, so they copy one at a time.
    for _ in rank.take_turns([(index,) for index in rank.everyone]):
        for direction, size in product(DIRECTIONS, probe.sizes):
            copy = HostCopy(rank, host, direction, size)
            try:
                rate = size / measure(copy, probe.duration, context.allowance)
            except WrongDataError:
                rate = None
            series = context.series("host_copy", context.place.device, size=size, op=direction)
            yield Measurement(series, rate, probe.name)


def turns(plan: Plan, probe: Probe) -> int:
    return len(DIRECTIONS) * len(plan.ranks)


def bench(run: BenchRun) -> dict[str, Any]:
    rank = run.rank
    host = pinned_memory(rank, max(run.options["size"]))

    def copy(turn: int, size: int) -> list[Row]:
        direction = DIRECTIONS[turn % 2]
        count, trials = run.time(HostCopy(rank, host, direction, size))
        row = timed_row(size, count, [seconds for (seconds,) in trials])
        row |= {"bandwidth_bytes_per_second": size / row["seconds"], "rank": rank.index}
        return [row | {"device": run.labels[rank.index], "direction": direction}]

    return {"results": run.sweep([(index,) for index in rank.everyone for _ in DIRECTIONS], copy)}


def footprint(run: BenchRun) -> tuple[int, int]:
    size = max(run.options["size"])
    return size, host_footprint(run.rank, size)
