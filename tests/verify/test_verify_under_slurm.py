"""Six nodes with two shaped rails each, under real Slurm."""

import json
import subprocess
import sys
from math import inf
from pathlib import Path

import pytest

from nccl_exporter.fleet.choosing import with_best
from nccl_exporter.fleet.documents import read_report
from tests.support import verify
from tests.support.lab import Lab, true_rate
from tests.support.slurm_nodes import SlurmNodes
from tests.support.tools import ROOT, need, wait_for
from tests.support.verify import MBIT, named, on_gloo, statuses

pytestmark = pytest.mark.system

RECIPE = ROOT / "examples/verify.sbatch"
ZONES = {f"node-{n}": "leaf-a" if n <= 3 else "leaf-b" for n in range(1, 7)}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    directory = tmp_path_factory.mktemp("verify")
    lab = Lab(directory, nodes=6, rails=2, mbit=MBIT, zones=ZONES, start=False)
    with lab, SlurmNodes(directory, lab) as slurm:
        yield lab, slurm


@pytest.fixture
def cluster(running):
    lab, slurm = running
    lab.heal()
    yield lab, slurm
    verify.assert_nothing_left(lab)


def test_a_sound_set_passes_with_a_task_for_each_device(cluster):
    lab, slurm = cluster
    done = slurm.call("srun", "--nodes=6", "--ntasks-per-node=2", *on_gloo(lab, "--format=json"))
    verdict = verify.verdict_of(done, 0)
    assert statuses(verdict) == dict.fromkeys(lab.names, "healthy")
    assert (verdict["findings"], verdict["exclude"]) == ([], [])
    assert {name: node["zone"] for name, node in verdict["nodes"].items()} == ZONES
    assert [each["nodes"] for each in verdict["all_reduce"]] == [6]
    for node in verdict["nodes"].values():
        rails = node["readings"]["rail_receive"]
        assert rails == pytest.approx(dict.fromkeys(("cpu0", "cpu1"), true_rate(MBIT)), rel=0.25)


def test_the_recipe_leaves_out_a_slow_rank_0_and_a_dead_rail(cluster):
    lab, slurm = cluster
    lab.shape(MBIT / 2, node="node-1", rail=0)
    lab.cut("node-5", rail=1)
    env = slurm.env | {"WANTED": "4", "VERIFY_FLAGS": " ".join(on_gloo(lab, "--timeout=10s")[2:])}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    job = ["sh", "-c", "echo trained on $SLURMD_NODENAME"]
    slurm.call("sbatch", "--nodes=6", "--output=job.log", RECIPE, *job, env=env, check=True)
    # sbatch --wait would look only every 32 s.
    wait_for(lambda: not slurm.run("squeue", "--noheader"), "the job to end", 400, every=1)
    log = (slurm.directory / "job.log").read_text()
    (report,) = slurm.directory.glob("verify-*.json")
    verdict = json.loads(report.read_text())
    expected = {("node-1", "nic", "slow", "cpu0"), ("node-5", "nic", "unreachable", "cpu1")}
    assert named(verdict) == expected, log
    assert "Leave out: node-[1,5]" in log
    used = sorted(line.split()[-1] for line in log.splitlines() if line.startswith("trained"))
    assert used == ["node-2", "node-3", "node-4", "node-6"] == verdict["best"]
    failed = [each for each in verdict["pairs"] if each["result"] != "success"]
    assert failed
    assert all("node-5" in (each["src_node"], each["dst_node"]) for each in failed)


def test_a_link_that_is_slow_both_ways_fails_the_run_and_one_end_is_not_used(cluster, tmp_path):
    lab, slurm = cluster
    for src, dst in (("node-1", "node-2"), ("node-2", "node-1")):
        lab.shape(MBIT / 4, src=src, dst=dst, rail=0)
    output = tmp_path / "verdict.json"
    # Under Slurm's tree the fourth node would be alone in its zone.
    flags = on_gloo(lab, "--zone=one", f"--output={output}")
    done = slurm.call("srun", "--nodelist=node-[1-4]", *flags)
    assert done.returncode == 1, done.stdout + done.stderr
    assert done.stdout.startswith(
        "4 nodes: 4 healthy, but a finding on the link between node-1 cpu0 and node-2 cpu0 (slow)."
    )
    assert "sends and receives" in done.stdout
    verdict = json.loads(output.read_text())
    slow = {
        (each["src_node"], each["dst_node"])
        for each in verdict["pairs"]
        if each["bandwidth_bytes_per_second"].get("cpu0", inf) < true_rate(MBIT / 3)
    }
    assert slow == {("node-1", "node-2"), ("node-2", "node-1")}
    report = read_report(verdict)
    assert with_best(report, 4).exit_status == 3
    assert len({"node-1", "node-2"} & {*with_best(report, 3).best.nodes}) == 1


def test_a_frozen_node_and_a_missing_rank_0_are_named_and_the_rest_judged(cluster, tmp_path):
    lab, slurm = cluster
    output = tmp_path / "verdict.json"
    task = verify.without("node-1", on_gloo(lab, "--timeout=10s", f"--output={output}"))
    with verify.started(slurm.command("srun", "--nodes=6", *task), env=slurm.env) as srun:
        done = verify.with_frozen_node(lab, "node-4", srun, output)
    verdict = json.loads(output.read_text())
    exceptions = {"node-1": "unknown", "node-4": "degraded"}
    assert statuses(verdict) == dict.fromkeys(lab.names, "healthy") | exceptions
    assert named(verdict) == {("node-4", "node", "unreachable", "")}
    assert "node-1: It did not join" in done.stdout
    assert done.stdout.count("Leave out: node-[1,4]") == 1


def test_scancel_leaves_no_process_and_no_verdict(cluster):
    lab, slurm = cluster
    argv = slurm.command("srun", "--nodelist=node-1,node-2", "--job-name=ended", *on_gloo(lab))
    with verify.started(argv, env=slurm.env) as srun:
        verify.wait_for_workers(lab, "node-2")
        slurm.call("scancel", "--name=ended", check=True)
        done = verify.finish(srun)
    assert done.returncode
    assert "healthy" not in done.stdout


def test_the_recipe_passes_shellcheck():
    subprocess.run([need("shellcheck"), RECIPE], check=True)
