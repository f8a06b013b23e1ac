"""The prolog, the epilog and the systemd unit in contrib/."""

import configparser
import shlex
import subprocess

import pytest

from nccl_exporter.config.load import load_config
from tests.support.daemon import Daemon
from tests.support.lab import Lab
from tests.support.slurm import Slurm
from tests.support.slurm_hooks import SCRIPTS, Hooks
from tests.support.tenants import ENDLESS, workers
from tests.support.tools import EXPORTER, ROOT, need, wait_for

pytestmark = pytest.mark.system

UNIT = ROOT / "contrib/systemd/nccl-exporter.service"
P2P = {"kind": "p2p", "sizes": ["1MiB"], "duration": "20ms"}


@pytest.fixture
def hooks(tmp_path):
    return Hooks(tmp_path)


def config(hooks, **probe):
    return {
        "backend": "gloo",
        "cpu_ranks": 2,
        "schedule": {"interval": "1h", "budget": 1},
        "probes": {"p2p": {**P2P, **probe}},
        "busy": {"file": str(hooks.jobs), "settle": "1h"},
    }


def test_the_scripts_pass_shellcheck():
    subprocess.run([need("shellcheck"), *SCRIPTS.glob("*.sh")], check=True)


def test_the_marks_need_no_daemon_and_can_be_listed_by_one(hooks):
    assert [hooks.run("prolog", job) for job in ("7", "8", "8")] == [0, 0, 0]
    assert hooks.marks() == ["7", "8"]
    assert {path.stat().st_mode & 0o777 for path in (hooks.jobs, hooks.jobs.parent)} == {0o755}
    assert [hooks.run("epilog", job) for job in ("7", "7", "never-started")] == [0, 0, 0]
    assert hooks.marks() == ["8"]


@pytest.mark.parametrize("script", ["prolog", "epilog"])
def test_no_trouble_of_ours_drains_a_node(hooks, script):
    on = {"DRAIN": "both", "CHECK": "yes"}
    for trouble in ({}, {"CURL_FLAGS": "--nonsense"}, {"JOBS_DIR": "/dev/null/x"}, {"URL": "::"}):
        hooks.set(**on, **trouble)
        assert hooks.run(script) == 0, trouble
    assert hooks.run(script, job="") == 0
    hooks.settings.write_text('DRAIN="both\n')
    assert hooks.run(script) == 0


def test_the_epilog_checks_once_the_last_job_has_ended(tmp_path, hooks):
    hooks.run("prolog", "7")
    hooks.run("prolog", "8")
    # The name tries to pass for a verdict.
    with Daemon(tmp_path, {**config(hooks), "zone": '"status": "degraded"'}) as daemon:
        hooks.set(URL=daemon.url, DRAIN="both", CHECK="yes")
        assert hooks.run("epilog", "7") == 0
        assert not daemon.total("nccl_probe_runs_total")
        assert hooks.run("epilog", "8") == 0
        assert daemon.total("nccl_probe_runs_total", result="success")
        hooks.set(URL=daemon.url, DRAIN="both", CHECK="yes", EXPORTER="/absent")
        assert hooks.run("epilog") == 0


def test_the_epilog_does_not_check_without_a_daemon(tmp_path, hooks):
    (exporter := tmp_path / "exporter").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    exporter.chmod(0o755)
    hooks.set(CHECK="yes", EXPORTER=exporter)
    assert hooks.run("epilog") == 0
    assert not (tmp_path / "ran").exists()


def test_a_finding_drains_only_where_that_is_switched_on(tmp_path, hooks):
    with Daemon(tmp_path, config(hooks, floor={"node": "9000GB/s"})) as daemon:
        wait_for(lambda: daemon.post("/api/v1/probe")["status"] == "degraded", "a finding")
        for drain, expected in {"no": [0, 0], "epilog": [0, 1], "both": [1, 1]}.items():
            hooks.set(URL=daemon.url, DRAIN=drain, DRAIN_PERCENT=100)
            assert [hooks.run("prolog"), hooks.run("epilog")] == expected, drain
            assert hooks.marks() == []
        # With no Slurm to ask, the cap cannot be kept.
        hooks.set(URL=daemon.url, DRAIN="both")
        assert [hooks.run("prolog"), hooks.run("epilog")] == [0, 0]


def test_draining_stops_at_the_cap_also_when_all_epilogs_run_at_once(tmp_path, hooks):
    own = {**config(hooks, floor={"node": "9000GB/s"}), "interfaces": []}
    names = [f"cloud-{number}" for number in range(1, 20)]
    with Lab(tmp_path, nodes=1, config=own) as lab:
        slurm = Slurm(tmp_path, lab, "node-1", need("true"), need("true"))
        conf = slurm.directory / "slurm.conf"
        more = "NodeName=cloud-[1-19] NodeAddr=127.0.0.[2-20]\nPartitionName"
        conf.write_text(conf.read_text().replace("PartitionName", more))
        wait_for(lambda: lab["node-1"].post("/api/v1/probe")["status"] == "degraded", "a finding")
        hooks.set(URL="http://127.0.0.1:9746", DRAIN="both")

        def run(script, *nodes):
            argv = [*lab.prefix("node-1"), hooks.wrapper(script)]
            envs = ({**slurm.env, "SLURM_JOB_ID": "9", "SLURMD_NODENAME": node} for node in nodes)
            return [each.wait() for each in [subprocess.Popen(argv, env=env) for env in envs]]

        def drained():
            return slurm.run("sinfo", "-Nh", "--format=%E").count("nccl: ")

        with slurm:
            slurm.run("scontrol", "update", "NodeName=gpu-a", "State=DRAIN", "Reason=ticket 7")
            assert run("epilog", *names[:8]) == [0] * 8
            assert drained() <= 2
            for name in names[8:11]:
                run("epilog", name)
            assert drained() == 2
            assert (run("prolog", names[11]), drained()) == ([0], 2)


