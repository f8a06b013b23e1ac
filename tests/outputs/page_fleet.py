"""A made-up fleet, whose API answers are handed to the browser in place of a daemon's."""

import time
from dataclasses import replace

from nccl_exporter.fleet.report import FleetReport, NodeSummary
from nccl_exporter.model.findings import Finding

SILENT = "Its exporter does not answer on the peer port."


def link(src, dst, value=48e9, up=True, age=300):
    ends = {"src_node": src, "src_device": "gpu0", "dst_node": dst, "dst_device": "gpu0"}
    rates = {"bandwidth_bytes_per_second": value, "expected_bandwidth_bytes_per_second": 48e9}
    return {
        **ends,
        **rates,
        "backend": "nccl",
        "size_bytes": 64 << 20,
        "up": up,
        "age_seconds": age,
    }


class Fleet:
    """Each node has up to 16 partners, and all is well until a test changes it.

    The daemon at `url` stands for every node's page, so that a link leads nowhere else.
    """

    def __init__(self, page, url, count, pattern="gpu-{}"):
        self.names = names = [pattern.format(i) for i in range(1, count + 1)]
        steps = {sign * step * step for step in range(1, 9) for sign in (1, -1)}
        pairs = {(names[(j + step) % count], names[j]) for j in range(count) for step in steps}
        self.links = {pair: link(*pair) for pair in sorted(pairs) if pair[0] != pair[1]}
        self.nodes = {name: NodeSummary("healthy", url=f"{url}/?{name}") for name in names}
        self.findings, self.acceptances, self.not_asked = [], [], 0
        page.route("**/api/v1/fleet", lambda route: route.fulfill(json=self._report()))
        page.route("**/api/v1/matrix?scope=*", lambda route: route.fulfill(json=self._matrix()))

    def _report(self):
        return FleetReport(self.nodes, self.findings, self.acceptances, self.not_asked).as_json()

    def _matrix(self):
        return {"nodes": self.names, "links": list(self.links.values())}

    def measure(self, src, dst, value, **fields):
        self.links[src, dst] = link(src, dst, value, **fields)

    def mark_three_links(self):
        a, b, c, *_ = self.names
        self.measure(a, b, 12e9, age=3 * 3600)
        self.measure(b, a, 40e9)
        self.measure(b, c, None, up=False, age=600)

    def slow_down(self, name):
        for pair in self.links:
            if name in pair:
                self.measure(*pair, 24e9)
        self.nodes[name] = NodeSummary("degraded", url=self.nodes[name].url)
        facts = {"cause": "pcie_width", "action": "reseat_card", "times_raised": 3}
        evidence = f"{name} rail 3 sends and receives 24.0 GB/s with all its partners. " * 3
        finding = Finding(
            name,
            "a",
            "nic",
            "slow",
            "gpu3",
            "mlx5_3",
            measured=24e9,
            expected=48e9,
            evidence=evidence,
            since=time.time() - 900,
            **facts,
        )
        self.findings.append(finding)

    def hold(self, name, why):
        self.nodes[name] = replace(self.nodes[name], why=why, last_success=time.time() - 7500)

    def silence(self, name, why=SILENT):
        self.links = {pair: row for pair, row in self.links.items() if pair[1] != name}
        self.nodes[name] = NodeSummary("unknown", why, time.time() - 7500)
