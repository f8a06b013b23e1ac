"""The profiler plugin's CPU time at 400,000 steps a second, and its accuracy while it samples.

A program makes the calls of NCCL's proxy thread. The baseline is a plugin that does nothing. What
NCCL spends on preparing each call is in neither figure.
"""

import argparse
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.markdown import header, row, verdict
from nccl_exporter.jobs.build import SOURCE
from tests.plugin.caller import STEP_BYTES, Caller
from tests.support.tools import need

RATE, TARGET = 400_000, 0.01
BURSTS_A_SECOND = 100
#: Steps in an operation, and how many of them are in flight at once.
SHAPES = {
    "large messages": (200, 4),
    "one step at a time": (200, 1),
    "4 steps in each operation": (4, 4),
    "1 step in each operation": (1, 1),
}
EMPTY = """
#include "nccl.h"
static int init(void **context) { *context = context; return 0; }
static int start(void *context, void **handle, const Event *event) { *handle = 0; return 0; }
const Profiler ncclProfiler_v4 = {"empty", (void *)init, start};
"""


def share_of_a_core(directory, library, steps, in_flight, seconds):
    shape = {"operations": RATE // BURSTS_A_SECOND // steps, "steps": steps, "in_flight": in_flight}
    with Caller(directory, library=library) as job:
        context = job.init()
        # The plugin times all of a busy spell's first second, and samples from then on.
        job.send(context, command="paced", last=2, **shape)
        return job.send(context, command="paced", last=seconds, **shape) / 1e9 / seconds


def accuracy(directory, seconds):
    """Returns the rate on the wire over the caller's own figure, and the share that was timed."""
    wire_nanoseconds, steps = 10_000, 50
    operations = int(seconds * 1e9 / (2 * wire_nanoseconds * steps))
    with Caller(directory) as job:
        job.send(job.init(), operations, steps, in_flight=1, last=wire_nanoseconds)
        true_rate = operations * steps * STEP_BYTES / (job.call("join") / 1e9)
        [gpu] = job.snapshot().gpus
    return gpu.sent_bytes / gpu.wire_seconds / true_rate, gpu.steps / (operations * steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    print(
        f"Share of a core at {RATE:,} steps a second each way. Target: under {TARGET:.0%} more.\n"
    )
    header("traffic", "empty plugin", "this plugin", "difference", "target")
    with tempfile.TemporaryDirectory() as directory:
        empty = Path(directory, "empty.so")
        build = [need("gcc"), "-O2", "-shared", "-fPIC", f"-I{SOURCE}", "-xc", "-", "-o", empty]
        subprocess.run(build, input=EMPTY, text=True, check=True)
        for name, shape in SHAPES.items():
            runs = [
                [share_of_a_core(directory, each, *shape, args.seconds) for each in (empty, None)]
                for _ in range(args.runs)
            ]
            baseline, ours = map(statistics.median, zip(*runs, strict=True))
            cost = ours - baseline
            row(name, f"{baseline:.2%}", f"{ours:.2%}", f"{cost:.2%}", verdict(cost < TARGET))
        ratio, timed = accuracy(directory, 10)
    print(
        f"\nWith {timed:.0%} of the steps timed, the rate on the wire reads {ratio:.3f} of truth."
    )


if __name__ == "__main__":
    main()
