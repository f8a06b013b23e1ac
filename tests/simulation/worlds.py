"""Clusters that are hard to diagnose. Each world returns whether it meets its target, and figures.

Unless a world says otherwise, nodes have 4 GPUs, probe p2p with latency and an all-reduce, take
15 s to start a session, and have the default budget.
"""

import random
from collections import Counter
from dataclasses import replace

from nccl_exporter.model.findings import SHARED
from nccl_exporter.model.sessions import Outcome
from tests.simulation.cluster import INTERVAL, Cluster
from tests.simulation.faults import Fault, episodes
from tests.simulation.jobs import Jobs
from tests.simulation.trials import Score, random_faults

HOUR, DAY = 3600 / INTERVAL, 86400 / INTERVAL
PROBES = {"probes": {"p2p": {"kind": "p2p"}, "all_reduce": {"kind": "all_reduce"}}}
WORLDS = {}


def world(play):
    WORLDS[play.__name__] = play
    return play


def part(finding):
    """What one alert stands for. Many nodes report a shared part."""
    return replace(finding, node="") if finding.component in SHARED else finding


class Fleet(Cluster):
    """A cluster that keeps a record of its findings."""

    def __init__(self, nodes, seed, zone_size=0, devices=4, start_up=15, **more):
        more = {"config": PROBES, "start_up": start_up, "latency": True} | more
        super().__init__(nodes, devices, zone_size, seed, **more)
        self.on_findings, self._standing, self._ended = self._note, {}, []

    def _note(self, _):
        present = set(map(part, self.findings()))
        for each in self._standing.keys() - present:
            self._ended.append((each, self._standing.pop(each), self.loop.now))
        self._standing = dict.fromkeys(present, self.loop.now) | self._standing

    def raises(self):
        """Each time that a part was raised, with when it began and ended."""
        return self._ended + [
            (each, since, self.loop.now) for each, since in self._standing.items()
        ]

    def false_pages(self, *faults):
        return [
            each for each, _, _ in self.raises() if not any(f.is_named_by(each) for f in faults)
        ]

    def verdict(self, *faults):
        """Met if each fault stands, was raised once, and nothing else paged."""
        raised = [sum(f.is_named_by(each) for each, _, _ in self.raises()) for f in faults]
        standing = sum(any(map(fault.is_named_by, self._standing)) for fault in faults)
        false = self.false_pages(*faults)
        named = f"{standing} of {len(faults)} named, in {sum(raised)} raises; " if faults else ""
        return standing == sum(raised) == len(faults) and not false, named + describe(false)

    def congest(self):
        for zone in sorted(set(self.zones.values())):
            self.faults.append(
                Fault("zone", zone=zone, factor=0.6, present=episodes(self.rng, 1200, 0.2))
            )

    def inject(self, *faults):
        self.faults += faults
        return faults

    def some_nics(self, count, **how):
        names = self.rng.sample(sorted(self.nodes), count)
        rail = lambda name: self.rng.choice(self.nodes[name].agent.devices)  # noqa: E731
        return [Fault("nic", name, rail(name), **how) for name in names]

    def install(self, names, driver, speed):
        for name in names:
            self.nodes[name].install(driver)
            self.nodes[name].speed = speed


def describe(false):
    kinds = Counter(f"{each.component} {each.reason}" for each in false)
    return f"{len(false)} false" + "".join(f", {count} {kind}" for kind, count in kinds.items())


@world
def busy_and_congested(seed):
    fleet = Fleet(128, seed, zone_size=32, devices=2)
    fleet.congest()
    Jobs(fleet)
    fleet.run(8 * DAY)
    false = fleet.false_pages()
    sound = not any(each.names_node for each in false)
    return len(false) <= 1 and sound, f"{describe(false)} in 1,024 node-days"


