"""Plays faults on real daemons and shaped links, and counts their findings and pages. Needs root.

The daemons keep their own schedule, at an interval of seconds in place of 15 minutes. Prometheus
runs the chart's rules with every wait cut in the same proportion, and sends to Alertmanager.
"""

import argparse
import contextlib
import re
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from benchmarks.markdown import header, row, verdict
from grafana.culprits import CONGESTION_SECONDS
from nccl_exporter.config.schema import ScheduleConfig
from nccl_exporter.model.causes import UNKNOWN
from nccl_exporter.model.findings import SHARED
from tests.support.lab import Lab
from tests.support.prometheus import Alertmanager, Prometheus
from tests.support.tools import ROOT, wait_for

#: Links this slow keep their rate however loaded the CPU is.
MBIT = 20
PROBE = {"kind": "p2p", "sizes": ["64KiB"], "duration": "20ms", "scopes": ["pair"]}
#: The rounds after which a fault that has not paged is a miss.
PATIENCE = 15


def scaled_rules(scale):
    """Returns the chart's rules with every duration multiplied by `scale`."""

    def shorter(match):
        seconds = int(match[2]) * {"m": 60, "h": 3600}[match[3]]
        return f"{match[1]}{round(seconds * scale * 1000)}ms"

    text = (ROOT / "grafana/generated/prometheus-rules.yaml").read_text()
    text = text.replace(f"< {CONGESTION_SECONDS}", f"< {CONGESTION_SECONDS * scale}")
    return re.sub(r"(\[|offset |for: )(\d+)([mh])\b", shorter, text)


@dataclass
class Run:
    """The running lab, as a world's script sees it."""

    lab: Lab
    prometheus: Prometheus
    alertmanager: Alertmanager
    interval: float

    def wait(self, rounds, until=lambda: False):
        deadline = time.monotonic() + rounds * self.interval
        while time.monotonic() < deadline and not until():
            time.sleep(0.1)

    def start(self):
        """Prometheus hears of the daemons once they are up, or their start would page."""
        self.lab.start_all()
        self.prometheus.set_targets(self.lab.targets)

    def learn(self):
        """Starts the daemons, and waits until every link has been measured."""
        self.start()
        links = len(self.lab.names) * (len(self.lab.names) - 1) * self.lab.rails
        measured = f"count(nccl_link_bandwidth_bytes_per_second) == {links}"
        wait_for(lambda: self.prometheus.query(measured), "all links", 30 * self.interval, every=1)

    def wait_for_page(self):
        """Waits for the first page, and then long enough for a second one."""
        self.wait(PATIENCE, self.pages)
        self.wait(2)

    def pages(self):
        sent = [each for each in self.alertmanager.notifications if each["status"] == "firing"]
        return [alert["labels"]["alertname"] for each in sent for alert in each["alerts"]]

    def ever(self, selector):
        """Returns the labels of the series that were 1 at any time."""
        found = self.prometheus.query(f"max_over_time({selector}[1d]) == 1")
        return [each["metric"] for each in found]


def switch(run):
    run.learn()
    for node, zone in run.lab.zones.items():
        if zone == "a":
            run.lab.shape(MBIT / 2, node=node, rail=1)
    run.wait_for_page()


def congestion(run):
    """Other jobs take 40 % of the uplink twice.

    Each time lasts for 20 minutes and one more round, since the retests cannot be made shorter.
    """
    run.learn()
    for _ in range(2):
        run.lab.shape(0.6 * MBIT, zone="a")
        run.wait(20 / 15 + 1)
        run.lab.heal()
        run.wait(4)


def intermittent(run):
    """A dip lasts for a session and its retest, as one of 30 seconds does on the real clock."""
    run.learn()

    def sessions():
        return run.lab["node-2"].total("nccl_probe_runs_total")

    for _ in range(PATIENCE):
        before = sessions()
        run.lab.shape(0.4 * MBIT, node="node-2", rail=1)
        run.wait(2, lambda before=before: sessions() >= before + 2)
        run.lab.heal()
        run.wait(1)
        if run.pages():
            break
    # It must be held while the rail is well.
    run.wait(3)


def congestion_without_zones(run):
    """Nodes 1 and 2 share an uplink that no config names. After its congestion, a NIC slows."""
    run.learn()
    for _ in range(3):
        for near, far in product(run.lab.names[:2], run.lab.names[2:]):
            run.lab.shape(0.6 * MBIT, src=near, dst=far)
            run.lab.shape(0.6 * MBIT, src=far, dst=near)
        run.wait(20 / 15)
        run.lab.heal()
        run.wait(4)
    run.lab.shape(MBIT / 2, node="node-3", rail=1)
    run.wait_for_page()


def nic_behind_switch(run):
    switch(run)
    run.lab.shape(0.3 * MBIT, node="node-2", rail=1)
    run.wait(PATIENCE, lambda: len(run.pages()) > 1)
    run.wait(2)


