"""A simulated fleet in a real Prometheus, for sizes and faults that the lab cannot have."""

import contextlib
import random
import time
from collections import defaultdict

from nccl_exporter.model.problems import PROBLEMS
from tests.support.prometheus import Prometheus

EXPECTED, NAMEPLATE = 46.8e9, 50e9


def _escape(value):
    return str(value).replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


class Fleet:
    """Healthy nodes in zones of 32, each with the 8 nodes before and after it as partners.

    Change `shares`, `silent`, `findings`, `problems` and `congested` before `serve`. A share of
    None failed.
    """

    def __init__(self, names, rails):
        self.names = names
        self.devices = [f"gpu{rail}" for rail in range(rails)]
        self.end = int(time.time()) - 60
        self.silent = set()
        self.findings = []
        self.problems = {}
        self.congested = set()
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
        part = {"node": node, "component": "nic", "device": device, "nic": f"mlx5_{device[-1]}"}
        self.findings.append((part, share, "pcie_width", "reseat_card"))

    def slow_switch(self, zone, device, share):
        members = [node for node in self.names if self._zone(node) == zone]
        for src, dst, each in self.shares:
            if each == device and (src in members or dst in members):
                self.shares[src, dst, each] = share
        for node in members:
            part = {"node": node, "component": "switch", "device": device}
            self.findings.append((part, share, "unknown", "check_switch"))

    def congest(self, zone, share):
        self.congested.add(zone)
        inside = {node for node in self.names if self._zone(node) == zone}
        for src, dst, device in self.shares:
            if (src in inside) != (dst in inside):
                self.shares[src, dst, device] = share

    def _zone(self, node):
        return f"rack-{self.names.index(node) // 32}"

    def _samples(self):
        """Yields the node that publishes each sample, and its name, labels and value."""
        culprits = {part["node"] for part, *_ in self.findings if part["component"] == "nic"}
        for node in self.names:
            own = {"node": node}
            yield node, "up", own, int(node not in self.silent)
            yield node, "nccl_node_info", {**own, "zone": self._zone(node), "backend": "nccl"}, 1
            yield node, "nccl_node_busy", own, 0
            yield node, "nccl_schedule_interval_seconds", own, 900
            zone = self._zone(node)
            yield node, "nccl_zone_congested", {**own, "zone": zone}, int(zone in self.congested)
            for status in ("healthy", "degraded", "unknown"):
                holds = status == ("degraded" if node in culprits else "healthy")
                yield node, "nccl_node_status", {**own, "status": status}, int(holds)
            for problem in PROBLEMS:
                holds = self.problems.get(node) == problem
                yield node, "nccl_exporter_problem", {**own, "problem": problem}, int(holds)
            for scope in ("node", "pair"):
                labels = {**own, "probe": "p2p", "scope": scope}
                yield node, "nccl_probe_last_success_timestamp_seconds", labels, self.end - 400
        for part, share, cause, action in self.findings:
            node = part["node"]
            labels = {**part, "zone": self._zone(node), "reason": "slow"}
            values = {"": 1, "_measured": share * EXPECTED, "_expected": EXPECTED}
            values["_since_timestamp_seconds"] = self.end - 7200
            for suffix, value in values.items():
                yield node, f"nccl_finding{suffix}", labels, value
            yield node, "nccl_finding_cause_info", {**labels, "cause": cause, "action": action}, 1
        for (src, dst, device), share in self.shares.items():
            link = {"src_node": src, "src_device": device, "dst_node": dst, "dst_device": device}
            link |= {"backend": "nccl", "node": dst}
            sized = {**link, "size_bytes": 64 << 20}
            yield dst, "nccl_link_up", link, int(share is not None)
            yield dst, "nccl_link_nameplate_bytes_per_second", link, NAMEPLATE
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
                families[name].append(f"{name}{{{pairs}}} {value} {self.end}")
        samples = (line for lines in families.values() for line in lines)
        with Prometheus(tmp_path, []).holding(samples) as prometheus:
            yield prometheus
