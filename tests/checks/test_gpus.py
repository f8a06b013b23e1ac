"""The checks of GPUs, their PCIe links and their NVLinks."""

import asyncio
import shutil

import pytest

from nccl_exporter.checks.runner import check_once
from nccl_exporter.diagnosis.nameplate import host_nameplate, rail_nameplate
from nccl_exporter.model.checks import PcieLink
from nccl_exporter.rounds.accepting import accept
from tests.gallery.machine import Machine, build, describe, link_files
from tests.standin.sysfs import write
from tests.support.nvml import GPU_IS_LOST, NO_PERMISSION, UNKNOWN, VERSION_MISMATCH, uuid

GONE = ("gpu_missing", "gpu3", "gpu_off_bus")


@pytest.fixture
def dgx(watch):
    dgx = watch("dgx-h100")
    assert dgx.both() == []
    return dgx


def test_a_link_that_saves_power_may_be_narrow_and_neither_raises_nor_clears(dgx):
    idle, awake = link_files("1x8", "current"), link_files("5x8", "current")
    write(dgx.machine.gpus[3], idle)
    assert dgx.both(2) == dgx.findings() == []
    write(dgx.machine.gpus[3], awake)
    assert dgx.both() == [("pcie_degraded", "gpu3", "pcie_width")]
    assert dgx.checker.report().gpus[3][:5] == (
        *("gpu3", "0000:61:00.0", uuid(3), "1654321000003"),
        PcieLink(8, 0, 16, 32, slot="0000:61:00"),
    )
    write(dgx.machine.gpus[3], idle)
    dgx.both(2)
    assert dgx.findings() == [("device", "gpu3", "pcie_degraded", "pcie_width")]


def test_a_gpus_speed_counts_only_under_load(dgx):
    dgx.machine.nvml.set(3, trained_generation=1)
    assert dgx.both(2) == []
    for load in (90, 0):
        dgx.machine.nvml.set(3, load=load)
        assert dgx.both(2) == [("pcie_degraded", "gpu3", "pcie_speed")]
    dgx.machine.nvml.set(3, trained_generation=5)
    assert dgx.both(2) == []


def test_one_sample_of_load_on_a_link_that_then_idles_raises_nothing(dgx):
    dgx.machine.nvml.set(3, trained_generation=1, load=90)
    assert dgx.both() == []
    dgx.machine.nvml.set(3, load=0)
    assert dgx.both(2) == []


@pytest.mark.parametrize(
    ("machine", "field", "allowed", "reason", "cause"),
    [
        ("dgx-a100", 94, 16, "pcie_degraded", "pcie_replays"),
        ("dgx-h100", 94, 31, "pcie_degraded", "pcie_replays"),
        ("dgx-a100", 52, 0, "nvlink_errors", "nvlink_errors"),
        ("dgx-a100", 59, 0, "nvlink_errors", "nvlink_errors"),
        ("dgx-h100", (162, 17), 0, "nvlink_errors", "nvlink_errors"),
        ("gb200", (213, 4), 0, "nvlink_errors", "nvlink_errors"),
        ("gb200", (215, 0), 0, "nvlink_errors", "nvlink_errors"),
    ],
)
@pytest.mark.long
def test_each_counters_threshold(watch, machine, field, allowed, reason, cause):
    node = watch(machine)
    others = {(162, link): 0 for link in range(18)}
    for value in (1000, 1000 + allowed):
        node.machine.nvml.set(3, fields=others | {field: value})
        assert node.both(seconds=60) == []
    node.machine.nvml.set(3, fields=others | {field: 1001 + 2 * allowed})
    assert node.both(seconds=60) == node.both() == [(reason, "gpu3", cause)]
    assert node.both(seconds=301) == []


@pytest.mark.parametrize("up", [0, 17])
def test_nvlinks_that_are_down_are_named_with_or_without_history(dgx, up):
    dgx.machine.nvml.set(3, nvlinks=("switch",) * up + (None,) * (18 - up))
    assert dgx.both() == []
    assert dgx.both() == [("nvlink_down", "gpu3", "nvlink_inactive")]
    results = asyncio.run(check_once(dgx.config, dgx.inventory)).results
    assert [e.saw for e in results if e.verdict == "bad"] == [f"has {up} of its 18 NVLinks up"]
    dgx.machine.nvml.set(3, nvlinks=("switch",) * 18)
    assert dgx.both(2) == []


