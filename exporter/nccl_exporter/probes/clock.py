"""Clocks that time operations on the host and on a GPU."""

import time
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch.distributed import Work

#: At least a GPU's clock rate, so that a hold errs on the long side.
_CYCLES_PER_SECOND = 2e9
#: The launches that line ranks up, ahead of the timed ones.
_PREAMBLE = 3


class HostClock:
    """Times gloo's operations, which have ended when `wait` returns."""

    def __init__(self) -> None:
        self._marks: list[float] = []

    def begin(self, launches: int, pace: float = 0.0) -> None:
        """Starts a batch of `launches` operations, each expected to take `pace` seconds."""
        self._marks.clear()

    def mark(self) -> None:
        self._marks.append(time.perf_counter())

    def wait(self, works: Sequence[Work]) -> None:
        """Makes later marks and operations wait for these."""
        for work in works:
            work.wait()

    def laps(self) -> list[float]:
        """Ends the batch, and returns the seconds from each mark to the next."""
        return [end - start for start, end in pairwise(self._marks)]


class CudaClock(HostClock):
    """Marks are CUDA events, and the GPU is held back until Python is well ahead of it.

    Python takes longer to launch a transfer than NVLink takes to carry it. With a head start the
    GPU never runs out of queued work, so the launches do not show in the time.
    """

    def __init__(self) -> None:
        self._events: list[torch.cuda.Event] = []
        self._launch_seconds = 150e-6
        self._launches = 1
        self._began = 0.0

    def begin(self, launches: int, pace: float = 0.0) -> None:
        self._events.clear()
        self._launches = launches + _PREAMBLE
        launch = 2 * self._launch_seconds
        head_start = _PREAMBLE * launch + launches * max(0.0, launch - pace)
        torch.cuda._sleep(int(head_start * _CYCLES_PER_SECOND))  # type: ignore[no-untyped-call]
        self._began = time.perf_counter()

    def mark(self) -> None:
        event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        event.record()
        self._events.append(event)

    def wait(self, works: Sequence[Work]) -> None:
        # One stream runs them in order, and waiting for each would only delay the next mark.
        super().wait(works[-1:])

    def laps(self) -> list[float]:
        # A first launch also makes connections, which says nothing about later ones.
        spent = min((time.perf_counter() - self._began) / self._launches, 500e-6)
        self._launch_seconds = max(spent, 0.7 * self._launch_seconds)
        torch.cuda.synchronize()
        return [start.elapsed_time(end) / 1000 for start, end in pairwise(self._events)]