@world
def busy(seed):
    """Faults on a tenth of the nodes, in three fleets. A gap counts if it lasts 120 s or more."""
    in_time, count, false = 0, 0, []
    for offset in range(3):
        fleet = Fleet(128, 3 * seed + offset, zone_size=32)
        jobs = Jobs(fleet)
        fleet.run(DAY)
        faults = [f for f in random_faults(fleet, share=0.13) if f.component != "link"]
        fleet.inject(*faults)
        onset = fleet.loop.now
        fleet.run(1.5 * DAY)
        for fault in faults:
            ends = [end for start, end in jobs.gaps[fault.node] if onset < start <= end - 120]
            if len(ends) >= 2:
                count += 1
                in_time += any(fault.is_named_by(f) and t <= ends[1] for f, t, _ in fleet.raises())
        false += fleet.false_pages(*faults)
    sound = all(each.component == "link" for each in false)
    result = f"{in_time} of {count} named by the end of the second gap; {describe(false)}"
    return in_time >= 0.9 * count and sound, result


@world
def friendly(seed):
    """Steady faults on a tenth of 256 free nodes, and on one zone."""
    fleet = Fleet(256, seed, zone_size=16, start_up=2)
    return _named_within_three_rounds(fleet)


@world
def friendly_with_a_15_s_start(seed):
    return _named_within_three_rounds(Fleet(128, seed, zone_size=32))


def _named_within_three_rounds(fleet):
    score = Score(fleet)
    score.run(6)
    score.inject(random_faults(fleet, share=0.1))
    score.run(7)
    due = dict(score.first_slow)
    score.run(3)
    score.first_slow = due
    rounds = score.rounds_to_name(due)
    in_time, false = sum(each <= 3 for each in rounds), fleet.false_pages(*score.onset)
    result = f"{in_time} of {len(rounds)} named within 3 rounds; {describe(false)}"
    return in_time >= 0.99 * len(rounds) and not false, result


@world
def congestion(seed):
    fleet, shown = Fleet(24, seed, zone_size=6, start_up=2), set()
    fleet.congest()
    for _ in range(48):
        fleet.run()
        congested = (n for n in fleet.nodes.values() if n.agent.diagnosis.congested(fleet.loop.now))
        shown |= {fleet.zones[node.name] for node in congested}
    met, result = fleet.verdict()
    return met and len(shown) == 4, f"{result}; congestion shown for {len(shown)} of 4 zones"


@world
def faults_among_congestion(seed):
    fleet = Fleet(24, seed, zone_size=6, start_up=2)
    fleet.congest()
    fleet.run(4 * HOUR)
    faults = fleet.inject(*fleet.some_nics(1, factor=0.5), Fault("zone", zone="zone-1", factor=0.6))
    fleet.run(8 * HOUR)
    return fleet.verdict(*faults)


@world
def switch(seed):
    fleet = Fleet(128, seed, zone_size=32)
    fleet.run(6)
    faults = fleet.inject(Fault("switch", device="gpu2", zone="zone-1", factor=0.5))
    fleet.run(12)
    return fleet.verdict(*faults)


def _intermittent(fleet, faults):
    fleet.run(4)
    fleet.inject(*faults)
    fleet.run(DAY)
    held = [f for f in fleet.findings() if f.reason == "intermittent"]
    named = sum(any(map(fault.is_named_by, held)) for fault in faults)
    met, result = fleet.verdict(*faults)
    return met and named == len(faults), f"{result}; {named} held as intermittent"


@world
def nics_that_dip(seed):
    fleet = Fleet(64, seed, zone_size=16, start_up=2)
    faults = fleet.some_nics(6, factor=0.4)
    for fault in faults:
        fault.present = episodes(fleet.rng, 30, 0.1)
    return _intermittent(fleet, faults)


@world
def nics_that_drop_out(seed):
    fleet = Fleet(24, seed, zone_size=6, start_up=2)
    faults = fleet.some_nics(3, factor=0)
    for fault, share in zip(faults, (0.1, 0.2, 0.3), strict=True):
        fault.present = lambda now, share=share: fleet.rng.random() < share
    return _intermittent(fleet, faults)


