"""A torch job's step time with the profiler plugin, over that without it.

Three jobs take turns on two stand-in nodes, whose links have no limit, so a step takes as long as
the CPU needs. One has the plugin. The two without it show how much equal jobs differ. It needs
root and .venv-nccl, and says nothing of a GPU's speed.
"""

import argparse
import random
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.markdown import header, row
from nccl_exporter.jobs import directory
from tests.plugin.support import plugin_env
from tests.plugin.torch_job import TorchJob
from tests.standin.lab import StandinLab

#: Bytes in an all-reduce, and the steps in one turn.
TURNS = {4 << 10: 40, 16 << 20: 3}


def median_ratio(times, baseline):
    return statistics.median(ours / theirs for ours, theirs in zip(times, baseline, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=100)
    args = parser.parse_args()
    with ExitStack() as stack:
        scratch, counters = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in "ab")
        lab = stack.enter_context(StandinLab(scratch, nodes=2, gpus=1, rates={}, start=False))
        jobs = [stack.enter_context(TorchJob(lab, env)) for env in ({}, plugin_env(counters), {})]
        header("all-reduce", "step without it", "with it, as a ratio", "without it again")
        for size, steps in TURNS.items():
            times = {job: [] for job in jobs}
            for _ in range(args.turns):
                for job in random.sample(jobs, len(jobs)):
                    times[job].append(job.run("all_reduce", size, steps))
            baseline, *others = times.values()
            ratios = (f"{median_ratio(each, baseline):.3f}" for each in others)
            row(f"{size >> 10:,} KiB", f"{statistics.median(baseline) * 1000:.2f} ms", *ratios)
        snapshots = directory.read(counters).snapshots
        timed = sum(gpu.steps for each in snapshots for gpu in each.gpus)
        print(f"\nThe plugin timed {timed:,} sends in {len(snapshots)} processes.")


if __name__ == "__main__":
    main()
