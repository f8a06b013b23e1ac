"""Simulated nodes. Each knows a list of addresses, and must learn the rest from messages."""

import random
from dataclasses import dataclass, replace

from nccl_exporter.config.schema import Config
from nccl_exporter.model.checks import CheckReport
from nccl_exporter.model.hardware import Device, Inventory
from nccl_exporter.model.readings import Measurement, Series
from nccl_exporter.model.sessions import Outcome
from nccl_exporter.peers.channel import ChannelError, expect
from nccl_exporter.peers.messages import Offer
from nccl_exporter.peers.roster import Members
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.pair_session import answer
from nccl_exporter.rounds.retests import next_retest, run_retests
from nccl_exporter.rounds.round import run_round
from nccl_exporter.rounds.runtime import Access
from tests.simulation.loop import Loop
from tests.simulation.network import SimulatedChannel

INTERVAL = 900.0
PORT = 9747
WITHIN, BETWEEN = 360e9, 46.8e9
#: A session's fixed cost on a GPU, after the 7 s that loading torch takes once a round.
LOADING, START_UP = 7.0, 2.0


@dataclass(eq=False)
class Fault:
    """Multiplies the rate of some links. A factor of 0 is a dead link, and None corrupts data."""

    component: str
    node: str = ""
    device: str = ""
    #: For a link, the source; `node` and `device` are its destination.
    peer: str = ""
    peer_device: str = ""
    zone: str = ""
    factor: float | None = 0.75

    def hits(self, src, dst, zones):
        within = src.node == dst.node
        match self.component:
            case "node":
                return not within and self.node in (src.node, dst.node)
            case "nic":
                return not within and (self.node, self.device) in (src, dst)
            case "device":
                return within and (self.node, self.device) in (src, dst)
            case "link":
                source = (self.peer, self.peer_device or self.device)
                return dst == (self.node, self.device) and src == source
        return (zones[src.node] == self.zone) != (zones[dst.node] == self.zone)

    def is_touched_by(self, finding, zones):
        """Whether a finding is about the faulty part, perhaps as a larger or smaller one."""
        ends = {finding.node, finding.peer_node} - {""}
        if self.component == "zone":
            return finding.component == "link" and any(zones[end] == self.zone for end in ends)
        if self.component == "link":
            return ends == {self.node, self.peer}
        return self.node in ends and finding.component != "zone"

    def is_named_by(self, finding):
        if finding.component != self.component:
            return False
        if self.component == "zone":
            return finding.zone == self.zone
        named = (finding.node, finding.device, finding.peer_node)
        return named == (self.node, self.device, self.peer)


def _agreed(plan):
    """What must be equal on both nodes, or their ranks would wait for each other."""
    return replace(plan, thresholds=plan.thresholds is None)


