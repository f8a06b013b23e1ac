"""The time that `status` takes: on 256 nodes through an exporter, and on 4,096 through Prometheus.

The command, the exporter that it asks and Prometheus are real. The 255 peers are real peer ports
with made-up answers, all in this process. Prometheus holds one made-up scrape of each node.
"""

import asyncio
import contextlib
import json
import socket
import statistics
import subprocess
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks.markdown import header, row, verdict
from nccl_exporter.config.units import Address
from nccl_exporter.fleet.asker import ASKS_PER_SECOND, WAIT
from nccl_exporter.peers.port import PeerPort
from nccl_exporter.peers.questions import PublishedFinding, Rows, Summary, WebPort
from tests.grafana.simulated import Fleet
from tests.support.tools import EXPORTER, free_port, need, wait_for
from tests.support.web import TOKEN, busy_daemon

RUNS = 5
PEERS = 255
NODES = 4096


def timed(argv):
    start = time.perf_counter()
    output = subprocess.run(argv, capture_output=True, text=True).stdout
    return time.perf_counter() - start, output


def compare(case, url, expected, baseline, name, target, pause=0.0):
    """`expected` is how many nodes must come out degraded, and how many healthy."""
    ours, theirs = [], []
    for _ in range(RUNS):
        time.sleep(pause)
        seconds, output = timed([EXPORTER, "status", url, "--format=json"])
        states = [node["status"] for node in json.loads(output)["nodes"].values()]
        assert (states.count("degraded"), states.count("healthy")) == expected, case
        ours.append(seconds)
        seconds, output = timed(baseline)
        assert output.count("degraded") >= expected[0], name
        theirs.append(seconds)
    figure = f"{statistics.median(ours):.2f} s, slowest of {RUNS} {max(ours):.2f} s"
    beside = f"{name} {statistics.median(theirs):.2f} s"
    row(case, figure, beside, f"{target} s", verdict(max(ours) <= target))


async def open_peer(stack, number, peer_port, web_port):
    """Opens one node's peer port, and a web port with the same answer. Every 16th is degraded."""
    host, name = f"127.0.1.{number}", f"gpu-{number:03}"
    found = () if number % 16 else (PublishedFinding(name, "nic", "slow", evidence="x" * 200),)
    web = WebPort("", web_port, False)
    summary = Summary("degraded" if found else "healthy", "", time.time(), "z", found, (), web)

    async def serve(channel, _):
        channel.send(Rows(name, (), name, summary))

    async def serve_http(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(asdict(summary)).encode())
        writer.close()

    port = PeerPort(Address(host, peer_port), lambda: [TOKEN.encode()], serve, print)
    stack.push_async_callback(port.close)
    await port.open()
    await stack.enter_async_context(await asyncio.start_server(serve_http, host, web_port))


async def through_exporter(directory, dead, frozen):
    peer_port, web_port = free_port(), free_port()
    answering = PEERS - dead - frozen
    peers = {
        "static": [f"127.0.1.[1-{PEERS}]:{peer_port}"],
        "listen_address": f"127.0.0.1:{peer_port}",
        "token_file": str(directory / "token"),
        "max_partners": 1,
    }
    curl = [need("curl"), "-s", "--noproxy", "*", "--parallel", "--parallel-immediate"]
    curl += ["--parallel-max", "256", "-m", str(WAIT), f"http://127.0.1.[1-{PEERS}]:{web_port}/"]

    def measure():
        with busy_daemon(directory, {"peers": peers}) as daemon:
            wait_for(lambda: daemon.total("nccl_probe_rounds_total"), "its first round")
            case = f"256 nodes, {dead} dead and {frozen} frozen, through an exporter"
            expected = (answering // 16, answering - answering // 16)
            # No run may use the answers of the one before.
            pause = PEERS / ASKS_PER_SECOND + 0.5
            compare(case, daemon.url, expected, curl, "`curl --parallel` to each", 2, pause)

    async with contextlib.AsyncExitStack() as stack:
        for number in range(1, answering + 1):
            await open_peer(stack, number, peer_port, web_port)
        # The kernel accepts a frozen process's connections, and nothing answers them.
        for number in range(answering + 1, answering + frozen + 1):
            for port in (peer_port, web_port):
                stack.enter_context(socket.create_server((f"127.0.1.{number}", port)))
        await asyncio.to_thread(measure)


def through_prometheus(directory):
    fleet = Fleet([f"gpu-{number:04}" for number in range(NODES)], rails=1)
    for node in fleet.names[::100]:
        fleet.slow_rail(node, "gpu0", 0.5)
    degraded = len(fleet.findings)
    fleet.slow_switch("rack-7", "gpu0", 0.5)
    fleet.silent.update(fleet.names[1::50])
    fleet.end = int(time.time())
    with fleet.serve(directory) as prometheus:
        promtool = [need("promtool"), "query", "instant", prometheus.url, "nccl_node_status == 1"]
        case = f"{NODES:,} nodes, {len(fleet.silent)} down, through Prometheus"
        expected = (degraded, NODES - degraded - len(fleet.silent))
        compare(case, prometheus.url, expected, promtool, "`promtool`, the status alone,", 5)


def main():
    header("case", "`status`", "beside it", "target", "")
    with tempfile.TemporaryDirectory() as directory:
        for dead, frozen in ((0, 0), (16, 16), (0, 200)):
            asyncio.run(through_exporter(Path(directory), dead, frozen))
        through_prometheus(Path(directory))


if __name__ == "__main__":
    main()
