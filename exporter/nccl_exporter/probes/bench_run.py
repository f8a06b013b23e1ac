"""What a probe kind is given under `bench`: the options, and ways to time an operation."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nccl_exporter.config.units import format_size
from nccl_exporter.probes.rank import Rank
from nccl_exporter.probes.timing import Operation, count_for

Row = dict[str, Any]
_TRIAL_SECONDS = 0.05


@dataclass
class BenchRun:
    rank: Rank
    #: The fields of `Benchmark`, with a list of bytes as `size` and a trace's `summary`.
    options: Mapping[str, Any]
    #: The name of each rank's device.
    labels: Sequence[str]
    #: Takes the share of the run that is done, and a note.
    progress: Callable[[float, str], None]
    #: Which measurement is under way, and how many there are.
    _position: tuple[int, int] = (0, 1)

    def sweep(
        self, teams: Sequence[Sequence[int]], measure: Callable[[int, int], list[Row]]
    ) -> list[Row]:
        """Has one team after another call `measure(turn, size)`. Returns all rows on rank 0."""
        rank, sizes, own = self.rank, self.options["size"], []
        for turn in rank.take_turns(teams):
            for index, size in enumerate(sizes, turn * len(sizes)):
                self._position = index, len(teams) * len(sizes)
                rows = measure(turn, size)
                if rank.index == teams[turn][0]:
                    own.append((index, rows))
        numbered = dict(pair for theirs in rank.gather(own) for pair in theirs)
        return [row for index in sorted(numbered) for row in numbered[index]]

    def warm_up(self, operation: Operation) -> None:
        operation.check()
        self.show(operation, 0.0)
        for _ in range(self.options["warmup"]):
            operation.trial(1)
            self.show(operation, 0.0)

    def time(self, operation: Operation) -> tuple[int, list[list[float]]]:
        """Returns the operations in a trial, and what `Operation.trial` gave for each trial."""
        self.warm_up(operation)
        count = self.options["iterations"] or count_for(_TRIAL_SECONDS, operation.pace)
        trials = []
        for done in range(1, self.options["trials"] + 1):
            trials.append(operation.trial(count))
            self.show(operation, done / self.options["trials"])
        return count, trials

    def show(self, operation: Operation, share: float) -> None:
        """Reports that `share` of the present measurement is done."""
        if self.rank.index == operation.members[0]:
            index, count = self._position
            note = format_size(operation.size) + (f" {operation.speed()}" if share else "")
            self.progress((index + share) / count, note)


def timed_row(size: int, count: int, trials: Sequence[float]) -> Row:
    return {
        "size_bytes": size,
        "seconds": statistics.median(trials),
        "min_seconds": min(trials),
        "max_seconds": max(trials),
        "trials": len(trials),
        "iterations": count,
    }
