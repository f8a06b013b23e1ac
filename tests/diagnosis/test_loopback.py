"""A node with no partner tests its NICs against each other. Simulated."""

from collections import Counter

import pytest

from nccl_exporter.model.checks import Nic
from nccl_exporter.model.sessions import Outcome
from nccl_exporter.rounds.accepting import accept
from nccl_exporter.state.schema import FORMAT, StoredState
from nccl_exporter.state.translation import restore, store
from tests.simulation.faults import Fault
from tests.simulation.worlds import DAY, Fleet

HANG = Outcome("timeout", suspect_links=True, seconds=30)


def lone(rails=4, nodes=1, **more):
    """Returns a fleet in which only node-0 is free, that node, and the sessions that it runs."""
    fleet, plans = Fleet(nodes, 0, devices=rails, start_up=2, nics=True, **more), []
    for name, node in fleet.nodes.items():
        node.free = name == "node-0"
    fleet.nodes["node-0"].session_ended = lambda plan, outcome: plans.append(plan)
    return fleet, fleet.nodes["node-0"], plans


def pairs_of(plans):
    links = (plan.link(*ranks) for plan in plans if plan.via == "nic" for ranks in plan.only)
    return {(link.src_device, link.dst_device) for link in links}


@pytest.mark.parametrize("zone_size", [0, 1], ids=["no zone", "a zone"])
@pytest.mark.parametrize("sound_rounds", [0, 3])
@pytest.mark.parametrize("factor", [0.25, 0], ids=["slow", "dead"])
@pytest.mark.parametrize("rails", [3, 4, 8])
def test_a_bad_nic_is_named_with_no_other_node_and_clears(rails, factor, sound_rounds, zone_size):
    fleet, _, _ = lone(rails, zone_size=zone_size)
    fleet.run(sound_rounds)
    faults = fleet.inject(Fault("nic", "node-0", "gpu1", factor=factor))
    fleet.run(2 if factor else 4)
    assert fleet.verdict(*faults)[0], fleet.raises()
    assert "its other rails" in fleet.findings()[0].evidence
    fleet.faults.clear()
    fleet.run(4)
    assert fleet.findings() == []


@pytest.mark.parametrize("factor", [0, None], ids=["hangs", "garbles"])
def test_a_broken_gpu_is_not_taken_for_its_nic(factor):
    fleet, _, _ = lone()
    fleet.run(2)
    gpu, _ = fleet.inject(
        *(Fault(kind, "node-0", "gpu2", factor=factor) for kind in ("device", "nic"))
    )
    fleet.run(6)
    assert fleet.verdict(gpu)[0], fleet.raises()
    fleet.faults.clear()
    fleet.run(8)
    assert (fleet.findings(), len(fleet.raises())) == ([], 1)


def test_with_two_rails_it_names_the_pair_until_a_partner_tells_them_apart():
    fleet, node, _ = lone(2, nodes=3)
    fleet.run(6)
    (fault,) = fleet.inject(Fault("nic", "node-0", "gpu1", factor=0.25))
    fleet.run(10)
    (found,) = node.agent.findings
    assert (found.component, found.action) == ("link", "check_cable")
    assert "rail 0" in found.evidence
    assert "rail 1" in found.evidence
    for each in fleet.nodes.values():
        each.free = True
    fleet.run(6)
    assert [fault.is_named_by(each) for each in fleet.findings()] == [True]


def test_a_node_with_a_free_partner_sends_nothing_to_itself():
    fleet = Fleet(4, 0, nics=True)
    fleet.run(12)
    assert not any(node.agent.vias.tried for node in fleet.nodes.values())


def test_rails_that_never_reach_each_other_are_no_evidence_and_are_left_alone():
    fleet, node, plans = lone(8)
    node.failure = lambda plan: plan.via == "nic" and HANG
    fleet.run(DAY)
    assert Counter(plan.via for plan in plans)["nic"] == 4
    assert (fleet.raises(), node.agent.status(), node.agent.problems()) == ([], "healthy", {})
    assert all(state.up for state in node.agent.results.links.values())
    assert "never reached" in node.agent.vias.not_measured()["nic"]
    _, restarted, _ = lone(8)
    restore(restarted.agent, FORMAT.validate_json(store(node.agent, StoredState(0, 0))))
    assert restarted.agent.vias.loopback_pairs(restarted.agent.devices) == []


def test_two_groups_of_rails_that_are_not_joined_are_each_measured_within():
    def crosses(plan):
        return any((a < "gpu3") != (b < "gpu3") for a, b in pairs_of([plan]))

    fleet, node, plans = lone(6)
    node.failure = lambda plan: crosses(plan) and HANG
    fleet.run(DAY / 2)
    plans.clear()
    fleet.run(4)
    assert fleet.raises() == []
    assert len(pairs_of(plans)) == 12
    assert not any(map(crosses, plans))


@pytest.mark.parametrize(
    "card",
    [lambda i: {"pci_address": f"0000:0{i // 2}:00.{i % 2}"}, lambda i: {"card_guid": f"{i // 2}"}],
    ids=["functions of one slot", "virtual functions"],
)
def test_ports_of_one_card_are_not_paired(card):
    fleet, node, plans = lone()
    node.report = node.report._replace(nics=tuple(Nic(f"mlx5_{i}:1", **card(i)) for i in range(4)))
    fleet.run(2)
    assert {a for a, b in pairs_of(plans)} == set(node.agent.devices)
    assert all(int(a[3]) // 2 != int(b[3]) // 2 for a, b in pairs_of(plans))


def test_an_accepted_nic_stays_accepted_and_a_further_drop_is_named():
    fleet, node, _ = lone()
    fleet.run(3)
    (fault,) = fleet.inject(Fault("nic", "node-0", "gpu1", factor=0.5))
    fleet.run(3)
    accept(node.agent, "gpu1", "", "known")
    fleet.run(6)
    assert fleet.findings() == []
    fault.factor = 0.2
    fleet.run(3)
    assert [fault.is_named_by(each) for each in fleet.findings()] == [True]


@pytest.mark.long
def test_a_slow_switch_or_congestion_makes_no_lone_node_a_victim():
    fleet = Fleet(12, 0, zone_size=6, nics=True, latency=False)
    fleet.run(8)
    fleet.congest()
    (fault,) = fleet.inject(Fault("switch", device="gpu1", zone="zone-0", factor=0.4))
    for name in [*fleet.nodes] * 8:
        for each, node in fleet.nodes.items():
            node.free = each == name
        fleet.run()
    assert all(node.agent.vias.tried for node in fleet.nodes.values())
    assert fleet.verdict(fault)[0], fleet.raises()
