"""From a slowed rail to a notification and to the dashboards, with real daemons and servers."""

import contextlib
import itertools
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from random import Random
from types import SimpleNamespace

import pytest
import yaml

from nccl_exporter.config.schema import Config
from nccl_exporter.model.checks import CheckReport
from nccl_exporter.model.hardware import Device, Inventory
from nccl_exporter.model.readings import Measurement, Series
from nccl_exporter.model.status import DaemonStatus
from nccl_exporter.outputs.metrics import render
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.runtime import Access
from nccl_exporter.rounds.status import node_status
from tests.grafana.viewer import GENERATED
from tests.support.lab import Lab, true_rate
from tests.support.prometheus import Alertmanager, Prometheus
from tests.support.tools import wait_for

NO_PROBLEMS = ["Exporter problems: A"]
NO_ACCEPTANCES = [f"Accepted as intended: {ref}" for ref in "AB"]
NO_DECLINE = [f"Declining links: {ref}" for ref in "AB"]
NO_NVLINK = [f"NVLink between nodes: {ref}" for ref in "ABCD"]
NO_VIA = [f"{t}: {r}" for t in ("NVLink from other nodes", "From its other rails") for r in "AB"]
NO_ZONES = ["Congested zones: A", "Bandwidth from other zones: A"]
HOST_COPIES = [f"{title}: {ref}" for title in ("Host to device", "Device to host") for ref in "AB"]


def hurried_rules(tmp_path):
    """The shipped rules, with the minutes for which a finding waits and lingers cut to seconds."""
    text = (GENERATED / "prometheus-rules.yaml").read_text()
    rules = tmp_path / "rules.yaml"
    rules.write_text(text.replace("[5m]", "[8s]").replace("for: 10m", "for: 3s"))
    return rules


def grafana_alerts(prometheus):
    """What Grafana's rules would fire on: {title: [{query: value} for each instance]}."""
    (group,) = yaml.safe_load((GENERATED / "grafana-alerts.yaml").read_text())["groups"]
    firing = {}
    for rule in group["rules"]:
        instances = {}
        for query in rule["data"][:-1]:
            for each in prometheus.query(query["model"]["expr"]):
                # Grafana gives an instance the values whose labels include its own.
                remedy = {
                    k: each["metric"].pop(k) for k in ("cause", "action") if k in each["metric"]
                }
                values = instances.setdefault(str(each["metric"]), {"labels": each["metric"]})
                values["remedy"] = remedy or values.get("remedy")
                values[query["refId"]] = float(each["value"][1])
        if counted := [values for values in instances.values() if values.get("count", 0) > 0]:
            firing[rule["title"]] = counted
    return firing


def run_rounds(lab, names, until, what):
    turns = itertools.cycle(names)
    wait_for(lambda: until() or not lab[next(turns)].post("/api/v1/probe"), what, timeout=300)


@pytest.mark.timeout(900)
def test_a_slow_rail_pages_once_shows_everywhere_and_resolves(tmp_path, grafana):
    busy = tmp_path / "busy"
    # Rounds run only on request, so how fast this machine is changes nothing in their course.
    # Slow links read steadily under load.
    config = {
        "schedule": {"interval": "1h", "init_timeout": "60s", "timeout": "60s"},
        "probes": {kind: {"kind": kind, "sizes": ["256KiB"]} for kind in ("p2p", "all_reduce")},
        "health": {"min_tolerance": 0.5},
    }
    with contextlib.ExitStack() as stack:
        lab = stack.enter_context(
            Lab(tmp_path, 4, 2, 60, config=config, start=False, loopback_mbit=60)
        )
        lab.start("node-3", {"busy": {"file": str(busy)}})
        lab.start_all()
        alertmanager = stack.enter_context(Alertmanager(tmp_path))
        prometheus = stack.enter_context(
            Prometheus(tmp_path, lab.targets, hurried_rules(tmp_path), alertmanager)
        )
        sent = alertmanager.notifications

        def known():
            links = [s.labels for s in lab.samples("nccl_link_expected_bandwidth_bytes_per_second")]
            return len({k["dst_node"] for k in links if k["src_node"] != k["dst_node"]}) == 4

        run_rounds(lab, lab.names, known, "a judged link into every node")
        wait_for(lambda: len(prometheus.query("nccl_node_info")) == 4, "every node's scrape")
        assert grafana_alerts(prometheus) == {}

        lab.shape(15, node="node-3", rail=1)
        run_rounds(lab, ["node-3"], lambda: lab["node-3"].samples("nccl_finding"), "a finding")
        (alert,) = wait_for(lambda: sent, "a notification")[0]["alerts"]
        culprit = {"node": "node-3", "component": "nic", "device": "cpu1", "reason": "slow"}
        assert alert["labels"].items() >= {**culprit, "alertname": "NcclBandwidthDegraded"}.items()
        text = alert["annotations"]["description"]
        values = re.fullmatch(
            r"Measured (.+)MB/s on node-3 rail cpu1.*, expected (.+)MB/s\. Since .+ UTC\."
            r" Cause: unknown\. Action: check_cable\. Check the cable.+",
            text,
        )
        measured, expected = (float(value) * 1e6 for value in values.groups())
        assert measured < 1.1 * true_rate(15) < expected < 1.1 * true_rate(60)

        ((title, (instance,)),) = grafana_alerts(prometheus).items()
        assert title == "NcclBandwidthDegraded"
        assert instance["labels"].items() >= culprit.items()
        assert instance["measured"] < 1.1 * true_rate(15) < instance["expected"]
        assert instance["remedy"] == {"cause": "unknown", "action": "check_cable"}
        (since,) = lab["node-3"].samples("nccl_finding_since_timestamp_seconds")
        assert instance["since"] == pytest.approx(since.value, abs=2)

        busy.touch()
        assert lab["node-3"].post("/api/v1/probe")["skipped"] == "busy_file"
        check_dashboards(grafana, prometheus)
        assert [each["status"] for each in sent] == ["firing"]

        busy.unlink()
        lab.heal()
        run_rounds(lab, ["node-3"], lambda: not lab.samples("nccl_finding"), "the recovery")
        wait_for(lambda: len(sent) > 1, "the resolution")
        assert [each["status"] for each in sent] == ["firing", "resolved"]
        assert sent[1]["alerts"][0]["labels"] == alert["labels"]


