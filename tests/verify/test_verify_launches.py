"""By hand, under torchrun and under mpirun; beside a daemon; and when a task is ended."""

import json
import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import verify
from tests.support.lab import Lab
from tests.support.nvml import GIB, FakeNvml, uuid
from tests.support.tools import EXPORTER, need, wait_for
from tests.support.verify import MBIT, by_hand, finish, named, on_gloo, statuses

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("verify"), nodes=3, mbit=MBIT, start=False) as lab:
        yield lab


@pytest.fixture
def lab(running):
    yield running
    verify.assert_nothing_left(running)


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda argv: stack.enter_context(verify.started(argv))


def test_when_rank_0_crashes_the_next_node_gives_the_verdict(lab, start):
    tasks = [start(by_hand(lab, node, on_gloo(lab, "--format=json"))) for node in lab.names]
    verify.wait_for_workers(lab, "node-2")
    tasks[0].kill()
    verdict = verify.verdict_of(finish(tasks[1]), 1)
    assert statuses(verdict) == {"node-1": "degraded", "node-2": "healthy", "node-3": "healthy"}
    assert named(verdict) == {("node-1", "node", "unreachable", "")}
    last = finish(tasks[2])
    assert (last.returncode, last.stdout) == (1, "")


def test_ctrl_c_on_rank_0_ends_every_node_and_leaves_no_old_verdict(lab, start, tmp_path):
    (output := tmp_path / "verdict.txt").write_text("3 nodes: 3 healthy.")
    tasks = [start(by_hand(lab, node, on_gloo(lab, f"--output={output}"))) for node in lab.names]
    verify.wait_for_workers(lab, "node-1")
    tasks[0].send_signal(signal.SIGINT)
    ended = [finish(task) for task in tasks]
    assert [(each.returncode, each.stdout) for each in ended] == [(130, ""), (3, ""), (3, "")]
    assert "node-1: interrupted" in ended[1].stderr
    assert output.read_text() == ""


def test_a_missing_node_is_left_out_and_a_set_that_is_slow_alike_fails_its_baseline(
    lab, start, tmp_path
):
    def on_two_nodes(*flags):
        place = ["--nnodes=2", f"--master-addr={lab.address('node-1')}"]
        tasks = [
            start([*lab.prefix(node), *on_gloo(lab, f"--node-name={node}", *place, *own, *flags)])
            for node, own in (("node-1", ["--node-rank=0"]), ("node-2", ["--node-rank=1"]))
        ]
        first, second = map(finish, tasks)
        assert first.returncode == second.returncode
        return first

    done = on_two_nodes("--nnodes=3", "--timeout=10s", "--format=exclude")
    assert (done.returncode, done.stdout) == (3, "node-rank-2\n")
    assert "node-rank-2: It did not join in time" in done.stderr
    earlier = tmp_path / "earlier.json"
    done = on_two_nodes(f"--output={earlier}", "--best=2")
    assert (done.returncode, done.stdout) == (0, "node-[1-2]\n")
    assert "only compared with each other" in done.stderr
    assert "No GPU was tested" in done.stderr
    done = on_two_nodes(f"--baseline={earlier}", "--size=1MiB")
    assert (done.returncode, "that run used --size 256KiB" in done.stderr) == (2, True)
    lab.shape(MBIT / 3)
    try:
        for flag in (f"--baseline={earlier}", f"--floor={MBIT // 2}Mbit/s"):
            verdict = verify.verdict_of(on_two_nodes(flag, "--format=json"), 1)
            assert [each["component"] for each in verdict["findings"]] == ["fleet"]
            assert verdict["exclude"] == ["node-1", "node-2"]
    finally:
        lab.heal()


def test_two_nodes_of_one_name_stop_at_once(lab, start):
    tasks = [start([*by_hand(lab, n, on_gloo(lab)), "--node-name=twin"]) for n in lab.names[:2]]
    for done in map(finish, tasks):
        assert done.returncode == 2
        assert "a node called twin; give each node its own --node-name" in done.stderr


