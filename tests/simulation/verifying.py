"""`verify` on simulated nodes: its own coordinator and members, with the readings of `Cluster`."""

import time
from collections import Counter
from dataclasses import replace
from itertools import pairwise

from nccl_exporter.bench.options import Launch
from nccl_exporter.model.readings import Endpoint, Measurement, Series
from nccl_exporter.model.sessions import Digests, Outcome
from nccl_exporter.verify.connection import MESSAGES, encode
from nccl_exporter.verify.coordinator import Coordinator
from nccl_exporter.verify.member import Member
from nccl_exporter.verify.setup import Options, make_config
from nccl_exporter.verify.standards import Standards
from nccl_exporter.verify.steps import Loss, Steps
from nccl_exporter.verify.verdict import Verdict, make_report
from tests.simulation.cluster import BETWEEN, WITHIN, Cluster

START_UP = 10.0


class SimulatedMachine:
    def __init__(self, job, name):
        self._job, self.inventory = job, job.cluster.nodes[name].agent.inventory
        config = make_config(Options(Launch()), name, job.cluster.switches[name], self.inventory)
        probes = {name: probe for name, probe in config.probes.items() if name != "host_copy"}
        self.config = config.model_copy(update={"probes": probes})
        self.digests, self.checks, self.problem = Digests(), job.cluster.nodes[name].report, ""
        self.versions = {"nccl-exporter": "0", "NCCL": "2.30.0"}
        #: In the present request: the sessions, and the seconds that they took after their start.
        self.starts, self.seconds = 0, 0.0

    async def prepare(self):
        return self.problem

    async def check(self, used_ports, driver):
        pass

    def nic_model(self, nic):
        return ""

    def next_port(self):
        return 1

    async def run(self, plan, host="", port=0):
        outcome, node = self._job.outcome(plan), self.config.node
        self.starts += 1
        self.seconds += outcome.seconds - START_UP * (outcome.init_seconds is not None)
        own = (m for m in outcome.measurements if m.series.is_link or m.series.dst_node == node)
        return replace(outcome, measurements=tuple(own))


class SimulatedJob:
    """The `Nodes` of a coordinator. Every message goes through its encoding, and is counted.

    Options are those of `Cluster`, whose `faults` apply to node and pair sessions.
    """

    def __init__(self, nodes, **options):
        self.cluster = Cluster(nodes, start_up=START_UP, latency=True, **options)
        self.machines = {name: SimulatedMachine(self, name) for name in self.cluster.nodes}
        self._members = {name: Member(machine) for name, machine in self.machines.items()}
        self.hosts = {name: node.host for name, node in self.cluster.nodes.items()}
        self.lost = {}
        #: Called with the nodes of a larger group: what multiplies its all-reduce's rate.
        self.group_factor = lambda nodes: 1.0
        #: Whether a dead rail shows in the workers' progress, as on NCCL and not on gloo.
        self.stalls_show = True
        #: Called with a node and a request: whether the node freezes on it.
        self.freezes = lambda node, request: False
        self.messages, self.bytes = Counter(), 0
        #: Over all steps, the slowest node's: session starts, and seconds after them.
        self.starts, self.seconds = 0, 0.0
        #: Real seconds spent outside the coordinator.
        self.node_seconds = 0.0
        self._outcomes = {}

    def run(self, standards=None):
        steps = Steps(self, "run", lambda share, note: None)
        try:
            Coordinator(steps).run().send(None)
            raise AssertionError("nothing here waits, so it runs to its end at once")
        except StopIteration as end:
            results = end.value
        standards = standards or Standards()
        report = make_report(results, self.lost, time.time(), standards)
        return Verdict(report, results, time.time(), self.seconds, steps.count, 0, standards)

    async def ask(self, requests, kind):
        replies, self._outcomes = {}, {}
        for node, request in requests.items():
            if self.freezes(node, request):
                self.lost[node] = Loss("stopped answering", at_fault=True)
        for node, request in requests.items():
            if node not in self.lost:
                sent, began = encode(request), time.process_time()
                reply = await self._members[node].handle(MESSAGES.validate_json(sent))
                received = encode(reply)
                self.node_seconds += time.process_time() - began
                replies[node] = MESSAGES.validate_json(received)
                assert isinstance(replies[node], kind)
                self.messages[node] += 2
                self.bytes += len(sent) + len(received)
        machines = [self.machines[node] for node in requests]
        self.starts += max((machine.starts for machine in machines), default=0)
        self.seconds += max((machine.seconds for machine in machines), default=0)
        for machine in machines:
            machine.starts, machine.seconds = 0, 0.0
        return replies

    def outcome(self, plan):
        """All nodes of a session see the same readings."""
        if not plan.spans_nodes:
            return self._measure(plan)
        if plan.session not in self._outcomes:
            self._outcomes[plan.session] = self._measure(plan)
        return self._outcomes[plan.session]

    def _measure(self, plan):
        nodes = tuple(dict.fromkeys(rank.node for rank in plan.ranks))
        if self.lost.keys() & nodes:
            return Outcome("preempted")
        if len(nodes) > 2:
            return self._all_reduce(plan, nodes)
        outcome = self.cluster.measure(plan)
        if plan.scope == "pair":
            outcome = replace(outcome, measurements=tuple(map(_on_all_rails, outcome.measurements)))
        return outcome if self.stalls_show else replace(outcome, stalled_devices=())

    def _all_reduce(self, plan, nodes):
        (probe,), factor = plan.probes, self.group_factor(nodes)
        ring = [
            (Endpoint(a, d), Endpoint(b, d))
            for a, b in pairwise(nodes + nodes[:1])
            for d in plan.devices_of(a)
        ]
        links = [f for f in self.cluster.faults if f.component == "link" and f.factor]
        crossed = [f.factor for f in links if any(f.hits(*ends, {}) for ends in ring)]
        factor = factor and min([factor, *crossed])
        if factor == 0:
            return Outcome("timeout", error="the probes did not finish", seconds=plan.timeout)
        rate = factor and factor * (WITHIN if plan.via else BETWEEN * len(plan.ranks) / len(nodes))
        series = Series("collective", "nccl", "", "", "", "", probe.sizes[0], probe.kind)
        readings = tuple(Measurement(series._replace(dst_node=node), rate) for node in nodes)
        result = "success" if rate else "corrupt"
        return Outcome(result, readings, seconds=START_UP + 1, init_seconds=START_UP)


def _on_all_rails(reading):
    """`Cluster` gives a collective the rate of one rail."""
    if reading.series.quantity != "collective" or not reading.value:
        return reading
    return reading._replace(value=reading.value * reading.series.ranks / 2)
