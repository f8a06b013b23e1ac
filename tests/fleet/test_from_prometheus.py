"""Scrapes of different ages, loaded into a real Prometheus."""

import argparse
import json
import time

import pytest

from nccl_exporter.cli import status
from nccl_exporter.config.schema import HOST_PROBE
from nccl_exporter.fleet import from_prometheus
from nccl_exporter.system.client import Client
from nccl_exporter.system.sources import Prometheus as Source
from tests.support.prometheus import Prometheus

pytestmark = pytest.mark.system

SUCCESS = "nccl_probe_last_success_timestamp_seconds"
NIC = {"component": "nic", "device": "gpu1", "reason": "slow"}
ODD = 'a "b" \\c.(d|'


def scrapes(now):
    """Yields a metric, its labels, its value and its age."""

    def scrape(node, state, age=0, instance="", labelled=True, **more):
        target = {"instance": instance or node, "job": "nccl-exporter", "cluster": "east", **more}
        own = {**target, "node": node}
        yield "up", own if labelled else target, 1, age
        for each in ("healthy", "degraded", "unknown"):
            yield "nccl_node_status", {**own, "status": each}, int(each == state), age
        yield "nccl_node_info", {**own, "zone": "z"}, 1, age
        yield SUCCESS, {**own, "probe": "p2p"}, now - 7200, age
        yield SUCCESS, {**own, "probe": HOST_PROBE.name}, now - age, age
        if state == "degraded":
            yield "nccl_finding", own | NIC, 1, age
            yield "nccl_finding_measured", own | NIC, 2e10, age
            yield "nccl_finding_expected", own | NIC, 4e10, age
            yield "nccl_finding_cause_info", own | NIC | {"action": "check_cable"}, 1, age
        if state == "unknown":
            yield "nccl_exporter_problem", {**own, "problem": "memory_lock"}, 1, age
            yield "nccl_acceptance_timestamp_seconds", {**own, "component": "nic"}, now - 9, age

    def down(instance, **more):
        return "up", {"instance": instance, "job": "nccl-exporter", "cluster": "east", **more}, 0, 0

    def link(src, dst, device, rate):
        ends = {"src_node": src, "dst_node": dst, "dst_device": device, "cluster": "east"}
        return "nccl_link_bandwidth_bytes_per_second", {**ends, "backend": "nccl"}, rate, 0

    yield from (link("well", "well", device, 400) for device in ("gpu0", "gpu1"))
    yield from (link("slow", "well", "gpu0", 20), link("moved", "well", "gpu0", 41))
    yield link("moved", "well", "gpu1", 45)
    yield from scrape("well", "healthy")
    yield from scrape("well", "degraded", cluster="west", instance="elsewhere")
    yield from scrape("slow", "degraded")
    yield from scrape("troubled", "unknown")
    yield from scrape("stale", "degraded", age=from_prometheus.STALE_AFTER + 1)
    yield from scrape("just-down", "healthy", age=60, job="gpus")
    yield down("just-down", node="just-down", job="gpus")
    yield from scrape("long-down", "healthy", age=3600, instance=ODD, labelled=False)
    yield down(ODD)
    yield down("never:9746")
    yield from scrape("moved", "healthy", instance="new-pod")
    yield down("old-pod", node="moved")


def pairs(labels):
    return ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items())


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    server, now = Prometheus(tmp_path_factory.mktemp("scrapes"), []), int(time.time())
    lines = [
        f"{name}{{{pairs(labels)}}} {value} {now - age}"
        for name, labels, value, age in sorted(scrapes(now), key=lambda row: row[0])
    ]
    status.configure(parser := argparse.ArgumentParser())
    client = Client(parser.parse_args([server.url]))
    with server.holding(lines):
        yield now, lambda **labels: from_prometheus.read(Source(client, labels), (), speeds=True)


def test_stale_scrapes_and_down_targets_are_unknown_with_the_age_of_their_evidence(read):
    now, report = read[0], read[1](cluster="east")
    assert (report.named("healthy"), report.named("degraded")) == (["moved", "well"], ["slow"])
    unknown = {name: report.nodes[name] for name in report.named("unknown")}
    assert {name: (node.why[:28], node.last_success) for name, node in unknown.items()} == {
        "just-down": ("Prometheus cannot scrape its", now - 7200),
        "long-down": ("Prometheus cannot scrape its", now - 7200),
        "never:9746": ("Prometheus cannot scrape its", None),
        "stale": ("Prometheus has had no status", now - 7200),
        "troubled": ("NCCL may not lock the memory", now - 7200),
    }
    assert report.left_out() == ["slow", "stale"]
    assert report.nodes["well"].rail_bandwidth == 41
    (finding,) = report.findings
    assert (finding.node, finding.action) == ("slow", "check_cable")
    assert finding.evidence == "20 GB/s, expected 40."
    assert [(each["node"], each["time"]) for each in report.acceptances] == [("troubled", now - 9)]


def test_of_two_targets_with_one_name_the_worse_counts(read):
    assert read[1]().named("degraded") == ["slow", "well"]
    assert read[1](cluster="nowhere").exit_status == 3