def test_under_real_slurm(tmp_path, hooks):
    busy = {"file": str(hooks.jobs), "settle": "0s"}
    own = {**ENDLESS, "cpu_ranks": 2, "interfaces": [], "busy": busy}
    hooks.set(URL="http://127.0.0.1:9746", DRAIN="epilog")
    scripts = hooks.wrapper("prolog"), hooks.wrapper("epilog")
    with (
        Lab(tmp_path, nodes=1, config=own) as lab,
        Slurm(tmp_path, lab, "node-1", *scripts) as slurm,
    ):
        daemon = lab["node-1"]
        wait_for(lambda: len(workers(daemon)) == 2, "a session")
        pids = ",".join(str(rank.pid) for rank in workers(daemon))
        seen = tmp_path / "seen"
        first = slurm.submit(f"ps -o pid= -p {pids} > {seen}.new; mv {seen}.new {seen}; sleep 200")
        second = slurm.submit("sleep 200")
        try:
            wait_for(lambda: seen.exists() and len(hooks.marks()) == 2, "both jobs to start")
            assert seen.read_text() == "", "the job started beside the workers"
            assert daemon.total("nccl_probe_runs_total", result="preempted") == 1

            slurm.run("scancel", first)
            wait_for(lambda: hooks.marks() == [second], "the first epilog")
            assert daemon.post("/api/v1/probe")["skipped"] == "busy_file"
        finally:
            slurm.run("scancel", first, second)
            wait_for(lambda: not slurm.run("squeue", "--noheader"), "the jobs to end")
        wait_for(lambda: workers(daemon), "probing to go on")
        assert slurm.state() == "idle"

        slow = {"p2p": {**P2P, "floor": {"node": "9000GB/s"}}}
        daemon.stop()
        lab.start("node-1", {"probes": slow})
        wait_for(lambda: daemon.json("/api/v1/status")["status"] == "degraded", "a finding")
        slurm.submit("true")
        wait_for(lambda: slurm.state() == "drained", "the node to drain")
        assert slurm.run("sinfo", "-Rh", "--format=%E").startswith("nccl: cpu")

        slurm.run("scontrol", "update", "NodeName=gpu-a", "State=DRAIN", "Reason=ticket 7")
        env = {**slurm.env, "SLURM_JOB_ID": "9", "SLURMD_NODENAME": "gpu-a"}
        assert lab.run("node-1", [scripts[1]], env=env).returncode == 0
        assert slurm.run("sinfo", "-Rh", "--format=%E") == "ticket 7"

        slurm.run("scontrol", "update", "NodeName=gpu-a", "State=RESUME")
        hooks.set(URL="http://127.0.0.1:9746", DRAIN="both")
        job = slurm.submit(f"touch {tmp_path}/ran")
        wait_for(lambda: slurm.state() == "drained", "the prolog to drain it")
        assert slurm.run("sinfo", "-Rh", "--format=%E").startswith("nccl: cpu")
        assert not (tmp_path / "ran").exists()
        slurm.run("scancel", job)


def test_systemd_accepts_the_unit_and_its_commands_run(tmp_path):
    example = UNIT.with_name("config.yaml")
    text = UNIT.read_text().replace("/opt/nccl-exporter/bin/nccl-exporter", EXPORTER)
    text = text.replace("/etc/nccl-exporter/config.yaml", str(example))
    (unit := tmp_path / UNIT.name).write_text(text)
    verify = [need("systemd-analyze"), "verify", unit]
    result = subprocess.run(verify, capture_output=True, text=True, check=True)
    assert UNIT.name not in result.stderr

    check = next(line for line in text.splitlines() if line.startswith("ExecReload="))
    subprocess.run(shlex.split(check.partition("=")[2]), check=True)

    service = configparser.ConfigParser(strict=False, interpolation=None)
    service.read_string(text)
    loaded = load_config(str(example))
    assert loaded.state_dir == f"/var/lib/{service['Service']['StateDirectory']}"
    for script in SCRIPTS.glob("*.sh"):
        assert f"${{JOBS_DIR:-{loaded.busy.file}}}" in script.read_text()


def test_a_real_job_is_seen_with_no_setting_and_no_prolog(tmp_path):
    settings = {**ENDLESS, "cpu_ranks": 2, "interfaces": []}
    with (
        Lab(tmp_path, nodes=2, config=settings | {"peers": {"static": []}}) as lab,
        Slurm(tmp_path, lab, "node-1", need("true"), need("true")) as slurm,
    ):
        daemon = lab["node-1"]
        wait_for(lambda: workers(daemon), "a session")
        job = slurm.submit("sleep 300")
        wait_for(lambda: daemon.total("nccl_probe_runs_total", result="preempted"), "it to yield")
        assert daemon.json("/api/v1/status")["busy_reason"] == "slurm"
        assert f"Slurm job {job}" in daemon.log()
        assert not lab["node-2"].total("nccl_node_busy")
        slurm.run("scancel", job)
        wait_for(lambda: workers(daemon), "a session after the job")
