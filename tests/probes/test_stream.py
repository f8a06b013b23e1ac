"""A burn-in checks its data again, and leaves nothing in the store."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from nccl_exporter.probes import stream
from nccl_exporter.probes.bench_run import BenchRun
from nccl_exporter.probes.rank import Rank
from nccl_exporter.probes.timing import Operation, WrongDataError
from nccl_exporter.sessions.rendezvous import Rendezvous


class Wearing(Operation):
    """On rank 1, its data is wrong after `lasts` operations."""

    def __init__(self, rank, lasts):
        super().__init__(rank, rank.everyone, 8)
        self.lasts = lasts

    def load(self):
        pass

    def run(self, count):
        self.lasts -= count
        return count * 0.01 * (1 + self.rank.index)

    def intact(self):
        return self.rank.index == 0 or self.lasts > 0


@pytest.fixture
def ranks():
    with Rendezvous.listen("127.0.0.1") as meeting:
        job = {"size": 2, "backend": "gloo", "host": meeting.host, "port": meeting.port}
        first = Rank(job | {"rank": 0}, os.dup(meeting.listener.fileno()))
        yield first, Rank(job | {"rank": 1}, None)


def burn_in(ranks, lasts, **options):
    def run(rank):
        rank.deletes_keys = True
        given = {"count": None, "duration": None, "iterations": None, "warmup": 1} | options
        bench = BenchRun(rank, given, ["a", "b"], lambda *_: None)
        return list(stream.trials(bench, Wearing(rank, lasts)))

    with ThreadPoolExecutor() as threads:
        return list(threads.map(run, ranks))


def test_a_count_is_met_exactly_and_the_store_does_not_grow(ranks):
    first, second = burn_in(ranks, 10**9, count=10_007)
    assert first == second
    assert sum(count for count, _ in first) == 10_007
    assert first[-1][1] == pytest.approx([0.01, 0.02])
    assert ranks[0].store.num_keys() <= 3


def test_data_that_goes_wrong_ends_a_long_run_early(ranks, monkeypatch):
    monkeypatch.setattr(stream, "_CHECK_SECONDS", 0.05)
    with pytest.raises(WrongDataError, match="at rank 1"):
        burn_in(ranks, 100, duration=3600)


def test_the_data_is_checked_after_a_short_run(ranks):
    with pytest.raises(WrongDataError):
        burn_in(ranks, 100, count=100)
