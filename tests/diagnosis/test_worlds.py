"""The quicker worlds of `benchmarks.worlds`, and what they leave out."""

from dataclasses import replace

import pytest

from nccl_exporter.state.schema import FORMAT, StoredState
from nccl_exporter.state.translation import restore, store
from tests.simulation.faults import Fault
from tests.simulation.random_worlds import RandomFleet
from tests.simulation.worlds import DAY, WORLDS, Fleet

pytestmark = pytest.mark.long
QUICK = (
    *("switch", "fast_first_reading", "slower_driver", "slower_fleet_with_no_known_change"),
    *("lost_gpu", "slow_from_the_start", "small_mtu", "congestion", "missing_labels"),
    *("congestion_without_zones", "wandering_cloud", "slow_pod"),
    *("nic_behind_a_named_switch", "slightly_slow_nic", "slow_uplink_without_zones"),
)


@pytest.mark.parametrize("name", QUICK)
def test_a_world_meets_its_target(name):
    met, result = WORLDS[name](0)
    assert met, result


DRAWN = {
    **{seed: seed for seed in ("0 1", "0 10", "0 16", "0 19", "0 20", "7311 4", "7311 99")},
    "congestion on the one sound rail of a node": "90210 92",
    "a slow NIC on the only node without a zone": "21 84",
}


@pytest.mark.parametrize("seed", DRAWN.values(), ids=list(DRAWN))
def test_a_drawn_cluster_has_its_faults_named_once_and_no_false_page(seed):
    result = RandomFleet(seed).play()
    assert {times for _, times in result.counted} == {1}, result
    assert result.false == []


@pytest.mark.parametrize("seed", range(3))
def test_a_nic_and_a_node_are_not_hidden_by_a_slow_fabric_without_zones(seed):
    fleet = Fleet(8, seed, zone_size=4, unlabelled=1, devices=4, start_up=2)
    fleet.run(24)
    fleet.inject(Fault("switch", device="gpu1", zone="zone-0", factor=0.7))
    fleet.run(16)
    assert {each.component for each in fleet.findings()} == {"fleet"}
    fleet.inject(Fault("nic", "node-0", "gpu1", factor=0.3), Fault("node", "node-6", factor=0.7))
    fleet.run(24)
    degraded = {name for name, node in fleet.nodes.items() if node.agent.status() == "degraded"}
    assert degraded == {"node-0", "node-6"}


def test_a_slow_node_that_has_spent_its_budget_still_learns_what_others_reach():
    met, result = WORLDS["slow_from_the_start"](4177)
    assert met, result


def test_a_slow_uplink_is_not_named_as_a_switch_where_one_rail_is_slower_by_design():
    fleet = RandomFleet("21 3")
    assert (fleet.design, [each.component for each in fleet.drawn]) == ("rails", ["zone"])
    assert fleet.play().false == []


def test_links_that_are_slower_by_design_are_learnt_without_zones():
    fleet = Fleet(12, 0, zone_size=4, unlabelled=1, devices=2, start_up=2)
    fleet.wiring = lambda src, dst: 1 if fleet.zones[src.node] == fleet.zones[dst.node] else 0.7
    fleet.run(DAY)
    assert fleet.raises() == []
    latest = [each for node in fleet.nodes.values() for each in node.agent.results.values.items()]
    links = [each for series, each in latest if series.quantity == "bandwidth"]
    assert sum(each.value < 0.8 * each.expected for each in links) < 0.05 * len(links)


def test_congestion_that_comes_back_to_many_links_is_not_taken_for_their_fault():
    fleet = RandomFleet("7311 99")
    fleet.drawn = []
    assert (fleet.load, fleet.labels) == ("congestion", "unknown")
    assert fleet.play().false == []


def test_a_nic_that_is_repaired_behind_a_slow_switch_is_cleared_within_a_few_rounds():
    fleet = Fleet(12, 0, zone_size=4, devices=2, start_up=2)
    fleet.run(6)
    fleet.inject(Fault("switch", device="gpu1", zone="zone-1", factor=0.6))
    fleet.run(6)
    fleet.inject(Fault("nic", "node-5", "gpu1", factor=0.25))
    fleet.run(6)
    assert fleet.nodes["node-5"].agent.status() == "degraded"
    fleet.faults.pop()
    fleet.run(4)
    assert parts(fleet) == {("switch", "slow", "gpu1")}


def parts(fleet):
    return {(f.component, f.reason, f.device) for f in fleet.findings()}


