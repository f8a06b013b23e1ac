"""What each bench command does on a rank, and the rows that it gives."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import permutations, product
from typing import Any

import torch

from nccl_exporter.config.trace import Step, TraceSummary
from nccl_exporter.config.units import format_size
from nccl_exporter.model.kinds import bus_factor
from nccl_exporter.probes import host_copy, p2p, replay
from nccl_exporter.probes.collectives import OPERATIONS
from nccl_exporter.probes.rank import Rank
from nccl_exporter.probes.timing import Operation, count_for

Row = dict[str, Any]
#: Each trial's seconds per operation on each rank that timed it.
Trials = list[list[float]]
_TRIAL_SECONDS = 0.05
_STREAM_SECONDS = 0.25


class Run:
    def __init__(
        self,
        rank: Rank,
        job: Mapping[str, Any],
        labels: Sequence[str],
        progress: Callable[[float, str], None],
    ) -> None:
        self._rank, self._job, self._labels, self._progress = rank, job, labels, progress
        self._terms: Mapping[str, Any] = job["terms"]
        self._command: str = self._terms["command"].replace("-", "_")
        self._sizes: list[int] = self._terms["size"]
        #: Which of how many measurements is under way.
        self._turn = (0, 1)

    def footprint(self) -> tuple[int, int]:
        """The bytes that this rank needs on its device, and beside that on the host."""
        rank, terms, size = self._rank, self._terms, max(self._sizes)
        if self._command in OPERATIONS:
            return OPERATIONS[self._command].footprint(rank, size), 0
        if self._command == "replay":
            return replay.footprint(rank, self._summary()), 0
        if self._command == "p2p":
            ends = [terms["src"], terms["dst"]].count(rank.index)
            return size * ends * (1 if terms["mode"] == "one-way" else 2), 0
        return size, host_copy.host_footprint(rank, size) if self._command == "host_copy" else 0

    def measure(self) -> dict[str, Any]:
        """The report's measured part, which is whole only on rank 0."""
        if self._command == "replay":
            return self._replay()
        if self._command in OPERATIONS:
            return {"dtype": self._terms["dtype"], "results": self._collective()}
        if self._command == "host_copy":
            return {"results": self._gather(self._host_copy())}
        return {"mode": self._terms["mode"], "results": self._gather(self._links())}

    def _gather(self, rows: list[tuple[int, Row]]) -> list[Row]:
        everyones = [row for theirs in self._rank.gather(rows) for row in theirs]
        return [row for _, row in sorted(everyones, key=lambda numbered: numbered[0])]

    def _collective(self) -> list[Row]:
        rank, terms = self._rank, self._terms
        roots: Sequence[int] = [0]
        if self._command == "broadcast":
            roots = rank.everyone if terms["root"] is None else [terms["root"]]
        rows = []
        for turn, (root, size) in enumerate(product(roots, self._sizes)):
            self._turn = turn, len(roots) * len(self._sizes)
            operation = OPERATIONS[self._command](rank, size, getattr(torch, terms["dtype"]), root)
            count, trials = self._time(operation)
            row = _row(operation.size, count, [max(times) for times in trials])
            by_rank = [statistics.median(times) for times in zip(*trials, strict=True)]
            rate = operation.size / row["seconds"]
            row |= {
                "algorithm_bandwidth_bytes_per_second": rate,
                "bus_bandwidth_bytes_per_second": rate * bus_factor(self._command, rank.size),
                "fastest_rank_seconds": min(by_rank),
                "slowest_rank_seconds": max(by_rank),
                "slowest_rank": by_rank.index(max(by_rank)),
            }
            rows.append(row | {"root": root} if self._command == "broadcast" else row)
            del operation
        return rows

    def _host_copy(self) -> list[tuple[int, Row]]:
        rank, rows = self._rank, []
        host = host_copy.pinned_memory(rank, max(self._sizes))
        for turn in rank.take_turns([(index,) for index in rank.everyone]):
            self._turn = turn, rank.size
            for direction, size in product(host_copy.DIRECTIONS, self._sizes):
                count, trials = self._time(host_copy.HostCopy(rank, host, direction, size))
                row = _row(size, count, [times[0] for times in trials])
                row |= {
                    "bandwidth_bytes_per_second": size / row["seconds"],
                    "rank": rank.index,
                    "device": self._labels[rank.index],
                    "direction": direction,
                }
                rows.append((turn, row))
        return rows

    def _links(self) -> list[tuple[int, Row]]:
        rank, terms = self._rank, self._terms
        links = [(terms["src"], terms["dst"])]
        if self._command == "matrix":
            links = list(permutations(rank.everyone, 2))
        p2p.connect(rank, [(src, dst) for src, dst in links if src != dst])
        rows = []
        for turn in rank.take_turns(links):
            src, dst = links[turn]
            for index, size in enumerate(self._sizes, turn * len(self._sizes)):
                self._turn = index, len(links) * len(self._sizes)
                measured = self._link(src, dst, size)
                rows += [(index, row) for row in measured if rank.index == dst]
        return rows

    def _link(self, src: int, dst: int, size: int) -> list[Row]:
        mode = self._terms["mode"]
        transfer = (
            p2p.PingPong(self._rank, src, dst, size)
            if mode == "ping-pong"
            else p2p.Transfer(self._rank, src, dst, size, both_ways=mode == "both-ways")
        )
        if self._terms["count"] or self._terms["duration"]:
            rows = self._stream(transfer)
        else:
            count, trials = self._time(transfer)
            rows = [_row(size, count, times) for times in zip(*trials, strict=True)]
        return [
            row
            | {"bandwidth_bytes_per_second": size / row["seconds"], "src_rank": a, "dst_rank": b}
            | {"src_device": self._labels[a], "dst_device": self._labels[b]}
            for row, (a, b) in zip(rows, [(src, dst), (dst, src)], strict=False)
        ]

    def _warm_up(self, operation: Operation) -> None:
        operation.check()
        self._tell(operation, 0.0, format_size(operation.size))
        for _ in range(self._terms["warmup"]):
            operation.trial(1)
            self._tell(operation, 0.0, format_size(operation.size))

    def _time(self, operation: Operation) -> tuple[int, Trials]:
        self._warm_up(operation)
        count = self._terms["iterations"] or count_for(_TRIAL_SECONDS, operation.pace)
        trials = []
        for done in range(1, self._terms["trials"] + 1):
            trials.append(operation.trial(count))
            self._tell(operation, done / self._terms["trials"], _rate_note(operation))
        return count, trials

    def _stream(self, transfer: Operation) -> list[Row]:
        """Runs for a count or a duration. The seconds are the mean over all the messages."""
        self._warm_up(transfer)
        wanted, duration = self._terms["count"], self._terms["duration"]
        began, sent, share = time.monotonic(), 0, 0.0
        totals, fastest, slowest = [0.0, 0.0], [float("inf")] * 2, [0.0, 0.0]
        while share < 1:
            count = count_for(min(_STREAM_SECONDS, duration or _STREAM_SECONDS), transfer.pace)
            count = min(count, wanted - sent) if wanted else count
            times = transfer.trial(count)
            sent += count
            for way, seconds in enumerate(times):
                totals[way] += count * seconds
                fastest[way], slowest[way] = min(fastest[way], seconds), max(slowest[way], seconds)
            share = sent / wanted if wanted else (time.monotonic() - began) / duration
            share = self._rank.share(share, transfer.members)[0]
            self._tell(transfer, min(share, 1.0), _rate_note(transfer))
        return [
            {"size_bytes": transfer.size, "seconds": total / sent, "messages": sent}
            | {"min_seconds": low, "max_seconds": high}
            for total, low, high in zip(totals, fastest, slowest, strict=True)
            if total
        ]

    def _replay(self) -> dict[str, Any]:
        summary = self._summary()

        def tell(done: int) -> None:
            if self._rank.index == 0:
                self._progress(done / summary.steps, f"step {done}")

        report: dict[str, Any] = {"steps": summary.steps}
        rows = []
        phases = replay.replay(self._rank, self._job["trace"], summary, tell)
        for name, phase in zip(replay.PHASES, phases, strict=True):
            report |= {f"{name}_bytes": phase.size, f"{name}_seconds": phase.seconds}
            rows.append(
                {"phase": name, "size_bytes": phase.size, "seconds": phase.seconds}
                | {f"step_p{p}_seconds": phase.steps.percentile(p) for p in (50, 90, 99, 100)}
            )
        return report | {"results": rows}

    def _summary(self) -> TraceSummary:
        steps, largest, digest = self._job["summary"]
        return TraceSummary(steps, Step(*largest), digest)

    def _tell(self, operation: Operation, share: float, note: str) -> None:
        if self._rank.index == operation.members[0]:
            turn, turns = self._turn
            self._progress((turn + share) / turns, note)


def _rate_note(operation: Operation) -> str:
    if isinstance(operation, p2p.PingPong):
        return f"{format_size(operation.size)} in {operation.pace * 1e6:.1f} us"
    rate = operation.size / operation.pace
    return f"{format_size(operation.size)} at {rate / 1e9:.3g} GB/s ({rate * 8e-9:.4g} Gbit/s)"


def _row(size: int, count: int, trials: Sequence[float]) -> Row:
    return {
        "size_bytes": size,
        "seconds": statistics.median(trials),
        "min_seconds": min(trials),
        "max_seconds": max(trials),
        "trials": len(trials),
        "iterations": count,
    }
