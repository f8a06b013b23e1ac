"""A simulated fleet in a real Prometheus, for sizes and faults that the lab cannot have."""

import contextlib
import random
import subprocess
import time
from collections import defaultdict

from nccl_exporter.model.problems import PROBLEMS
from tests.support.prometheus import Prometheus
from tests.support.tools import need

EXPECTED = 46.8e9


def _escape(value):
    return str(value).replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


class Fleet:
    """Healthy nodes in zones of 32, each with the 8 nodes before and after it as partners.

    Change `shares`, `silent`, `findings` and `problems` before `serve`. A share of None failed.
    """

    def __init__(self, names, rails):
        self.names = names
        self.devices = [f"gpu{rail}" for rail in range(rails)]
        self.end = int(time.time()) - 60
        self.silent = set()
        self.findings = []
        self.problems = {}
        noise = random.Random(1)
        self.shares = {
            (names[(i + step) % len(names)], dst, device): noise.uniform(0.97, 1.02)
            for i, dst in enumerate(names)
            for step in range(-8, 9)
            if step % len(names)
            for device in self.devices
        }

    def slow_rail(self, node, device, share):
        for src, dst, each in self.shares:
            if node in (src, dst) and each == device:
                self.shares[src, dst, each] = share
        self.findings.append((node, device, share))

    def _zone(self, node):
        return f"rack-{self.names.index(node) // 32}"

    def _samples(self):
        """Yields the node that publishes each sample, and its name, labels and value."""
        culprits = {node for node, _, _ in self.findings}
        for node in self.names:
            own = {"node": node}
            yield node, "up", own, int(node not in self.silent)
            yield node, "nccl_node_info", {**own, "zone": self._zone(node), "backend": "nccl"}, 1
            yield node, "nccl_node_busy", own, 0
            for status in ("healthy", "degraded", "unknown"):
                holds = status == ("degraded" if node in culprits else "healthy")
                yield node, "nccl_node_status", {**own, "status": status}, int(holds)
            for problem in PROBLEMS:
                holds = self.problems.get(node) == problem
                yield node, "nccl_exporter_problem", {**own, "problem": problem}, int(holds)
            for scope in ("node", "pair"):
                labels = {**own, "probe": "p2p", "scope": scope}
                yield node, "nccl_probe_last_success_timestamp_seconds", labels, self.end - 400
        for node, device, share in self.findings:
            part = {"node": node, "zone": self._zone(node), "component": "nic", "device": device}
            values = {"": 1, "_measured": share * EXPECTED, "_expected": EXPECTED}
            for suffix, value in values.items():
                yield node, f"nccl_finding{suffix}", {**part, "reason": "slow"}, value
        for (src, dst, device), share in self.shares.items():
            link = {"src_node": src, "src_device": device, "dst_node": dst, "dst_device": device}
            link |= {"backend": "nccl", "node": dst}
            sized = {**link, "size_bytes": 64 << 20}
            yield dst, "nccl_link_up", link, int(share is not None)
            yield dst, "nccl_link_last_success_timestamp_seconds", link, self.end - 900
            yield dst, "nccl_link_expected_bandwidth_bytes_per_second", sized, EXPECTED
            if share is not None:
                yield dst, "nccl_link_bandwidth_bytes_per_second", sized, share * EXPECTED

    @contextlib.contextmanager
    def serve(self, tmp_path):
        """Loads one scrape of every node, taken at `end`, straight into Prometheus's storage."""
        families = defaultdict(list)
        for node, name, labels, value in self._samples():
            if name == "up" or node not in self.silent:
                labels = {**labels, "job": "nccl-exporter", "instance": node}
                pairs = ",".join(f'{key}="{_escape(text)}"' for key, text in labels.items())
                families[name].append(f"{name}{{{pairs}}} {value} {self.end}\n")
        prometheus = Prometheus(tmp_path, [])
        dump = prometheus.directory / "samples.txt"
        dump.write_text("".join(line for lines in families.values() for line in lines) + "# EOF\n")
        backfill = [need("promtool"), "tsdb", "create-blocks-from", "openmetrics", "--quiet"]
        subprocess.run([*backfill, dump, prometheus.directory / "data"], check=True)
        with prometheus:
            yield prometheus
