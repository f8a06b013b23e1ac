"""What a real matrix-multiplying tenant notices of the daemon. Needs a GPU.

NVML is the only source, so nothing warns the daemon before the tenant touches the GPU.
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import gpus
from benchmarks.markdown import header, row, verdict
from tests.support.daemon import Daemon
from tests.support.tenants import ENDLESS_ON_GPUS, gone, matmul, workers
from tests.support.tools import wait_for

#: More than a rank's context, so it is reached when the session has made its first buffer.
UNDER_WAY = 1200 * gpus.MIB


def throughput(directory, config, seconds):
    """Runs with and without the daemon alternate, so that a GPU that heats up favours neither."""
    each = max(1, seconds / 8)

    def flops():
        tenant.start(each)
        return tenant.flops()

    def both():
        alone = flops()
        with Daemon(directory, config) as daemon:
            wait_for(lambda: daemon.total("nccl_probe_skips_total"), "a skip")
            beside = flops()
            assert not daemon.total("nccl_probe_runs_total"), "it probed beside the tenant"
        return alone, beside

    with matmul() as tenant:
        flops()
        return gpus.repeat(both, seconds)


def eviction(directory, config, meter):
    """Seconds until the workers are gone: from the first CUDA call, and from the first kernel."""
    with Daemon(directory, config) as daemon, ThreadPoolExecutor() as pool, matmul() as tenant:
        needed = UNDER_WAY * config["ranks_per_gpu"]
        wait_for(lambda: workers(daemon) and meter.memory() > needed, "a session", timeout=300)
        time.sleep(2)
        running = workers(daemon)
        assert running, "the session ended by itself"
        start = time.perf_counter()
        started = pool.submit(lambda: tenant.start(60) or time.perf_counter())
        wait_for(lambda: gone(running), "the workers to go", every=0.005)
        end = time.perf_counter()
        wait_for(lambda: daemon.total("nccl_probe_runs_total", result="preempted"), "the count")
        return end - start, max(0, end - started.result())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="how long to go on repeating")
    seconds = parser.parse_args().seconds / 2
    devices = gpus.free_gpus()
    config, meter = gpus.config_for(devices, **ENDLESS_ON_GPUS), gpus.Meter(devices)
    print(f"A tenant on the first GPU, and sessions with {gpus.describe(devices)}.\n")
    header("what", "measured", "target", "")
    with tempfile.TemporaryDirectory() as directory:
        times = gpus.repeat(lambda: eviction(directory, config, meter), seconds)
        for event, each in zip(("CUDA call", "kernel"), zip(*times, strict=True), strict=True):
            what = f"time to yield, from its first {event}; worst of {len(each)}"
            row(what, f"{max(each):.2f} s", "1 s", verdict(max(each) <= 1))
        rates = throughput(directory, config, seconds)
    alone, beside = map(statistics.median, zip(*rates, strict=True))
    slowdown = 1 - beside / alone
    row(f"tenant alone; median of {len(rates)}", f"{alone / 1e12:.1f} TFLOP/s", "", "")
    row("its slowdown beside the daemon", f"{slowdown:+.1%}", "1%", verdict(slowdown <= 0.01))


if __name__ == "__main__":
    main()
