"""One-way bandwidth and small-message latency between two ranks."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import permutations
from typing import Any

import torch
from torch.distributed import Work

from nccl_exporter.model.readings import Measurement, Series
from nccl_exporter.model.sessions import Plan, Probe
from nccl_exporter.probes import pattern, stream
from nccl_exporter.probes.bench_run import BenchRun, Row, timed_row
from nccl_exporter.probes.context import Context
from nccl_exporter.probes.rank import Rank
from nccl_exporter.probes.timing import TRIAL_SECONDS, Operation, WrongDataError

LATENCY_SIZE = 8
_ROUND_TRIPS = 16


class Transfer(Operation):
    """Messages from `src` to `dst`, and with `both_ways` as many back at the same time.

    The receiver times them, since a sender is done once its data is in a buffer. It starts its
    clock before it tells the sender to go, so a delay anywhere can only lower the reading.
    """

    def __init__(self, rank: Rank, src: int, dst: int, size: int, both_ways: bool = False) -> None:
        super().__init__(rank, (dst, src) if src != dst else (dst,), size)
        self.peer = src + dst - rank.index
        self.leads = rank.index == dst
        sends, receives = both_ways or rank.index == src, both_ways or rank.index == dst
        # NCCL copies more slowly to an address that is not aligned.
        stride = -(-size // 256) * 256 if sends and receives else 0
        memory = rank.memory(stride + size)
        self.sends = [(memory[:size], self.peer)] if sends else []
        self.receives = [(memory[stride:], self.peer)] if receives else []

    def load(self) -> None:
        for buffer, _ in self.sends:
            pattern.fill(buffer, self.sent_by(self.rank.index))
        for buffer, _ in self.receives:
            buffer.zero_()

    def intact(self) -> bool:
        return all(pattern.matches(buffer, self.sent_by(peer)) for buffer, peer in self.receives)

    def run(self, count: int) -> float:
        clock = self.rank.clock
        clock.begin(count, self.pace)
        untimed: list[Work] = []
        if self.peer == self.rank.index:
            timed = self._to_self(count)
        else:
            timed, untimed = self._lead(count) if self.leads else self._follow(count)
        clock.wait(timed)
        clock.mark()
        clock.wait(untimed)
        (seconds,) = clock.laps()
        return seconds if self.receives else 0.0

    def _lead(self, count: int) -> tuple[list[Work], list[Work]]:
        rank = self.rank
        ready = rank.post(receives=[(rank.token[:1], self.peer)])
        # gloo announces each receive to its sender, which should happen off the clock.
        receives = [] if rank.on_gpu else rank.post(receives=self.receives * count)
        rank.clock.wait(ready)
        rank.progress.sending(self.size, self.members)
        rank.clock.mark()
        go = rank.post(sends=[(rank.token[1:], self.peer)])
        if rank.on_gpu:
            return self._in_order(count), go
        return receives, go + rank.post(sends=self.sends * count)

    def _follow(self, count: int) -> tuple[list[Work], list[Work]]:
        rank = self.rank
        ready = rank.post(sends=[(rank.token[:1], self.peer)])
        rank.clock.wait(ready + rank.post(receives=[(rank.token[1:], self.peer)]))
        rank.progress.sending(self.size, self.members)
        rank.clock.mark()
        if rank.on_gpu:
            return self._in_order(count), []
        return rank.post(receives=self.receives * count), rank.post(sends=self.sends * count)

    def _to_self(self, count: int) -> list[Work]:
        self.rank.clock.mark()
        if self.rank.on_gpu:
            return self._in_order(count)
        # gloo has no connection to itself. NCCL's send to self is such a copy too.
        for _ in range(count):
            self.receives[0][0].copy_(self.sends[0][0])
        return []

    def _in_order(self, count: int) -> list[Work]:
        """Posts a batch for each message, as nccl-tests does; NCCL overlaps those of one batch."""
        return [work for _ in range(count) for work in self.rank.post(self.sends, self.receives)]


class PingPong(Transfer):
    """A message there and back. Its seconds are those of half a round trip."""

    def __init__(self, rank: Rank, src: int, dst: int, size: int) -> None:
        super().__init__(rank, src, dst, size, both_ways=True)

    def speed(self) -> str:
        return f"in {self.pace * 1e6:.1f} us"

    def run(self, count: int) -> float:
        trips = self._on_gpu(count) if self.rank.on_gpu else self._on_host(count)
        return count * trips / 2 if self.leads else 0.0

    def _on_gpu(self, count: int) -> float:
        rank, clock = self.rank, self.rank.clock
        clock.begin(2 * count + 2, self.pace)
        # The first trip lines the two up, and is not timed.
        for trips in (1, count):
            works = []
            for _ in range(trips):
                if self.leads:
                    works += rank.post(sends=self.sends) + rank.post(receives=self.receives)
                else:
                    works += rank.post(receives=self.receives) + rank.post(sends=self.sends)
            clock.wait(works)
            clock.mark()
        return clock.laps()[0] / count

    def _on_host(self, count: int) -> float:
        """Returns the quickest trip, as on a loaded CPU most include a wait for the scheduler."""
        rank, clock = self.rank, self.rank.clock
        # gloo announces each receive to its sender, which must not be part of the trip.
        receives = [rank.post(receives=self.receives) for _ in range(count + 1)]
        clock.begin(count)
        sends = []
        for receive in receives:
            if self.leads:
                sends += rank.post(sends=self.sends)
            clock.wait(receive)
            if not self.leads:
                sends += rank.post(sends=self.sends)
            clock.mark()
        clock.wait(sends)
        return min(clock.laps())


def connect(rank: Rank, links: Sequence[tuple[int, int]]) -> None:
    """Has NCCL set up all the links' connections at once; gloo did so at init."""
    peers = sorted({sum(link) - rank.index for link in links if rank.index in link})
    if rank.on_gpu and peers:
        inbox = torch.zeros(len(peers), 4, device=rank.device)
        receives = [(inbox[i, :2], peer) for i, peer in enumerate(peers)]
        with rank.progress.step("connect"):
            rank.clock.wait(rank.post([(rank.token, peer) for peer in peers], receives))
            torch.cuda.synchronize()


