"""A small simulated cluster that runs for a long time, while nodes, tenants and faults change."""

import gc
import sys
import zlib

from nccl_exporter.state.schema import StoredState
from nccl_exporter.state.translation import store
from tests.simulation.cluster import INTERVAL, Cluster
from tests.simulation.faults import Fault

#: This node is never replaced, so that whatever grows has the whole run to show.
STAYER = "node-0"
ROUNDS_A_DAY = round(86400 / INTERVAL)


class Ageing:
    """Every hour other nodes are busy, every 8 hours one is replaced, and each day has a fault.

    A node has fewer partners than peers, so that spare slots are reused as in a large cluster.
    """

    def __init__(self, seed=0, nodes=9):
        config = {"peers": {"max_partners": 3}}
        self.cluster = Cluster(nodes, devices=4, seed=seed, config=config)
        self.agent = self.cluster.nodes[STAYER].agent
        self.faults = self.named = 0
        #: Findings raised with no fault behind them, and those that outlived theirs by half a day.
        self.false, self.stale = [], []

    def day(self):
        cluster, rng = self.cluster, self.cluster.rng
        kind = rng.choice(["node", "nic", "device"])
        device = "" if kind == "node" else rng.choice(self.agent.devices)
        factor = rng.choice([0.7, 0.7, 0, None])
        fault = Fault(kind, rng.choice(sorted(cluster.nodes)), device, factor=factor)
        cluster.faults = [fault]
        for number in range(ROUNDS_A_DAY):
            if number == ROUNDS_A_DAY // 2:
                cluster.faults = []
            if number % 4 == 0:
                cluster.free_only(rng.choice([0.4, 0.7, 1]))
            if number % 32 == 0:
                cluster.replace(rng.choice(sorted(cluster.nodes.keys() - {STAYER, fault.node})))
            cluster.run()
            self.agent.results.expire(cluster.loop.now - self.agent.config.schedule.stale_after)
        raised, cluster.raised = [finding for _, finding in cluster.raised], []
        self.faults += 1
        self.named += any(map(fault.is_named_by, raised))
        self.false += [f for f in raised if not fault.is_touched_by(f, cluster.zones)]
        self.stale += cluster.findings()

    def held_bytes(self):
        """The size of all objects that the stayer's agent reaches, apart from its surroundings."""
        seen, found, total = {id(self.agent.runtime)}, [self.agent], 0
        while found:
            each = found.pop()
            if id(each) not in seen and not callable(each):
                seen.add(id(each))
                total += sys.getsizeof(each)
                found += gc.get_referents(each)
        return total

    def stored_bytes(self):
        return len(zlib.compress(store(self.agent, StoredState(0, 0)), 1))
