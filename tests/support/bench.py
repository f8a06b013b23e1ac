"""Running `nccl-exporter bench` as a user does."""

import json
import os
import subprocess

from tests.support.tools import EXPORTER, need

_LAUNCHERS = ("RANK", "WORLD_SIZE", "LOCAL_", "MASTER_", "SLURM_", "OMPI_", "PMI", "PALS_", "MV2_")


def start(*words, env=None, prefix=(), **options):
    clean = {name: value for name, value in os.environ.items() if not name.startswith(_LAUNCHERS)}
    backend = [] if "--backend" in words else ["--backend", "gloo"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    argv = [need("setpriv"), "--pdeathsig=KILL", *prefix, EXPORTER, "bench", *words, *backend]
    return subprocess.Popen(list(map(str, argv)), env={**clean, **(env or {})}, **options)


def finish(process):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert "Traceback" not in (err or ""), err
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def bench(*words, **options):
    return finish(start(*words, **options))


def report_of(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
