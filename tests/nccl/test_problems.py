"""What is wrong with a node's set-up is a problem of its exporter, and never a finding."""

import errno

from tests.standin.fleet import Fleet

SYSTEM_NOT_READY = 802


def is_named_and_then_repaired(fleet, problem, nodes):
    expected = {(node, problem) for node in nodes}
    fleet.run_until(lambda: fleet.problems() == expected)
    # A failure that is held against hardware becomes a finding when it is seen again.
    fleet.run_round()
    assert fleet.problems() == expected
    for node in nodes:
        status = fleet[node].json("/api/v1/status")
        assert status["problems"][problem]
        assert status["status"] == "unknown"
    fleet.heal()
    for node in fleet.names:
        fleet.reload(node, {})
    fleet.run_until(fleet.is_sound)


def test_each_problem_is_named_and_no_hardware_is_blamed(tmp_path):
    with Fleet(tmp_path, nodes=2, start=False) as fleet:
        for node in fleet.names:
            fleet.start(node, {"env": {"NCCL_SOCKET_IFNAME": "nowhere0"}})
        with fleet.blaming_only():
            is_named_and_then_repaired(fleet, "no_interface", fleet.names)

            fleet.hardware["node-2"].set("init_error", SYSTEM_NOT_READY)
            is_named_and_then_repaired(fleet, "fabric_manager", ["node-2"])

            for node in fleet.hardware.values():
                node.set("nic_reg_errno", errno.ENOMEM)
            is_named_and_then_repaired(fleet, "memory_lock", fleet.names)
