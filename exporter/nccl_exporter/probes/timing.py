"""How any operation is checked, sized to a time budget, and timed."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import NamedTuple

import torch

from nccl_exporter.errors import UserError
from nccl_exporter.model.rates import rate_text
from nccl_exporter.probes import pattern
from nccl_exporter.probes.rank import Rank

PILOT_SIZE = 256 << 10
TRIALS = 5
#: Operations in one trial. More would only lengthen the head start that a GPU needs.
MAX_COUNT = 64
#: A pilot that took less than this may have met a stalled process and not a slow link.
_STALL = 1.0
#: Ranks can stop only between trials, and are killed after half a second. So a trial is short,
#: and a link that needs longer for one message of the default size gets a smaller one.
TRIAL_SECONDS, DEFAULT_MESSAGE_SECONDS = 0.1, 0.2


class WrongDataError(UserError):
    """Raised on every member, when the data arrived wrong on any."""

    def __init__(self, ranks: Sequence[int]) -> None:
        super().__init__(f"wrong data arrived at rank {', '.join(map(str, ranks))}")


class Operation(ABC):
    """Traffic of one size among some ranks. Every member makes the same calls in the same order."""

    dtype = torch.uint8
    #: The ranks' data is added up, so it must be small enough for an exact sum.
    summed = False

    def __init__(self, rank: Rank, members: tuple[int, ...], size: int) -> None:
        self.rank, self.members = rank, members
        #: S in nccl-tests' terms, after rounding to whole elements.
        self.size = size
        #: The seconds that one took last time.
        self.pace = 0.0

    @abstractmethod
    def load(self) -> None:
        """Puts the pattern at the source, and clears the destination."""

    @abstractmethod
    def run(self, count: int) -> float:
        """Runs `count` operations. Returns the seconds, or 0 on a rank that cannot know them."""

    @abstractmethod
    def intact(self) -> bool:
        """Whether this rank holds what it should, after `load` and one `run`."""

    def sent_by(self, source: int) -> torch.Tensor:
        return pattern.sent_by(self.rank, source, self.dtype, self.summed)

    def speed(self) -> str:
        """Describes the last trial, for a progress bar."""
        rate = self.size / self.pace
        return f"at {rate_text(rate)} ({rate * 8e-9:.4g} Gbit/s)"

    def trial(self, count: int) -> list[float]:
        """Returns the seconds per operation on each member that timed it."""
        times = self.rank.share(self.run(count) / count, self.members)
        self.pace = max(times)
        return [seconds for seconds in times if seconds]

    def check(self) -> float:
        """Warms up with one operation and checks its data. Returns the slowest rank's seconds."""
        self.load()
        self.rank.share(None, self.members)
        seconds = self.run(1)
        reports = self.rank.share([seconds, self.intact()], self.members)
        self.rank.progress.arrived()
        if wrong := [m for m, (_, intact) in zip(self.members, reports, strict=True) if not intact]:
            raise WrongDataError(wrong)
        self.pace = max(float(seconds) for seconds, _ in reports)
        return self.pace


def count_for(seconds: float, pace: float) -> int:
    return max(1, min(MAX_COUNT, int(min(seconds, TRIAL_SECONDS) / pace)))


def measure(
    operation: Operation, duration: float, allowance: float, expected: float = 0.0
) -> float:
    """Returns the seconds per operation, from about `duration` of traffic, within `allowance`.

    On a GPU it is the median trial. On the host it is the best, since there any wait for a CPU
    adds to a trial and nothing can take from one.
    """
    on_gpu = operation.rank.on_gpu
    first = operation.check()
    duration = min(duration, allowance / 2)
    # The first operation may also make connections or load code. On a slow link it is too costly
    # to throw away, so it counts if it took about as long as the pilot let us expect.
    times = [first] if max(duration, 0.1) < first < 1.5 * expected else []
    spent = sum(times)
    most = max(TRIALS, duration / TRIAL_SECONDS)
    while len(times) < most and not (spent >= duration and _settled(times, on_gpu)):
        quickest = min(first, *times) if times else 0.0
        # A stall may have used up the allowance; on a quick link, more trials outvote it.
        if quickest > allowance / 8 and spent + quickest > allowance:
            break
        count = count_for(duration / TRIALS, operation.pace)
        times.append(max(operation.trial(count)))
        spent += count * times[-1]
    return statistics.median_low(times) if on_gpu else min(times)


def _settled(times: Sequence[float], on_gpu: bool) -> bool:
    if on_gpu:
        return len(times) >= 3
    return sum(seconds <= 1.01 * min(times) for seconds in times) >= 2


class Throughput(NamedTuple):
    size: int
    #: Bytes a second, or None if the data arrived wrong.
    rate: float | None
    pilot: bool = False
    stands_in: bool = False


def sweep(
    make: Callable[[int], Operation],
    sizes: Sequence[int],
    duration: float,
    allowance: float,
    pilot_size: int = PILOT_SIZE,
    longest: float = inf,
) -> Iterator[Throughput]:
    """Measures each size of which one message fits in `allowance`, and in `longest` seconds.

    The pilot is yielded last.
    """
    pilot, rate, stands_in, longest = None, 0.0, False, min(longest, allowance)
    if max(sizes) > PILOT_SIZE:
        try:
            pilot = rate = _measure_pilot(make(pilot_size), max(sizes), allowance)
        except WrongDataError:
            yield from (Throughput(size, None) for size in sizes)
            return
    known = PILOT_SIZE
    for size in sorted(sizes):
        # A small transfer is mostly latency, so look closer before giving up on a large one.
        while size > known and size / rate > longest and 4 * known / rate < longest / 2:
            known = min(size, 4 * known)
            rate = max(rate, known / max(make(known).trial(1)))
        if size > PILOT_SIZE and size / rate > longest:
            stands_in = True
            break
        operation = make(size)
        try:
            seconds = measure(operation, duration, allowance, size / rate if rate else 0.0)
            yield Throughput(size, operation.size / seconds)
        except WrongDataError:
            yield Throughput(size, None)
        del operation
    if pilot:
        yield Throughput(pilot_size, pilot, pilot=True, stands_in=stands_in)


def _measure_pilot(operation: Operation, largest: int, allowance: float) -> float:
    """Returns the best rate of up to three small transfers."""
    first = operation.check()
    # NCCL connects on first use, which can take seconds.
    times = [max(operation.trial(1)) if operation.rank.on_gpu else first]
    while len(times) < 3:
        too_slow = min(times) * largest / operation.size > allowance
        if sum(times) > (max(_STALL, allowance / 2) if too_slow else allowance / 4):
            break
        times.append(max(operation.trial(1)))
    return operation.size / min(times)
