"""The checks of RDMA ports and their cards."""

import os
import shutil
import threading

import pytest

from nccl_exporter.checks import reads
from nccl_exporter.hardware import ports
from nccl_exporter.model.checks import Nic, PcieLink
from tests.checks.machines import Machine, aws_p5, aws_p6, bonded_roce, dgx_a100, dgx_h100
from tests.standin.sysfs import write
from tests.support.tools import wait_for

H100 = [f"mlx5_{n}" for n in (0, 3, 4, 5, 6, 9, 10, 11)]


@pytest.fixture
def dgx(watch):
    dgx = watch(dgx_h100)
    assert dgx.sysfs() == []
    return dgx


@pytest.mark.parametrize(
    ("machine", "watched"),
    [
        (dgx_a100, [f"mlx5_{n}" for n in (0, 1, 2, 3, 6, 7, 8, 9)]),
        (dgx_h100, H100),
        (aws_p5, [f"rdmap{79 + 17 * gpu + n}s0" for gpu in range(8) for n in range(4)]),
        (aws_p6, [f"rdmap{79 + 17 * gpu}s0" for gpu in range(8)]),
        (bonded_roce, [f"mlx5_bond_{n}" for n in range(8)]),
    ],
)
def test_a_sound_machine_is_good_and_only_its_rails_are_read(watch, monkeypatch, machine, watched):
    node, files, read = watch(machine), [], ports.read
    monkeypatch.setattr(ports, "read", lambda path: files.append(path) or read(path))
    assert node.both(2) == node.results("unknown") == []
    assert node.ports() == sorted(watched)
    asked = [file for file in files if "ports" in file.parts and file.name != "link_layer"]
    assert {file.parts[file.parts.index("ports") - 1] for file in asked} == set(watched)


def test_a_port_is_described_for_a_technician(dgx):
    [nic] = [nic for nic in dgx.checker.report().nics if nic.name == "mlx5_5:1"]
    assert nic == Nic(
        *("mlx5_5:1", ("gpu3",), "0000:5e:00.0", "InfiniBand", "GUID 9c63:c003:005e:0000", 400),
        *(PcieLink(16, 32, 16, 32), "15b3:1021"),
    )


@pytest.mark.parametrize(
    ("files", "reason", "cause"),
    [
        ({"state": "1: DOWN", "phys_state": "2: Polling"}, "port_down", "no_link"),
        ({"state": "1: DOWN", "phys_state": "3: Disabled"}, "port_down", "port_disabled"),
        ({"state": "2: INIT"}, "port_down", "no_subnet_manager"),
        ({"rate": "100 Gb/sec (1X NDR)"}, "port_rate_low", "port_rate"),
    ],
)
@pytest.mark.parametrize("from_the_start", [False, True])
def test_state_and_rate(watch, files, reason, cause, from_the_start):
    dgx = watch(dgx_h100)
    dgx.sysfs(0 if from_the_start else 1)
    write(dgx.machine.port("mlx5_3"), files)
    assert dgx.sysfs() == [(reason, "mlx5_3:1", cause)]
    dgx.machine.set_port("mlx5_3")
    assert dgx.sysfs() == [(reason, "mlx5_3:1", cause)]
    assert dgx.sysfs() == []


def test_what_all_ports_lose_is_missed_across_a_restart(dgx):
    for name in H100:
        dgx.machine.set_port(name, 200 if name == "mlx5_0" else 0)
    dgx.restart()
    assert len(dgx.sysfs()) == 8
    assert dgx.saw()[-1] == "runs at 200 Gb/s, and ran at 400 before"


def test_rails_that_never_had_a_cable_raise_nothing(watch):
    dgx = watch(dgx_h100)
    for name in H100[:4]:
        dgx.machine.set_port(name, 0)
    assert dgx.sysfs(2) == []
    assert dgx.ports() == sorted(H100[4:])


def test_the_config_the_variable_and_probes_choose_ports(watch, tmp_path):
    machine = dgx_h100(tmp_path)
    listed = watch(machine, watch={"ports": ["mlx5_1", "mlx5_3:1"]})
    assert listed.sysfs(used={"mlx5_0:1"}) == [("port_down", "mlx5_1:1", "no_link")]
    assert listed.ports() == ["mlx5_1", "mlx5_3"]
    limited = watch(machine, env={"NCCL_IB_HCA": "=mlx5_0,mlx5_3"})
    limited.sysfs(used={"mlx5_2"})
    assert limited.ports() == ["mlx5_0", "mlx5_2", "mlx5_3"]
    on_sockets = watch(machine, health={"sockets_intended": True})
    assert on_sockets.sysfs() == on_sockets.ports() == []


def test_without_rails_the_commonest_nics_are_watched_unless_they_manage_nvlink(watch, tmp_path):
    machine = Machine(tmp_path)
    machine.card(None, 9, "front", model="0x101a", layer="Ethernet")
    for bus in (1, 2):
        machine.card(None, bus, f"mlx5_{bus}")
    node = watch(machine)
    node.sysfs()
    assert node.ports() == ["mlx5_1", "mlx5_2"]
    for bus in (1, 2):
        write(machine.device(f"mlx5_{bus}"), {"vpd": "SMDL=SW_MNG"})
    node.restart()
    assert node.sysfs() == node.ports() == []