@world
def fast_first_reading(seed):
    false = []
    for nodes, devices in ((2, 1), (3, 2), (24, 4)):
        fleet, seen = Fleet(nodes, seed, devices=devices), set()

        def wiring(src, dst, seen=seen):
            first = (src, dst) not in seen and (dst.node, dst.device) == ("node-0", "gpu0")
            seen.add((src, dst))
            return 1.25 if first else 1

        fleet.wiring = wiring
        fleet.run(12 * HOUR)
        false += fleet.false_pages()
    return not false, describe(false)


@world
def fast_afternoon(seed):
    """One node is fast from its first round, and another one later."""
    fleet = Fleet(24, seed, zone_size=6, start_up=2)
    for name in ("node-3", "node-9"):
        fleet.faults = [Fault("fleet", name, factor=1.3)]
        fleet.run(4 * HOUR)
    fleet.faults = []
    fleet.run(12 * HOUR)
    return fleet.verdict()


def _slower_driver(fleet, rounds_between_nodes):
    fleet.run(4 * HOUR)
    for name in fleet.nodes:
        fleet.install([name], "580", 0.8)
        fleet.run(rounds_between_nodes)
    fleet.run(3 * HOUR)
    faults = (Fault("fleet"), *fleet.inject(*fleet.some_nics(1, factor=0.6)))
    fleet.run(3 * HOUR)
    met, result = fleet.verdict(*faults)
    told = all("from 570 to 580" in f.evidence for f in fleet.findings() if f.component == "fleet")
    return met and told, result


@world
def slower_driver(seed):
    """All nodes get it at once. A NIC that slows down later must still be named."""
    return _slower_driver(Fleet(24, seed, zone_size=6), 0)


@world
def slower_driver_rolled_out(seed):
    return _slower_driver(Fleet(24, seed, zone_size=6), 1)


@world
def slower_fleet_with_no_known_change(seed):
    fleet = Fleet(24, seed)
    fleet.run(4 * HOUR)
    faults = fleet.inject(Fault("fleet", factor=0.8))
    fleet.run(4 * HOUR)
    return fleet.verdict(*faults)


@world
def rollback(seed):
    """The fast day is the fleet's first, or a later one."""
    false, count = [], 0
    for rounds_before in (0, 4 * HOUR):
        fleet = Fleet(24, seed, zone_size=6)
        fleet.run(rounds_before)
        for driver, speed, rounds in (("580", 1.2, DAY), ("570", 1, 6 * HOUR)):
            fleet.install(fleet.nodes, driver, speed)
            fleet.run(rounds)
        false += fleet.false_pages(Fault("fleet"))
        count = max(count, len(fleet.raises()))
    return not false and count <= 1, f"at most {count} finding; {describe(false)}"


@world
def faster_half(seed):
    fleet = Fleet(24, seed, zone_size=6, devices=2)
    fleet.run(8 * HOUR)
    fleet.install(fleet.rng.sample(sorted(fleet.nodes), 12), "580", 1.25)
    fleet.run(4 * DAY)
    return fleet.verdict()


@world
def missing_labels(seed):
    """A quarter has no zone. Links between zones are slower, and then one uplink slows down."""
    fleet = Fleet(32, seed, zone_size=8, unlabelled=0.25, start_up=2)
    fleet.wiring = lambda src, dst: 1 if fleet.zones[src.node] == fleet.zones[dst.node] else 0.7
    fleet.run(6 * HOUR)
    faults = fleet.inject(Fault("zone", zone="zone-1", factor=0.6))
    fleet.run(4 * HOUR)
    return fleet.verdict(*faults)


