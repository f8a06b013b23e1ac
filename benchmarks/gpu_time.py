"""What a default node session costs the GPUs: time, and memory during and after. Needs a GPU.

A session's time runs from the fork to the last worker's exit. Its start is the time of an empty
session, whose one probe is a 4-byte all-reduce.
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import gpus
from benchmarks.markdown import header, row, verdict
from nccl_exporter.config.schema import DEFAULT_DURATION
from tests.support.tools import wait_for

EMPTY = {"empty": {"kind": "all_reduce", "sizes": [4], "duration": "1ms"}}
#: What the default budget allows each round: 2 % of 15 minutes.
BUDGET = 18.0
#: The seconds that a session may take beyond its start and the measuring that is configured.
OVERHEAD = 0.3


def watched_session(daemon, meter):
    """A session's seconds, the most memory in use during it, and the memory in use after it."""
    with ThreadPoolExecutor() as pool:
        session, most = pool.submit(gpus.run_session, daemon), 0
        while not session.done():
            most = max(most, meter.memory())
            time.sleep(0.05)
    return session.result(), most, meter.memory()


def configured_measuring(daemon):
    """The seconds of traffic that the default probes ask for: one duration for each reading."""
    metrics = ("link", "collective_bus", "host_copy")
    count = sum(len(daemon.samples(f"nccl_{name}_bandwidth_bytes_per_second")) for name in metrics)
    return count * DEFAULT_DURATION["nccl"]


def change_probes(daemon, probes):
    """A daemon runs a round by itself when its probes change."""
    rounds = daemon.total("nccl_probe_rounds_total")
    daemon.write_config({**daemon.config, "probes": probes})
    daemon.post("/-/reload")
    wait_for(lambda: daemon.total("nccl_probe_rounds_total") > rounds, "a round", timeout=300)


def spread(seconds):
    return f"{statistics.median(seconds):.2f} s; slowest of {len(seconds)}, {max(seconds):.2f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="how long to go on repeating")
    seconds = parser.parse_args().seconds
    devices = gpus.free_gpus()
    meter = gpus.Meter(devices)
    before = meter.memory()
    print(f"Node sessions with {gpus.describe(devices)}. Memory is that of the fullest GPU.\n")
    header("what", "measured", "target", "")
    with (
        tempfile.TemporaryDirectory() as directory,
        gpus.warm_daemon(directory, gpus.config_for(devices)) as daemon,
    ):
        sessions = gpus.repeat(lambda: watched_session(daemon, meter), seconds / 2)
        totals, during, after = zip(*sessions, strict=True)
        row("default session", spread(totals), f"{BUDGET:g} s", verdict(max(totals) <= BUDGET))
        row("GPU memory before", f"{before // gpus.MIB} MiB", "", "")
        row("GPU memory during, most", f"{max(during) // gpus.MIB} MiB", "", "")
        left = max(after) // gpus.MIB
        row("GPU memory after, most", f"{left} MiB", "as before", verdict(max(after) <= before))
        measuring = configured_measuring(daemon)
        change_probes(daemon, EMPTY)
        starts = gpus.repeat(lambda: gpus.run_session(daemon), seconds / 2)
        row("start: an empty session", spread(starts), "", "")
    rest = statistics.median(totals) - statistics.median(starts) - measuring
    what = f"beyond the start and {measuring:.2f} s of configured measuring"
    row(what, f"{rest:.2f} s", f"{OVERHEAD:g} s", verdict(rest <= OVERHEAD))


if __name__ == "__main__":
    main()
