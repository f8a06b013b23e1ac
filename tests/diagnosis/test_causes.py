"""Checks and probes on simulated nodes: one finding for each part, with its start and cause."""

from typing import get_args

import pytest

from nccl_exporter.model.causes import ACTIONS, CAUSES, action_for
from nccl_exporter.model.checks import CheckCause, CheckReport, CheckResult, GpuInfo, Nic
from nccl_exporter.model.findings import REASONS, Component, Finding
from nccl_exporter.outputs.findings import published
from nccl_exporter.rounds.retests import next_retest, run_retests
from nccl_exporter.state.schema import FORMAT, StoredState
from nccl_exporter.state.translation import restore, store
from tests.simulation.cluster import Cluster
from tests.simulation.faults import Fault
from tests.support.tools import ROOT

NICS = tuple(
    Nic(f"mlx5_{i}:1", (f"gpu{i}",), f"0000:5{i}:00.0", "InfiniBand", f"GUID b2c{i}")
    for i in range(4)
)
GPUS = tuple(GpuInfo(f"gpu{i}", f"0000:1{i}:00.0", f"GPU-{i}", f"165{i}") for i in range(4))
X8 = CheckResult("pcie_degraded", "port", "mlx5_3:1", "bad", "pcie_width", "is at x8 of x16")
DOWN = CheckResult("port_down", "port", "mlx5_3:1", "bad", "no_link", "is down")
NVLINK = CheckResult("nvlink_down", "gpu", "gpu2", "bad", "nvlink_inactive", "has no NVLink")
SLOW_NIC = Fault("nic", "node-1", "gpu3", factor=0.5)


def make_cluster(nodes=5):
    cluster = Cluster(nodes, devices=4, halved=0)
    cluster.run(6)
    return cluster


def check(cluster, *results):
    """Gives node-1 a pass of its checks, and returns its findings."""
    node = cluster.nodes["node-1"]
    node.checks = lambda: CheckReport(results, NICS, GPUS)
    node.agent.update_findings()
    return node.agent.findings


def everywhere(cluster):
    findings = [f for node in cluster.nodes.values() for f in node.agent.findings]
    return [(f.node, f.component, f.device, f.reason, f.cause) for f in findings]


def test_every_cause_component_and_reason_has_an_action_in_the_manual():
    assert set(get_args(CheckCause)) - {""} <= set(CAUSES)
    unknown = {action_for(Finding("a", "", c, r)) for c in get_args(Component) for r in REASONS}
    assert unknown | set(CAUSES.values()) == set(ACTIONS)
    page = (ROOT / "docs/metrics.md").read_text()
    for action, sentence in ACTIONS.items():
        causes = ", ".join(f"`{cause}`" for cause in CAUSES if CAUSES[cause] == action)
        assert f"| `{action}` | {sentence} | {causes}" in page


def test_a_check_alone_names_the_rail_and_degrades_the_node():
    cluster = make_cluster()
    (finding,) = check(cluster, X8)
    assert (finding.component, finding.device, finding.nic) == ("nic", "gpu3", "mlx5_3:1")
    assert published(finding, 86400 - cluster.loop.now).evidence == (
        "node-1 port mlx5_3:1 (0000:53:00.0, GUID b2c3), which rail 3 needs, is at x8 of x16, "
        "since 1970-01-02 00:00 UTC. Drain the node and reseat the card."
    )
    assert cluster.nodes["node-1"].agent.status() == "degraded"
    assert check(cluster, X8._replace(verdict="good")) == ()


def test_a_probe_that_agrees_adds_its_figures_and_changes_no_label():
    cluster = make_cluster()
    (first,) = check(cluster, X8)
    cluster.faults.append(SLOW_NIC)
    cluster.run(3)
    assert everywhere(cluster) == [("node-1", "nic", "gpu3", "pcie_degraded", "pcie_width")]
    (finding,) = check(cluster, X8)
    assert (finding, finding.since) == (first, first.since)
    assert finding.measured == pytest.approx(finding.expected / 2, rel=0.15)
    assert finding.evidence.endswith(". Its port " + first.evidence.partition(" port ")[2])