def first_reading(run):
    run.lab.shape(1.25 * MBIT, src="node-1", dst="node-2")
    run.start()
    receiver, name = run.lab["node-2"], "nccl_link_bandwidth_bytes_per_second"
    wait_for(lambda: receiver.samples(name, src_node="node-1"), "a reading", 30 * run.interval)
    run.lab.heal()
    run.wait(8)


def mtu(run):
    run.lab.limit_mtu("node-2")
    run.start()
    run.wait_for_page()


@dataclass(frozen=True)
class World:
    script: Callable[[Run], None]
    #: A letter for each node's zone, or a dot for none.
    zones: str
    rails: int = 1
    #: All that may ever be seen: findings as `describe` words them, pages, and degraded nodes.
    findings: set[str] = field(default_factory=set)
    pages: list[str] = field(default_factory=list)
    degraded: set[str] = field(default_factory=set)
    #: A zone that must be shown as congested.
    congested: str = ""
    #: Short only where sessions hang, since a retest on a busy CPU takes seconds.
    timeout: str = "30s"


WORLDS = {
    "switch": World(switch, "aaabb", 2, {"switch a cpu1 slow"}, ["NcclSwitchDegraded"]),
    "congestion": World(congestion, "aabb", congested="a"),
    "congestion-without-zones": World(
        congestion_without_zones,
        ".....",
        2,
        {"nic node-3 cpu1 slow"},
        ["NcclBandwidthDegraded"],
        {"node-3"},
    ),
    "nic-behind-switch": World(
        nic_behind_switch,
        "aaabb",
        2,
        {"switch a cpu1 slow", "nic node-2 cpu1 slow"},
        ["NcclSwitchDegraded", "NcclBandwidthDegraded"],
        {"node-2"},
    ),
    "intermittent": World(
        intermittent,
        "....",
        2,
        {"nic node-2 cpu1 intermittent"},
        ["NcclIntermittentFault"],
        {"node-2"},
    ),
    "first-reading": World(first_reading, "..."),
    "mtu": World(
        mtu, "...", 1, {"node node-2 unreachable mtu"}, ["NcclLinkDown"], {"node-2"}, timeout="5s"
    ),
}


def describe(labels):
    """Words a finding, so that those of all nodes on one shared part are the same."""
    place = "zone" if labels["component"] in SHARED else "node"
    names = ("component", place, "device", "peer_node", "reason", "cause")
    return " ".join(word for word in map(labels.get, names) if word and word != UNKNOWN)


@contextlib.contextmanager
def running(world, interval, directory):
    zones = {f"node-{i}": zone for i, zone in enumerate(world.zones, 1) if zone != "."}
    schedule = {"interval": f"{interval}s", "timeout": world.timeout, "init_timeout": "60s"}
    config = {"schedule": schedule, "probes": {"p2p": PROBE}}
    rules = directory / "rules.yaml"
    rules.write_text(scaled_rules(interval / ScheduleConfig().interval))
    with (
        Lab(directory, len(world.zones), world.rails, MBIT, zones, config, start=False) as lab,
        Alertmanager(directory) as alertmanager,
        Prometheus(directory, [], rules, alertmanager) as prometheus,
    ):
        yield Run(lab, prometheus, alertmanager, interval)


def play(name, interval, directory):
    """Prints the world's row, and returns whether it went as it must."""
    world, began = WORLDS[name], time.monotonic()
    with running(world, interval, directory) as run:
        world.script(run)
        seen = {describe(labels) for labels in run.ever("nccl_finding_cause_info")}
        standing = {describe(each.labels) for each in run.lab.samples("nccl_finding_cause_info")}
        degraded = {labels["node"] for labels in run.ever('nccl_node_status{status="degraded"}')}
        congested = {labels["zone"] for labels in run.ever("nccl_zone_congested")}
        pages = run.pages()
        met = (
            seen == standing == world.findings
            and (pages, degraded) == (world.pages, world.degraded)
            and world.congested in {"", *congested}
        )
        if not met:
            for node in run.lab.names:
                for line in re.findall(r".* event=.?finding.*", run.lab[node].log()):
                    print(f"{node}: {line}", file=sys.stderr)
    cells = (", ".join(sorted(each)) or "none" for each in (seen, pages, degraded, congested))
    row(name, len(world.zones), *cells, round(time.monotonic() - began), verdict(met))
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--world", choices=WORLDS, help="play only this one")
    parser.add_argument("--interval", type=int, default=12, help="seconds; raise it on a busy CPU")
    parser.add_argument("--keep", type=Path, help="an existing folder in which to keep the logs")
    options = parser.parse_args()
    header("world", "nodes", "findings", "pages", "degraded", "congested", "seconds", "target")
    with tempfile.TemporaryDirectory() as temporary:
        names = [options.world] if options.world else WORLDS
        results = [play(name, options.interval, options.keep or Path(temporary)) for name in names]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
