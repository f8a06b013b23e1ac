"""Simulated nodes. Each knows a list of addresses, and must learn the rest from messages."""

import random
from dataclasses import replace

from nccl_exporter.config.schema import Config
from nccl_exporter.model.checks import CheckReport, GpuInfo
from nccl_exporter.model.hardware import Device, Inventory
from nccl_exporter.model.kinds import KINDS
from nccl_exporter.model.readings import Measurement, Path, Series
from nccl_exporter.model.sessions import Outcome, Probe, Software
from nccl_exporter.peers.channel import ChannelError, expect
from nccl_exporter.peers.messages import Offer
from nccl_exporter.peers.roster import Members
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.rounds.calls import answer
from nccl_exporter.rounds.retests import next_retest, run_retests
from nccl_exporter.rounds.round import run_round
from nccl_exporter.rounds.runtime import Access
from tests.simulation.loop import Loop
from tests.simulation.network import SimulatedChannel

INTERVAL = 900.0
PORT = 9747
WITHIN, BETWEEN, LATENCY = 360e9, 46.8e9, 10e-6
_RATES = {"node": WITHIN, "nvlink": WITHIN, "pair": BETWEEN, "nic": BETWEEN}
_RAILS = Probe("rails", "p2p")
#: A session's fixed cost on a GPU, after the 7 s that loading torch takes once a round.
LOADING, START_UP = 7.0, 2.0


def _agreed(plan):
    """What must be equal on both nodes, or their ranks would wait for each other."""
    return replace(plan, thresholds=plan.thresholds is None)


def _path(series):
    nics = (f"mlx5_{device[3:]}:1" for device in (series.src_device, series.dst_device))
    return Path("p2p") if series.via == "nvlink" else Path("ib", *nics, True)


class SimulatedNode:
    """The `Runtime` of one agent."""

    version = "2.28.9"

    def __init__(self, cluster, index, config, inventory):
        self.cluster, self.name = cluster, config.node
        self.host = f"10.{index >> 16}.{index >> 8 & 255}.{index & 255}"
        self.address = f"{self.host}:{PORT}"
        self.free = self.up = True
        self.speed, self.software = 1.0, Software("570")
        #: Called with each plan. If it returns an outcome, the session fails with that.
        self.failure = lambda plan: None
        self.messages = self.sessions = self.pairings = 0
        self.warnings, self.report = [], CheckReport()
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
        own = [
            m for m in outcome[1].measurements if m.series.is_link or m.series.dst_node == self.name
        ]
        return replace(outcome[1], measurements=tuple(own)) if self.free else Outcome("preempted")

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
        if self.agent.diagnosis.suspects or self.agent.diagnosis.named:
            await self._drive()
        self._loaded &= self.driving or not self.agent.lock.free

    def tick(self):
        if self.name not in self.cluster.nodes:
            return
        self.cluster.loop.later(INTERVAL, self.tick)
        self._due = self.up
        self.cluster.loop.spawn(self._drive())

    def come_free(self):
        self.free = self._due = True
        self.cluster.loop.spawn(self._drive())

    def see(self, **facts):
        """Changes what its checks report."""
        self.report = self.report._replace(**facts)
        self.agent.update_findings()
        self.cluster.loop.spawn(self._drive())

    def install(self, driver):
        change = f"driver changed from {self.software.name} to {driver}"
        self.software = Software(driver, self.now(), change)

    async def _drive(self):
        if self.driving:
            return
        self.driving = True
        while self._due or next_retest(self.agent):
            due, self._due = self._due, False
            await (run_round if due else run_retests)(self.agent)
        self.driving = self._loaded = False

    def checks(self):
        return self.report

    def nic_model(self, nic):
        return ""

    def session_ended(self, plan, outcome):
        self.pairings += plan.scope == "pair" and outcome.result == "success"

    def warn(self, event, **fields):
        self.warnings.append(fields)

    def changed(self):
        findings = self.agent.findings
        if findings != self.findings:
            for finding in set(findings) - set(self.findings):
                self.cluster.raised.append((self.now(), finding))
            self.findings = findings
            self.cluster.on_findings(self)


