"""Runs an operation for a count or a duration, as a burn-in does."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from nccl_exporter.probes.bench_run import BenchRun, Row
from nccl_exporter.probes.timing import Operation, count_for

#: The ranks meet this often, to show progress and agree on the end. A meeting idles the links.
_MEET_SECONDS = 0.25
_CHECK_SECONDS = 10.0
_MOST_TRIALS = 256


@dataclass
class Tally:
    """Sums up trials in constant memory."""

    messages: int = 0
    total: float = 0.0
    fastest: float = float("inf")
    slowest: float = 0.0

    def add(self, count: int, seconds: float) -> None:
        self.messages += count
        self.total += count * seconds
        self.fastest, self.slowest = min(self.fastest, seconds), max(self.slowest, seconds)

    @property
    def mean(self) -> float:
        return self.total / self.messages

    def row(self, size: int) -> Row:
        row = {"size_bytes": size, "seconds": self.mean, "messages": self.messages}
        return row | {"min_seconds": self.fastest, "max_seconds": self.slowest}


def is_wanted(run: BenchRun) -> bool:
    return bool(run.options["count"] or run.options["duration"])


def trials(run: BenchRun, operation: Operation) -> Iterator[tuple[int, list[float]]]:
    """Yields each trial's operations, and the seconds for one on each member that timed it.

    The data is checked before the first trial, now and then, and after the last.
    """
    run.warm_up(operation)
    wanted, duration = run.options["count"], run.options["duration"]
    period = min(_MEET_SECONDS, duration or _MEET_SECONDS)
    began, sent, share, checked, planned = time.monotonic(), 0, 0.0, 0.0, 1
    while share < 1:
        count = run.options["iterations"] or count_for(period, operation.pace)
        due = min(planned * count, wanted - sent) if wanted else planned * count
        counts = [min(count, due - done) for done in range(0, due, count)]
        start = time.monotonic()
        own = [operation.run(count) / count for count in counts]
        now = time.monotonic()
        reports = run.rank.share([own, now - start, now - began], operation.members)
        for index, count in enumerate(counts):
            times = [theirs[index] for theirs, _, _ in reports if theirs[index]]
            operation.pace = max(times)
            yield count, times
        # All follow the first member's clock, so that they make the same calls.
        _, took, elapsed = reports[0]
        planned = max(1, min(int(planned * period / took), 2 * planned, _MOST_TRIALS))
        sent += due
        share = sent / wanted if wanted else elapsed / duration
        run.show(operation, min(share, 1.0))
        if share >= 1 or elapsed - checked >= _CHECK_SECONDS:
            checked = elapsed
            operation.check()
