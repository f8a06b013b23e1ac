"""Whose job a GPU is, how long that is kept, and what a job's word may and may not do."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from nccl_exporter.fleet.job_report import assemble
from nccl_exporter.hardware.slurm import Allocation, allocation_of
from nccl_exporter.jobs import file_format
from nccl_exporter.jobs.counters import Communicator, Gpu, Link, Snapshot
from nccl_exporter.jobs.holders import holders, job_of
from nccl_exporter.jobs.records import KEPT_SECONDS, MOST_JOBS, JobRecords
from nccl_exporter.model.hardware import Device
from nccl_exporter.model.jobs import Holder, Job, Suspect
from nccl_exporter.peers.job_messages import RankReport
from nccl_exporter.peers.questions import JobAnswer
from nccl_exporter.rounds.retests import next_retest, run_retests
from nccl_exporter.tenancy.claims import Claim
from tests.plugin.support import encode
from tests.simulation.cluster import Cluster
from tests.simulation.faults import Fault
from tests.simulation.job_traffic import Fleet
from tests.support.nvml import uuid

GPUS = [Device(f"gpu{index}", uuid(index)) for index in range(4)]
SLOW = Suspect("node-1", "gpu3", "slow_link", 7, 0.0, "It is slow.")
DETAILS = """JobId=7 JobName=train
   ReqNodeList=(null) ExcNodeList=gpu-9
   NodeList=gpu-[1-3]
   JOB_GRES=gpu:h100:7
     Nodes=gpu-[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:h100:3(IDX:0,2-3),nic:1(IDX:1)
     Nodes=gpu-3 CPU_IDs=2-3 Mem=0 GRES=gpu:1(IDX:1)
"""


def slurm(*jobs):
    return [Claim("slurm", "", job=job) for job in jobs]


def test_slurm_says_which_gpus_a_job_has_on_this_node():
    assert allocation_of("gpu-2.example", DETAILS) == ("gpu-[1-3]", (0, 2, 3))
    assert allocation_of("gpu-3", DETAILS).gpus == (1,)
    assert allocation_of("gpu-4", DETAILS).gpus is None


@pytest.mark.parametrize(
    ("allocations", "users", "held"),
    [
        ({"1": (0, 1), "2": ()}, [], {"1": "01", "2": ""}),
        ({"1": (0,), "2": (1,)}, [("1", "gpu2"), ("2", "gpu3")], {"1": "2", "2": "3"}),
        ({"1": None, "2": None}, [("1", "gpu2")], {"1": "2", "2": "013"}),
        ({}, [], {"1": "", "2": ""}),
    ],
    ids=["handed out", "numbered in another order", "not handed out", "Slurm is silent"],
)
def test_a_slurm_job_holds(allocations, users, held):
    given = {job: Allocation("", gpus) for job, gpus in allocations.items()}
    found = holders(slurm("1", "2"), given, users, GPUS)
    assert {each.job: "".join(name[-1] for name in each.devices) for each in found} == held


def test_a_scheduler_counts_over_what_a_process_says_of_itself():
    process = Snapshot("a", slurm_job_id="7", hostname="b")
    pods = [
        Claim("kubelet", "", uuid(gpu), pod) for gpu, pod in ((0, "x/a"), (1, "x/a"), (1, "x/b"))
    ]
    assert [job_of(process, uuid(gpu), pods) for gpu in (0, 1)] == ["x/a", "x/b"]
    assert [job_of(process, "", slurm(*jobs)) for jobs in ("", "67", "6")] == ["7", "7", ""]
    assert job_of(replace(process, slurm_job_id='7"} 1'), "", ()) == ""


def test_a_workload_owns_the_pods_that_its_controller_names():
    owned = ["", "-0", "-x7k2p", "-12-x7k2p", "-6d4cf56db6-x7k2p", "-worker-3", "-gpus-0-1-x7k2p"]
    others = ["er-0", "-v2-0", "-big-x7k2p", "-large-worker-0"]
    named = [end for end in owned + others if Job(f"team/train{end}", 0).is_named("team/train")]
    assert named == owned
    assert not Job("71", 0).is_named("7")


def test_an_ended_job_is_kept_for_a_day_and_their_number_is_bounded():
    records = JobRecords()
    records.update([Holder("1"), Holder("2")], 0)
    records.update([Holder("2")], 10)
    records.update([Holder("2")], 10 + KEPT_SECONDS)
    assert [job.ended for job in records.jobs.values()] == [10, None]
    records.update(
        [Holder("2"), *(Holder(f"3{n}") for n in range(2 * MOST_JOBS))], 11 + KEPT_SECONDS
    )
    assert "1" not in records.jobs
    records.update([Holder("2")], 12 + KEPT_SECONDS)
    assert len(records.jobs) == MOST_JOBS + 1


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({}, 0, "No link has a rate"),
        ({"waits_seen": False}, 0, "A late rank may not show on a,b"),
        ({"suspects": (SLOW,)}, 1, ""),
        ({"suspects": (replace(SLOW, until=5.0),)}, 0, ""),
        ({"suspects": (replace(SLOW, until=5.0),), "ended": 9.0}, 1, ""),
        ({"compared": False}, 3, "have not been compared"),
        ({"stuck_since": 5.0}, 3, "no rank is seen to be behind"),
        ({"node_count": 3}, 3, "Only 2 of its 3 nodes or pods"),
        ({"hostlist": "a,b,c"}, 3, "No exporter answered for c"),
    ],
)
def test_the_exit_status_says_whether_enough_was_seen(changes, status, words):
    job = Job("7", 1.0, profiled=True, compared=True, waits_seen=True, node_count=2)
    report = assemble("7", [JobAnswer(node, (replace(job, **changes),)) for node in "ab"], 0)
    assert report.exit_status == status
    assert words in " ".join(report.unseen)


@pytest.mark.parametrize("true", [True, False], ids=["a slow NIC", "a sound NIC"])
def test_a_slow_link_asks_for_a_probe_in_the_next_gap_and_only_that_degrades_the_node(true):
    cluster = Cluster(5, devices=4, halved=0)
    cluster.run(6)
    node = cluster.nodes["node-1"]
    agent, node.free = node.agent, False
    cluster.faults += [Fault("nic", "node-1", "gpu3", factor=0.5)] * true
    agent.jobs.update([Holder("7", ("gpu3",))], node.now())
    agent.jobs.suspect("7", [SLOW], node.now())
    agent.update_findings()
    assert (agent.findings, next_retest(agent)) == ((), None)

    agent.jobs.update([], node.now())
    node.free, sessions = True, node.pairings
    assert next_retest(agent).devices == {"gpu3"}
    cluster.loop.spawn(run_retests(agent))
    cluster.run(0.3)
    assert node.pairings > sessions
    assert not agent.jobs.unprobed
    assert [(f.component, f.device, f.jobs) for f in agent.findings] == [
        ("nic", "gpu3", ("7",))
    ] * true


count = st.sampled_from([0, 1, 9, 2**20, 2**64 - 1])
seconds = st.sampled_from([0, 1e-9, 1, 1e10])
small = st.integers(0, 2)
links = st.builds(Link, small, small, count, count, *[seconds] * 3, *[count] * 6)
communicators = st.builds(
    Communicator,
    *(st.integers(0, 1), small, st.sampled_from([3, 2**32 - 1]), st.integers(1, 3)),
    *(st.just(uuid(0)), count),
    links=st.lists(links, max_size=3),
)
gpus = st.builds(Gpu, st.just(uuid(0)), count, count, seconds, seconds, st.booleans())
snapshots = st.builds(
    Snapshot,
    st.just(""),
    written_at=seconds,
    timed_seconds=seconds,
    gpus=st.tuples(gpus),
    communicators=st.lists(communicators, max_size=2),
)


class Scribbler:
    """A process whose file holds anything that the format allows."""

    def __init__(self, written):
        self._read = [file_format.decode(encode(each), "a", 0) for each in written]

    def snapshot(self, now):
        return self._read[int(now // 5) % len(self._read)]


@settings(max_examples=40)
@given(st.lists(st.lists(snapshots, min_size=2, max_size=3), min_size=2, max_size=2))
def test_counters_that_make_no_sense_break_nothing(files):
    fleet, wire = Fleet(2), TypeAdapter(RankReport)
    for node, written in zip(fleet.nodes.values(), files, strict=True):
        node.processes.append(Scribbler(written))
    for node in fleet.run(60).nodes.values():
        assert wire.validate_json(wire.dump_json(node.watch.report)) == node.watch.report
        assert all((value or 0) >= 0 for sent in node.records.sent.values() for value in sent)