class Cluster:
    """`together` starts all rounds at the same moment; otherwise each node has a phase of its own.

    `truncated` is the share of nodes whose member list holds only a quarter of the cluster, and
    `unlabelled` the share that is not told its zone. `switches` gives those of a node's index,
    the nearest first, in place of `zone_size`. NVLink joins each `rack_size` nodes. With `nics`,
    nodes know their rails' NICs, and so can send from one to another.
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
        latency=False,
        unlabelled=0.0,
        switches=None,
        rack_size=0,
        nics=False,
    ):
        self.loop, self.rng, self.weather = Loop(), random.Random(seed), weather
        self.noise, self.halved, self.start_up = noise, halved, start_up
        self.faults, self.raised, self.latency = [], [], latency
        #: Called with the node, whenever its findings change.
        self.on_findings = lambda node: None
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
        self.nodes, self.zones, self.switches = {}, {}, {}
        switches = switches or (lambda index: (f"zone-{index // zone_size}",) if zone_size else ())
        for index, place in enumerate(places):
            label = () if unlabelled and self.rng.random() < unlabelled else switches(index)
            own = base.model_copy(update={"node": f"node-{index}", "zone": label})
            self.switches[own.node] = switches(index)
            self.zones[own.node] = "".join(switches(index)[:1])
            gpus = tuple(
                Device(f"gpu{i}", model=model(index), nics=(f"mlx5_{i}:1",) * nics)
                for i in range(devices)
            )
            self.nodes[own.node] = SimulatedNode(self, place, own, Inventory("nccl", gpus))
            if rack_size:
                domain = f"rack-{index // rack_size}.0"
                parts = tuple(GpuInfo(each.name) for each in gpus)
                self.nodes[own.node].report = CheckReport(gpus=parts, nvlink_domain=domain)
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
        self.zones[new.name], self.switches[new.name] = self.zones[name], self.switches[name]
        everyone = Members(sorted(self.by_address))
        for node in self.nodes.values():
            node.agent.roster.members = everyone
        self.loop.later(self.rng.uniform(0, INTERVAL), new.tick)

    def run(self, rounds=1):
        self.loop.run_until(self.loop.now + rounds * INTERVAL)

    def findings(self):
        return [finding for node in self.nodes.values() for finding in node.agent.findings]

    def free_only(self, share):
        chosen = set(self.rng.sample(sorted(self.nodes), round(share * len(self.nodes))))
        for name, node in self.nodes.items():
            node.free = name in chosen
        return [self.nodes[name] for name in sorted(chosen)]

    def measure(self, plan):
        """As the workers do it: suspect readings are taken again, for no second start."""
        ends = plan.ranks[0].node, plan.ranks[-1].node
        for name in ends:
            if name in self.nodes and (failure := self.nodes[name].failure(plan)):
                return failure
        faults = [
            fault
            for fault in self.faults
            if fault.node in (*ends, "")
            if not fault.present or fault.present(self.loop.now + self.start_up)
        ]
        base = _RATES[plan.scope]
        base *= min(self.nodes[name].speed if name in self.nodes else 1 for name in ends)
        outcome = self._measure(plan, base, faults, self.start_up)
        if suspects := list(filter(plan.is_suspect, outcome.measurements)):
            again = self._measure(plan.retest(suspects), base, faults, outcome.seconds)
            readings = outcome.measurements + again.measurements
            return replace(outcome, measurements=readings, seconds=again.seconds)
        return outcome

    def _measure(self, plan, base, faults, seconds):
        readings = []
        for probe in plan.probes:
            of_links = KINDS[probe.kind].measures_links
            pairs = plan.links(probe) if of_links else replace(plan, only=()).links(_RAILS)
            links = [(plan.ranks[i], plan.ranks[j]) for i, j in pairs]
            hit = [
                [f for f in faults if f.hits(src, dst, self.switches, plan.via)]
                for src, dst in links
            ]
            factors = [[fault.factor for fault in behind] for behind in hit]
            dead = {src.device for (src, _), own in zip(links, factors, strict=True) if 0 in own}
            if dead:
                stalled = tuple(sorted(dead)) if plan.spans_nodes else ()
                return Outcome(
                    "timeout", suspect_links=True, stalled_devices=stalled, seconds=plan.timeout
                )
            rates = [
                None if None in own else base * self.share(*link, behind)
                for link, own, behind in zip(links, factors, hit, strict=True)
            ]
            seconds += (len(links) if of_links else 1) * plan.repeats * probe.duration
            if not of_links:
                readings += self._collective(plan, probe, rates)
                continue
            for (src, dst), rate, behind in zip(links, rates, hit, strict=True):
                series = Series("bandwidth", "nccl", *src, *dst, probe.sizes[0], via=plan.via)
                for _ in range(plan.repeats):
                    readings.append(Measurement(series, self._noisy(rate), probe.name))
                    if rate and self.on_reading:
                        self.on_reading(series, readings[-1].value, behind)
                    if rate and self.latency:
                        latency = series._replace(quantity="latency", size=0)
                        readings.append(Measurement(latency, LATENCY / self._noisy(1), probe.name))
        self.readings += len(readings)
        names = tuple(probe.name for probe in plan.probes)
        result = "corrupt" if any(reading.value is None for reading in readings) else "success"
        paths = {each.series.link: _path(each.series) for each in readings if plan.via}
        return Outcome(
            result, tuple(readings), names, paths, seconds=seconds, init_seconds=self.start_up / 2
        )

    def share(self, src, dst, faults):
        """The slowest part of a way sets its speed. A part that is faster than usual adds."""
        if not faults:
            return self.wiring(src, dst)
        factors = [fault.factor for fault in faults]
        return min([self.wiring(src, dst), *(f for f in factors if f < 1)]) * max(1, *factors)

    def _collective(self, plan, probe, rates):
        """It runs at the pace of its slowest link, and each node reports it."""
        for _ in range(plan.repeats):
            value = None if None in rates else self._noisy(min(rates))
            for node in dict.fromkeys(rank.node for rank in plan.ranks):
                group = len(plan.ranks), ",".join(plan.devices_of(node))
                ends = plan.peer_of(node), "", node, ""
                series = Series("collective", "nccl", *ends, probe.sizes[0], probe.kind, "", *group)
                yield Measurement(series, value, probe.name)

    def _noisy(self, rate):
        rng = self.rng
        return rate and rate * rng.gauss(1, self.noise) * (0.5 if rng.random() < self.halved else 1)
