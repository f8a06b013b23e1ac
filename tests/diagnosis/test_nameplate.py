"""Nodes that are slow from their first day, which no comparison can show."""

from dataclasses import replace

import pytest

from nccl_exporter.diagnosis.nameplate import host_nameplate, rail_nameplate
from nccl_exporter.model.checks import CheckReport, GpuInfo, Nic, PcieLink
from nccl_exporter.model.readings import Link, Measurement, Path, Series
from nccl_exporter.model.status import DaemonStatus
from nccl_exporter.outputs.metrics import render
from nccl_exporter.rounds.status import node_status
from nccl_exporter.state.schema import FORMAT, StoredState
from nccl_exporter.state.translation import restore, store
from tests.simulation.cluster import Cluster


def link(speed, slot):
    return PcieLink(16, speed, 16, speed, slot=slot)


GPUS = tuple(GpuInfo(f"gpu{i}", pcie=link(32, f"gpu{i}")) for i in range(2))
NICS = tuple(Nic(f"mlx5_{i}:1", gigabits=400, pcie=link(32, f"nic{i}")) for i in range(2))
P2P = {"p2p": {"kind": "p2p", "scopes": ["pair"]}}


class Rated(Cluster):
    """Nodes with two rails of 400 Gb/s, whose sessions show their paths and their host copies."""

    def __init__(self, nodes, rails=1.0, probes=P2P, gpudirect=True, channels=4):
        super().__init__(nodes, devices=2, halved=0, config={"probes": probes})
        self.wiring, self.gpudirect = lambda src, dst: rails, gpudirect
        self.host_copy, self.channels = lambda rank: 55e9, channels
        for node in self.nodes.values():
            node.checks = lambda: CheckReport((), NICS, GPUS)

    def measure(self, plan):
        links = tuple(probe for probe in plan.probes if probe.kind == "p2p")
        outcome = super().measure(replace(plan, probes=links))
        copies = [
            Measurement(
                Series("host_copy", "nccl", rank.node, "", *rank, probe.sizes[0], "host_to_device"),
                self.host_copy(rank),
                probe.name,
            )
            for probe in plan.probes * plan.repeats
            if probe.kind == "host_copy"
            for rank in plan.ranks
        ]
        paths = {
            Link(*src, *dst, "nccl"): Path("ib", *[f"mlx5_{dst.device[3]}:1"] * 2, self.gpudirect)
            for src in plan.ranks
            for dst in plan.ranks
            if src.node != dst.node and src.device == dst.device
        }
        readings = (*outcome.measurements, *copies)
        return replace(outcome, measurements=readings, paths=paths, channels=self.channels)

    def named(self):
        findings = [f for node in self.nodes.values() for f in node.agent.findings]
        return sorted((f.node, f.component, f.device, f.reason) for f in findings)

    def statuses(self):
        return {node.agent.status() for node in self.nodes.values()}


def test_a_nameplate_is_that_of_the_slowest_part_and_needs_them_all():
    both = [nic.name for nic in NICS]
    assert rail_nameplate(CheckReport((), NICS, GPUS), "gpu0", ["mlx5_0:1"]) == 50e9
    assert rail_nameplate(CheckReport((), NICS), "gpu0", both) == 0
    assert rail_nameplate(CheckReport((), NICS, GPUS), "gpu0", both) == pytest.approx(63e9, 0.01)
    one_card = tuple(nic._replace(pcie=link(16, "nic")) for nic in NICS)
    assert rail_nameplate(CheckReport((), one_card, GPUS), "gpu0", both) == pytest.approx(
        31.5e9, 0.01
    )
    assert rail_nameplate(CheckReport((), NICS, GPUS), "gpu0", ["eth0"]) == 0
    grace = GpuInfo("gpu0", pcie=PcieLink(1, 16, 1, 16))
    assert host_nameplate(CheckReport(gpus=(grace,)), "gpu0") == 0


@pytest.mark.parametrize("nodes", [2, 3, 8])
def test_a_fleet_at_half_speed_is_the_fleets_finding_until_it_is_mended(nodes):
    cluster = Rated(nodes, rails=0.5)
    cluster.run(6)
    assert cluster.named() == [(n, "fleet", "", "below_nameplate") for n in sorted(cluster.nodes)]
    assert cluster.statuses() == {"healthy"}
    agent = cluster.nodes["node-0"].agent
    assert (agent.findings[0].measured, agent.findings[0].expected) == (
        pytest.approx(23.4e9, 0.15),
        50e9,
    )
    lines = render(node_status(agent, DaemonStatus())).decode().splitlines()
    assert {n.split()[1] for n in lines if n.startswith("nccl_link_nameplate")} == {"5e+10"}

    restarted = Rated(nodes).nodes["node-0"].agent
    restore(restarted, FORMAT.validate_json(store(agent, StoredState(1, 2))))
    restarted.update_findings()
    assert [(f, f.since) for f in restarted.findings] == [(f, f.since) for f in agent.findings]

    cluster.wiring = lambda src, dst: 1.0
    cluster.run(2)
    assert cluster.named() == []


@pytest.mark.parametrize(
    "options",
    [
        {"rails": 0.75},
        {"gpudirect": False},
        {"channels": 2},
        {"probes": {"p2p": {**P2P["p2p"], "sizes": ["1MiB"]}}},
        {"probes": {"p2p": {**P2P["p2p"], "floor": {"pair": "20GB/s"}}}},
    ],
    ids=["near enough", "through host memory", "two channels", "small messages", "an own floor"],
)
def test_what_cannot_reach_the_nameplate_is_not_held_to_it(options):
    cluster = Rated(4, **{"rails": 0.5, **options})
    cluster.run(6)
    assert cluster.named() == []


def test_one_node_that_is_slow_from_the_start_is_left_to_the_comparison():
    cluster = Rated(5)
    cluster.nodes["node-1"].speed = 0.4
    for _ in range(16):
        cluster.run(0.5)
        assert "below_nameplate" not in {named[3] for named in cluster.named()}
    assert cluster.named() == [("node-1", "node", "", "slow")]


@pytest.mark.parametrize(("nodes", "part"), [(4, "fleet"), (1, "node")])
def test_slow_host_copies_are_named_as_widely_as_they_are_shared(nodes, part):
    cluster = Rated(nodes, probes={**P2P, "host_copy": {"kind": "host_copy"}})
    cluster.host_copy = lambda rank: 26e9
    cluster.run(7)
    assert cluster.named() == [(n, part, "", "below_nameplate") for n in sorted(cluster.nodes)]
