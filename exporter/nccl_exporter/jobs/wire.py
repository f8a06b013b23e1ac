"""Turns the counters of one GPU's sends into rates on the wire."""

from collections import deque
from math import log
from typing import NamedTuple, Self

from nccl_exporter.jobs.counters import Gpu, Link, Snapshot
from nccl_exporter.model.jobs import Sent
from nccl_exporter.peers.job_messages import Seat

#: A step's bytes count at its end and its time all along, so a rate needs several steps.
_FEWEST_STEPS = 8
#: Smaller steps are timed by the network's latency, and not by its bandwidth.
_SMALLEST_STEP = 32 << 10
#: The samples that make up the rate that people are shown.
_AVERAGED = 3
#: The share of a communicator's bytes that makes a receiver worth comparing with.
_MAIN_SHARE = 0.1


class Gain(NamedTuple):
    bytes: float = 0.0
    steps: float = 0.0
    seconds: float = 0.0

    def plus(self, other: Self) -> "Gain":
        return Gain(
            self.bytes + other.bytes, self.steps + other.steps, self.seconds + other.seconds
        )


def _gain(old: Link | Gpu, new: Link | Gpu) -> Gain:
    gains = new.sent_bytes - old.sent_bytes, new.steps - old.steps
    return Gain(*(max(0, each) for each in (*gains, new.wire_seconds - old.wire_seconds)))


class Sends:
    """What one process has sent through one GPU's NICs between two snapshots."""

    def __init__(self, gpu: str, before: Snapshot, after: Snapshot) -> None:
        old, new = (
            {(c.hash, k.rank, k.peer): k for c in s.communicators if c.gpu == gpu for k in c.links}
            for s in (before, after)
        )
        pairs = [(key, old.get(key, Link(0, 0)), link) for key, link in new.items()]
        self._links = [(Seat(key[0], key[2]), _gain(a, b)) for key, a, b in pairs if b.steps]
        first, last = (
            next((g for g in s.gpus if g.uuid == gpu), Gpu(gpu)) for s in (before, after)
        )
        self.total = _gain(first, last)
        self.complete = before.missed_events == after.missed_events
        # Links wait side by side, so the longest wait stands for them all.
        self._gpu = max([0.0, *(b.gpu_seconds - a.gpu_seconds for _, a, b in pairs)])
        self._receiver = max([0.0, *(b.receiver_seconds - a.receiver_seconds for _, a, b in pairs)])
        self.main_receivers = [
            Seat(communicator.hash, link.peer)
            for communicator in after.communicators
            if communicator.gpu == gpu and (sent := sum(k.sent_bytes for k in communicator.links))
            for link in communicator.links
            if link.sent_bytes >= _MAIN_SHARE * sent
        ]

    def sent(self, trusted: bool) -> Sent:
        wire = self.total.seconds if trusted else None
        return Sent(self.total.bytes, self._gpu, self._receiver, wire)

    def by_receiver(self) -> list[tuple[Seat, Gain]]:
        """Returns each link's gain, less the time that went to links which sent at the same time.

        No link comes out faster than it was by itself, or than the NIC was as a whole.
        """
        total, summed = self.total, sum(gain.seconds for _, gain in self._links)
        if not (total.bytes and summed):
            return self._links

        def own_seconds(gain: Gain) -> float:
            shares = gain.seconds / summed, gain.bytes / total.bytes
            return min(gain.seconds, total.seconds * max(shares))

        return [(seat, gain._replace(seconds=own_seconds(gain))) for seat, gain in self._links]


class WireRate:
    """One link's latest samples."""

    def __init__(self) -> None:
        self.samples = deque[Gain](maxlen=_AVERAGED)
        #: When the last sample was taken, and when anything was last sent.
        self.time = self.used = 0.0
        self._pending = Gain()

    def add(self, gain: Gain, now: float) -> None:
        self._pending = pending = self._pending.plus(gain)
        self.used = now
        if pending.steps >= _FEWEST_STEPS:
            self._pending = Gain()
            if pending.seconds and pending.bytes >= _SMALLEST_STEP * pending.steps:
                self.samples.append(pending)
                self.time = now

    @property
    def jitter(self) -> float:
        rates = [each.bytes / each.seconds for each in self.samples]
        return log(max(rates) / min(rates))

    @property
    def mean(self) -> float:
        return sum(each.bytes for each in self.samples) / sum(each.seconds for each in self.samples)