def test_torchrun_on_two_nodes_with_two_tasks_each(lab, start):
    torchrun = [Path(sys.executable).with_name("torchrun"), "--nnodes=2", "--nproc-per-node=2"]
    torchrun += [f"--master-addr={lab.address('node-1')}", "--no-python"]
    # torchrun's store would look up the names of addresses, and the lab has no DNS.
    quick = ["env", "RES_OPTIONS=attempts:0"]
    tasks = []
    for rank, node in enumerate(lab.names[:2]):
        command = on_gloo(lab, "--format=json", f"--node-name={node}", f"--zone=rack {rank}")
        tasks.append(start([*lab.prefix(node), *quick, *torchrun, f"--node-rank={rank}", *command]))
    verdict = verify.verdict_of(finish(tasks[0]), 0)
    assert statuses(verdict) == {"node-1": "healthy", "node-2": "healthy"}
    assert verdict["nodes"]["node-2"]["zone"] == "rack 1"
    assert list(verdict["nodes"]["node-2"]["readings"]["rail_send"]) == ["cpu0", "cpu1"]
    assert finish(tasks[1]).returncode == 0


def test_mpirun_on_one_node_writes_a_report(lab, tmp_path):
    mpirun = [need("mpirun"), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    mpirun += ["--mca", "plm_rsh_agent", "", "--mca", "oob_tcp_if_include", "lo", "-n", 3]
    report = tmp_path / "report.html"
    done = lab.run("node-1", [*mpirun, *on_gloo(lab, f"--output={report}")])
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("1 node: 1 healthy.")
    page = report.read_text()
    assert "The node passed" in page
    assert "<th>cpu2</th>" in page
    assert "nccl-exporter verify --backend=gloo" in page


def test_a_daemon_on_the_node_waits_until_verify_is_gone(lab, start):
    daemon = lab.start("node-3", {"cpu_ranks": 2, "schedule": {"interval": "1h"}})
    try:
        task = start(by_hand(lab, "node-3", on_gloo(lab)))
        wait_for(lambda: daemon.json("/api/v1/status")["busy_reason"] == "verify", "it to yield")
        asked = lab.run("node-3", [EXPORTER, "check", "--format=json"])
        assert (json.loads(asked.stdout)["measured"], asked.returncode) == (False, 3)
        task.kill()
        wait_for(lambda: not daemon.json("/api/v1/status")["busy"], "it to be free")
    finally:
        daemon.stop()


def test_a_gpu_that_is_in_use_is_left_alone(lab, tmp_path):
    nvml = FakeNvml(tmp_path, gpus=2)
    nvml.set(1, processes={4242: GIB})
    done = lab.run("node-1", [EXPORTER, "verify", "--format=json"], env=os.environ | nvml.env)
    (node,) = verify.verdict_of(done, 3)["nodes"].values()
    assert (node["why"], node["readings"]) == ("It is in use: process 4242 is using gpu1", {})


def test_a_node_whose_first_task_cannot_see_every_gpu_does_not_pass(lab, start, tmp_path):
    tasks = []
    for rank in range(2):
        nvml = FakeNvml(tmp_path, gpus=1)
        nvml.set(0, uuid=uuid(rank))
        env = nvml.env | {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
        words = [f"{name}={value}" for name, value in env.items()]
        tasks.append(start([*lab.prefix("node-1"), "env", *words, EXPORTER, "verify"]))
    first, second = map(finish, tasks)
    assert (first.returncode, second.returncode) == (3, 0)
    assert "may not use 1 of its 2 GPUs" in first.stdout


def test_a_node_that_never_finds_rank_0_says_so(lab, start):
    done = finish(start(by_hand(lab, "node-2", on_gloo(lab, "--timeout=1s"))))
    assert (done.returncode, done.stdout) == (3, "")
    assert f"the coordinator at {lab.address('node-1')}, port 29500, cannot be" in done.stderr


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--size=1TiB", "at most 64GiB"),
        ("--node-name=a b", "would fit no hostlist"),
        ("--output=/dev/null/report.html", "cannot write there"),
        ("--floor=40", "'40' is not a rate"),
        ("--nnodes=2", "--nnodes needs --node-rank"),
    ],
)
def test_bad_flags_are_refused_before_anything_starts(lab, flag, message):
    done = lab.run("node-1", on_gloo(lab, flag))
    assert done.returncode == 2
    assert message in done.stderr
