"""Which ranks a process starts, and on which GPUs, for the variables of each launcher."""

import pytest

from nccl_exporter.bench import launchers
from nccl_exporter.bench.options import Launch
from nccl_exporter.bench.placement import place
from nccl_exporter.errors import UsageError
from nccl_exporter.model.hardware import Device, Inventory
from nccl_exporter.sessions.rendezvous import Rendezvous


def env(text, base=None):
    return (base or {}) | dict(word.split("=") for word in text.split())


def gpus_of(found):
    return {rank: int(device.name[3:]) for rank, (device, _) in found.ranks.items()}


GPUS = Inventory("nccl", tuple(Device(f"gpu{i}", f"GPU-{i}") for i in range(4)))
ALL = ("0", "1", "2", "3")
BATCH = env("SLURM_JOB_ID=4711 SLURM_JOB_NODELIST=gpu[07-08] SLURM_PROCID=0 SLURM_LOCALID=0")
STEP = env("SLURM_STEP_ID=1 SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=gpu[07-08]", BATCH)
SRUN = env("SLURM_PROCID=6 SLURM_LOCALID=2 SLURM_NODEID=1 SLURM_STEP_NUM_TASKS=8", STEP)
SRUN |= {"SLURM_STEP_TASKS_PER_NODE": "4(x2)"}
ONE_A_NODE = env("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2", STEP)
PTY = env("SLURM_STEP_NUM_TASKS=1 SLURM_STEP_NUM_NODES=1", STEP)
#: mpirun starts its helpers on the other nodes with srun, and their tasks inherit this.
HELPER = PTY | {"SLURM_STEP_NODELIST": "gpu08"}
TORCH = env("RANK=6 WORLD_SIZE=8 MASTER_ADDR=gpu07 MASTER_PORT=1234")
TORCHRUN = env("LOCAL_RANK=2 LOCAL_WORLD_SIZE=4 GROUP_RANK=1 GROUP_WORLD_SIZE=2", TORCH)
PMI = env("PMI_RANK=6 PMI_SIZE=8 MASTER_ADDR=gpu07")


def mpi(prefix, rank):
    values = {"RANK": rank, "SIZE": 8, "LOCAL_RANK": rank % 4, "LOCAL_SIZE": 4}
    return {f"{prefix}_COMM_WORLD_{name}": str(value) for name, value in values.items()}


RANK_6_OF_8 = {
    "srun": SRUN,
    "srun with PMI": env("PMI_RANK=6 PMI_SIZE=8", SRUN),
    "srun with PMIx": env("PMIX_RANK=6", SRUN),
    "srun with a wrapper": env("RANK=6 WORLD_SIZE=8", SRUN),
    "srun with the size exported": env("WORLD_SIZE=8", SRUN),
    "two sruns joined by a wrapper": ONE_A_NODE | TORCH | {"LOCAL_RANK": "2"},
    "torchrun under srun": ONE_A_NODE | TORCHRUN,
    "torchrun in a shell from srun": PTY | TORCHRUN,
    "MPICH": env("MPI_LOCALRANKID=2", PMI),
    "Cray": env("PMI_LOCAL_RANK=2 PMI_LOCAL_SIZE=4", PMI),
    "MVAPICH": PMI | mpi("MV2", 6),
    "Open MPI in a Slurm job": env("PMIX_RANK=6", HELPER) | mpi("OMPI", 6),
    "Open MPI with a wrapper": TORCH | mpi("OMPI", 6),
}


@pytest.mark.parametrize("name", RANK_6_OF_8)
@pytest.mark.parametrize("launch", [Launch(), Launch(devices=ALL)], ids=["", "--devices"])
def test_a_launchers_variables_place_the_rank(name, launch):
    found = place(launch, GPUS, RANK_6_OF_8[name])
    assert (found.size, gpus_of(found), found.master) == (8, {6: 2}, "gpu07")


@pytest.mark.parametrize(
    ("variables", "launch", "size", "gpus"),
    [
        (ONE_A_NODE, Launch(devices=ALL), 8, {4: 0, 5: 1, 6: 2, 7: 3}),
        (ONE_A_NODE, Launch(ngpus=4), 8, {4: 0, 5: 1, 6: 2, 7: 3}),
        (ONE_A_NODE, Launch(nproc=2, nnodes=2), 4, {2: 0, 3: 1}),
        (ONE_A_NODE, Launch(), 2, {1: 0}),
        (env("RANK=3 WORLD_SIZE=4 LOCAL_RANK=1", TORCH), Launch(ngpus=2), 8, {6: 2, 7: 3}),
        (TORCH, Launch(local_rank=2), 8, {6: 2}),
        (TORCH, Launch(nnodes=3, node_rank=2), 12, {8: 0, 9: 1, 10: 2, 11: 3}),
        (TORCH, Launch(nnodes=3, node_rank=1, devices=("3", "1")), 6, {2: 3, 3: 1}),
        ({}, Launch(ngpus=2), 2, {0: 0, 1: 1}),
        ({}, Launch(devices=("3", "gpu0", "GPU-1")), 3, {0: 3, 1: 0, 2: 1}),
    ],
)
def test_flags_give_a_process_several_ranks(variables, launch, size, gpus):
    found = place(launch, GPUS, variables)
    assert (found.size, gpus_of(found)) == (size, gpus)


