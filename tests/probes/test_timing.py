"""How time is spent on a link. The links are simulated, so that a stall falls on a chosen run."""

from types import SimpleNamespace

import pytest

from nccl_exporter.probes.progress import Progress
from nccl_exporter.probes.timing import PILOT_SIZE, Operation, sweep

MIB = 1 << 20


class SimulatedLink:
    """`stalls` maps the number of a run to extra seconds."""

    def __init__(self, rate, latency=0.0, stalls=None, on_gpu=False):
        self.rate, self.latency, self.stalls = rate, latency, stalls or {}
        self.rank = SimpleNamespace(share=lambda value, members: [value], on_gpu=on_gpu)
        self.rank.progress = Progress()
        self.runs = []

    def sweep(self, size, allowance, duration=0.1):
        found = sweep(lambda size: Message(self, size), [size], duration, allowance)
        return {reading.size: reading for reading in found}


class Message(Operation):
    def __init__(self, link, size):
        super().__init__(link.rank, (0,), size)
        self.link = link

    def load(self):
        pass

    def intact(self):
        return True

    def run(self, count):
        link = self.link
        stall = link.stalls.get(len(link.runs), 0.0)
        link.runs.append(link.latency + count * self.size / link.rate + stall)
        return link.runs[-1]


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("stalled_run", range(9))
def test_one_stall_neither_grounds_a_fast_link_nor_lowers_its_reading(stalled_run, on_gpu):
    link = SimulatedLink(1e9, stalls={stalled_run: 0.9}, on_gpu=on_gpu)
    found = link.sweep(4 * MIB, allowance=0.5)
    assert not found[PILOT_SIZE].stands_in
    assert found[4 * MIB].rate == pytest.approx(1e9)


@pytest.mark.parametrize("slow_run", [0, 4])
def test_the_seconds_that_nccl_takes_to_connect_are_not_a_reading(slow_run):
    link = SimulatedLink(200e9, stalls={slow_run: 3.0}, on_gpu=True)
    found = link.sweep(64 * MIB, allowance=0.2, duration=0.02)
    assert found[64 * MIB].rate == pytest.approx(200e9)


def test_latency_in_the_pilot_does_not_ground_a_large_message():
    found = SimulatedLink(10e9, latency=0.005).sweep(1024 * MIB, allowance=0.5)
    assert not found[PILOT_SIZE].stands_in
    assert found[1024 * MIB].rate == pytest.approx(10e9, rel=0.05)


@pytest.mark.parametrize("rate", [10 ** (tenth / 4) for tenth in range(20, 44)])
def test_any_link_gets_a_true_number_in_bounded_time(rate):
    link = SimulatedLink(rate)
    found = link.sweep(4 * MIB, allowance=5.0)
    assert found[PILOT_SIZE].stands_in == (4 * MIB / rate > 5.0) == (4 * MIB not in found)
    assert [reading.rate for reading in found.values()] == pytest.approx([rate] * len(found))
    assert sum(link.runs) < 2 * 5.0
