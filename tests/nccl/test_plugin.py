"""What the plugin counts when real NCCL calls it."""

import time
from collections import Counter

from nccl_exporter.jobs import directory
from tests.plugin.support import plugin_env
from tests.plugin.torch_job import TorchJob
from tests.standin.lab import StandinLab
from tests.support.tools import wait_for

RANKS, SIZE = 4, 4 << 20


def communicators(counters):
    """The one communicator of each process, by rank, as it is from now on."""
    asked = time.time()

    def written():
        snapshots = directory.read(counters).snapshots
        fresh = [each.communicators for each in snapshots if each.written_at > asked]
        ended = [each for [each] in fresh if not each.operations_open]
        return len(ended) == RANKS and sorted(ended, key=lambda each: each.rank)

    return wait_for(written, "every rank's file")


def carried(ranks):
    """Bytes by (the rank whose NIC carried them, sender, receiver)."""
    links = ((each.rank, link) for each in ranks for link in each.links)
    return Counter({(rank, link.rank, link.peer): link.sent_bytes for rank, link in links})


def test_a_torch_jobs_launches_and_bytes_are_counted_on_the_nic_that_carried_them(tmp_path):
    counters = tmp_path / "counters"
    with (
        StandinLab(tmp_path, nodes=2, start=False) as lab,
        TorchJob(lab, plugin_env(counters) | {"NCCL_PROTO": "Simple"}) as job,
    ):
        job.run("all_reduce", SIZE, times=2)
        job.run("fork")
        counters.mkdir()
        ranks = communicators(counters)
        assert len({each.gpu for each in ranks} - {""}) == RANKS
        assert {(each.hash, each.ranks, each.nodes, each.collectives) for each in ranks} == {
            (ranks[0].hash, RANKS, 2, 2)
        }
        # A ring leaves each of the two nodes once, with 2 (n - 1) / n of each all-reduce.
        assert carried(ranks).total() == 2 * 2 * SIZE * 2 * (RANKS - 1) // RANKS

        job.run("all_to_all", SIZE)
        later = communicators(counters)
        # Under PXN, a send leaves through the NIC on its receiver's rail.
        assert carried(later) - carried(ranks) == {
            (sender - sender % 2 + receiver % 2, sender, receiver): SIZE // RANKS
            for sender in range(RANKS)
            for receiver in range(RANKS)
            if sender // 2 != receiver // 2
        }
        for each in later:
            own = [link for link in each.links if link.rank == each.rank]
            launched = {link.peer: (link.sends_launched, link.receives_launched) for link in own}
            assert launched == dict.fromkeys(range(RANKS), (1, 1))

        assert job.finish() == [0, 0]
    # A forked rank runs no exit handlers, so its file is the daemon's to remove.
    assert len(list(counters.iterdir())) == 2
    assert directory.read(counters) == directory.Contents()
    assert list(counters.iterdir()) == []
