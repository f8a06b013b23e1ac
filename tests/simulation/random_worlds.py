"""Clusters that nobody chose: shape, noise, load and faults are all drawn from a seed.

A fault counts if it takes 25 % or more off the median reading through it, in the run's last third.
It is named once if one finding on it stands for as long as its alert waits.
Every finding that names no fault is a false page, however short it is.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, field
from math import exp, log, sqrt
from statistics import median

from tests.simulation.cluster import INTERVAL
from tests.simulation.faults import Fault, episodes
from tests.simulation.jobs import Jobs
from tests.simulation.worlds import DAY, Fleet, part

#: Days that a free cluster and a busy one are played for.
DAYS = {False: 1, True: 6}
ALERT_WAIT = 600


@dataclass(eq=False)
class DrawnFault(Fault):
    course: str = "steady"
    #: When it begins, as a share of the run, and its factor once it has run its course.
    onset: float = 0.0
    depth: float | None = 0.5
    #: What it took off each reading through it.
    taken: list = field(default_factory=list)

    def hits(self, src, dst, switches, via=""):
        back = self.component == "link" and self.both_ways and super().hits(dst, src, switches)
        return back or super().hits(src, dst, switches)

    both_ways: bool = False

    def is_part(self, named, fleet):
        """Whether a part of the diagnosis is this one. A node's only rail is the node."""
        device = self.device if fleet.rails > 1 or self.component in ("link", "device") else ""
        match self.component:
            case "link":
                return named.kind == "link" and {*named.ends} == {self.node, self.peer}
            case "nic" | "node" | "device":
                inner = self.component == "device"
                own = named.in_node and named.owner == self.node and named.within == inner
                return own and (
                    device in (named.device, named.peer_device) if device else not named.device
                )
            case "fleet":
                return named.kind in ("fleet", "software")
        return named.shared and (named.owner, named.device) == (self.zone, device)

    def __str__(self):
        where = " ".join(filter(None, (self.node, self.zone, self.device, self.peer)))
        depth = "corrupt" if self.depth is None else f"{self.depth:.2f}"
        return f"{self.course} {self.component} {where} at {depth} from {self.onset:.2f}"


def _draw_size(rng):
    return round(exp(rng.uniform(log(3), log(128))))


def size_of(seed):
    return _draw_size(random.Random(seed))


