"""bench's NCCL readings beside those of nccl-tests, from 1 MiB to 256 MiB. Needs a GPU.

Build nccl-tests with MPI=1 against the NCCL that torch uses, so that both run one process a rank.
"""

import argparse
import os
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks import gpus
from benchmarks.markdown import verdict
from nccl_exporter.bench.api import Benchmark, Launch, run
from nccl_exporter.model.hardware import Device

TOLERANCE = 0.03
SWEEP = {"size": "1MiB..256MiB", "factor": 4}
#: Our benchmark, nccl-tests' program, the ranks, and whether ours works in place.
CASES = {
    "send to self": (Benchmark("p2p", src=0, dst=0, **SWEEP), "sendrecv_perf", 1, False),
    "send both ways": (Benchmark("p2p", mode="both-ways", **SWEEP), "sendrecv_perf", 2, False),
    "all-reduce": (Benchmark("all-reduce", **SWEEP), "all_reduce_perf", 2, True),
    "broadcast": (Benchmark("broadcast", root=0, **SWEEP), "broadcast_perf", 2, True),
    "all-gather": (Benchmark("all-gather", **SWEEP), "all_gather_perf", 2, False),
    "reduce-scatter": (Benchmark("reduce-scatter", **SWEEP), "reduce_scatter_perf", 2, False),
    "all-to-all": (Benchmark("all-to-all", **SWEEP), "alltoall_perf", 2, False),
}


def read_table(output: str, in_place: bool) -> dict[int, float]:
    """Seconds by size. A row ends in time, algbw, busbw and errors: out of place, then in place."""
    rows = [line.split() for line in output.splitlines()]
    column = -4 if in_place else -8
    return {int(r[0]): float(r[column]) / 1e6 for r in rows if len(r) >= 12 and r[0].isdigit()}


def theirs(program: Path, devices: tuple[Device, ...], in_place: bool) -> dict[int, float]:
    uuids = list(dict.fromkeys(device.uuid for device in devices))
    argv = ["mpirun", "--allow-run-as-root", "--bind-to", "none"]
    for device in devices:
        # NCCL connects on first use, and at INFO its log would cut the table's rows in two.
        env = [f"NCCL_TESTS_DEVICE={uuids.index(device.uuid)}", "NCCL_DEBUG=WARN"]
        env += ["NCCL_SOCKET_IFNAME=lo"]
        if "." in device.name:
            env += [f"NCCL_HOSTID={device.name}", "NCCL_IB_DISABLE=1", "NCCL_MNNVL_ENABLE=0"]
        # -a 3 reports the slowest rank, as we do.
        flags = ["-b", "1M", "-e", "256M", "-f", "4", "-g", "1", "-a", "3"]
        argv += ["-n", "1", "env", *env, str(program), *flags, ":"]
    visible = {**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(uuids)}
    done = subprocess.run(argv[:-1], env=visible, stdout=subprocess.PIPE, text=True, check=True)
    if done.stdout.count("#  Rank  0 ") != 1:
        sys.exit(f"{program} ran each rank by itself; build it with MPI=1")
    return read_table(done.stdout, in_place)


def ours(benchmark: Benchmark, devices: tuple[Device, ...]) -> dict[int, float]:
    names = tuple(device.name for device in devices)
    report = run(benchmark, Launch("nccl", devices=names, ranks_per_gpu=1 + ("." in names[0])))
    seconds: dict[int, float] = {}
    for row in report["results"]:
        seconds[row["size_bytes"]] = max(row["seconds"], seconds.get(row["size_bytes"], 0))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="nccl-tests' build directory")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    args = parser.parse_args()
    devices = gpus.free_gpus()[:2]
    print(f"With {gpus.describe(devices)}. Target: within 3%, or nccl-tests' spread if wider.\n")
    if len(devices) == 1:
        devices = tuple(replace(devices[0], name=f"{devices[0].name}.{rank}") for rank in (0, 1))
    print("| case | MiB | nccl-tests, us | its spread | bench, us | difference | target |")
    print("|---|---:|---:|---:|---:|---:|---|")
    for name in args.cases:
        benchmark, program, ranks, in_place = CASES[name]
        used = devices[:ranks]
        runs = [
            (theirs(args.binaries / program, used, in_place), ours(benchmark, used))
            for _ in range(args.runs)
        ]
        for size in runs[0][0]:
            baseline = [reference[size] for reference, _ in runs]
            reference, own = (
                statistics.median(baseline),
                statistics.median(r[size] for _, r in runs),
            )
            spread, difference = (max(baseline) - min(baseline)) / reference, own / reference - 1
            print(
                f"| {name} | {size >> 20} | {reference * 1e6:.1f} | {spread:.1%} | {own * 1e6:.1f} "
                f"| {difference:+.1%} | {verdict(abs(difference) <= max(TOLERANCE, spread))} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
