"""Simulated: the steps and messages of `verify` as the set grows, and how often it is right."""

import argparse
import gc
import random
import time
from collections import Counter

from benchmarks.markdown import header, row
from tests.simulation.faults import Fault
from tests.simulation.verifying import SimulatedJob

FAULTS = [
    Fault("nic", "node-1", "gpu3", factor=0.5),
    Fault("node", "node-6", factor=0.7),
    Fault("device", "node-11", "gpu5", factor=0.5),
]
DEAD_RAIL = Fault("nic", "node-14", "gpu0", factor=0)
OUTCOMES = (
    "exact",
    "the right nodes",
    "a bad node unknown",
    "a victim blamed",
    "a bad node passed",
)


def outcome(report, faults):
    bad, degraded = {fault.node for fault in faults}, set(report.named("degraded"))
    findings = report.culprits()
    named = len(findings) == len(faults) and all(any(map(f.is_named_by, findings)) for f in faults)
    holds = (
        named and not report.named("unknown"),
        degraded == bad,
        not (degraded - bad or bad & set(report.named("healthy"))),
        degraded - bad,
        True,
    )
    return next(name for name, true in zip(OUTCOMES, holds, strict=True) if true)


def scale(nodes, faults):
    job = SimulatedJob(nodes, zone_size=min(32, nodes // 4))
    job.cluster.faults, began = faults, time.process_time()
    verdict = job.run()
    coordinator = time.process_time() - began - job.node_seconds
    messages = job.messages.values()
    row(
        *(nodes, len(faults), outcome(verdict.report, faults), job.starts, f"{job.seconds:.0f}"),
        *(f"{sum(messages) / nodes:.0f}", max(messages), f"{job.bytes / 1e6:.0f}"),
        f"{coordinator:.1f}",
    )


def small_set(seed):
    """3 to 11 nodes with two rails. From 5 on, two of them are bad."""
    rng = random.Random(seed)
    nodes = rng.randint(3, 11)
    job = SimulatedJob(nodes, devices=2, zone_size=rng.choice([0, 0, 3, 4]), seed=seed)
    job.stalls_show = rng.random() < 0.5
    for node in rng.sample(sorted(job.machines), 1 if nodes < 5 else 2):
        rail, factor = rng.choice(["", "gpu0", "gpu1"]), rng.choice([0, 0.3, 0.5, 0.7, None])
        job.cluster.faults.append(Fault("nic" if rail else "node", node, rail, factor=factor))
    return outcome(job.run().report, job.cluster.faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="*", default=[16, 256, 4096])
    parser.add_argument("--small-sets", type=int, default=500)
    args = parser.parse_args()
    print("Simulated: 8 GPUs a node, 3 % noise, and 1 % of the readings halved.\n")
    header(
        *("nodes", "faults", "verdict", "starts in a row", "seconds besides"),
        *("messages a node, mean", "most", "MB in all", "coordinator's CPU seconds"),
    )
    gc.disable()
    for nodes in args.nodes:
        for faults in ([], [*FAULTS, DEAD_RAIL]):
            scale(nodes, faults)
            gc.collect()
    gc.enable()
    counts = Counter(map(small_set, range(args.small_sets)))
    print("\nSmall sets with random faults:", {name: counts[name] for name in OUTCOMES})


if __name__ == "__main__":
    main()
