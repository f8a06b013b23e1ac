"""The checks of RDMA ports and their cards."""

import os
import shutil
import threading

import pytest

from nccl_exporter.checks import reads
from nccl_exporter.diagnosis.failed_checks import lacking_a_port
from nccl_exporter.hardware import ports
from nccl_exporter.model.checks import PcieLink
from nccl_exporter.rounds.accepting import accept, undo
from tests.gallery.machine import DOWN, Machine, build
from tests.standin.sysfs import write
from tests.support.tools import wait_for

H100 = [f"mlx5_{n}" for n in (0, 3, 4, 5, 6, 9, 10, 11)]
CARRIER = "../../device/net/enmlx5_bond_0/carrier_changes"


@pytest.fixture
def dgx(watch):
    dgx = watch("dgx-h100")
    assert dgx.sysfs() == []
    return dgx


@pytest.mark.parametrize("machine", ["dgx-h100", "aws-p6", "hgx-b300", "hgx-b200-without-rails"])
def test_only_rails_have_their_counters_read_and_nvlinks_ports_nothing(watch, monkeypatch, machine):
    files, read = [], ports.read
    monkeypatch.setattr(ports, "read", lambda path: files.append(path) or read(path))
    node = watch(machine)
    node.sysfs()

    def asked(*words):
        paths = (file.parts for file in files if {*words} & {*file.parts})
        return {parts[parts.index("ports") - 1] for parts in paths}

    assert asked("counters", "hw_counters") == set(node.machine.rails)
    assert "storage" in node.machine.description["cards"] or asked("state") == asked("hw_counters")