def check_dashboards(grafana, prometheus):
    def settled():
        """A past moment at which the skip had been scraped, and no scrape had timed out."""
        whole = "sum(up) == 4 and on () nccl_probe_skips_total offset 2s > 0"
        moment = int(time.time()) - 2
        return prometheus.api("query", query=whole, time=moment)["result"] and moment

    end = wait_for(settled, "a scrape of every node")
    fleet = grafana.open("fleet", prometheus, end=end)
    assert fleet.empty == NO_PROBLEMS + NO_ZONES + NO_NVLINK + NO_DECLINE + NO_ACCEPTANCES
    assert (fleet.text("Degraded nodes"), fleet.text("Busy nodes")) == ("1", "1")
    shares = fleet.matrix("Share of expected bandwidth")
    slow = {
        (src, dst): cell
        for src, row in shares.items()
        for dst, cell in row.items()
        if cell.text and int(cell.text.removesuffix("%")) < 40
    }
    assert len(slow) >= 2
    assert all("node-3" in pair for pair in slow)
    (finding,) = fleet.rows("Findings")

    node = grafana.follow(finding["Node"], prometheus, end=end)
    assert node.empty == NO_PROBLEMS + NO_ACCEPTANCES + NO_VIA + HOST_COPIES
    assert node.text("Status") == "degraded"
    assert list(node.matrix("Devices: GB/s")) == ["cpu0", "cpu1"]

    link = grafana.follow(next(iter(slow.values())), prometheus, end=end)
    # The lab's links have no nameplate, which is each graph's third query.
    no_nameplate = ["$src_node → $dst_node: C", "$dst_node → $src_node: C"]
    assert link.empty == [*no_nameplate, "Over NVLink between nodes: A"]
    worst = link.rows("Latest readings")[0]
    assert (worst["To device"].text, worst["Transport"].text) == ("cpu1", "socket")


@pytest.fixture
def gpu_node():
    """Host copies need a GPU, so these are made-up readings in the exporter's own words."""
    inventory = Inventory("nccl", (Device("gpu0"), Device("gpu1")))
    access = Access(("gpu0", "gpu1"))
    runtime = SimpleNamespace(now=time.time, access=lambda: access, checks=CheckReport)
    agent = Agent(runtime, Config(node="gpu-1"), inventory, Random(0))
    copies = [
        Series("host_copy", "nccl", "gpu-1", "", "gpu-1", device.name, 64 << 20, direction)
        for device in inventory.devices
        for direction in ("host_to_device", "device_to_host")
    ]
    readings = [Measurement(series, 54e9, "host_copy") for series in copies]
    agent.results.record(readings, dict.fromkeys(copies, 55e9), [], {}, {}, time.time())

    class Metrics(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(render(node_status(agent, DaemonStatus())))

    with HTTPServer(("127.0.0.1", 0), Metrics) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_lone_gpu_node_shows_its_host_copies_and_its_row(tmp_path, grafana, gpu_node):
    with Prometheus(tmp_path, [gpu_node]) as prometheus:
        steady = "sum_over_time(up[5m]) > 2 and min_over_time(up[3s]) == 1"
        end = wait_for(lambda: prometheus.query(steady), "three scrapes")[0]["value"][0] - 1
        node = grafana.open("node", prometheus, end=end)
        assert set(HOST_COPIES).isdisjoint(node.empty)
        assert "gpu1" in node.text("Host to device")
        # Some of this table's queries are empty, which must not lose the row.
        (row,) = grafana.open("fleet", prometheus, end=end).rows("Nodes")
        assert (row["Node"].text, row["GPUs"].text) == ("gpu-1", "free")
