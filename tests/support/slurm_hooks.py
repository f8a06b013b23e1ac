"""The prolog and the epilog of contrib/slurm, with settings of their own."""

import shlex
import subprocess

from tests.support.tools import EXPORTER, ROOT, free_port, need

SCRIPTS = ROOT / "contrib/slurm"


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
