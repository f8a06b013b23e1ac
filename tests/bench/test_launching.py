"""Ranks that are started apart: by launchers, by hand, wrongly, or not at all."""

import json
import os
import shlex
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.bench import bench, finish, report_of, start
from tests.support.lab import Lab, true_rate
from tests.support.sessions import alive
from tests.support.slurm import Slurm
from tests.support.tools import EXPORTER, free_port, need, wait_for

SMALL = ("all-gather", "--size", "64K", "--trials", 1)
ENDLESS = ("p2p", "--size", "64K", "--duration", "1h")


def by_hand(port, rank, size=2):
    place = ("--master-addr", "127.0.0.1", "--master-port", port)
    return (*place, "--world-size", size, "--starting-rank", rank)


def test_torchrun(tmp_path):
    torchrun = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node=2", "--no-python"]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    assert (
        report_of(bench(*SMALL, prefix=[*torchrun, *meeting, f"--log-dir={tmp_path}"]))["ranks"]
        == 2
    )


@pytest.mark.system
def test_mpirun():
    mpirun = [
        need("mpirun"),
        "--allow-run-as-root",
        "--oversubscribe",
        "--bind-to",
        "none",
        "-n",
        2,
    ]
    local = ["--mca", "plm_rsh_agent", "", "--mca", "oob_tcp_if_include", "lo"]
    done = bench(*SMALL, "-g", 2, "--master-port", free_port(), prefix=[*mpirun, *local])
    assert report_of(done)["devices"] == ["cpu0", "cpu1", "cpu2", "cpu3"]


@pytest.mark.system
def test_srun_with_a_wrapper_that_copies_its_numbers(tmp_path):
    words = shlex.join(map(str, [EXPORTER, "bench", *SMALL, "--backend", "gloo", "--nproc", 4]))
    script = f"RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS {words} 2>&1"
    with (
        Lab(tmp_path, nodes=1, start=False) as lab,
        Slurm(tmp_path, lab, "node-1", "/bin/true", "/bin/true") as slurm,
    ):
        report = json.loads(slurm.run("srun", "--ntasks=2", "sh", "-c", script))
    assert report["devices"] == ["cpu0", "cpu1", "cpu2", "cpu3"]


@pytest.mark.system
def test_by_hand_on_two_nodes_the_matrix_shows_the_slow_direction(tmp_path):
    with Lab(tmp_path, nodes=2, start=False) as lab:
        lab.shape(20, src="node-2")
        words = ("matrix", "--size", "256K", "--world-size", 3, "--starting-rank")
        master = ("--master-addr", lab.address("node-1", 0))
        second = start(*words, 2, *master, prefix=lab.prefix("node-2"))
        report = report_of(bench(*words, 0, "--nproc", 2, *master, prefix=lab.prefix("node-1")))
        done = finish(second)
    assert (done.returncode, done.stdout) == (0, "")
    assert [row[i] for i, row in enumerate(report["matrix"])] == [None] * 3
    assert max(report["matrix"][2][:2]) < 1.05 * true_rate(20) < report["matrix"][0][2]


@pytest.mark.long
def test_ranks_with_different_arguments_are_both_told():
    port = free_port()
    processes = [start(*SMALL, *by_hand(port, 0)), start(*SMALL, *by_hand(port, 1, size=3))]
    for done in map(finish, processes):
        assert done.returncode == 2
        assert "--world-size is 2 on rank 0 and 3 on rank 1" in done.stderr


@pytest.mark.long
def test_nodes_with_different_numbers_of_ranks_are_both_told():
    meeting = ("--master-addr", "127.0.0.1", "--master-port", free_port(), "--nnodes", 2)
    processes = [start(*SMALL, *meeting, "--node-rank", i, "--nproc", 2 - i) for i in (0, 1)]
    for done in map(finish, processes):
        assert done.returncode == 2
        assert "ranks in a process is 2 on rank 0 and 1 on rank 1" in done.stderr


@pytest.mark.long
def test_a_named_device_that_no_task_takes_is_an_error():
    env = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    tasks = [env | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    for done in map(finish, [start(*SMALL, "--devices", "0,1,2,3", env=task) for task in tasks]):
        assert done.returncode == 2
        assert "--devices names 4 devices" in done.stderr


@pytest.mark.long
def test_a_rank_that_never_arrives_is_named():
    first = start(*SMALL, *by_hand(free_port(), 0), "--timeout", "1s")
    second = start(*SMALL, *by_hand(free_port(), 1), "--timeout", "1s")
    for done, absent in ((finish(first), 1), (finish(second), 0)):
        assert done.returncode == 1
        assert f"rank {absent} did not arrive" in done.stderr


def streaming(process):
    """Waits for the running rate, and returns the template and the workers."""
    assert "B/s" in process.stderr.readline()
    return psutil.Process(process.pid).children(recursive=True)


@pytest.mark.long
def test_a_rank_that_dies_on_another_node_ends_the_run_even_if_it_was_idle():
    port = free_port()
    first = start(*ENDLESS, *by_hand(port, 0, size=3), "--nproc", 2)
    second = start(*ENDLESS, *by_hand(port, 2, size=3))
    streaming(first)
    psutil.Process(second.pid).children(recursive=True)[-1].kill()
    first, second = finish(first), finish(second)
    assert (first.returncode, second.returncode, first.stdout) == (1, 1, "")
    assert "rank 2 died of signal 9" in second.stderr
    assert "rank 2 went silent" in first.stderr


def test_ctrl_c_leaves_no_process():
    process = start(*ENDLESS, start_new_session=True)
    children = streaming(process)
    os.killpg(process.pid, signal.SIGINT)
    assert finish(process).returncode == 130
    assert len(children) == 3
    wait_for(lambda: not any(alive(child.pid) for child in children), "the workers to go")
