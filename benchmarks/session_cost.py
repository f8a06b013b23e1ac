"""What a default session costs: beside a plain script, and for each link as ranks are added."""

import argparse
import asyncio
import statistics
import sys
import time

from benchmarks import plain_session
from benchmarks.markdown import verdict
from nccl_exporter.config.schema import DEFAULT_SIZE, Config
from nccl_exporter.hardware.inventory import read_inventory
from nccl_exporter.model.hardware import Inventory
from nccl_exporter.model.sessions import Outcome
from tests.support.sessions import Rig, cpus, readings


def two_ranks(backend: str) -> Inventory:
    """Two GPUs, two ranks on the only GPU, or two gloo ranks."""
    for ranks_per_gpu in (1, 2):
        config = Config(backend=backend, ranks_per_gpu=ranks_per_gpu)
        found = asyncio.run(read_inventory(config))
        if found.problem:
            sys.exit(f"not run: {found.problem}")
        if len(found.devices) >= 2:
            break
    return Inventory(found.backend, found.devices[:2])


def session(rig: Rig, inventory: Inventory, probes=None) -> Outcome:
    probes = probes or Config().probes_for(inventory.backend, "node")
    outcome = rig.session(inventory, probes, settings={"timeout": 30.0})
    assert outcome.result == "success", f"{outcome.error}\n{outcome.log}"
    return outcome


def plain(inventory: Inventory) -> tuple[float, float]:
    """The wall time and the all-reduce reading."""
    backend, began = inventory.backend, time.monotonic()
    uuids = list(dict.fromkeys(device.uuid for device in inventory.devices if device.uuid))
    rates = plain_session.run(backend, DEFAULT_SIZE[backend], uuids, wait_for_each=True)
    return time.monotonic() - began, rates["all-reduce"]


def against_plain(rig: Rig, inventory: Inventory, runs: int) -> None:
    began = time.monotonic()
    rig.run(rig.forkserver.start(300))
    loading = time.monotonic() - began
    ours, theirs = [], []
    for _ in range(runs):
        began = time.monotonic()
        outcome = session(rig, inventory)
        ours.append((time.monotonic() - began, readings(outcome, "collective")[0].value))
        theirs.append(plain(inventory))
    print(f"A default session of two {inventory.backend} ranks, {runs} alternating runs.\n")
    print("| | median wall time, s | its standard deviation, s | all-reduce reading, CV |")
    print("|---|---:|---:|---:|")
    figures = []
    for name, results in (("session", ours), ("plain script", theirs)):
        times, rates = zip(*results, strict=True)
        figures.append((statistics.median(times), statistics.stdev(times)))
        variation = statistics.stdev(rates) / statistics.mean(rates)
        print(f"| {name} | {figures[-1][0]:.3f} | {figures[-1][1]:.3f} | {variation:.1%} |")
    (wall, spread), (plain_wall, plain_spread) = figures
    print(
        f"\nTarget: at least 3 times quicker, with no wider spread. {plain_wall / wall:.1f} times: "
        f"{verdict(plain_wall / wall >= 3)}. Spread: {verdict(spread <= plain_spread)}.\n"
        f"Not in the session's time is the forkserver's start, {loading:.2f} s, which a round pays "
        "once before it takes any device.\n"
    )


def per_link(rig: Rig, runs: int) -> None:
    print("| gloo ranks | links | default session, s | per link | p2p alone, s | per link |")
    print("|---:|---:|---:|---:|---:|---:|")
    p2p = [probe for probe in Config().probes_for("gloo", "node") if probe.kind == "p2p"]
    costs = {}
    for ranks in (2, 4, 8):
        links = ranks * (ranks - 1)
        totals = [
            statistics.median(session(rig, cpus(ranks), probes).seconds for _ in range(runs))
            for probes in (None, p2p)
        ]
        costs[ranks] = totals[0] / links
        cells = " | ".join(f"{total:.2f} | {total / links:.3f}" for total in totals)
        print(f"| {ranks} | {links} | {cells} |", flush=True)
    print(f"\nTarget: no more per link with 8 ranks than with 2: {verdict(costs[8] <= costs[2])}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("auto", "nccl", "gloo"), default="auto")
    parser.add_argument("--runs", type=int, default=20)
    args = parser.parse_args()
    inventory = two_ranks(args.backend)
    with Rig() as rig:
        against_plain(rig, inventory, args.runs)
        per_link(rig, 3)


if __name__ == "__main__":
    main()
