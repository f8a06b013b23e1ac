"""The prolog, the epilog and the systemd unit in contrib/."""

import configparser
import shlex
import subprocess

import pytest

from nccl_exporter.config.load import load_config
from tests.support.daemon import Daemon
from tests.support.lab import Lab
from tests.support.slurm import Slurm
from tests.support.tenants import ENDLESS, workers
from tests.support.tools import EXPORTER, ROOT, free_port, need, wait_for

SCRIPTS = ROOT / "contrib/slurm"
UNIT = ROOT / "contrib/systemd/nccl-exporter.service"
P2P = {"kind": "p2p", "sizes": ["1MiB"], "duration": "20ms"}


class Hooks:
    """The scripts as Slurm runs them: with the job's ID and no other environment."""

    def __init__(self, directory):
        need("curl")
        self.jobs = directory / "run/jobs"
        self.settings = directory / "slurm.env"
        self.set()

    def set(self, **values):
        # No test may fall back on the default URL, where a real exporter could listen.
        url = f"http://127.0.0.1:{free_port()}"
        values = {"JOBS_DIR": self.jobs, "EXPORTER": EXPORTER, "URL": url, **values}
        self.settings.write_text("".join(f"{k}={shlex.quote(str(v))}\n" for k, v in values.items()))

    def run(self, script, job="7"):
        env = {"NCCL_EXPORTER_SLURM_ENV": str(self.settings), "SLURM_JOB_ID": job}
        return subprocess.run([SCRIPTS / f"{script}.sh"], env=env, umask=0o077).returncode

    def wrapper(self, script):
        """Slurm passes no variable of ours, so a wrapper names the settings."""
        path = self.settings.with_name(script)
        path.write_text(
            f"#!/bin/sh\nNCCL_EXPORTER_SLURM_ENV={self.settings} exec {SCRIPTS}/{script}.sh\n"
        )
        path.chmod(0o755)
        return path

    def marks(self):
        return sorted(path.name for path in self.jobs.glob("*"))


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
            hooks.set(URL=daemon.url, DRAIN=drain)
            assert [hooks.run("prolog"), hooks.run("epilog")] == expected, drain
            assert hooks.marks() == []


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