def test_a_port_is_described_for_a_technician(dgx):
    [nic] = [nic for nic in dgx.checker.report().nics if nic.name == "mlx5_5:1"]
    assert nic[:8] == (
        *("mlx5_5:1", ("gpu3",), "0000:5e:00.0", "InfiniBand", "GUID 9c63:c003:005e:0000", 400),
        *(PcieLink(16, 32, 16, 32, slot="0000:5e:00"), "15b3:1021"),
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
    dgx = watch("dgx-h100")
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
    dgx = watch("dgx-h100")
    for name in H100[:4]:
        dgx.machine.set_port(name, 0)
    assert dgx.sysfs(2) == []
    assert dgx.ports() == sorted(H100[4:])


def test_the_config_the_variable_and_probes_choose_ports(watch, tmp_path):
    machine = build("dgx-h100", tmp_path)
    listed = watch(machine, watch={"ports": ["mlx5_1", "mlx5_3:1"]})
    assert listed.sysfs(used={"mlx5_0:1"}) == [("port_down", "mlx5_1:1", "no_link")]
    assert listed.ports() == ["mlx5_1", "mlx5_3"]
    limited = watch(machine, env={"NCCL_IB_HCA": "=mlx5_0,mlx5_3"})
    limited.sysfs(used={"mlx5_2"})
    assert limited.ports() == ["mlx5_0", "mlx5_2", "mlx5_3"]
    on_sockets = watch(machine, health={"sockets_intended": True})
    assert on_sockets.sysfs() == on_sockets.ports() == []


def test_without_rails_the_fastest_nics_are_watched_unless_they_manage_nvlink(watch, tmp_path):
    machine = Machine(tmp_path)
    machine.card(None, 9, "front", id="15b3:101a", layer="Ethernet")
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
    dgx = watch("dgx-h100", watch={"interval": "0s"})
    for name, gigabits in (("mlx5_0", 0), ("mlx5_3", 0), ("mlx5_4", 100)):
        dgx.machine.set_port(name, gigabits)
    assert dgx.sysfs(used={"mlx5_3:1", "mlx5_4:1"}) == [("port_down", "mlx5_3:1", "no_link")]
    dgx.machine.set_port("mlx5_3")
    assert dgx.sysfs(used={"mlx5_3:1"}) == []


@pytest.mark.parametrize(
    ("machine", "name", "counter", "allowed", "cause"),
    [
        ("dgx-h100", "mlx5_3", "counters/link_downed", 0, "link_flaps"),
        ("dgx-h100", "mlx5_3", "counters/symbol_error", 120, "physical_errors"),
        ("dgx-h100", "mlx5_3", "counters/link_error_recovery", 5, "physical_errors"),
        ("dgx-h100", "mlx5_3", "counters/port_rcv_errors", 300, "physical_errors"),
        ("dgx-h100", "mlx5_3", "counters/local_link_integrity_errors", 0, "physical_errors"),
        ("dgx-h100", "mlx5_3", "counters/excessive_buffer_overrun_errors", 0, "physical_errors"),
        ("roce-bonds", "mlx5_bond_0", "hw_counters/local_ack_timeout_err", 100, "transport_errors"),
        (
            "roce-bonds",
            "mlx5_bond_0",
            CARRIER,
            2,
            "link_flaps",
        ),
        ("aws-p6", "rdmap96s0", "hw_counters/rx_drops", 100, "transport_errors"),
        ("aws-p6", "rdmap96s0", "hw_counters/retrans_timeout_events", 100, "transport_errors"),
    ],
)
@pytest.mark.long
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


def test_counters_that_are_missing_full_reset_or_no_numbers_raise_nothing(dgx):
    folder = dgx.machine.port("mlx5_3") / "counters"
    names = os.listdir(folder)
    values = ("N/A (no PMA)", 65535, 65535, "", 15, 15, 5, 2**64 - 1, -1, "1e9", "٣", 255)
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


@pytest.mark.parametrize("before", [14, 15, 254, 255])
def test_a_wide_counter_is_not_full_where_a_narrow_one_would_be(dgx, before):
    dgx.machine.add_errors("mlx5_3", "counters/port_rcv_errors", before)
    assert dgx.sysfs() == []
    dgx.machine.add_errors("mlx5_3", "counters/port_rcv_errors", 1000)
    assert dgx.sysfs() == [("port_errors", "mlx5_3:1", "physical_errors")]


def test_a_counter_that_runs_full_stays_a_fault_until_it_is_cleared(dgx):
    dgx.machine.add_errors("mlx5_3", "counters/symbol_error", 65535)
    assert dgx.sysfs() == dgx.sysfs(3, seconds=3600) != []
    assert "clear it" in dgx.saw()[0]
    dgx.machine.add_errors("mlx5_3", "counters/symbol_error", -65535)
    assert dgx.sysfs(2, seconds=3600) == []


def test_a_device_in_a_tenants_namespace_is_not_missing_and_keeps_its_finding(dgx):
    dgx.machine.set_port("mlx5_4", 100)
    dgx.sysfs()
    for name in ("mlx5_3", "mlx5_4"):
        write(dgx.machine.device(name) / "infiniband", {})
        dgx.machine.drop_rdma_device(name)
    assert dgx.sysfs(2, lent=True) == []
    assert dgx.findings() == [("nic", "mlx5_4:1", "port_rate_low", "port_rate")]
    assert {each[1:] for each in dgx.sysfs()} == {
        (f"mlx5_{n}:1", "nic_not_in_driver") for n in "34"
    }


@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_port_that_is_down_stays_a_finding_as_its_device_and_its_card_go(watch, from_the_start):
    dgx = watch("dgx-h100")
    dgx.sysfs(0 if from_the_start else 1)
    machine, card = dgx.machine, dgx.machine.device("mlx5_3")
    for cause, step in {
        "no_link": lambda: machine.set_port("mlx5_3", 0),
        "nic_not_in_driver": lambda: machine.drop_rdma_device("mlx5_3"),
        "nic_off_bus": lambda: machine.remove(card),
    }.items():
        step()
        dgx.sysfs(2)
        assert dgx.findings() == [("nic", "mlx5_3:1", "port_down", cause)]
    assert [event.kind for event in dgx.agent.published.history.events] == ["raised"]
    assert dgx.agent.findings[0].device == "gpu1"


def test_names_that_shift_after_a_reboot_hide_no_missing_card(dgx):
    devices, card = dgx.machine.sysfs / "class/infiniband", dgx.machine.device("mlx5_10")
    dgx.machine.drop_rdma_device("mlx5_10")
    dgx.machine.remove(card)
    (devices / "mlx5_11").rename(devices / "mlx5_10")
    dgx.restart()
    assert dgx.sysfs(2) == [("port_down", card.name, "nic_off_bus")]


def test_a_device_that_is_renamed_is_not_missed(dgx):
    devices = dgx.machine.sysfs / "class/infiniband"
    (devices / "mlx5_3").rename(devices / "ibp64s0")
    assert dgx.sysfs(2) == []
    assert "ibp64s0" in dgx.ports()


def test_a_nodes_only_network_card_may_go_during_servicing(watch):
    node = watch("azure-ndv5-without-infiniband")
    node.sysfs()
    card = node.machine.device("mlx5_an0")
    node.machine.drop_rdma_device("mlx5_an0")
    node.machine.remove(card)
    assert node.sysfs(2) == []


def test_rails_that_are_handed_back_turned_off_are_no_fault_and_explain_a_detour(watch):
    node = watch("dell-xe9680")
    node.sysfs()
    for name in node.machine.rails:
        node.machine.set_port(name, 0)
        write(node.machine.device(name) / f"net/en{name}", {"flags": "0x1002"})
    assert node.sysfs(2) == []
    assert len(lacking_a_port(node.checker.report(), {})) == 8
    write(node.machine.sysfs / "class/net/enrocep60s0f0", {"flags": "0x1003"})
    assert node.sysfs() == [("port_down", "rocep60s0f0:1", "no_link")]


@pytest.mark.parametrize("files", [{"state": "2: INIT"}, DOWN])
def test_a_port_has_time_to_come_up_after_a_boot(watch, monkeypatch, files):
    dgx = watch("dgx-h100")
    write(dgx.machine.port("mlx5_3"), files)
    with monkeypatch.context() as patch:
        patch.setattr("nccl_exporter.checks.runner.BOOT_INTERVALS", 10**9)
        assert dgx.sysfs(2) == []
    assert [each[:2] for each in dgx.sysfs()] == [("port_down", "mlx5_3:1")]


def test_a_listed_port_that_does_not_exist_is_a_problem(watch):
    node = watch("dgx-h100", watch={"ports": ["mlx5_3", "mlx5_33", "mlx5_4:2"]})
    assert node.sysfs() == []
    assert node.agent.problems() == {"unknown_port": "mlx5_33, mlx5_4:2"}


def test_a_topology_file_gives_the_rails_that_a_vm_hides(watch):
    node = watch("azure-ndv5")
    assert [each.nics for each in node.inventory.devices] == [(f"mlx5_ib{n}:1",) for n in range(8)]
    assert {
        each.nics for each in watch(node.machine, env={"NCCL_TOPO_FILE": ""}).inventory.devices
    } == {()}


def test_accepting_one_nic_of_a_gpu_leaves_the_other(watch):
    node = watch("roce-sriov")
    node.sysfs()
    node.machine.set_port("mlx5_2", 50)
    node.machine.set_port("mlx5_3", 0)
    node.sysfs()
    accept(node.agent, "mlx5_2", "", "")
    assert node.findings() == [("nic", "mlx5_3:1", "port_down", "no_link")]
    accept(node.agent, "gpu1", "", "")
    node.sysfs(2)
    assert (node.findings(), len(node.agent.diagnosis.acceptances)) == ([], 2)
    undo(node.agent, "mlx5_2:1", "", "")
    assert node.findings() == [("nic", "mlx5_2:1", "port_rate_low", "port_rate")]


def test_accepted_rails_do_not_make_the_next_one_the_nodes_fault(dgx):
    for name in H100[:6]:
        dgx.machine.set_port(name, 200)
        dgx.sysfs()
        assert dgx.findings() == [("nic", f"{name}:1", "port_rate_low", "port_rate")]
        accept(dgx.agent, name, "", "")
    dgx.machine.set_port(H100[0], 100)
    dgx.sysfs()
    assert dgx.findings() == [("nic", "mlx5_0:1", "port_rate_low", "port_rate")]


def test_a_bond_that_has_lost_a_member(watch):
    node = watch("roce-bonds")
    write(node.machine.sysfs / "class/net/enmlx5_bond_0_1", {"operstate": "down"})
    assert node.sysfs() == [("port_rate_low", "mlx5_bond_0:1", "no_link")]
    assert node.checker.report().nics[0].address == "MAC 9c:63:c0:00:00:01"


def test_a_roce_port_that_a_tenant_may_have_is_not_down(watch):
    node, down = watch("roce-bonds"), [("port_down", "mlx5_bond_0:1", "no_link")]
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
    dgx, go, read = watch("dgx-h100"), threading.Event(), ports.read_status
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
