"""Experiments on a simulated cluster, shared by the tests and the benchmarks."""

import itertools
from collections import Counter
from dataclasses import dataclass, field

from tests.simulation.cluster import BETWEEN, INTERVAL, WITHIN
from tests.simulation.faults import Fault


def random_faults(cluster, share=0.05, zone=True):
    """Faults of 20 to 50 % on a share of the nodes; every other one is exactly 20 %."""
    rng, faults = cluster.rng, []
    zones = sorted(set(cluster.zones.values()))
    if zone and len(zones) >= 16:
        faults.append(Fault("zone", zone=rng.choice(zones), factor=0.8))
    bad_zones = {fault.zone for fault in faults}
    names = [name for name in cluster.nodes if cluster.zones[name] not in bad_zones]
    chosen = rng.sample(names, int(share * len(cluster.nodes)))
    kinds = ["node", "nic", "link", "device"]
    rng.shuffle(kinds)
    for name, kind in zip(chosen, itertools.cycle(kinds)):
        agent = cluster.nodes[name].agent
        fault = Fault(kind, name, "" if kind == "node" else rng.choice(agent.devices))
        fault.factor = rng.choice([0.8, rng.uniform(0.5, 0.8)])
        if kind == "link":
            # A link whose other end is at fault too could not be told from that fault.
            partners = [contact.node for contact in agent.roster.partners()]
            fault.peer = rng.choice([p for p in partners if p in names and p not in chosen])
        faults.append(fault)
    return faults


def link_faults(cluster):
    """A fault on one link of nearly every node, and on no more than one."""
    faults, taken = [], set()
    for name, node in cluster.nodes.items():
        partners = [c.node for c in node.agent.roster.partners() if c.node not in taken]
        if name not in taken and partners:
            device, peer = cluster.rng.choice(node.agent.devices), cluster.rng.choice(partners)
            faults.append(Fault("link", name, device, peer))
            taken |= {name, peer}
    return faults


@dataclass
class Rule:
    """What other tools do: flag each reading that is under a threshold."""

    name: str
    threshold: object
    false: int = 0
    detected: set = field(default_factory=set)
    victims: set = field(default_factory=set)


class Score:
    """Follows a cluster's readings and findings, knowing where its faults are."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.onset, self.first_slow, self.named = {}, {}, {}
        self.false, self.inexact = [], []
        self._sums, self._counts = Counter(), Counter()
        self.rules = [
            Rule(
                "fixed floor, 10 % under nominal",
                lambda within: 0.9 * (WITHIN if within else BETWEEN),
            ),
            Rule("5 % under the fleet mean", lambda w: 0.95 * self._sums[w] / self._counts[w]),
        ]
        cluster.on_reading = self._reading

    def inject(self, faults):
        self.cluster.faults += faults
        self.onset.update(dict.fromkeys(faults, self.cluster.loop.now))

    def _reading(self, series, value, faults):
        within = series.src_node == series.dst_node
        self._sums[within] += value
        self._counts[within] += 1
        for fault in faults:
            self.first_slow.setdefault(fault, self.cluster.loop.now)
        for rule in self.rules:
            if value < rule.threshold(within):
                rule.false += not faults
                rule.detected.update(faults)
                if faults:
                    rule.victims.update((series.src_node, series.dst_node))

    def run(self, rounds=1):
        self.cluster.run(rounds)
        raised, self.cluster.raised = self.cluster.raised, []
        for time, finding in raised:
            exact = [fault for fault in self.onset if fault.is_named_by(finding)]
            for fault in exact:
                self.named.setdefault(fault, time)
            if not exact:
                near = any(f.is_touched_by(finding, self.cluster.zones) for f in self.onset)
                (self.inexact if near else self.false).append(finding)

    def rounds_to_name(self, since):
        """For each fault that has shown in a reading; infinite if it was never named."""
        never = float("inf")
        return [(self.named.get(f, never) - since[f]) / INTERVAL for f in self.first_slow]


def pairing_rounds(cluster, rounds, free=1.0):
    """For each round: the free nodes, those that were paired, and each node's messages."""
    for _ in range(rounds):
        nodes = cluster.free_only(free)
        for node in cluster.nodes.values():
            node.pairings = node.messages = 0
        cluster.run()
        yield (
            {node.name for node in nodes},
            {node.name for node in nodes if node.pairings},
            [node.messages for node in cluster.nodes.values()],
        )