def test_with_the_checks_off_only_a_used_port_that_is_down_counts(watch):
    dgx = watch(dgx_h100, watch={"interval": "0s"})
    for name, gigabits in (("mlx5_0", 0), ("mlx5_3", 0), ("mlx5_4", 100)):
        dgx.machine.set_port(name, gigabits)
    assert dgx.sysfs(used={"mlx5_3:1", "mlx5_4:1"}) == [("port_down", "mlx5_3:1", "no_link")]
    dgx.machine.set_port("mlx5_3")
    assert dgx.sysfs(used={"mlx5_3:1"}) == []


@pytest.mark.parametrize(
    ("machine", "name", "counter", "allowed", "cause"),
    [
        (dgx_h100, "mlx5_3", "counters/link_downed", 0, "link_flaps"),
        (dgx_h100, "mlx5_3", "counters/symbol_error", 120, "physical_errors"),
        (dgx_h100, "mlx5_3", "counters/link_error_recovery", 5, "physical_errors"),
        (dgx_h100, "mlx5_3", "counters/port_rcv_errors", 300, "physical_errors"),
        (dgx_h100, "mlx5_3", "counters/local_link_integrity_errors", 0, "physical_errors"),
        (dgx_h100, "mlx5_3", "counters/excessive_buffer_overrun_errors", 0, "physical_errors"),
        (bonded_roce, "mlx5_bond_0", "hw_counters/local_ack_timeout_err", 100, "transport_errors"),
        (bonded_roce, "mlx5_bond_0", "../../device/net/enp24s0f0/carrier_changes", 2, "link_flaps"),
        (aws_p6, "rdmap96s0", "hw_counters/rx_drops", 100, "transport_errors"),
        (aws_p6, "rdmap96s0", "hw_counters/retrans_timeout_events", 100, "transport_errors"),
    ],
)
def test_each_counters_threshold(watch, machine, name, counter, allowed, cause):
    node = watch(machine)
    node.machine.add_errors(name, counter, 1000)
    assert node.sysfs() == []
    node.machine.add_errors(name, counter, allowed)
    assert node.sysfs() == []
    node.sysfs(seconds=3600)
    node.machine.add_errors(name, counter, allowed + 1)
    bad = [("port_flapping" if cause == "link_flaps" else "port_errors", f"{name}:1", cause)]
    assert node.sysfs() == bad
    node.restart()
    assert node.sysfs(2, seconds=290) == bad
    assert node.sysfs() == []


def test_few_errors_add_up_within_their_period(dgx):
    for expected in (0, 0, 1):
        dgx.machine.add_errors("mlx5_3", "counters/symbol_error", 50)
        assert len(dgx.sysfs(seconds=1000)) == expected
    assert dgx.saw() == ["has errors on its link (symbol_error rose by 150 within 1 h)"]


def test_counters_that_are_missing_saturated_reset_or_no_numbers_raise_nothing(dgx):
    folder = dgx.machine.port("mlx5_3") / "counters"
    names = os.listdir(folder)
    values = ("N/A (no PMA)", 9000, 0, 65535, 65535, "", 9000, 5, 2**64 - 1, -1, "1e9", "٣", 255)
    for value in values:
        write(folder, dict.fromkeys(names, value))
        assert dgx.sysfs() == []
    shutil.rmtree(folder)
    assert dgx.sysfs(2) == dgx.results("unknown") == []


def test_congestion_and_losses_on_most_ports_are_not_this_nodes_fault(dgx):
    dgx.machine.add_errors("mlx5_3", "counters/port_xmit_discards", 10**6)
    dgx.machine.add_errors("mlx5_3", "hw_counters/roce_slow_restart", 10**6)
    for name in H100[:5]:
        dgx.machine.add_errors(name, "hw_counters/local_ack_timeout_err", 10**4)
    assert dgx.sysfs() == []


def test_a_cable_that_is_pulled_is_one_fault_until_it_keeps_happening(dgx):
    for drop in range(5):
        dgx.machine.set_port("mlx5_3", 0)
        dgx.machine.add_errors("mlx5_3", "counters/link_downed", 1)
        dgx.machine.add_errors("mlx5_3", "counters/symbol_error", 5000)
        assert [each[0] for each in dgx.sysfs()] == ["port_down"] + ["port_flapping"] * (drop == 4)
        dgx.machine.set_port("mlx5_3")
        assert dgx.sysfs(2, seconds=1000) == []


def test_errors_that_keep_coming_back_are_held_for_a_day(dgx):
    for burst in range(5):
        dgx.machine.add_errors("mlx5_3", "counters/link_downed", 1)
        assert dgx.sysfs()
        assert bool(dgx.sysfs(2, seconds=1000)) == (burst == 4)
    assert dgx.sysfs(seconds=86400) == []


