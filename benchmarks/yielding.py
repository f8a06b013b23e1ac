"""How soon daemons on real NCCL yield to a job, and whether a kernel was running as a rank ended.

The baseline kills the ranks at the same moment. Before that, the daemons have to become healthy and
name a slow NIC, with the default config. Needs root, and .venv-nccl.
"""

import argparse
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tests.standin.defaults import REAL_SHAPES, default_fleet, tenant_on
from tests.standin.fleet import RATES, Named
from tests.support.tenants import gone, workers
from tests.support.tools import wait_for


@contextmanager
def killed(ranks):
    for rank in ranks:
        rank.kill()
    yield


def trial(fleet, rng, kill):
    """Returns the seconds until the ranks were gone, and the kernels that were cut off."""
    daemon, hardware = fleet["node-1"], fleet.hardware["node-1"]
    with ThreadPoolExecutor() as pool:
        while True:
            answer = pool.submit(daemon.post, "/api/v1/probe")
            wait_for(hardware.kernels_running, "traffic", every=0.005)
            # Anywhere in the round, which is a node session and then a pair session.
            time.sleep(rng.uniform(0, 12))
            while not (hardware.kernels_running() or answer.done()):
                time.sleep(0.005)
            if not answer.done():
                break
        ranks, began = workers(daemon), time.monotonic()
        with killed(ranks) if kill else tenant_on(hardware):
            wait_for(lambda: gone(ranks), "the workers to end", every=0.005)
            seconds = time.monotonic() - began
            answer.result()
    wait_for(lambda: not any(workers(fleet[name]) for name in fleet.names), "the partner to end")
    marks = [
        node.directory / mark for node in fleet.hardware.values() for mark in node.kernels_running()
    ]
    for mark in marks:
        mark.unlink()
    return seconds, len(marks)


def name_a_slow_nic(fleet):
    slow, hardware = Named("node-2", "nic", "slow", "gpu1"), fleet.hardware["node-2"]
    with fleet.blaming_only(slow):
        fleet.run_until(fleet.is_sound)
        fleet.run_round()
        hardware.set("nic_rate", RATES["nic_rate"] / 8, index=hardware.shape.nics_per_gpu)
        fleet.run_until(lambda: fleet.findings() == {slow})
        fleet.heal()
        fleet.run_until(fleet.is_sound)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=8)
    trials, rng = parser.parse_args().trials, random.Random(0)
    print("| shape | ranks are | trials | median s | slowest s | trials with a kernel cut off |")
    print("|---|---|---|---|---|---|")
    for shape in REAL_SHAPES:
        with (
            tempfile.TemporaryDirectory() as folder,
            default_fleet(Path(folder), shape, 3) as fleet,
        ):
            name_a_slow_nic(fleet)
            for kill, count in (False, trials), (True, 2):
                seconds, cut = zip(*(trial(fleet, rng, kill) for _ in range(count)), strict=True)
                figures = count, f"{statistics.median(seconds):.2f}", f"{max(seconds):.2f}"
                row = shape, "killed" if kill else "stopped", *figures, sum(map(bool, cut))
                print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
