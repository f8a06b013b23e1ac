"""Ranks that are started apart: by launchers, by hand, wrongly, or not at all."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from nccl_exporter.bench import launchers
from nccl_exporter.bench.options import Launch
from nccl_exporter.bench.placement import place
from nccl_exporter.errors import UsageError
from nccl_exporter.model.hardware import Device, Inventory
from tests.support.bench import bench, finish, report_of, start
from tests.support.lab import Lab, true_rate
from tests.support.sessions import alive
from tests.support.tools import free_port, need, wait_for

SMALL = ("all-gather", "--size", "64K", "--trials", 1)
ENDLESS = ("p2p", "--size", "64K", "--duration", "1h")


def by_hand(port, rank, size=2):
    place = ("--master-addr", "127.0.0.1", "--master-port", port)
    return (*place, "--world-size", size, "--starting-rank", rank)


def test_torchrun():
    torchrun = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node=2", "--no-python"]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    assert report_of(bench(*SMALL, prefix=[*torchrun, *meeting]))["ranks"] == 2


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
    done = bench(*SMALL, "--master-port", free_port(), prefix=[*mpirun, *local])
    assert report_of(done)["devices"] == ["cpu0", "cpu1"]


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


def test_ranks_with_different_arguments_are_both_told():
    port = free_port()
    processes = [start(*SMALL, *by_hand(port, 0)), start(*SMALL, *by_hand(port, 1, size=3))]
    for done in map(finish, processes):
        assert done.returncode == 2
        assert "--world-size is 2 on rank 0 and 3 on rank 1" in done.stderr


def test_a_rank_that_never_arrives_is_named():
    first = start(*SMALL, *by_hand(free_port(), 0), "--timeout", "1s")
    second = start(*SMALL, *by_hand(free_port(), 1), "--timeout", "1s")
    for done, absent in ((finish(first), 1), (finish(second), 0)):
        assert done.returncode == 1
        assert f"rank {absent} did not arrive" in done.stderr


def streaming(process):
    """Waits for the running rate, and returns the template and the workers."""
    assert "GB/s" in process.stderr.readline()
    return psutil.Process(process.pid).children(recursive=True)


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


GPUS = Inventory("nccl", tuple(Device(f"gpu{i}", f"GPU-{i}") for i in range(4)))
SRUN = {
    "SLURM_JOB_ID": "4711",
    "SLURM_STEP_ID": "0",
    "SLURM_PROCID": "6",
    "SLURM_LOCALID": "2",
    "SLURM_STEP_NUM_TASKS": "8",
    "SLURM_STEP_NUM_NODES": "2",
    "SLURM_STEP_NODELIST": "gpu[07-08]",
}
TORCH = {"RANK": "6", "WORLD_SIZE": "8", "MASTER_ADDR": "gpu07", "MASTER_PORT": "1234"}
MPICH = {"PMI_RANK": "6", "PMI_SIZE": "8", "MPI_LOCALRANKID": "2", "MASTER_ADDR": "gpu07"}


@pytest.mark.parametrize(
    ("env", "launch"),
    [
        (SRUN, Launch()),
        ({**SRUN, "PMI_RANK": "6", "PMI_SIZE": "8"}, Launch()),
        ({**SRUN, "SLURM_PROCID": "1", **TORCH, "LOCAL_RANK": "2"}, Launch()),
        (TORCH, Launch(local_rank=2)),
        (MPICH, Launch()),
    ],
    ids=["srun", "srun with PMI", "torchrun under srun", "deepspeed", "MPICH"],
)
def test_a_launchers_variables_place_the_rank(env, launch):
    found = place(launch, GPUS, env)
    assert (found.size, found.ranks, found.master) == (8, {6: (GPUS.devices[2], "")}, "gpu07")


def test_a_task_with_one_bound_gpu_uses_that_one():
    bound = Inventory("nccl", GPUS.devices[3:])
    assert place(Launch(), bound, SRUN).ranks == {6: (GPUS.devices[3], "")}


@pytest.mark.parametrize(
    "env",
    [{}, {"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, {**SRUN, "SLURM_STEP_NUM_TASKS": "1"}],
    ids=["no launcher", "a batch script", "srun --pty"],
)
def test_without_a_launcher_there_is_a_rank_for_each_gpu(env):
    assert [device for device, _ in place(Launch(), GPUS, env).ranks.values()] == list(GPUS.devices)


def test_devices_are_chosen_by_index_name_or_uuid():
    found = place(Launch(devices=("3", "gpu0", "GPU-1")), GPUS, {})
    assert [device.name for device, _ in found.ranks.values()] == ["gpu3", "gpu0", "gpu1"]


@pytest.mark.parametrize(
    ("nodes", "first"),
    [
        ("a,b", "a"),
        ("n[007,9-12],m[1-2]", "n007"),
        ("r[1-2]n[3,5]-ib", "r1n3-ib"),
        ("x,y[1,2]", "x"),
    ],
)
def test_slurms_first_node_is_the_master(nodes, first):
    env = {**SRUN, "SLURM_STEP_NODELIST": nodes}
    assert launchers.master_address(env, launchers.detect(env)) == first


@pytest.mark.parametrize(
    ("env", "launch", "message"),
    [
        ({**TORCH, "RANK": "six"}, Launch(), "RANK is 'six'"),
        ({**TORCH, "RANK": "8"}, Launch(), "does not fit WORLD_SIZE=8"),
        (TORCH, Launch(nproc=2), "leave out --nproc"),
        ({}, Launch(nproc=5), "only 4 device"),
        ({}, Launch(devices=("9",)), "this node has gpu0, gpu1"),
    ],
)
def test_a_place_that_makes_no_sense(env, launch, message):
    with pytest.raises(UsageError, match=message):
        place(launch, GPUS, env)
