"""An accepted part is judged from its present level, by its own node and by its partners."""

import pytest

from nccl_exporter.errors import UsageError
from nccl_exporter.rounds.accepting import accept, undo
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.state import schema
from nccl_exporter.state.translation import restore, store
from tests.simulation.cluster import BETWEEN, INTERVAL, Cluster
from tests.simulation.faults import Fault

CONFIG = {
    "schedule": {"budget": 1},
    "probes": {"p2p": {"kind": "p2p"}, "all_reduce": {"kind": "all_reduce"}},
}
FAULTS = {
    "node": lambda: Fault("node", "node-1", factor=0.6),
    "rail": lambda: Fault("nic", "node-1", "gpu1", factor=0.6),
    "link": lambda: Fault("link", "node-1", "gpu0", "node-2", factor=0.6),
    "device": lambda: Fault("device", "node-1", "gpu2", factor=0.6),
    "inner link": lambda: Fault("link", "node-1", "gpu0", "node-1", "gpu3", factor=0.6),
}


def faulty(*faults, healthy_rounds=8, nodes=6, **options):
    cluster = Cluster(nodes, 4, config=CONFIG, **options)
    cluster.run(healthy_rounds)
    cluster.faults += faults
    cluster.run(12)
    return cluster, cluster.nodes["node-1"].agent


def published(cluster):
    return [finding for node in cluster.nodes.values() for finding in node.agent.findings]


def stays_quiet(cluster, rounds=30):
    raised = len(cluster.raised)
    cluster.run(rounds)
    assert cluster.raised[raised:] == []
    assert {node.agent.status() for node in cluster.nodes.values()} == {"healthy"}


def restart(cluster, name):
    node = cluster.nodes[name]
    while not node.agent.lock.free or node.driving:
        cluster.run(0.01)
    old, document = node.agent, store(node.agent, schema.StoredState(0, 0))
    node.agent = Agent(node, old.config, old.inventory, old.rng)
    node.agent.port, node.agent.roster.members = old.port, old.roster.members
    restore(node.agent, schema.FORMAT.validate_json(document))
    return node.agent


@pytest.mark.parametrize("healthy_rounds", [0, 8])
@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.long
def test_it_ends_the_finding_survives_a_restart_and_a_further_drop_is_new(name, healthy_rounds):
    fault = FAULTS[name]()
    cluster, agent = faulty(fault, healthy_rounds=healthy_rounds)
    accept(agent, "", "", "capped on purpose")
    assert published(cluster) == []
    stays_quiet(cluster, 5)
    restart(cluster, "node-1")
    stays_quiet(cluster)

    fault.factor = 0.4
    cluster.run(12)
    (finding,) = published(cluster)
    assert fault.is_named_by(finding)
    assert finding.measured / finding.expected < 0.8
    assert finding.times_raised == 2

    fault.factor = 0.6
    cluster.run(6)
    stays_quiet(cluster, 5)


@pytest.mark.long
def test_undoing_it_brings_the_finding_back_even_after_a_week():
    cluster, agent = faulty(fault := FAULTS["rail"](), nodes=4)
    accept(agent, "gpu1", "", "")
    cluster.run(7 * 86400 / INTERVAL)
    undo(agent, "", "", "")
    assert agent.status() == "unknown"
    cluster.run(4)
    (finding,) = published(cluster)
    assert fault.is_named_by(finding)
    assert finding.expected == pytest.approx(BETWEEN, rel=0.1)
    kinds = [event.kind for event in agent.published.history.events]
    assert kinds == ["raised", "accepted", "unaccepted", "raised"]


@pytest.mark.long
def test_it_outlasts_a_reset_of_every_node():
    cluster, agent = faulty(FAULTS["node"]())
    accept(agent, "", "", "")
    for node in cluster.nodes.values():
        node.agent.reset()
    stays_quiet(cluster)


@pytest.mark.long
def test_it_covers_one_part_and_hides_no_fault_of_a_partner():
    device, rail = FAULTS["device"](), FAULTS["rail"]()
    cluster, agent = faulty(device, rail)
    with pytest.raises(UsageError, match=r"more than one.*nic gpu1 \(--device gpu1\)"):
        accept(agent, "", "", "")
    with pytest.raises(UsageError, match="no such finding"):
        accept(agent, "gpu3", "", "")
    accept(agent, "gpu1", "", "")
    cluster.faults.append(partners := Fault("nic", "node-2", "gpu1", factor=0.6))
    raised = len(cluster.raised)
    cluster.run(40)
    assert [device.is_named_by(each) for each in agent.findings] == [True]
    assert [partners.is_named_by(each) for _, each in cluster.raised[raised:]] == [True]
    assert len(published(cluster)) == 2


@pytest.mark.long
def test_one_rail_of_an_accepted_node_drops_further_and_is_accepted_too():
    cluster, agent = faulty(FAULTS["node"]())
    accept(agent, "", "", "")
    cluster.faults.append(rail := Fault("nic", "node-1", "gpu1", factor=0.36))
    cluster.run(12)
    assert [rail.is_named_by(each) for each in published(cluster)] == [True]
    accept(agent, "", "", "")
    stays_quiet(cluster)


@pytest.mark.long
def test_an_accepted_uplink_excuses_nothing_inside_the_zone():
    cluster, _ = faulty(Fault("zone", zone="zone-0", factor=0.6), nodes=9, zone_size=3)
    for finding in published(cluster):
        assert finding.component == "zone"
        accept(cluster.nodes[finding.node].agent, "", "", "")
    stays_quiet(cluster)
    cluster.faults.append(link := FAULTS["link"]())
    cluster.run(20)
    assert [link.is_named_by(each) for each in published(cluster)] == [True]


def test_a_dead_rail_can_be_accepted_and_wrong_data_cannot():
    cluster, agent = faulty(fault := Fault("nic", "node-1", "gpu1", factor=0))
    accept(agent, "", "", "not cabled")
    stays_quiet(cluster, 10)
    fault.factor = None
    cluster.run(12)
    with pytest.raises(UsageError, match="wrong data"):
        accept(agent, "", "", "")


def test_the_history_counts_a_month_is_bounded_and_has_the_readings():
    cluster, agent = faulty(nodes=4)
    for _ in range(3):
        cluster.faults[:] = [FAULTS["rail"]()]
        cluster.run(4)
        cluster.faults.clear()
        cluster.run(4)
    events = list(restart(cluster, "node-1").published.history.events)
    assert events == list(agent.published.history.events)
    raised = [e.finding for e in events if (e.kind, e.finding.reason) == ("raised", "slow")]
    assert [each.times_raised for each in raised] == [1, 2, 3]
    assert raised[0].measured < 0.7 * BETWEEN
    assert (events[1].kind, events[1].finding.measured > 0.85 * BETWEEN) == ("cleared", True)

    history, now = agent.published.history, events[-1].time
    (later,) = history.update((), raised[:1], {}, now + 31 * 86400)
    assert later.times_raised == 1
    for _ in range(1000):
        history.update(raised[:1], (), {}, now)
    assert len(history.events) == 200