class SimulatedNode:
    """The `Runtime` of one agent."""

    version = "2.28.9"

    def __init__(self, cluster, index, config, inventory):
        self.cluster, self.name = cluster, config.node
        self.host = f"10.{index >> 16}.{index >> 8 & 255}.{index & 255}"
        self.address = f"{self.host}:{PORT}"
        self.free = self.up = True
        self.speed = 1.0
        #: Called with each plan. If it returns an outcome, the session fails with that.
        self.failure = lambda plan: None
        self.messages = self.sessions = self.pairings = 0
        self.warnings = []
        self.driving = self._due = self._loaded = False
        self.findings = ()
        self.now = lambda: cluster.loop.now
        self.sleep = cluster.loop.sleep
        self.agent = Agent(self, config, inventory, random.Random(cluster.rng.random()))
        self.agent.port = PORT

    def access(self):
        return Access(self.agent.devices) if self.free else Access((), "kubelet", host=False)

    async def look(self):
        return self.access()

    async def prepare(self):
        if not self._loaded:
            await self.sleep(LOADING)
            self._loaded = True
        return ""

    async def run(self, plan, channel):
        self.sessions += 1
        assert self.sessions == 1, f"{self.name} is in two sessions"
        # Both ends of a session see the same readings.
        outcome = channel and channel.other.session
        assert not outcome or outcome[0] != plan.session or outcome[2] == _agreed(plan)
        if not outcome or outcome[0] != plan.session:
            outcome = (plan.session, self.cluster.measure(plan), _agreed(plan))
        if channel:
            channel.session = outcome
        await self.sleep(outcome[1].seconds)
        self.sessions -= 1
        return outcome[1] if self.free else Outcome("preempted")

    async def connect(self, address):
        other = self.cluster.by_address.get(address)
        if not (other and other.up):
            await self.sleep(3)
            raise ChannelError("unreachable")
        near = SimulatedChannel(self.cluster, other.host, self)
        far = SimulatedChannel(self.cluster, self.host, self)
        near.other, far.other = far, near
        # The called node's greeting; the caller's goes out with its offer.
        self.messages += 1
        self.cluster.loop.spawn(other.serve(far))
        return near

    async def serve(self, channel):
        try:
            await answer(self.agent, channel, await expect(channel, Offer, 3))
        except ChannelError:
            return
        finally:
            channel.close()
        if self.agent.diagnosis.suspicions or self.agent.diagnosis.localization.located:
            await self._drive()
        self._loaded &= self.driving or not self.agent.lock.free

    def tick(self):
        if self.name not in self.cluster.nodes:
            return
        self.cluster.loop.later(INTERVAL, self.tick)
        self._due = self.up
        self.cluster.loop.spawn(self._drive())

    async def _drive(self):
        if self.driving:
            return
        self.driving = True
        while self._due or next_retest(self.agent):
            due, self._due = self._due, False
            await (run_round if due else run_retests)(self.agent)
        self.driving = self._loaded = False

    def checks(self):
        return CheckReport()

    def nic_model(self, nic):
        return ""

    def session_ended(self, plan, outcome):
        self.pairings += plan.scope == "pair" and outcome.result == "success"

    def warn(self, event, **fields):
        self.warnings.append(fields)

    def changed(self):
        findings = self.agent.diagnosis.findings
        if findings != self.findings:
            for finding in set(findings) - set(self.findings):
                self.cluster.raised.append((self.now(), finding))
            self.findings = findings