def test_a_cards_pcie_link_is_held_against_its_slot(dgx):
    card = dgx.machine.device("mlx5_3")
    write(card, {"current_link_width": 8})
    assert dgx.sysfs() == [("pcie_degraded", "mlx5_3:1", "pcie_width")]
    assert dgx.saw() == ["has a PCIe link at x8 of x16"]
    write(card.parent, {"max_link_width": 8})
    assert dgx.sysfs(2) == []
    write(card, {"current_link_speed": "8.0 GT/s PCIe"})
    assert dgx.sysfs() == [("pcie_degraded", "mlx5_3:1", "pcie_speed")]
    write(card, {"current_link_speed": "Unknown", "current_link_width": 255})
    assert dgx.sysfs() == []


def test_where_a_vm_hides_the_slots_cards_are_held_against_each_other(dgx):
    for name in H100:
        (dgx.machine.device(name).parent / "max_link_width").unlink()
        write(dgx.machine.device(name), {"current_link_width": 8})
    assert dgx.sysfs() == []
    write(dgx.machine.device("mlx5_3"), {"current_link_width": 4})
    assert dgx.sysfs() == [("pcie_degraded", "mlx5_3:1", "pcie_width")]


def test_a_card_that_leaves_the_bus_is_down_but_one_in_a_tenants_namespace_is_not(dgx):
    card = dgx.machine.device("mlx5_3")
    shutil.rmtree(dgx.machine.sysfs / "class/infiniband/mlx5_3")
    assert dgx.sysfs() == []
    dgx.machine.remove(card)
    assert dgx.sysfs() == [("port_down", "mlx5_3:1", "nic_off_bus")]


def test_a_bond_that_has_lost_a_member(watch):
    node = watch(bonded_roce)
    write(node.machine.sysfs / "class/net/enp24s0f1", {"operstate": "down"})
    assert node.sysfs() == [("port_rate_low", "mlx5_bond_0:1", "no_link")]
    assert node.checker.report().nics[0].address == "MAC 9c:63:c0:00:00:01"


def test_a_roce_port_that_a_tenant_may_have_is_not_down(watch):
    node, down = watch(bonded_roce), [("port_down", "mlx5_bond_0:1", "no_link")]
    node.machine.set_port("mlx5_bond_0", 0)
    interfaces = node.machine.device("mlx5_bond_0") / "net"
    interfaces.rename(interfaces.with_name("elsewhere"))
    assert node.sysfs() == []
    # In a pod with a network of its own, no interface shows, and only the tenancy can tell.
    shutil.rmtree(node.machine.sysfs / "class/net")
    assert node.sysfs(lent=True) == []
    assert node.sysfs() == down
    interfaces.with_name("elsewhere").rename(interfaces)
    assert node.sysfs(lent=True) == down


@pytest.mark.parametrize("file", ["state", "counters/symbol_error", "link_layer"])
def test_a_read_that_hangs_after_a_restart_is_no_fault_and_stops_no_other(dgx, monkeypatch, file):
    monkeypatch.setattr(reads, "WAIT_SECONDS", 1)
    hung = dgx.machine.port("mlx5_3") / file
    write(dgx.machine.device("mlx5_3"), {"current_link_width": 8})
    write(dgx.machine.gpus[1], {"current_link_width": 8})
    dgx.machine.set_port("mlx5_4", 0)
    dgx.restart()
    of_ports = {("port_down", "mlx5_4:1"), ("pcie_degraded", "mlx5_3:1")}
    # The link layers decide which ports are watched.
    expected = {("pcie_degraded", "gpu1"), *(() if file == "link_layer" else of_ports)}
    hung.unlink()
    os.mkfifo(hung)
    try:
        wait_for(lambda: {each[:2] for each in dgx.sysfs()} == expected, "the other faults alone")
    finally:
        os.close(os.open(hung, os.O_RDWR))


def test_a_fault_that_cannot_be_read_keeps_its_cause(dgx):
    dgx.machine.set_port("mlx5_3", 0)
    dgx.sysfs()
    write(dgx.machine.port("mlx5_3"), {"state": "garbage"})
    dgx.restart()
    assert dgx.results("unknown") == [("port_down", "mlx5_3:1", "no_link")]
    assert dgx.sysfs(3) == []
    assert ("port_down", "mlx5_3:1", "no_link") in dgx.results("unknown")


def test_an_answer_that_comes_late_serves_the_next_pass(watch, monkeypatch):
    dgx, go, read = watch(dgx_h100), threading.Event(), ports.read_status
    dgx.machine.set_port("mlx5_3", 0)

    def slow(sysfs, name):
        if name == "mlx5_3:1":
            go.wait()
            go.clear()
        return read(sysfs, name)

    monkeypatch.setattr(ports, "read_status", slow)
    monkeypatch.setattr(reads, "WAIT_SECONDS", 0.3)
    assert dgx.sysfs() == []
    go.set()
    assert wait_for(dgx.sysfs, "the late answer") == [("port_down", "mlx5_3:1", "no_link")]
    go.set()
