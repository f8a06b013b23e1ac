"""A real torch job under real Slurm, and what the daemons of its nodes say of it."""

import json
import os
import signal

from tests.jobs.training_lab import TrainingLab
from tests.standin.lab import RATES
from tests.support.tools import wait_for


def test_a_slow_nic_a_late_rank_and_a_stopped_one_are_named_and_no_victim(tmp_path):
    with TrainingLab(tmp_path) as lab:
        job = lab.train()
        lab.start_daemons()

        def wait(condition):
            return wait_for(condition, lambda: lab.job_command(job).stdout, timeout=300, every=1)

        wait(lambda: (report := lab.report(job))["conclusive"] and report["slowest_links"])
        held = [
            (s.labels["node"], s.labels["device"])
            for s in lab.samples("nccl_job_info", job_id=job.id)
        ]
        assert held == [(node, gpu) for node in lab.names for gpu in ("gpu0", "gpu1")]
        assert lab.job_command(job).returncode == 0

        slow, late = (job.id, "node-2", "gpu1", "slow_link"), (job.id, "node-3", "gpu0", "late")
        lab.hardware["node-2"].set("nic_rate", RATES["nic_rate"] / 2, index=1)
        job.set(late_rank=4, lateness=2.5)
        wait(lambda: lab.suspects() == {slow, late})
        done = lab.job_command(job, "--format=json")
        suspects = {each["reason"]: each for each in json.loads(done.stdout)["suspects"]}
        assert done.returncode == 1
        assert (suspects["slow_link"]["nic"], suspects["late"]["rank"]) == ("mlx5_1:1", 4)
        assert suspects["slow_link"]["measured"] < 0.75 * suspects["slow_link"]["expected"]
        assert len(lab.samples("nccl_job_sent_bytes_total")) == 6
        assert len(lab.samples("nccl_job_send_seconds_total")) == 6 * 3

        os.kill(job.pid(1), signal.SIGSTOP)
        wait(lambda: (job.id, "node-1", "gpu1", "stalled") in lab.suspects())
        assert lab.ever_suspected() == 3
        assert not lab.samples("nccl_finding")
        assert not any(each.value for each in lab.samples("nccl_node_status", status="degraded"))
        assert not any(each.value for each in lab.samples("nccl_probe_runs_total"))

        for node in lab.names:
            lab[node].post("/api/v1/pause")
        lab.cancel(job)
        wait(lambda: not lab.samples("nccl_job_info"))
        wait(lambda: not any(any(lab.profiles(node).iterdir()) for node in lab.names))
        done = lab.job_command(job)
        assert (done.returncode, lab.suspects()) == (1, set())
        assert done.stdout.startswith(f"Job {job.id} has ended: 3 suspects, no findings.")
        assert "Its process is stopped" in done.stdout