def _latency(rank: Rank, src: int, dst: int, allowance: float) -> float | None:
    ping = PingPong(rank, src, dst, LATENCY_SIZE)
    try:
        first = ping.check()
    except WrongDataError:
        return None
    trips = max(2, min(_ROUND_TRIPS, int(min(allowance / 8, TRIAL_SECONDS / 2) / first)))
    return max(ping.trial(trips))


def readings(context: Context, probe: Probe) -> Iterator[Measurement]:
    rank, plan = context.rank, context.plan
    links = plan.links(probe)
    connect(rank, links)
    for turn in rank.take_turns(links):
        src, dst = links[turn]
        with rank.progress.step("turn"):
            for measurement in _link_readings(context, probe, src, dst):
                # Each node hears of a link once: from its receiver, or else from its sender.
                if rank.index == dst or plan.spans_nodes:
                    yield measurement


def _link_readings(context: Context, probe: Probe, src: int, dst: int) -> Iterator[Measurement]:
    rank, plan = context.rank, context.plan
    series = Series("bandwidth", plan.backend, *plan.ranks[src], *plan.ranks[dst], via=plan.via)
    intact = True
    for measurement in context.sweep(probe, series, partial(Transfer, rank, src, dst)):
        intact &= measurement.value is not None
        yield measurement
    if (src, dst) not in context.pinged:
        context.pinged.add((src, dst))
        latency = _latency(rank, src, dst, context.allowance) if intact else None
        yield Measurement(series._replace(quantity="latency"), latency, probe.name)


def turns(plan: Plan, probe: Probe) -> int:
    return len(plan.links(probe))


def _bench_links(run: BenchRun) -> list[tuple[int, int]]:
    if run.options["command"] == "matrix":
        return list(permutations(run.rank.everyone, 2))
    return [(run.options["src"], run.options["dst"])]


def bench(run: BenchRun) -> dict[str, Any]:
    rank, links, mode = run.rank, _bench_links(run), run.options["mode"]
    make = PingPong if mode == "ping-pong" else partial(Transfer, both_ways=mode == "both-ways")
    connect(rank, [(src, dst) for src, dst in links if src != dst])

    def measure(turn: int, size: int) -> list[Row]:
        src, dst = links[turn]
        transfer = make(rank, src, dst, size)
        if stream.is_wanted(run):
            rows = _stream(run, transfer)
        else:
            count, trials = run.time(transfer)
            rows = [timed_row(size, count, times) for times in zip(*trials, strict=True)]
        return [
            row
            | {"bandwidth_bytes_per_second": size / row["seconds"], "src_rank": a, "dst_rank": b}
            | {"src_device": run.labels[a], "dst_device": run.labels[b]}
            for row, (a, b) in zip(rows, [(src, dst), (dst, src)], strict=False)
        ]

    return {"mode": mode, "results": run.sweep(links, measure)}


def _stream(run: BenchRun, transfer: Transfer) -> list[Row]:
    """Returns a row for each direction, with the mean over all the messages."""
    ways = stream.Tally(), stream.Tally()
    for count, times in stream.trials(run, transfer):
        for way, seconds in zip(ways, times, strict=False):
            way.add(count, seconds)
    return [way.row(transfer.size) for way in ways if way.messages]


def footprint(run: BenchRun) -> tuple[int, int]:
    ends = max(link.count(run.rank.index) for link in _bench_links(run))
    return max(run.options["size"]) * ends * (1 if run.options["mode"] == "one-way" else 2), 0