def test_on_a_board_without_switches_the_gpu_that_is_cut_off_is_named_alone(watch):
    node = watch("dgx-a100")
    for gpu in range(8):
        ends = [None if 3 in (gpu, other) else other for other in range(8) if other != gpu]
        node.machine.nvml.set(gpu, nvlinks=tuple(ends))
    assert node.both(2) == [("nvlink_down", "gpu3", "nvlink_inactive")]


def test_cards_without_a_bridge_and_gpus_under_mig_have_their_links_down_for_good(watch):
    node = watch("dgx-a100")
    for gpu in range(8):
        node.machine.nvml.set(gpu, nvlinks=(gpu ^ 1 if gpu < 6 else None,) * 12)
    assert node.both(2) == []
    node.machine.nvml.set(0, mig=1, nvlinks=(None,) * 12)
    assert node.both(2) == []


@pytest.mark.parametrize("facts", [{"fabric_state": 2}, {"fabric_status": UNKNOWN}])
def test_a_fabric_that_is_not_ready_is_the_nodes_fault_except_after_boot(dgx, monkeypatch, facts):
    for gpu in range(8):
        dgx.machine.nvml.set(gpu, **facts)
    with monkeypatch.context() as patch:
        patch.setattr("nccl_exporter.checks.runner.BOOT_INTERVALS", 10**9)
        assert dgx.both(2) == []
    assert dgx.both(2) == [("nvlink_down", "", "fabric_not_ready")]


def test_nvml_that_fails_is_no_fault(dgx):
    dgx.machine.nvml.set(2, faults={"nvmlDeviceGetNvLinkState": UNKNOWN})
    assert dgx.both(2) == []
    dgx.machine.nvml.fail(nvmlInitWithFlags=VERSION_MISMATCH)
    assert dgx.both(2) == []
    assert ("nvlink_errors", "gpu0", "") in dgx.results("unknown")


def test_a_gpu_that_the_driver_has_lost(dgx):
    dgx.machine.nvml.set(3, faults={"nvmlDeviceGetHandleByIndex_v2": GPU_IS_LOST})
    assert dgx.both() == [GONE]


def test_a_gpu_that_fell_off_before_the_first_start(watch, tmp_path):
    machine = build("dgx-h100", tmp_path)
    machine.set_answering(machine.gpus[3], False)
    machine.nvml.fail(nvmlInitWithFlags=GPU_IS_LOST)
    dgx = watch(machine)
    assert not dgx.inventory.devices
    assert dgx.both() == [GONE]
    machine.set_answering(machine.gpus[3], True)
    assert dgx.both(2) == []


def test_a_gpu_that_is_absent_after_a_reboot_keeps_its_name_and_serial(dgx):
    dgx.machine.remove(dgx.machine.gpus[3])
    del dgx.machine.nvml.gpus[3]
    dgx.machine.nvml.fail()
    for _ in range(2):
        dgx.restart()
        assert len(dgx.inventory.devices) == 7
        assert dgx.both() == [GONE]
        assert dgx.checker.report().gpus[3][2:4] == (uuid(3), "1654321000003")


def test_a_sysfs_without_a_bus_misses_no_gpu(dgx):
    shutil.rmtree(dgx.machine.sysfs / "bus")
    assert dgx.both() == []


def test_a_fabric_in_shared_mode_is_accepted_for_every_partition(dgx):
    def partition(*members):
        for gpu in range(8):
            links = ("switch" if gpu in members else None,) * 18
            dgx.machine.nvml.set(gpu, fabric_state=3 if gpu in members else 2, nvlinks=links)
        dgx.both(2)
        return dgx.findings()

    assert partition(0, 1, 2, 3) == [("node", "", "nvlink_down", "fabric_not_ready")]
    accept(dgx.agent, "", "", "shared NVSwitch")
    assert partition(4, 5) == partition() == partition(*range(8)) == partition(0, 1) == []
    dgx.machine.nvml.set(0, fabric_status=UNKNOWN)
    dgx.both(2)
    assert dgx.findings() == [("node", "", "nvlink_down", "fabric_not_ready")]


