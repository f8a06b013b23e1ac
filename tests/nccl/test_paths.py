"""The paths that real NCCL takes in sessions, and what its failures are put down to."""

import subprocess
from dataclasses import replace

import pytest

from nccl_exporter.model.sessions import Probe
from tests.standin.lab import StandinLab
from tests.support.sessions import LabPair, plan_of
from tests.support.tools import need

P2P = Probe("p2p", "p2p", (1 << 16,), 0.001)


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    """Two GPUs and two NICs on one switch, and an `ib0` that NCCL prefers and no peer can reach."""
    folder = tmp_path_factory.mktemp("paths")
    with StandinLab(folder, nodes=2, shape="shared_switch", rates={}, start=False) as lab:
        for number, node in enumerate(lab.names):
            decoy = "link add ib0 up type veth peer name end0\nlink set end0 up\n"
            decoy += f"addr add 198.51.100.{4 * number + 1}/30 dev ib0\n"
            argv = [*lab.prefix(node), need("ip"), "-batch", "-"]
            subprocess.run(argv, input=decoy, text=True, check=True)
        with LabPair(lab) as pair:
            yield pair


@pytest.fixture
def pair(two_nodes):
    yield two_nodes
    two_nodes.lab.heal()


def session(pair, gpus=(0, 1), nodes=2, env=None, **settings):
    first = pair.inventories[0]
    chosen = replace(first, devices=tuple(first.devices[gpu] for gpu in gpus))
    return pair.run(plan_of(chosen, [P2P], pair.nodes[:nodes], **settings), pair.inventories, env)


def nics(outcome):
    assert outcome.result == "success", (outcome.error, outcome.log)
    return {link.dst_device: path.dst_nic for link, path in outcome.paths.items() if path.dst_nic}


def test_ranks_meet_on_the_daemons_route_and_take_the_nics_of_the_inventory(pair):
    for outcome, inventory in zip(session(pair), pair.inventories, strict=True):
        own = {device.name: "+".join(device.nics) for device in inventory.devices}
        assert nics(outcome) == own == {"gpu0": "mlx5_0:1", "gpu1": "mlx5_1:1"}
        assert outcome.channels == 2


def test_a_lone_rail_keeps_to_its_own_nic(pair):
    for outcome in session(pair, gpus=[1], env={"NCCL_IB_HCA": "mlx5"}):
        assert nics(outcome) == {"gpu1": "mlx5_1:1"}


def test_a_rail_whose_port_is_down_shows_the_nic_that_it_borrows(pair):
    pair.lab.hardware[pair.nodes[1]].set_port(1, up=False)
    assert nics(session(pair)[1]) == {"gpu0": "mlx5_0:1", "gpu1": "mlx5_0:1"}


def test_a_dead_cable_is_an_error_of_the_network(pair):
    pair.lab.hardware[pair.nodes[1]].set("nic_drop", 1, index=0)
    outcomes = session(pair, gpus=[0], timeout=10.0)
    assert any(outcome.network_error for outcome in outcomes)
    assert {(outcome.problem, outcome.failed_devices) for outcome in outcomes} == {("", ())}


def test_both_nodes_name_the_rail_of_a_dead_cable(pair):
    pair.lab.hardware[pair.nodes[1]].set("nic_drop", 1, index=1)
    for outcome in session(pair, timeout=15.0):
        assert (outcome.stalled_devices, outcome.small_messages_passed) == (("gpu1",), False)


def test_an_interface_that_does_not_exist_stops_only_pair_sessions(pair):
    env = {"NCCL_SOCKET_IFNAME": "nope0"}
    for outcome in session(pair, env=env):
        assert (outcome.problem, outcome.suspect_links) == ("no_interface", False)
    assert session(pair, nodes=1, env=env)[0].result == "success"


def test_memory_that_cannot_be_locked_is_a_problem(pair):
    for node in pair.lab.hardware.values():
        node.set("nic_reg_errno", 12)
    outcomes = session(pair, gpus=[0], timeout=10.0)
    assert "memory_lock" in {outcome.problem for outcome in outcomes}
    assert not any(outcome.network_error for outcome in outcomes)


def test_a_stopped_fabric_manager_is_named(pair):
    pair.lab.hardware[pair.nodes[0]].set("init_error", 802)
    (outcome,) = session(pair, nodes=1)
    assert (outcome.problem, outcome.suspect_links) == ("fabric_manager", False), outcome.error
    assert "fabric manager" in outcome.error
    assert "cannot use NCCL" not in outcome.error


def test_a_cuda_error_names_its_device(pair):
    pair.lab.hardware[pair.nodes[0]].set("error", 214, index=1)
    (outcome,) = session(pair, nodes=1)
    assert (outcome.failed_devices, outcome.problem) == (("gpu1",), ""), outcome.error


def test_a_kernel_that_never_ends_is_killed_and_the_stand_in_records_it(pair):
    node = pair.lab.hardware[pair.nodes[0]]
    before = node.kernels_running()
    node.set("hang", 1, index=1)
    (outcome,) = session(pair, nodes=1, timeout=3.0)
    assert outcome.result == "timeout"
    assert {*node.kernels_running()} - {*before}