@world
def lost_gpu(seed):
    fleet = Fleet(6, seed)
    fleet.run(6)
    faults = fleet.inject(Fault("link", "node-0", "gpu3", "node-1"))
    # With a 15 s start, one link has a turn about every tenth round.
    fleet.run(DAY / 2)
    met, result = fleet.verdict(*faults)
    agent = fleet.nodes["node-1"].agent
    fewer = replace(agent.inventory, devices=agent.inventory.devices[:3])
    agent.configure(agent.config, fewer, agent.digests)
    fleet.run(3)
    return met and not fleet.findings(), f"{result}; {len(fleet.findings())} left afterwards"


@world
def mixture(seed):
    """A fleet of a random shape, congested or not, in which three things happen at once."""
    rng = random.Random(seed)
    zone_size, devices, start_up = rng.choice([4, 6, 12]), rng.choice([2, 4]), rng.choice([2, 15])
    fleet = Fleet(zone_size * rng.choice([3, 4]), seed, zone_size, devices, start_up)
    if congested := rng.random() < 0.5:
        fleet.congest()
    fleet.run(4 * HOUR)
    # The shared parts are in one zone, and the nodes' own faults in the others.
    a, b, c = rng.sample([name for name, zone in fleet.zones.items() if zone != "zone-0"], 3)
    factor, rail = lambda: rng.uniform(0.4, 0.75), lambda: f"gpu{rng.randrange(devices)}"
    shared = rng.choice(
        [
            Fault("switch", device=rail(), zone="zone-0", factor=factor()),
            Fault("zone", zone="zone-0", factor=factor()),
            Fault("fleet", factor=1),
        ]
    )
    own = [
        Fault("nic", a, rail(), factor=rng.choice([0, factor()])),
        Fault("node", b, factor=factor()),
        Fault("device", c, rail(), factor=factor()),
    ]
    if shared.component == "fleet":
        fleet.install(fleet.nodes, "580", 0.8)
    faults = fleet.inject(shared, *rng.sample(own if devices > 2 else own[:2], 2))
    fleet.run(8 * HOUR)
    met, result = fleet.verdict(*faults)
    shape = f"{len(fleet.nodes)} nodes x {devices}, {start_up} s start{', congested' * congested}"
    return met, f"{shape}; {', '.join(each.component for each in faults)}: {result}"


@world
def slow_from_the_start(seed):
    fleet = Fleet(4, seed, devices=2)
    faults = fleet.inject(Fault("node", "node-2", factor=0.4))
    fleet.run(16)
    return fleet.verdict(*faults)


@world
def small_mtu(seed):
    fleet = Fleet(3, seed, devices=2, start_up=2)
    hang = Outcome("timeout", suspect_links=True, small_messages_passed=True, seconds=30)
    fleet.nodes["node-1"].failure = lambda plan: plan.scope == "pair" and hang
    fleet.run(16)
    met, result = fleet.verdict(Fault("node", "node-1"))
    causes = [finding.cause for finding in fleet.findings()]
    return met and causes == ["mtu"], f"{result}; cause: {', '.join(causes) or 'none'}"


@world
def congestion_without_zones(seed):
    """The default config. A NIC slows down after half a day."""
    fleet = Fleet(32, seed, zone_size=8, unlabelled=1)
    fleet.congest()
    fleet.run(DAY / 2)
    faults = fleet.inject(*fleet.some_nics(1, factor=0.6))
    fleet.run(DAY / 2)
    return fleet.verdict(*faults)


@world
def unequal_without_zones(seed):
    """Links between leaves reach 70 % by design."""
    fleet = Fleet(
        random.Random(seed).choice([8, 16, 32]), seed, zone_size=4 << seed % 2, unlabelled=1
    )
    fleet.wiring = lambda src, dst: 1 if fleet.zones[src.node] == fleet.zones[dst.node] else 0.7
    fleet.run(DAY)
    return fleet.verdict()


@world
def wandering_cloud(seed):
    """Each node's network wanders by up to 20 % from hour to hour. One then halves."""
    fleet = Fleet(16, seed, devices=2)

    def speed(node):
        return random.Random(f"{seed} {node} {fleet.loop.now // 3600}").uniform(0.8, 1)

    fleet.wiring = lambda src, dst: (
        1 if src.node == dst.node else min(speed(src.node), speed(dst.node))
    )
    fleet.run(2.5 * DAY)
    faults = fleet.inject(Fault("node", "node-3", factor=0.45))
    fleet.run(DAY / 2)
    return fleet.verdict(*faults)