def test_a_sound_health_mask_a_power_cap_and_the_imex_domain_are_no_faults(dgx):
    dgx.machine.nvml.set(3, fabric_health=0x11A6, clock_reasons=0x4 | 0x20, fields={230: 5})
    assert dgx.both(2) == []


UNSTARTED = [("device", "gpu3", "gpu_missing", "gpu_not_in_driver")]


@pytest.mark.parametrize(
    ("visible", "files", "record", "found"),
    [
        ("all", 8, "", UNSTARTED),
        ("void", 8, "", UNSTARTED),
        ("void", 7, "GPU UUID: GPU-????????-????", UNSTARTED),
        ("void", 7, f"GPU UUID: {uuid(3)}", []),
        ("0,1,2,4,5,6,7", 0, "", []),
        ("all", 8, "GPU Excluded:\t Yes", []),
    ],
)
def test_a_gpu_that_is_only_kept_from_this_process_is_not_missing(
    watch, tmp_path, monkeypatch, visible, files, record, found
):
    machine = build("dgx-h100", tmp_path)
    machine.drop_from_nvml(3)
    write(tmp_path, dict.fromkeys((f"nvidia{n}" for n in range(files)), ""))
    write(tmp_path / machine.gpus[3].name, {"information": record})
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", visible)
    node = watch(machine)
    node.both(2)
    assert node.findings() == found


def test_a_gpu_of_another_cgroup_is_not_missing(dgx):
    dgx.machine.nvml.set(3, faults={"nvmlDeviceGetHandleByIndex_v2": NO_PERMISSION})
    assert dgx.both(2) == []
    dgx.restart()
    assert dgx.both(2) == []


def test_the_gpus_after_a_missing_one_keep_their_names_and_rails(dgx):
    before = dgx.inventory.devices
    dgx.machine.drop_from_nvml(3)
    dgx.restart()
    assert dgx.inventory.devices == (*before[:3], *before[4:])


def test_a_gpu_that_goes_to_a_virtual_machine_is_not_missing_and_keeps_its_finding(dgx):
    dgx.machine.nvml.set(5, fields={230: 1})
    dgx.both(2)
    for gpu in (3, 5):
        dgx.machine.drop_from_nvml(gpu)
        (dgx.machine.gpus[gpu] / "driver").unlink()
        (dgx.machine.gpus[gpu] / "driver").symlink_to("../vfio-pci")
    for _ in range(2):
        dgx.both(2)
        assert dgx.findings() == [("device", "gpu5", "gpu_failed", "gpu_needs_reset")]
        dgx.restart()


def test_a_shared_uplink_is_named_once_and_accounts_for_every_gpu_below_it(watch):
    node = watch("dgx-a100")
    write(node.machine.gpus[2].parents[1], link_files("3x16", "current"))
    node.sysfs()
    assert node.findings() == [("device", "gpu2", "pcie_degraded", "pcie_speed")]
    assert node.agent.failed_checks.standing[0].devices == ("gpu2", "gpu3")
    assert node.machine.gpus[2].parents[1].stem in node.agent.findings[0].evidence


def test_a_card_in_an_older_slot_is_sound_and_rated_by_the_slot(watch, tmp_path):
    node = watch(Machine(tmp_path, describe("dgx-h100") | {"gpu": {"slot": "4x16", "load": 100}}))
    assert node.both(3) == []
    assert host_nameplate(node.checker.report(), "gpu0") == pytest.approx(31.5e9, 0.001)


def test_real_bridges_above_a_p5s_gpus_would_rate_it_by_the_uplink(watch, tmp_path):
    node = watch(Machine(tmp_path, describe("aws-p5") | {"bridges": {}}))
    assert node.sysfs() == []
    report, ports = node.checker.report(), node.inventory.devices[0].nics
    assert host_nameplate(report, "gpu0") == pytest.approx(15.75e9, 0.001)
    assert rail_nameplate(report, "gpu0", ports) == 50e9


def test_readers_shut_nvml_down(dgx):
    assert dgx.machine.nvml.pids("shutdown") == dgx.machine.nvml.pids("init") != []