@pytest.mark.parametrize(
    "variables", [SRUN, TORCH, env("LOCAL_RANK=0 CUDA_VISIBLE_DEVICES=3", SRUN | TORCH)]
)
def test_a_task_with_one_bound_gpu_uses_that_one(variables):
    assert gpus_of(place(Launch(), Inventory("nccl", GPUS.devices[3:]), variables)) == {6: 3}


@pytest.mark.parametrize("variables", [{}, BATCH, PTY, env("PMIX_RANK=0", PTY)])
def test_without_a_launcher_there_is_a_rank_for_each_gpu(variables):
    assert gpus_of(place(Launch(), GPUS, variables)) == {0: 0, 1: 1, 2: 2, 3: 3}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SRUN, (2, 4, 2, 1, ("gpu07", "gpu08"))),
        (SRUN | {"SLURM_STEP_TASKS_PER_NODE": "5,3"}, (2, 3, 2, 1, ("gpu07", "gpu08"))),
        (ONE_A_NODE, (0, 1, 2, 1, ("gpu07", "gpu08"))),
        (ONE_A_NODE | TORCHRUN, (2, 4, 2, 1, ())),
        (HELPER | mpi("OMPI", 6), (2, 4, None, None, ())),
    ],
)
def test_what_is_known_of_the_nodes(variables, expected):
    assert launchers.detect(variables)[3:] == expected


def test_a_job_names_its_gpu_and_the_nics_of_its_rail():
    device = Device("gpu0", "GPU-0", "H100", "0000:18:00.0", nics=("mlx5_0:1",))
    found = place(Launch(), Inventory("nccl", (device,)), ONE_A_NODE)
    (job,) = found.jobs(Rendezvous.remote("127.0.0.1", 1), {"NCCL_SOCKET_IFNAME": "eth"})
    facts = job["hardware"]
    assert (facts["uuid"], facts["nics"], facts["interface"]) == ("GPU-0", ("mlx5_0:1",), "eth")


def test_the_second_mpirun_of_a_slurm_job_makes_one_group():
    first = place(Launch(), GPUS, BATCH | mpi("OMPI", 0))
    other = place(Launch(), GPUS, HELPER | mpi("OMPI", 6))
    assert (first.master, first.port) == (other.master, other.port)


def test_two_steps_of_a_slurm_job_do_not_meet():
    ports = {place(Launch(), GPUS, SRUN | {"SLURM_STEP_ID": step}).port for step in "01"}
    assert len(ports) == 2


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("b,a", "b"), ("n[007,9-12],m[1-2]", "n007"), ("r[1-2]n[3,5]-ib", "r1n3-ib")],
)
def test_slurms_first_node_is_the_master(nodes, first):
    assert place(Launch(), GPUS, SRUN | {"SLURM_STEP_NODELIST": nodes}).master == first


@pytest.mark.parametrize(
    ("variables", "launch", "message"),
    [
        (env("RANK=six", TORCH), Launch(), "RANK is 'six'"),
        (env("RANK=8", TORCH), Launch(), "RANK=8 does not fit WORLD_SIZE=8"),
        (env("LOCAL_RANK=4", TORCHRUN), Launch(), "LOCAL_RANK=4 does not fit LOCAL_WORLD_SIZE=4"),
        (env("RANK=6"), Launch(), "has RANK=6 but no WORLD_SIZE"),
        (env("WORLD_SIZE=8", BATCH), Launch(), "has WORLD_SIZE=8 but no RANK"),
        (env("PALS_RANKID=6"), Launch(), "has PALS_RANKID=6 but no PMI_SIZE"),
        (env("SLURM_PROCID=6", BATCH), Launch(), "but no SLURM_STEP_NUM_TASKS"),
        (env("RANK=0 WORLD_SIZE=8", SRUN), Launch(), "RANK=0 and SLURM_PROCID=6 disagree"),
        (env("RANK=0 WORLD_SIZE=8 LOCAL_RANK=0", SRUN), Launch(), "RANK=0 and SLURM_PROCID=6"),
        (env("RANK=0 WORLD_SIZE=1 LOCAL_RANK=0", mpi("OMPI", 0)), Launch(), "WORLD_SIZE=1 and"),
        (env("RANK=1 WORLD_SIZE=8", ONE_A_NODE), Launch(), "and SLURM_STEP_NUM_TASKS=2 disagree"),
        (env("LOCAL_RANK=0", SRUN | TORCH), Launch(), "LOCAL_RANK=0 and SLURM_LOCALID=2"),
        (env("SLURM_STEP_TASKS_PER_NODE=8", SRUN), Launch(), "no count for this node"),
        (env("SLURM_STEP_NODELIST=gpu[07", SRUN), Launch(), "SLURM_STEP_NODELIST: "),
        (TORCH, Launch(), "set LOCAL_RANK"),
        (PMI, Launch(), "set LOCAL_RANK"),
        (TORCH, Launch(nproc=2), "leave out --nproc"),
        (SRUN, Launch(nproc=6), "its 4 tasks cannot share evenly"),
        (SRUN, Launch(nnodes=3), "--nnodes is 3, but srun has 2"),
        ({}, Launch(nnodes=3), "--nnodes needs --node-rank"),
        ({}, Launch(nnodes=3, node_rank=1), "--master-addr"),
        (ONE_A_NODE, Launch(ngpus=8), "only 4 device"),
        ({}, Launch(nproc=5), "only 4 device"),
        ({}, Launch(devices=("9",)), "this node has gpu0, gpu1"),
    ],
)
def test_a_launch_that_is_incomplete_or_disagrees_is_refused(variables, launch, message):
    with pytest.raises(UsageError, match=message):
        place(launch, GPUS, variables)