def test_with_no_third_node_a_check_keeps_the_blame_from_the_partner():
    cluster = make_cluster(nodes=2)
    check(cluster, X8)
    cluster.faults.append(SLOW_NIC)
    for _ in range(12):
        cluster.run(0.25)
        assert everywhere(cluster) == [("node-1", "nic", "gpu3", "pcie_degraded", "pcie_width")]
    assert check(cluster, X8)[0].measured
    assert cluster.nodes["node-0"].agent.status() == "healthy"


def test_a_check_that_agrees_gives_the_cause_and_only_a_dead_part_is_renamed():
    cluster = make_cluster()
    cluster.nodes["node-1"].agent.diagnosis.nics["gpu3"] = "mlx5_3:1"
    cluster.faults.append(SLOW_NIC)
    cluster.run(3)
    (slow,) = check(cluster)
    assert (slow.reason, slow.cause, slow.action) == ("slow", "unknown", "check_cable")
    assert slow.evidence.startswith("node-1 rail 3 (mlx5_3:1, 0000:53:00.0, GUID b2c3) ")
    cluster.run(1)
    for results, expected in (
        ([X8], ("slow", "pcie_width", "reseat_card")),
        ([X8, DOWN], ("port_down", "no_link", "check_cable")),
        ([], ("slow", "unknown", "check_cable")),
    ):
        (finding,) = check(cluster, *results)
        assert (finding.reason, finding.cause, finding.action) == expected
        assert finding.since == slow.since


def test_a_nodes_only_rail_gets_the_remedy_of_a_nic():
    cluster = Cluster(4, devices=1, halved=0)
    cluster.run(6)
    cluster.nodes["node-1"].checks = lambda: CheckReport((), NICS[:1], GPUS[:1])
    cluster.faults.append(Fault("nic", "node-1", "gpu0", factor=0.5))
    cluster.run(4)
    (finding,) = cluster.nodes["node-1"].agent.findings
    assert (finding.component, finding.action) == ("node", "check_cable")
    assert finding.evidence.startswith("node-1 rail 0 (mlx5_0:1, 0000:50:00.0, GUID b2c0) ")


def test_a_gpus_check_joins_only_the_traffic_that_it_affects():
    cluster = make_cluster()
    cluster.faults += [Fault(part, "node-1", "gpu2", factor=0.5) for part in ("device", "nic")]
    cluster.faults += [Fault("nic", "node-1", "gpu0", factor=0.5)]
    cluster.run(3)
    finding, *_ = check(cluster, NVLINK)
    assert everywhere(cluster) == [
        ("node-1", "device", "gpu2", "nvlink_down", "nvlink_inactive"),
        ("node-1", "nic", "gpu0", "slow", "unknown"),
    ]
    assert "gpu2 (0000:12:00.0, GPU-2, serial 1652) has no NVLink" in finding.evidence


def test_most_ports_that_fail_alike_are_one_finding_as_old_as_the_first():
    cluster = make_cluster()
    downs = [DOWN._replace(name=nic.name) for nic in NICS]
    first, _ = check(cluster, *downs[:2])
    cluster.run(1)
    (finding,) = check(cluster, *downs)
    assert (finding.component, finding.reason, finding.since) == ("node", "port_down", first.since)
    assert all(nic.name in finding.evidence for nic in NICS)


def test_a_finding_stands_across_a_restart_and_while_its_own_check_is_unknown():
    old, new = make_cluster(), make_cluster()
    (finding,) = check(old, X8)
    document = store(old.nodes["node-1"].agent, StoredState(1, 2))
    new.run(1)
    restore(new.nodes["node-1"].agent, FORMAT.validate_json(document))
    unknown = X8._replace(verdict="unknown", saw="gives no answer")
    for found in (check(new, unknown), check(new, X8)):
        assert [(f, f.since, f.evidence) for f in found] == [
            (finding, finding.since, finding.evidence)
        ]
    assert check(new, unknown._replace(cause="")) == ()
    assert check(new, unknown) == ()


def test_a_failed_check_asks_for_one_session_in_the_next_gap():
    cluster = make_cluster()
    node = cluster.nodes["node-1"]
    node.free = False
    check(cluster, X8)
    assert next_retest(node.agent) is None
    node.free, before = True, node.pairings
    assert next_retest(node.agent).devices == {"gpu3"}
    cluster.loop.spawn(run_retests(node.agent))
    cluster.run(0.1)
    assert node.pairings > before
    assert next_retest(node.agent) is None
