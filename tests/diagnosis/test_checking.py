"""A round that an operator waits for passes a node only on proof, and renews stale numbers."""

import pytest

from nccl_exporter.rounds.checking import unverified
from nccl_exporter.rounds.round import run_round
from tests.simulation.cluster import BETWEEN, Cluster
from tests.simulation.faults import Fault, episodes


def learnt(nodes=6):
    cluster = Cluster(nodes, 4, config={"schedule": {"budget": 1}}, halved=0)
    cluster.run(8)
    return cluster, cluster.nodes["node-1"]


def check(cluster, node):
    """Returns what is left open."""
    while any(each.driving for each in cluster.nodes.values()):
        cluster.run(0.01)
    result = []

    async def run():
        node.agent.diagnosis.judged = []
        await run_round(node.agent, requested=True)
        result.append(unverified(node.agent))

    node.driving = True
    cluster.loop.spawn(run())
    while not result:
        cluster.run(0.01)
    node.driving, node.agent.diagnosis.judged = False, None
    return result[0]


def only_free(cluster, *names):
    for name, node in cluster.nodes.items():
        node.free = name in names


def test_a_sound_node_passes_only_with_a_peer_to_measure_with():
    cluster, node = learnt()
    assert check(cluster, node) == []
    only_free(cluster, "node-1")
    assert check(cluster, node) == ["no good reading with a peer on any rail"]


def test_a_slow_rail_that_no_third_node_can_locate_does_not_pass():
    for faulty in ("node-1", "node-2"):
        cluster, node = learnt()
        only_free(cluster, "node-1", "node-2")
        cluster.faults.append(Fault("nic", faulty, "gpu3", factor=0.5))
        assert check(cluster, node) == ["no good reading with a peer on rail 3"]


def test_a_partners_known_fault_does_not_keep_it_from_passing():
    cluster, node = learnt(4)
    cluster.faults.append(Fault("node", "node-2", factor=0.5))
    cluster.run(4)
    assert [check(cluster, node) for _ in range(4)] == [[]] * 4


def intermittent_nic():
    cluster, node = learnt()
    fault = Fault("nic", "node-1", "gpu3", factor=0.4, present=episodes(cluster.rng, 30, 0.3))
    cluster.faults.append(fault)
    while [each.reason for each in node.agent.findings] != ["intermittent"]:
        cluster.run()
    return cluster, node, fault


def test_a_check_after_a_repair_ends_an_intermittent_finding_and_keeps_the_baselines():
    cluster, node, _ = intermittent_nic()
    cluster.faults.clear()
    check(cluster, node)
    assert node.agent.status() == "degraded"
    levels, raised = node.agent.diagnosis.baselines.levels(), len(cluster.raised)
    node.agent.diagnosis.repaired()
    assert node.agent.diagnosis.baselines.levels() == levels != {}
    assert (check(cluster, node), node.agent.status()) == ([], "healthy")
    cluster.run(8)
    assert cluster.raised[raised:] == []
    assert [each.kind for each in node.agent.published.history.events][-2:] == ["raised", "cleared"]


@pytest.mark.parametrize("mended", [False, True], ids=["still slow", "nothing free"])
def test_a_repair_that_no_reading_confirms_ends_no_finding(mended):
    cluster, node, fault = intermittent_nic()
    fault.present = lambda now: not mended
    if mended:
        only_free(cluster, "node-1")
    node.agent.diagnosis.repaired()
    check(cluster, node)
    assert node.agent.status() == "degraded"


def test_one_check_after_a_repair_renews_every_slow_cell():
    def slow_cells():
        values = (v for each in cluster.nodes.values() for v in each.agent.results.values.items())
        return [series for series, latest in values if latest.value < 0.7 * BETWEEN]

    cluster, node = learnt(8)
    cluster.faults.append(Fault("nic", "node-1", "gpu3", factor=0.5))
    cluster.run(10)
    assert len(slow_cells()) > 10
    cluster.faults.clear()
    assert (check(cluster, node), node.agent.status(), slow_cells()) == ([], "healthy", [])
    before = node.pairings
    assert check(cluster, node) == []
    assert node.pairings - before <= 2
