"""A fault between nodes is named once, on the node that has it, and never on its partners."""

import pytest

from tests.standin.fleet import P2P, RATES, Fleet, Named

CONFIG = {"probes": {"p2p": {**P2P, "scopes": ["pair"]}}}


@pytest.fixture(scope="module")
def running_fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("rails"), shape="shared_switch", config=CONFIG) as fleet:
        yield fleet


@pytest.fixture
def fleet(running_fleet):
    running_fleet.heal()
    running_fleet.run_until(running_fleet.is_sound)
    return running_fleet


def assert_named_then_cleared(fleet, expected, nic):
    with fleet.blaming_only(expected):
        fleet.run_until(lambda: fleet.findings() == {expected})
        assert fleet.samples("nccl_finding", nic=nic)
        degraded = [node for node, status in fleet.statuses().items() if status == "degraded"]
        assert degraded == [expected.node]
        assert not fleet.problems()
        fleet.heal()
        fleet.run_until(fleet.is_sound, rounds=8)


def test_a_slow_nic(fleet):
    """Left to itself on a shared switch, NCCL would send a retest over both NICs."""
    fleet.hardware["node-2"].set("nic_rate", RATES["nic_rate"] / 8, index=1)
    assert_named_then_cleared(fleet, Named("node-2", "nic", "slow", "gpu1"), "mlx5_1:1")


def test_a_node_that_loses_gpudirect(fleet):
    fleet.hardware["node-3"].set_gpudirect(False)
    assert_named_then_cleared(fleet, Named("node-3", "node", "path_changed"), "")


def test_a_port_that_is_down_from_the_first_boot(tmp_path):
    """NCCL borrows the neighbour's NIC, so every reading looks sound."""
    expected = Named("node-2", "nic", "port_down", "gpu1")
    fleet = Fleet(tmp_path, config=CONFIG, nodes=2, start=False)
    with fleet, fleet.blaming_only(expected):
        fleet.hardware["node-2"].set_port(1, up=False)
        fleet.start_all()
        fleet.run_until(lambda: fleet["node-2"].samples("nccl_link_up"))
        assert fleet.findings() == {expected}
        fleet.run_round()
        assert_named_then_cleared(fleet, expected, "mlx5_1:1")

        def nics_of_the_rail():
            labels = {"dst_node": "node-2", "dst_device": "gpu1"}
            return {s.labels["dst_nic"] for s in fleet.samples("nccl_link_info", **labels)}

        fleet.run_until(lambda: nics_of_the_rail() == {"mlx5_1:1"})
        assert fleet.is_sound()
