"""What is wrong with a node's set-up is a problem of its exporter, and never a finding."""

import errno

import pytest

from tests.standin.fleet import Fleet

SYSTEM_NOT_READY = 802


def stop_fabric_manager(fleet):
    fleet.hardware["node-2"].set("init_error", SYSTEM_NOT_READY)
    return ["node-2"]


def forbid_locked_memory(fleet):
    for node in fleet.hardware.values():
        node.set("nic_reg_errno", errno.ENOMEM)
    return fleet.names


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """It is installed with a wrong interface."""
    with Fleet(tmp_path_factory.mktemp("problems"), nodes=2, start=False) as fleet:
        for node in fleet.names:
            fleet.start(node, {"env": {"NCCL_SOCKET_IFNAME": "nowhere0"}})
        yield fleet


def repair(fleet):
    fleet.heal()
    for node in fleet.names:
        fleet.reload(node, {})
    fleet.run_until(fleet.is_sound)


def name_no_interface(fleet):
    for node in fleet.names:
        fleet.reload(node, {"env": {"NCCL_SOCKET_IFNAME": "nowhere0"}})
    return fleet.names


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        ("no_interface", name_no_interface),
        ("fabric_manager", stop_fabric_manager),
        ("memory_lock", forbid_locked_memory),
    ],
)
def test_a_problem_is_named_and_no_hardware_is_blamed(fleet, problem, cause):
    if cause is not name_no_interface:
        repair(fleet)
    with fleet.blaming_only():
        nodes = cause(fleet)
        expected = {(node, problem) for node in nodes}
        fleet.run_until(lambda: fleet.problems() == expected)
        # A failure that is held against hardware becomes a finding when it is seen again.
        fleet.run_round()
        assert fleet.problems() == expected
        for node in nodes:
            status = fleet[node].json("/api/v1/status")
            assert status["problems"][problem]
            assert status["status"] == "unknown"
        repair(fleet)
