"""The real pairing code in a simulated cluster."""

import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nccl_exporter.peers.roster import SPARES, Members
from nccl_exporter.rounds.budget import Budget
from nccl_exporter.rounds.runtime import Access
from tests.simulation.cluster import INTERVAL, Cluster
from tests.simulation.faults import Fault
from tests.simulation.network import Weather
from tests.simulation.trials import pairing_rounds

CHANCE = st.sampled_from([0, 0.05, 0.3])


def partners(cluster):
    nodes = (node for node in cluster.nodes.values() if node.up)
    return {node.name: {c.node for c in node.agent.roster.partners()} for node in nodes}


@settings(max_examples=60)
@given(st.integers(2, 5), st.integers(0, 1000), CHANCE, CHANCE, CHANCE, st.booleans())
@pytest.mark.long
def test_no_mishap_gives_a_node_two_sessions_or_leaves_it_stuck(
    nodes, seed, loss, lateness, repeats, together
):
    """Each simulated session asserts that it is its node's only one."""
    weather = Weather(loss, lateness, repeats)
    config = {"schedule": {"budget": 1}}
    cluster = Cluster(nodes, 2, seed=seed, together=together, weather=weather, config=config)
    cluster.run(4)
    cluster.weather = None
    cluster.run()
    for free, paired, _ in pairing_rounds(cluster, 2):
        assert paired == free
    assert all(node.agent.lock.free and not node.driving for node in cluster.nodes.values())
    assert cluster.raised == []


def test_offers_that_cross_at_the_same_instant_give_one_session():
    cluster = Cluster(2, devices=1, together=True)
    cluster.run()
    assert [node.pairings for node in cluster.nodes.values()] == [1, 1]


def test_four_nodes_fill_their_matrix_within_six_rounds():
    for seed in range(30):
        cluster = Cluster(4, devices=2, seed=seed, together=seed % 2)
        cluster.run(6)
        for node in cluster.nodes.values():
            assert {link.src_node for link in node.agent.results.links} == set(cluster.nodes)


@pytest.mark.long
def test_partner_sets_are_bounded_symmetric_stable_and_on_both_sides_of_the_zone():
    cluster = Cluster(192, devices=1, zone_size=16, truncated=0.2, halved=0)
    cluster.run(6)
    before = partners(cluster)
    for name, chosen in before.items():
        assert 8 <= len(chosen) <= 16
        assert all(name in before[other] for other in chosen)
        assert {cluster.zones[other] == cluster.zones[name] for other in chosen} == {True, False}
    cluster.run(3)
    known = [list(node.agent.roster.mates()) for node in cluster.nodes.values()]
    for zone, mates in zip(cluster.zones.values(), known, strict=True):
        assert {cluster.zones[cluster.by_address[address].name] for address in mates} <= {zone}
    assert statistics.median(map(len, known)) == 15, "most know their whole zone, for witnesses"
    assert sum(before[name] != now for name, now in partners(cluster).items()) <= 10


@pytest.mark.long
def test_a_node_that_leaves_expires_and_one_that_joins_gets_partners():
    cluster = Cluster(64, devices=1, halved=0)
    leaver, joiner = cluster.nodes["node-0"], cluster.nodes["node-1"]

    def announce(leaver_up):
        leaver.up, joiner.up = leaver_up, not leaver_up
        members = Members(node.address for node in cluster.nodes.values() if node.up)
        for node in cluster.nodes.values():
            node.agent.roster.members = members

    announce(leaver_up=True)
    cluster.run(12)
    before = partners(cluster)
    announce(leaver_up=False)
    cluster.run(6)
    after = partners(cluster)
    assert len(after["node-1"]) >= 4
    changed = {name for name in after if name in before and after[name] != before[name]}
    assert len(changed - before["node-0"] - after["node-1"]) <= 16
    for node in (cluster.nodes[name] for name in after):
        assert "node-0" not in {series.src_node for series in node.agent.results.values}


@pytest.mark.long
def test_the_few_free_nodes_find_each_other_in_bounded_messages_and_series():
    cluster = Cluster(400, devices=1, halved=0)
    rounds = list(pairing_rounds(cluster, 10, free=0.05))
    assert min(len(paired) / len(free) for free, paired, _ in rounds) >= 0.8
    assert max(max(messages) for _, _, messages in rounds) <= 100
    for node in cluster.nodes.values():
        assert len({link.src_node for link in node.agent.results.links}) <= 16 + SPARES


def test_partly_taken_nodes_pair_on_the_rails_that_are_free_at_both_ends():
    cluster = Cluster(3, devices=4, halved=0)
    free = {"node-0": ("gpu0", "gpu1"), "node-1": ("gpu1", "gpu2"), "node-2": ("gpu3",)}
    for name, node in cluster.nodes.items():
        node.access = lambda name=name: Access(free[name], "kubelet", host=False)
    measured = set()
    cluster.on_reading = lambda series, value, faults: measured.add(series.link[:4])
    cluster.run(6)
    assert {link for link in measured if link[0] != link[2]} == {
        ("node-0", "gpu1", "node-1", "gpu1"),
        ("node-1", "gpu1", "node-0", "gpu1"),
    }
    assert all(src in free[a] and dst in free[b] for a, src, b, dst in measured)
    assert cluster.raised == []


def test_the_budget_caps_rounds_retests_and_what_peers_ask_for():
    cluster = Cluster(6, devices=4, config={"schedule": {"budget": 0.003}})
    cluster.faults.append(Fault("nic", "node-0", "gpu0", factor=0.5))
    cluster.run(80)
    for node in cluster.nodes.values():
        used = node.agent.counters.device_seconds / 4
        assert 0.9 < used / (0.003 * (80 * INTERVAL + 3600)) < 1.05
        assert node.agent.counters.skips["node", "paced"]


def test_a_reload_does_not_refill_the_budget():
    budget = Budget(0.01, now=0)
    budget.spend(40, now=0)
    budget.set_share(0.01, now=100)
    assert budget.left(100) == -3
    assert budget.left(1e9) == 36


def test_slow_starts_do_not_leave_the_whole_budget_to_node_sessions():
    cluster = Cluster(4, devices=2, together=True, start_up=55)
    cluster.run(20)
    before = [node.agent.counters.runs.copy() for node in cluster.nodes.values()]
    cluster.run(40)
    for node, runs in zip(cluster.nodes.values(), before, strict=True):
        assert {scope for _, scope, _ in node.agent.counters.runs - runs} == {"node", "pair"}


@pytest.mark.long
def test_with_a_15_s_start_every_link_stays_fresh_and_nothing_is_starved():
    cluster = Cluster(20, devices=1, start_up=15)
    for _ in range(2):
        cluster.run(86400 / INTERVAL)
    for node in cluster.nodes.values():
        oldest = min(contact.turn for contact in node.agent.roster.partners())
        assert cluster.loop.now - oldest < node.agent.config.schedule.stale_after
        assert not node.agent.counters.skips["pair", "budget"]
