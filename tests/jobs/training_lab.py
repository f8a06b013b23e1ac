"""Real torch jobs with the plugin, on real NCCL over the stand-in, under real Slurm.

with TrainingLab(tmp_path) as lab:
    job = lab.train()
    lab.start_daemons()
    job.set(late_rank=2)
    wait_for(lab.suspects, "a suspect")
"""

import contextlib
import itertools
import json
import re
import shlex
import sys
from pathlib import Path

from tests.plugin.support import plugin
from tests.standin.fleet import FEW_CHANNELS, P2P
from tests.standin.lab import StandinLab
from tests.support.processes import Process
from tests.support.slurm_nodes import SlurmNodes
from tests.support.tools import EXPORTER, wait_for

CONFIG = {
    "schedule": {"interval": "1h", "timeout": "60s"},
    "probes": {"p2p": {**P2P, "scopes": ["pair"]}},
    "env": FEW_CHANNELS,
}
STEP = {
    "compute": 0.3,
    "bytes": 2**22,
    "late_rank": None,
    "late_in_turn": False,
    "lateness": 1.5,
    "pipeline": False,
}


class Training:
    """One run of training.py."""

    def __init__(self, settings_file):
        self.settings_file, self.name, self.id = settings_file, settings_file.stem, ""
        self.set()

    def set(self, **settings):
        """Says how its steps differ from `STEP` from now on."""
        draft = self.settings_file.with_suffix(".new")
        draft.write_text(json.dumps(STEP | settings))
        draft.replace(self.settings_file)

    def steps(self):
        """When each has ended."""
        log = self.settings_file.with_suffix(".steps")
        return list(map(float, log.read_text().split())) if log.exists() else []

    def pid(self, rank):
        return int(self.settings_file.with_suffix(f".{rank}.pid").read_text())


class TrainingLab(StandinLab):
    """Slurm hands out the GPUs. The daemons start after the jobs, so nothing has been probed."""

    def __init__(self, tmp_path, nodes=3, gpus=2, **options):
        super().__init__(tmp_path, nodes, gpus=gpus, config=CONFIG, start=False, **options)
        self._gpus, self._ports = gpus, itertools.count(29500)
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        super().__enter__()
        try:
            self.slurm = SlurmNodes(self.directory, self)
            self._configure_slurm()
            self._stack.enter_context(self.slurm)
        except BaseException:
            self.close()
            raise
        return self

    def close(self):
        # Or they would begin to probe as the jobs end.
        for node in self.names:
            self.kill(node)
        self._stack.close()
        super().close()

    def profiles(self, node):
        return self.hardware[node].directory / "profiles"

    def _configure_slurm(self):
        here, prolog = self.slurm.directory, ["#!/bin/sh", "case $SLURMD_NODENAME in"]
        for node, hardware in self.hardware.items():
            self.profiles(node).mkdir()
            # srun passes on the variables of the node that it runs on.
            own = [word for word in hardware.prefix if word.startswith("STANDIN_")]
            own.append(f"NCCL_EXPORTER_JOBS_DIR={self.profiles(node)}")
            prolog.append(f"{node}) printf 'export %s\\n' {shlex.join(own)};;")
        (here / "task-prolog").write_text("\n".join([*prolog, "esac\n"]))
        (here / "task-prolog").chmod(0o755)
        for gpu in range(self._gpus):
            # Slurm sets CUDA_VISIBLE_DEVICES only for a character device.
            (here / f"nvidia{gpu}").symlink_to("/dev/null")
        files = f"{here}/nvidia[0-{self._gpus - 1}]"
        (here / "gres.conf").write_text(f"Name=gpu File={files}\n")
        conf = (here / "slurm.conf").read_text().replace("CPUs=", f"Gres=gpu:{self._gpus} CPUs=")
        # A stand-in node has a host name of its own.
        conf = re.sub(r"(?<=SlurmctldHost=)[^(]*", self.names[0], conf)
        (here / "slurm.conf").write_text(f"{conf}GresTypes=gpu\nTaskProlog={here}/task-prolog\n")

    def start_daemons(self):
        for node in self.names:
            config = {"jobs": {"directory": str(self.profiles(node))}}
            self.start(node, config, env={"SLURM_CONF": self.slurm.env["SLURM_CONF"]}, wait=False)
        for node in self.names:
            self[node].wait_ready()

    def train(self, gpus=None):
        """Starts a job on all nodes, with that many GPUs of each, and waits for its steps."""
        port, gpus = next(self._ports), gpus or self._gpus
        job = Training(self.directory / f"job-{port}.json")
        srun = self.slurm.command(
            *("srun", f"--job-name={job.name}", f"--nodes={len(self.names)}", "--wait=0"),
            *(f"--ntasks-per-node={gpus}", f"--gres=gpu:{gpus}"),
            *(sys.executable, Path(__file__).with_name("training.py"), job.settings_file),
            *(self.address(self.names[0]), port),
        )
        env = self.slurm.env | FEW_CHANNELS | {"NCCL_PROFILER_PLUGIN": str(plugin())}
        process = Process(srun, job.settings_file.with_suffix(".log"), env)
        self._stack.callback(process.kill)
        self._stack.callback(self.cancel, job)
        wait_for(lambda: job.steps()[1:] or not process.running, process.log, timeout=400)
        assert process.running, process.log()
        job.id = self.slurm.run("squeue", "--noheader", "--format=%i", f"--name={job.name}")
        return job

    def cancel(self, job):
        """Returns once the job is gone. Slurm's steps would outlive the test."""
        which = f"--name={job.name}"
        self.slurm.run("scancel", "--signal=KILL", which)
        wait_for(lambda: not self.slurm.run("squeue", "--noheader", which), "the job's end")

    def suspects(self):
        labels = (each.labels for each in self.samples("nccl_job_suspect"))
        return {(s["job_id"], s["node"], s["device"], s["reason"]) for s in labels}

    def ever_suspected(self):
        """How many suspects the daemons have raised, however briefly."""
        return sum(self[node].log().count('event="job suspect"') for node in self.names)

    def job_command(self, job, *flags):
        return self.run(self.names[-1], [EXPORTER, "job", job.id, *flags])

    def report(self, job):
        return self[self.names[0]].json(f"/api/v1/job?id={job.id}")