class RandomFleet(Fleet):
    def __init__(self, seed):
        rng = random.Random(seed)
        nodes, self.rails = (
            _draw_size(rng),
            rng.choice([1, 2, 4, 8, rng.randint(1, 8)]),
        )
        leaves = max(1, min(nodes // 3, round(nodes / rng.choice([3, 4, 8, 16, 32]))))
        pods = rng.randint(2, leaves // 2) if leaves >= 4 and rng.random() < 0.5 else 0
        leaves = leaves if rng.random() < 0.85 else 1

        def switches(index):
            leaf = index * leaves // nodes
            return (f"leaf-{leaf}", f"pod-{leaf * pods // leaves}")[: 1 + bool(pods and leaves > 1)]

        self.labels = rng.choice(["known", "partly known", "unknown"])
        self.design = rng.choice(["", "", "models", "rails"])
        older = set(
            rng.sample(range(nodes), nodes // 3) if self.design == "models" and nodes > 8 else ()
        )
        super().__init__(
            nodes,
            seed,
            devices=self.rails,
            start_up=rng.choice([2, 5, 15]),
            latency=False,
            noise=exp(rng.uniform(log(0.005), log(0.08))),
            switches=switches,
            unlabelled={"known": 0, "partly known": 0.25, "unknown": 1}[self.labels],
            model=lambda index: "A100" if index in older else "H100",
        )
        for index in older:
            self.nodes[f"node-{index}"].speed = 0.5
        self.strays, self.skew = rng.choice([0, 0.005, 0.02]), rng.random()
        self.tier_speeds = [1, 1, 1]
        if rng.random() < 0.4:
            self.tier_speeds[1] = rng.choice([1, rng.uniform(0.5, 0.9)])
            self.tier_speeds[2] = self.tier_speeds[1] * rng.uniform(0.6, 0.9)
        self.slow_rail = rng.uniform(0.5, 0.8) if self.design == "rails" and self.rails > 1 else 1
        self.drift_hours, self._drifts = rng.choice([0, rng.uniform(1, 6)]), {}
        self.load = rng.choice(["", "congestion", "collisions"]) if leaves > 1 else ""
        self.collisions, self.fixed_routes = rng.uniform(0.02, 0.1), rng.random() < 0.5
        self.congestion = rng.uniform(600, 2400), rng.uniform(0.05, 0.25), rng.random() < 0.25
        self._spells, self._seed, self._session = {}, seed, {}
        self.busy = rng.random() < 0.4
        if self.busy:
            Jobs(self)
        self.drawn, self.counting, self._shown = [], False, {}
        self._draw_faults(rng, leaves)

    def __str__(self):
        tiers = len({*self.zones.values()}), len({each[1:] for each in self.switches.values()})
        facts = (
            f"{len(self.nodes)} x {self.rails}, {tiers[0]} leaves in {tiers[1]} pods",
            f"zones {self.labels}",
            f"noise {self.noise:.1%}{' drifting' * bool(self.drift_hours)}",
            f"{self.start_up} s start",
            f"tiers at {self.tier_speeds[1]:.2f} and {self.tier_speeds[2]:.2f}"
            * (self.tier_speeds[2] < 1),
            self.load + " on fixed routes" * (self.load == "collisions" and self.fixed_routes),
            self.design and f"unequal {self.design}",
            "busy" * self.busy,
        )
        return ", ".join(filter(None, facts))

    def _draw_faults(self, rng, leaves):
        """At most a third of the nodes are faulty, and one shared part."""
        names = rng.sample(sorted(self.nodes), max(1, len(self.nodes) // 3))
        shared = ["fleet", *["switch", "zone"] * 2 * (leaves > 1)]
        for _ in range(rng.randint(0, 4)):
            own = ["nic", "nic", "node", "link", *["device"] * (self.rails > 1)] * 2 * bool(names)
            if not own + shared:
                break
            kind = rng.choice(own + shared)
            fault = DrawnFault(kind, factor=1, depth=rng.uniform(0.25, 0.85))
            fault.onset = rng.choice([0, rng.uniform(0.15, 0.35)])
            fault.course = rng.choice(["steady", "steady", "intermittent", "creeping"])
            if kind in ("nic", "device", "link", "switch"):
                fault.device = f"gpu{rng.randrange(self.rails)}"
            if kind in shared:
                shared = []
                tier = rng.choice(self.switches["node-0"]) if kind == "zone" else "leaf"
                homes = {s for each in self.switches.values() for s in each if s[:3] == tier[:3]}
                fault.zone = rng.choice(sorted(homes)) * (kind != "fleet")
                # Nothing can be compared with a fleet that has always been slow.
                fault.onset = fault.onset or 0.25 * (kind == "fleet")
                # A shared part that is slow now and then is what congestion is.
                fault.course = "creeping" if fault.course == "creeping" else "steady"
            else:
                fault.node, fault.both_ways = names.pop(), rng.random() < 0.5
                if fault.course != "creeping" and rng.random() < 0.2:
                    fault.depth = rng.choice([0, 0, None])
            if fault.course == "intermittent":
                fault.present = episodes(self.rng, rng.uniform(20, 120), rng.uniform(0.15, 0.4))
            self.drawn.append(fault)

    def _noisy(self, rate):
        """Heavy-tailed and skewed towards slow, with a stray reading now and then."""
        rng = self.rng
        even, slow = rng.gauss(0, 1), 1 - rng.expovariate(1)
        error = sqrt(1 - self.skew) * even + sqrt(self.skew) * slow
        stray = rng.uniform(0.3, 0.8) if rng.random() < self.strays else 1
        return rate and rate * exp(self.noise * error) * stray

    def _drift(self, node):
        """Each node's speed wanders by as much as the noise."""
        now, rng = self.loop.now, self.rng
        time, value = self._drifts.get(node, (-1e9, 0))
        kept = exp((time - now) / (3600 * self.drift_hours))
        value = kept * value + sqrt(1 - kept**2) * rng.gauss(0, self.noise)
        self._drifts[node] = now, value
        return exp(value)

    def _congested(self, uplink, rail):
        """Spells of any length and depth, on all of an uplink's rails or on each by itself."""
        (seconds, share, by_rail), rng = self.congestion, self.rng
        key = uplink, rail * by_rail
        start, end, depth = self._spells.get(key, (0, self.loop.now - 86400, 1))
        while end < self.loop.now:
            start = end + rng.expovariate(share / (1 - share) / seconds)
            end, depth = start + rng.expovariate(1 / seconds), rng.uniform(0.4, 0.85)
        self._spells[key] = start, end, depth
        return depth if start < self.loop.now else 1

    def measure(self, plan):
        self._session = {}
        return super().measure(plan)

    def _sound_share(self, src, dst):
        """Returns what the way's sound parts allow, and what drift makes of any speed."""
        if src.node == dst.node:
            return 1, 1
        uplinks = set(self.switches[src.node]) ^ set(self.switches[dst.node])
        shares = [
            self.tier_speeds[len(uplinks) // 2],
            self.slow_rail if src.device == "gpu1" else 1,
        ]
        if uplinks and self.load == "congestion":
            shares += [self._congested(uplink, src.device) for uplink in sorted(uplinks)]
        elif uplinks and self.load == "collisions":
            # On a fixed route, it lasts for as long as another job's flow does.
            flow = f"{self._seed} {src} {dst} {self.loop.now // self.congestion[0]}"
            route = random.Random(flow) if self.fixed_routes else self.rng
            shares.append(0.5 if route.random() < self.collisions else 1)
        drift = self._drift(src.node) * self._drift(dst.node) if self.drift_hours else 1
        return min(shares), sqrt(drift)

    def share(self, src, dst, faults):
        if (src, dst) not in self._session:
            self._session[src, dst] = self._sound_share(src, dst)
        sound, drift = self._session[src, dst]
        # Shares are of the slower end's own speed, which a faster part's loss may not reach.
        slower = min(self.nodes[end.node].speed for end in (src, dst))
        sound = min(1, sound / slower)
        factors = {f: f.factor * self._speed_of(f, slower) / slower for f in faults}
        for fault in faults if self.counting else ():
            without = min([sound, *(factors[other] for other in faults if other is not fault)])
            fault.taken.append(max(0, 1 - factors[fault] / without))
        return min([sound, *factors.values()]) * drift

    def _speed_of(self, fault, slower_end):
        if fault.component in ("fleet", "link"):
            return slower_end
        return self.nodes[fault.node].speed if fault.node else 1

    def _note(self, node):
        """Keeps the verdict behind each finding, which has the parts that it cannot tell apart."""
        for verdict, findings in node.agent.diagnosis.named.values():
            for finding in findings:
                self._shown.setdefault(part(finding), verdict)
        super()._note(node)

    def _advance(self, done):
        for fault in self.drawn:
            if done >= fault.onset and fault not in self.faults:
                if fault.component == "link" and not self._find_far_end(fault):
                    continue
                self.faults.append(fault)
            crept = min(1, max(0, done - fault.onset) / 0.25)
            fault.factor = fault.depth**crept if fault.course == "creeping" else fault.depth

    def _find_far_end(self, fault):
        faulty = {each.node for each in self.drawn} | {each.peer for each in self.drawn}
        partners = [c.node for c in self.nodes[fault.node].agent.roster.partners()]
        if sound := [name for name in partners if name not in faulty]:
            fault.peer = self.rng.choice(sound)
        return bool(sound)

    def _names(self, fault, finding):
        verdict = self._shown.get(finding)
        if not verdict:
            return fault.is_named_by(finding)
        if verdict.fabric or (verdict.part.shared and not verdict.part.owner):
            # The part that the links share has no name here.
            unnamed = fault.component in ("zone", "switch") and self.labels != "known"
            if unnamed or fault.component == "fleet":
                return True
        return not verdict.fabric and any(
            fault.is_part(p, self) for p in (verdict.part, *verdict.rivals)
        )

    def play(self):
        rounds, passed = round(DAYS[self.busy] * DAY), defaultdict(bool)
        measure = self.measure

        def watched(plan):
            ends = {rank.node for rank in plan.ranks}
            for fault in self.faults:
                inner = fault.component == "device"
                on_way = fault.node in ends and fault.peer in ("", *ends)
                passed[fault] |= self.counting and on_way and inner == (plan.scope == "node")
            return measure(plan)

        self.measure = watched
        for index in range(rounds):
            self.counting = index > rounds * 2 / 3
            self._advance(index / rounds)
            self.run()
        raised = [finding for finding, _, _ in self.raises()]
        paged = [
            each
            for each, since, until in self.raises()
            if until - since >= ALERT_WAIT or until == self.loop.now
        ]
        counted = {
            fault: sum(self._names(fault, each) for each in paged)
            for fault in self.faults
            if (median(fault.taken or [0]) >= 0.25 if fault.depth else passed[fault])
        }
        false = [each for each in raised if not any(self._names(f, each) for f in self.faults)]
        return Result(
            str(self),
            self.labels != "unknown",
            len(self.nodes) * rounds * INTERVAL / 86400,
            [(str(fault), times) for fault, times in counted.items()],
            [f"{each.component} {each.reason}: {each.evidence}" for each in false],
            [str(fault) for fault in self.faults],
        )


@dataclass
class Result:
    cluster: str
    zoned: bool
    node_days: float
    #: Each fault that counts, with how often it was raised.
    counted: list
    false: list
    faults: list
