"""The daemon's weight: time to its first result, idle memory, and the time of a scrape."""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from prometheus_client import CollectorRegistry, Gauge, start_http_server
from prometheus_client.parser import text_string_to_metric_families

from nccl_exporter.config.schema import Config
from nccl_exporter.daemon.local_node import LocalNode
from nccl_exporter.daemon.settings import Settings
from nccl_exporter.model.readings import Link, Series
from nccl_exporter.model.readings import Path as Route
from nccl_exporter.rounds.results import Latest, LinkState
from tests.support.daemon import Daemon
from tests.support.processes import http
from tests.support.tools import free_port, wait_for

BANDWIDTH = "nccl_link_bandwidth_bytes_per_second"
RANKS = 19


def row(what, figure, beside, target, met):
    print(f"| {what} | {figure} | {beside} | {target} | {'met' if met else 'MISSED'} |", flush=True)


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def first_result(directory):
    times, memory = [], []
    for _ in range(5):
        start = time.perf_counter()
        with Daemon(directory, {}) as daemon:
            wait_for(lambda: daemon.samples(BANDWIDTH), "a result")
            times.append(time.perf_counter() - start)
            wait_for(lambda: not daemon.children(), "an idle daemon")
            memory.append(psutil.Process(daemon.pid).memory_info().rss / 2**20)
    report = "import torch, psutil; print(psutil.Process().memory_info().rss / 2**20)"
    start = time.perf_counter()
    torch_memory = float(subprocess.check_output([sys.executable, "-c", report]))
    torch_time = time.perf_counter() - start
    figure = f"{statistics.median(times):.1f} s, slowest of 5 {max(times):.1f} s"
    row("first result", figure, f"`import torch` {torch_time:.1f} s", "10 s", max(times) <= 10)
    beside = f"`import torch` {torch_memory:.0f} MiB"
    row("idle RSS", f"{max(memory):.0f} MiB", beside, "80 MiB", max(memory) <= 80)


async def store_results(config):
    """Made-up results for a paused daemon to serve; a scrape's cost does not depend on them."""
    node = LocalNode(Settings(Config.model_validate(config), None, {}))
    node.gate.paused, now = True, node.clock.now()
    for src in range(RANKS):
        for dst in set(range(RANKS)) - {src}:
            link = Link("n", f"cpu{src}", "n", f"cpu{dst}", "gloo")
            node.agent.results.links[link] = LinkState(True, now, now, Route("socket", "lo", "lo"))
            for quantity, size in (("bandwidth", 4 << 20), ("latency", 0)):
                series = Series(quantity, "gloo", *link[:4], size)
                node.agent.results.values[series] = Latest(1e9 / 3, 1e9 / 3, now, "p2p")
    await node.save()


def plain_client(text):
    """The same series on prometheus-client's own server, which renders at every scrape."""
    registry, gauges = CollectorRegistry(), {}
    for family in text_string_to_metric_families(text):
        for name, labels, value, *_ in family.samples:
            if name not in gauges:
                gauges[name] = Gauge(name, "", list(labels), registry=registry)
            gauges[name].labels(**labels).set(value)
    port = free_port()
    start_http_server(port, "127.0.0.1", registry)
    return f"http://127.0.0.1:{port}"


def scrape(directory):
    daemon = Daemon(directory, {"node": "n", "backend": "gloo", "cpu_ranks": RANKS})
    asyncio.run(store_results(daemon.config))

    def once(url):
        return timed(lambda: http.open(f"{url}/metrics").read()) * 1000

    with daemon:
        text = daemon.get("/metrics")
        series = sum(not line.startswith("#") for line in text.splitlines())
        warm = statistics.median(once(daemon.url) for _ in range(200))
        cold = statistics.median(daemon.post("/-/reload") and once(daemon.url) for _ in range(20))
        memory = psutil.Process(daemon.pid).memory_info().rss / 2**20
    peer = plain_client(text)
    plain = statistics.median(once(peer) for _ in range(20))
    figure = f"{warm:.1f} ms; {cold:.0f} ms after a change"
    beside = f"prometheus-client's server {plain:.0f} ms"
    row(f"scrape of {series:,} series", figure, beside, "20 ms", warm <= 20 and series >= 2000)
    row("RSS with those series", f"{memory:.0f} MiB", "", "80 MiB", memory <= 80)


def main():
    print("| what | measured | beside it | target | |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as directory:
        first_result(Path(directory))
        scrape(Path(directory))


if __name__ == "__main__":
    main()
