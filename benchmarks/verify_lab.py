"""`verify` in the lab: sound sets, each fault, and the time beside `bench matrix`. Needs root.

By default on 6 nodes with 2 shaped rails, on gloo under Slurm. With --standin on 3 nodes through
real NCCL, started by hand; that needs the environment of `make test-nccl`.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.markdown import header, row
from tests.standin.lab import StandinLab
from tests.support import verify
from tests.support.lab import Lab
from tests.support.slurm_nodes import SlurmNodes
from tests.support.verify import RATES

CASES = ("sound", "matrix", "slow", "dead", "two", "frozen", "missing")


class OnGloo:
    device = "cpu"

    def __init__(self, directory, stack):
        self.lab = stack.enter_context(Lab(directory, 6, 2, verify.MBIT, start=False))
        self.command = verify.on_gloo(self.lab)
        self._slurm = stack.enter_context(SlurmNodes(directory, self.lab))

    def start(self, stack, command, missing):
        srun = self._slurm.command("srun", "--nodes=6", *verify.without(missing, command))
        return [stack.enter_context(verify.started(srun, env=self._slurm.env))]

    def slow(self, node, rail):
        self.lab.shape(verify.MBIT / 2, node=node, rail=rail)

    def cut(self, node, rail):
        self.lab.cut(node, rail)


class OnStandin:
    device = "gpu"

    def __init__(self, directory, stack):
        self.lab = stack.enter_context(StandinLab(directory, 3, rates=RATES, start=False))
        self.command = verify.ON_STANDIN

    def start(self, stack, command, missing):
        tasks = [verify.by_hand(self.lab, n, command) for n in self.lab.names if n != missing]
        return [stack.enter_context(verify.started(task)) for task in tasks]

    def slow(self, node, rail):
        self.lab.hardware[node].set("nic_rate", RATES["nic_rate"] / 2, index=rail)

    def cut(self, node, rail):
        self.lab.hardware[node].set("nic_drop", 1, index=rail)


def inject(site, case):
    """Returns the findings to expect."""
    site.lab.heal()
    expected = {("node-2", "node", "unreachable", "")} if case == "frozen" else set()
    if case in ("slow", "two"):
        site.slow("node-1", 1)
        expected.add(("node-1", "nic", "slow", f"{site.device}1"))
    if case in ("dead", "two"):
        site.cut("node-3", 0)
        expected.add(("node-3", "nic", "unreachable", f"{site.device}0"))
    return expected


def run(site, case, output):
    """Returns whether the verdict is exactly right, the seconds, and the steps."""
    expected, command = inject(site, case), [*site.command, f"--output={output}"]
    output.unlink(missing_ok=True)
    if case == "matrix":
        at = command.index("verify")
        command[at : at + 1] = ["bench", "matrix", "--nproc=2"]
    began = time.monotonic()
    with ExitStack() as stack:
        tasks = site.start(stack, command, "node-3" if case == "missing" else "none")
        if case == "frozen":
            verify.with_frozen_node(site.lab, "node-2", tasks.pop(0), output)
        ended = [verify.finish(task) for task in tasks]
    seconds = time.monotonic() - began
    verify.assert_nothing_left(site.lab)
    assert output.exists(), ended
    verdict = json.loads(output.read_text())
    if case == "matrix":
        return True, seconds, 1
    unknown = [name for name, status in verify.statuses(verdict).items() if status == "unknown"]
    absent = [["node-3"], ["node-rank-2"]] if case == "missing" else [[]]
    exact = verify.named(verdict) == expected and unknown in absent
    if not exact:
        print(f"{case}: {verdict['findings']} {[verdict['nodes'][name] for name in unknown]}")
    return exact, seconds, verdict["steps"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--standin", action="store_true")
    parser.add_argument("--runs", type=int, default=20, help="of the sound set")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    args = parser.parse_args()
    header("case", "exactly right", "seconds, median", "most", "steps", "load average")
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        site = (OnStandin if args.standin else OnGloo)(directory, stack)
        for case in args.cases:
            runs, loads = [], []
            for _ in range(args.runs if case == "sound" else 1):
                runs.append(run(site, case, Path(directory, "verdict.json")))
                loads.append(os.getloadavg()[0])
            exact, seconds, steps = zip(*runs, strict=True)
            row(
                case,
                "" if case == "matrix" else f"{sum(exact)} of {len(runs)}",
                f"{statistics.median(seconds):.0f}",
                f"{max(seconds):.0f}",
                "" if case == "matrix" else " to ".join(map(str, sorted({min(steps), max(steps)}))),
                f"{statistics.mean(loads):.1f} on {len(os.sched_getaffinity(0))} cores",
            )


if __name__ == "__main__":
    main()