class Cluster:
    """`together` starts all rounds at the same moment; otherwise each node has a phase of its own.

    `truncated` is the share of nodes whose member list holds only a quarter of the cluster.
    """

    def __init__(
        self,
        nodes,
        devices=8,
        zone_size=0,
        seed=0,
        noise=0.03,
        halved=0.01,
        together=False,
        truncated=0.0,
        weather=None,
        config=None,
        model=lambda index: "H100",
        start_up=START_UP,
    ):
        self.loop, self.rng, self.weather = Loop(), random.Random(seed), weather
        self.noise, self.halved, self.start_up = noise, halved, start_up
        self.faults, self.raised = [], []
        #: Called with each link reading, and the faults behind it.
        self.on_reading = None
        self.readings = 0
        self.wiring = lambda src, dst: 1.0
        base = Config.model_validate(
            {
                "probes": {"p2p": {"kind": "p2p"}},
                **(config or {}),
                "peers": {"dns": "peers", "token_file": "token", **(config or {}).get("peers", {})},
            }
        )
        # Addresses say nothing about zones.
        places = self.rng.sample(range(nodes), nodes)
        self.nodes = {}
        for index, place in enumerate(places):
            zone = f"zone-{index // zone_size}" if zone_size else ""
            own = base.model_copy(update={"node": f"node-{index}", "zone": zone})
            gpus = tuple(Device(f"gpu{i}", model=model(index)) for i in range(devices))
            self.nodes[own.node] = SimulatedNode(self, place, own, Inventory("nccl", gpus))
        self.zones = {name: node.agent.config.zone for name, node in self.nodes.items()}
        self.by_address = {node.address: node for node in self.nodes.values()}
        everyone = Members(sorted(self.by_address))
        quarters = [Members(self.rng.sample(everyone.addresses, nodes // 4 + 1)) for _ in range(8)]
        for node in self.nodes.values():
            short = self.rng.random() < truncated
            node.agent.roster.members = self.rng.choice(quarters) if short else everyone
            self.loop.later(1 if together else self.rng.uniform(0, INTERVAL * 0.9), node.tick)

    def replace(self, name):
        """Puts a node with a new name, a new address and no state in another's place."""
        old, index = self.nodes.pop(name), len(self.zones)
        old.up = old.free = False
        del self.by_address[old.address]
        config = old.agent.config.model_copy(update={"node": f"node-{index}"})
        new = SimulatedNode(self, index, config, old.agent.inventory)
        self.nodes[new.name] = self.by_address[new.address] = new
        self.zones[new.name] = config.zone
        everyone = Members(sorted(self.by_address))
        for node in self.nodes.values():
            node.agent.roster.members = everyone
        self.loop.later(self.rng.uniform(0, INTERVAL), new.tick)

    def run(self, rounds=1):
        self.loop.run_until(self.loop.now + rounds * INTERVAL)

    def findings(self):
        return [
            finding for node in self.nodes.values() for finding in node.agent.diagnosis.findings
        ]

    def free_only(self, share):
        chosen = set(self.rng.sample(sorted(self.nodes), round(share * len(self.nodes))))
        for name, node in self.nodes.items():
            node.free = name in chosen
        return [self.nodes[name] for name in sorted(chosen)]

    def measure(self, plan):
        """As the workers do it: suspect readings are taken again, for no second start."""
        for name in dict.fromkeys(rank.node for rank in plan.ranks):
            if name in self.nodes and (failure := self.nodes[name].failure(plan)):
                return failure
        outcome = self._measure(plan, self.start_up)
        if suspects := list(filter(plan.is_suspect, outcome.measurements)):
            again = self._measure(plan.retest(suspects), outcome.seconds)
            readings = outcome.measurements + again.measurements
            return replace(outcome, measurements=readings, seconds=again.seconds)
        return outcome

    def _measure(self, plan, seconds):
        ends = {rank.node for rank in plan.ranks}
        faults = [f for f in self.faults if f.node in ends or f.component == "zone"]
        base = BETWEEN if len(ends) == 2 else WITHIN
        base *= min(self.nodes[name].speed if name in self.nodes else 1 for name in ends)
        gauss, chance = self.rng.gauss, self.rng.random
        readings = []
        for probe in plan.probes:
            links = [(plan.ranks[i], plan.ranks[j]) for i, j in plan.links(probe)]
            hit = [[f for f in faults if f.hits(src, dst, self.zones)] for src, dst in links]
            if any(fault.factor == 0 for each in hit for fault in each):
                return Outcome("timeout", suspect_links=True, seconds=plan.timeout)
            seconds += len(links) * plan.repeats * probe.duration
            for (src, dst), behind in zip(links, hit, strict=True):
                series = Series("bandwidth", "nccl", *src, *dst, probe.sizes[0])
                factors = [fault.factor for fault in behind]
                if None in factors:
                    readings += [Measurement(series, None, probe.name)] * plan.repeats
                    continue
                rate = base * self.wiring(src, dst) * min(factors, default=1)
                for _ in range(plan.repeats):
                    value = rate * gauss(1, self.noise) * (0.5 if chance() < self.halved else 1)
                    readings.append(Measurement(series, value, probe.name))
                    if self.on_reading:
                        self.on_reading(series, value, behind)
        self.readings += len(readings)
        names = tuple(probe.name for probe in plan.probes)
        result = "corrupt" if any(reading.value is None for reading in readings) else "success"
        return Outcome(
            result, tuple(readings), names, seconds=seconds, init_seconds=self.start_up / 2
        )