@pytest.mark.parametrize("rail_is_known", [True, False], ids=["NCCL", "gloo"])
def test_a_nic_that_drops_out_is_held_until_it_has_long_been_well(rail_is_known):
    fleet = Fleet(5, 0, devices=2, start_up=2)
    if not rail_is_known:
        measure = fleet.measure
        fleet.measure = lambda plan: replace(measure(plan), stalled_devices=())
    fleet.inject(
        Fault("nic", "node-1", "gpu1", factor=0, present=lambda _: fleet.rng.random() < 0.3)
    )
    fleet.run(DAY / 2)
    fleet.faults.clear()
    fleet.run(4)
    assert {(f.node, f.reason) for f in fleet.findings()} == {("node-1", "intermittent")}
    fleet.run(DAY)
    assert fleet.findings() == []


def test_shared_and_intermittent_findings_survive_a_restart_and_the_shared_ones_clear():
    def make():
        return Fleet(12, 0, zone_size=4, devices=2, start_up=2)

    fleet = make()
    fleet.run(12)
    fleet.inject(
        Fault("nic", "node-1", "gpu0", factor=0, present=lambda _: fleet.rng.random() < 0.3)
    )
    fleet.run(24)
    fleet.faults = [Fault("switch", device="gpu1", zone="zone-1", factor=0.5)]
    fleet.run(4)
    fleet.install(fleet.nodes, "580", 0.8)
    fleet.run(4)
    held = ("nic", "intermittent", "gpu0")
    assert parts(fleet) == {held, ("switch", "slow", "gpu1"), ("fleet", "slow", "")}
    assert [name for name, n in fleet.nodes.items() if n.agent.status() == "degraded"] == ["node-1"]
    for name, node in make().nodes.items():
        before, node.software = fleet.nodes[name].agent, fleet.nodes[name].software
        restore(node.agent, FORMAT.validate_json(store(before, StoredState(0, 0))))
        node.agent.update_findings()
        assert set(node.agent.findings) == set(before.findings)
    fleet.faults = []
    fleet.install(fleet.nodes, "570", 1)
    fleet.run(8)
    assert parts(fleet) <= {held}


@pytest.mark.parametrize("seed", range(8))
def test_a_node_that_takes_its_slowness_for_normal_vouches_for_no_link(seed):
    fleet = Fleet(5, seed, devices=2, start_up=2)
    faults = fleet.inject(Fault("node", "node-1", factor=0.4))
    fleet.run(8)
    assert fleet.verdict(*faults)[0], fleet.raises()


@pytest.mark.parametrize("nodes", [3, 4])
def test_one_fast_first_session_does_not_make_the_fleet_slow(nodes):
    for seed in range(12):
        fleet, once = Fleet(nodes, seed, devices=1), {("node-1", "node-0"): 1.25}
        fleet.wiring = lambda src, dst, once=once: once.pop((src.node, dst.node), 1)
        fleet.run(8)
        assert fleet.raises() == [], seed


def test_a_young_level_that_many_nodes_voted_for_is_kept_when_the_fleet_slows():
    """This fleet gets a slower driver amid congestion, before all its classes are proven."""
    met, result = WORLDS["mixture"](202)
    assert met, result


def test_dips_that_are_over_before_their_retest_count_if_both_directions_have_them():
    fleet, dips = Fleet(5, 0, devices=2, start_up=2), []
    for node in fleet.nodes.values():
        node.agent.thresholds = lambda backend, repeats: None

    def present(now):
        """In one session of five at random, but never in two in a row."""
        dips.append(not any(dips[-2:]) and fleet.rng.random() < 0.2)
        return dips[-1]

    fleet.run(4)
    faults = fleet.inject(Fault("nic", "node-1", "gpu1", factor=0.4, present=present))
    fleet.run(DAY / 2)
    assert fleet.verdict(*faults)[0], fleet.raises()
    assert parts(fleet) == {("nic", "intermittent", "gpu1")}


def test_no_link_is_blamed_for_a_rollback_while_its_class_is_not_yet_agreed():
    fleet = Fleet(24, 103, zone_size=6)
    fleet.run(DAY / 6)
    for driver, speed, rounds in (("580", 1.2, DAY), ("570", 1, DAY / 4)):
        fleet.install(fleet.nodes, driver, speed)
        fleet.run(rounds)
    assert {finding.component for finding, _, _ in fleet.raises()} == {"fleet"}
