"""Runs the GPU benchmarks and tests within a time limit, and writes one report.

The exit status is 1 if a step failed, was cut off or was not run. A missed target is only reported.
"""

import argparse
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gpu_check import environment, steps
from benchmarks.gpu_check.steps import NOT_INSTALLED, NOT_RUN, PASSED, StepResult
from benchmarks.gpu_check.wheels import ROOT, WHEELS

#: Step names, which but for the last are modules of `benchmarks`, and their titles. The tests come
#: last, as they take whatever time is left.
TITLES = {
    "machine": "Hardware and versions",
    "gpu_time": "Session cost and GPU memory",
    "matmul_tenant": "Time to yield, and a tenant's slowdown",
    "plain_loop": "Agreement with a plain torch loop",
    "idle_clocks": "First reading after idle clocks",
    "nccl_tests": "Agreement with nccl-tests",
    "tests": "GPU tests",
}
SET_UP = "Set-up"
#: The most of the time limit that any step but the tests may take.
SHARE = 1 / 3
STANDIN = """# GPU check on the STAND-IN driver: no GPU was used

Every figure below is of a CPU that plays the part of a GPU. It shows that the check runs, and says
nothing about a GPU, whether it meets its target or not."""


def parse_arguments():
    parser = argparse.ArgumentParser(prog="make gpu-check ARGS=", description=__doc__)
    add = parser.add_argument
    add("--report", type=Path, default=Path("gpu-report.md"), help="default: %(default)s")
    add("--limit", type=float, default=470, help="seconds for everything; default: %(default)s")
    add("--seconds", type=float, default=16, help="how long each benchmark goes on repeating")
    add("--steps", nargs="+", choices=TITLES, default=list(TITLES), help="run only these")
    add("--tests", default="", metavar="EXPRESSION", help="run only these tests, as pytest's -k")
    add("--nccl-tests", type=Path, metavar="DIR", help="its programs; default: look on the PATH")
    add("--wheels", type=Path, default=WHEELS, metavar="DIR", help="default: .wheels")
    return parser.parse_args()


def gpu_test_files():
    """Only these are collected, because other tests import packages that are not carried."""
    marked = re.compile(r"mark\.(real_)?gpu\b|\bBACKENDS\b")
    files = sorted(ROOT.glob("tests/**/test_*.py"))
    return [str(file.relative_to(ROOT)) for file in files if marked.search(file.read_text())]


def run_step(name, python, args, left):
    if name == "tests":
        # The machine's own pytest plugins stay out.
        pytest = ["env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", python, "-m", "pytest"]
        pytest += ["-p", "pytest_timeout", "-p", "no:cacheprovider", "-m", "gpu", "-k", args.tests]
        result = steps.run([*pytest, "-v", "--no-header", "--tb=short", *gpu_test_files()], left)
        return result._replace(output=steps.as_code(result.output))
    flags = [] if name == "machine" else [f"--seconds={args.seconds}"]
    if name == "idle_clocks":
        flags = [f"--seconds={1.5 * args.seconds}", f"--rest={args.seconds / 2}"]
    if name == "nccl_tests":
        program = shutil.which("all_reduce_perf")
        if not args.nccl_tests and not program:
            return StepResult(NOT_INSTALLED, output="nccl-tests was not found, so it was not run.")
        directory = args.nccl_tests.absolute() if args.nccl_tests else Path(program).parent
        flags = [directory, "--runs=1", "--cases", "all-reduce", "send both ways"]
    argv = [python, "-m", f"benchmarks.{name}", *flags]
    return steps.run(argv, min(left, SHARE * args.limit))


def check(args, directory):
    """Yields each step's title and result as it ends."""
    deadline = time.monotonic() + args.limit

    def left():
        return deadline - time.monotonic()

    python = environment.create(directory)
    install = environment.install_command(python, args.wheels.absolute())
    set_up = steps.run(install, SHARE * args.limit)
    refusal = ""
    if set_up.status != PASSED:
        refusal = "Packages are missing. With no network, carry those of `make gpu-wheels`."
    yield SET_UP, set_up
    for name in (name for name in TITLES if name in args.steps):
        if not refusal:
            # A tenant may have come since the step before.
            free = steps.run([python, "-m", "benchmarks.gpus"], min(left(), SHARE * args.limit))
            if free.status == steps.CUT_OFF:
                refusal = "No time was left to see whether the GPUs are free."
            elif free.status != PASSED:
                refusal = free.errors or free.output
        if refusal:
            yield TITLES[name], StepResult(NOT_RUN, output=refusal)
        else:
            yield TITLES[name], run_step(name, python, args, left())


def main():
    args = parse_arguments()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    heading = STANDIN if "STANDIN_DIR" in os.environ else "# GPU check"
    heading += time.strftime("\n\nStarted at %Y-%m-%d %H:%M UTC.", time.gmtime())
    # The report is whole at every moment, in case the machine is taken away.
    titles = [SET_UP, *(title for name, title in TITLES.items() if name in args.steps)]
    results = dict.fromkeys(titles, StepResult(NOT_RUN))
    try:
        args.report.write_text(steps.render(heading, results))
    except OSError as error:
        sys.exit(f"gpu-check: cannot write the report: {error}")
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as directory:
        for title, result in check(args, Path(directory)):
            results[title] = result
            args.report.write_text(steps.render(heading, results))
            why = f" {result.output}" if result.status == NOT_RUN else ""
            print(f"{title}: {result.status}.{why}", flush=True)
    print(f"The report is {args.report}.")
    return any(result.status not in (PASSED, NOT_INSTALLED) for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
