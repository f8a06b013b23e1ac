"""`make gpu-check` on the stand-in, with each measurement made once."""

import os
import re
import subprocess
import sys

from benchmarks.gpu_check.__main__ import TITLES, gpu_test_files
from tests.standin.node import Node
from tests.support.tools import ROOT, need

ONE_TEST = "--tests=test_host_copy_needs_only_one_rank"
TENANT = "import torch; torch.zeros(1, device='cuda'); print('here', flush=True); input()"


def gpu_check(node, tmp_path, *flags):
    """Whether it succeeded, each step's result by name, and the report."""
    report = tmp_path / "report.md"
    flags = " ".join([f"--report={report}", "--seconds=0", "--limit=900", *flags])
    make = [need("make"), "-C", ROOT, "gpu-check", f"PYTHON={sys.executable}", f"ARGS={flags}"]
    done = node.run(make, env={**os.environ, "PIP_NO_INDEX": "1"}, timeout=None)
    text = report.read_text()
    print(done.stderr, text)
    assert text.startswith("# GPU check on the STAND-IN driver: no GPU was used")
    rows = dict(re.findall(r"(?m)^\| ([^|]+) \| ([^|]+) \|", text))
    results = {name: rows[title] for name, title in TITLES.items() if title in rows}
    return done.returncode == 0, results, text


def test_every_step_reports_its_figures_on_two_gpus(tmp_path):
    node = Node(tmp_path, gpus=2)
    succeeded, results, text = gpu_check(node, tmp_path, ONE_TEST)
    assert results == dict.fromkeys(TITLES, "passed") | {"nccl_tests": "not installed"}
    assert succeeded
    for line in (
        r"\| gpu1 \| Stand-in",
        r"\| NCCL \| 2\.\d+",
        r"\| default session \| [\d.]+ s",
        r"\| start: an empty session \| [\d.]+ s",
        r"\| GPU memory during, most \| [1-9]\d+ MiB",
        r"\| GPU memory after, most \| 0 MiB",
        r"\| time to yield, from its first kernel.* \| [\d.]+ s",
        r"\| its slowdown beside the daemon \| [-+][\d.]+%",
        r"plain loop, GB/s(.*\n)+?\| all-reduce \| [\d.]+ \| [\d.]+ ",
        r"after a rest, GB/s(.*\n)+?\| host to GPU \| [\d.]+ \| [\d.]+ ",
        r"nccl-tests was not found",
        r" 1 passed",
    ):
        assert re.search(line, text), line


def test_on_one_gpu_a_step_that_fails_is_reported_and_the_next_still_runs(tmp_path):
    node = Node(tmp_path, gpus=1)
    node.set("corrupt", 1 << 16)
    succeeded, results, text = gpu_check(node, tmp_path, "--steps gpu_time tests", ONE_TEST)
    assert results == {"gpu_time": "FAILED", "tests": "passed"}
    assert not succeeded
    assert "two ranks on one Stand-in" in text
    assert "A round did not succeed: corrupt" in text


def test_it_refuses_gpus_that_somebody_is_using(tmp_path):
    node = Node(tmp_path, gpus=2)
    argv = [*node.prefix, sys.executable, "-c", TENANT]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tenant:
        assert tenant.stdout.readline() == b"here\n"
        succeeded, results, text = gpu_check(node, tmp_path)
        tenant.kill()
    assert results == dict.fromkeys(TITLES, "NOT RUN")
    assert not succeeded
    assert f"process {tenant.pid} is using gpu0" in text


def test_it_knows_every_file_that_holds_a_gpu_test():
    argv = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "gpu"]
    listed = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True).stdout
    files = set(re.findall(r"(?m)^(\S+\.py)::", listed))
    assert files
    assert files <= set(gpu_test_files())
