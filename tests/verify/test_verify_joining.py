"""A task's place and name, and who is missed when the roll is called."""

import asyncio

import pytest
import yaml

from nccl_exporter.bench.options import Launch
from nccl_exporter.errors import UsageError
from nccl_exporter.verify.messages import Hello
from nccl_exporter.verify.roll_call import RollCall
from nccl_exporter.verify.setup import Options, read_setup
from tests.support.tools import ROOT

SRUN = {
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_ID": "0",
    "SLURM_PROCID": "5",
    "SLURM_LOCALID": "1",
    "SLURM_NODEID": "1",
    "SLURM_STEP_NUM_TASKS": "8",
    "SLURM_STEP_NUM_NODES": "2",
    "SLURM_STEP_TASKS_PER_NODE": "4(x2)",
    "SLURM_STEP_NODELIST": "gpu-[07-08]",
    "SLURM_TOPOLOGY_ADDR": "spine.leaf3.gpu-08",
    "SLURM_TOPOLOGY_ADDR_PATTERN": "switch.switch.node",
}


def setup_of(env, **launch):
    return asyncio.run(read_setup(Options(Launch("gloo", **launch)), env))


def test_under_srun_the_name_the_zone_and_the_master_are_slurms():
    setup = setup_of(SRUN)
    assert (setup.config.node, setup.place.host) == ("gpu-08", "gpu-07")
    assert setup.config.zone == ("leaf3", "spine")
    assert (setup.place.hello.leads, len(setup.inventory.devices)) == (False, 4)


def test_without_a_topology_there_is_no_zone():
    flat = {"SLURM_TOPOLOGY_ADDR": "gpu-08.example.org", "SLURM_TOPOLOGY_ADDR_PATTERN": "node"}
    assert setup_of(SRUN | flat).config.leaf == ""


def test_nodes_that_count_ranks_make_a_whole_job():
    roll = RollCall(4)
    for name, first in (("a", 0), ("b", 2)):
        assert not roll.complete
        launch = {"nproc": 2, "world_size": 4, "starting_rank": first, "master_addr": "a"}
        roll.add(setup_of({"NODE_NAME": name}, **launch).place.hello)
    assert roll.complete


def task(node, rank, node_rank=None, size=6, gpus=()):
    return Hello(node, rank, 1, 2, size, node_rank, leads=rank % 2 == 0, gpus=gpus)


@pytest.mark.parametrize(
    ("nnodes", "names", "absent"),
    [(3, ("a", "b", "c"), ["b"]), (3, (), ["node-rank-1"]), (None, (), ["rank-2", "rank-3"])],
)
def test_a_missing_node_goes_by_the_best_name_that_is_known(nnodes, names, absent):
    roll = RollCall(6, nnodes, names)
    for name, rank in (("a", 0), ("a", 1), ("c", 4), ("c", 5)):
        roll.add(task(name, rank, nnodes and rank // 2))
    assert list(roll.absent()) == absent


def test_a_node_has_the_gpus_of_all_its_tasks_and_needs_them_all():
    roll = RollCall(4, 2)
    for name, rank in (("a", 0), ("a", 1), ("b", 2)):
        roll.add(task(name, rank, rank // 2, size=4, gpus=(f"GPU-{rank}",)))
    assert roll.gpus("a") == ("GPU-0", "GPU-1")
    assert {n: loss.why for n, loss in roll.absent().items()} == {
        "b": "had only 1 of its 2 tasks join"
    }


@pytest.mark.parametrize(
    ("second", "message"),
    [(task("b", 0), "a and b both have rank 0"), (task("b", 2, size=8), "the job has 6")],
)
def test_tasks_that_disagree_stop_the_run(second, message):
    roll = RollCall(6)
    roll.add(task("a", 0))
    with pytest.raises(UsageError, match=message):
        roll.add(second)


@pytest.mark.parametrize(
    ("example", "kind"), [("verify-job", "containers"), ("verify-init-container", "initContainers")]
)
def test_a_kubernetes_job_names_its_own_first_pod_and_count(example, kind):
    service, job = yaml.safe_load_all((ROOT / f"examples/{example}.yaml").read_text())
    spec, pod = job["spec"], job["spec"]["template"]["spec"]
    flags = dict(arg.split("=") for arg in pod[kind][0]["args"][1:])
    assert flags["--master-addr"] == f"{job['metadata']['name']}-0.{pod['subdomain']}"
    assert (
        pod["subdomain"] == service["metadata"]["name"] == service["spec"]["selector"]["job-name"]
    )
    assert int(flags["--nnodes"]) == spec["completions"] == spec["parallelism"]
    assert flags.get("--best") == (flags["--nnodes"] if kind == "initContainers" else None)
