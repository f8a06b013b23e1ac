"""The benchmarks keep up with the package, and gpu-check keeps its deadlines."""

import importlib
import sys

import pytest

from benchmarks.gpu_check import steps
from tests.support.sessions import alive
from tests.support.tools import ROOT, wait_for

MODULES = sorted(
    ".".join(file.relative_to(ROOT).with_suffix("").parts)
    for file in ROOT.glob("benchmarks/**/*.py")
)
DEAF = """
import signal, subprocess
signal.signal(signal.SIGINT, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "1000"])
print(child.pid)
child.wait()
"""


@pytest.mark.parametrize("module", MODULES)
def test_it_imports_and_says_what_it_is(module):
    assert importlib.import_module(module).__doc__


def test_a_step_that_never_ends_is_cut_off_with_its_children_and_keeps_its_output():
    result = steps.run([sys.executable, "-Sc", DEAF], steps.GRACE + 5)
    assert result.status == steps.CUT_OFF
    wait_for(lambda: not alive(int(result.output)), "the step's child to end")
    assert f"## Deaf: CUT OFF\n\n{result.output}" in steps.render("# Report", {"Deaf": result})


def test_a_step_is_not_started_when_no_time_is_left(tmp_path):
    assert steps.run(["touch", tmp_path / "ran"], 0).status == steps.NOT_RUN
    assert not (tmp_path / "ran").exists()