@world
def nic_behind_a_named_switch(seed):
    fleet = Fleet(24, seed, zone_size=8)
    fleet.run(6)
    faults = fleet.inject(Fault("switch", device="gpu2", zone="zone-1", factor=0.5))
    fleet.run(12)
    faults += fleet.inject(Fault("nic", "node-9", "gpu2", factor=0.3))
    fleet.run(12)
    met, result = fleet.verdict(*faults)
    return met and fleet.nodes["node-9"].agent.status() == "degraded", result


@world
def slightly_slow_nic(seed):
    fleet = Fleet(8, seed)
    fleet.run(8)
    faults = fleet.inject(*fleet.some_nics(2, factor=0.87))
    fleet.run(2 * DAY)
    raised = [sum(f.is_named_by(each) for each, _, _ in fleet.raises()) for f in faults]
    return max(raised) <= 1 and not fleet.false_pages(*faults), f"raised {raised}"


@world
def slow_uplink_without_zones(seed):
    """Many slow links with no known part in common."""
    fleet = Fleet(32, seed, zone_size=8, unlabelled=1)
    fleet.run(8 * HOUR)
    fleet.inject(Fault("zone", zone="zone-1", factor=0.6))
    fleet.run(8 * HOUR)
    return fleet.verdict(Fault("fleet"))


@world
def slow_pod(seed):
    """The uplink of a second tier's switch, which its leaves must not be blamed for."""
    fleet = Fleet(36, seed, switches=lambda i: (f"leaf-{i // 4}", f"pod-{i // 12}"))
    fleet.run(4 * HOUR)
    faults = fleet.inject(Fault("zone", zone="pod-1", factor=0.6))
    fleet.run(4 * HOUR)
    return fleet.verdict(*faults)


@world
def racks(seed):
    """8 racks of 18 nodes. One has a bad switch tray, and others a slow GPU, NIC and node."""
    fleet = Fleet(144, seed, zone_size=36, rack_size=18, start_up=2, latency=False)
    fleet.run(5)
    nodes = tuple(f"node-{index}" for index in range(18, 36))
    faults = fleet.inject(
        Fault("nvlink_domain", zone="rack-1.0", factor=0.7, nodes=nodes),
        Fault("device", "node-40", "gpu2", factor=0.5),
        Fault("nic", "node-41", "gpu1", factor=0.5),
        Fault("node", "node-100", factor=0.5),
    )
    fleet.run(8)
    return fleet.verdict(*faults)


@world
def single_node_jobs(seed):
    """No two gaps need overlap. It is played with loopbacks, and without."""
    results, hours = [], {}
    for nics in (True, False):
        fleet = Fleet(32, seed, zone_size=16, nics=nics, latency=False)
        Jobs(fleet, largest=1)
        fleet.run(2 * DAY)
        rng, onset = random.Random(seed), fleet.loop.now
        names = rng.sample(sorted(fleet.nodes), 4)
        faults = fleet.inject(
            *(Fault("nic", n, f"gpu{rng.randrange(4)}", factor=0.25) for n in names)
        )
        fleet.run(6 * DAY)
        times = ([t for f, t, _ in fleet.raises() if fault.is_named_by(f)] for fault in faults)
        hours[nics] = sorted((min(each) - onset) / 3600 for each in times if each)
        after = ", ".join(f"{each:.0f}" for each in hours[nics]) or "no"
        false = fleet.false_pages(*faults)
        how = "with loopbacks" if nics else "without"
        results.append(f"{how}, {len(hours[nics])} of 4 named, after {after} h; {describe(false)}")
        hours[nics] *= not false
    return len(hours[True]) == 4, "; ".join(results)
