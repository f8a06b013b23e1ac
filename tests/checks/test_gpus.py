"""The checks of GPUs, their PCIe links and their NVLinks."""

import asyncio
import shutil

import pytest

from nccl_exporter.checks.runner import check_once
from nccl_exporter.model.checks import GpuInfo, PcieLink
from tests.checks.machines import dgx_a100, dgx_h100
from tests.standin.sysfs import write
from tests.support.nvml import GPU_IS_LOST, UNKNOWN, VERSION_MISMATCH, uuid

GONE = ("gpu_missing", "gpu3", "gpu_off_bus")


@pytest.fixture
def dgx(watch):
    dgx = watch(dgx_h100)
    assert dgx.both() == []
    return dgx


def test_a_gpus_width_always_counts_and_its_speed_only_under_load(dgx):
    write(dgx.machine.gpus[3], {"current_link_width": 8, "current_link_speed": "2.5 GT/s PCIe"})
    dgx.machine.nvml.set(3, trained_generation=1)
    assert dgx.both(2) == [("pcie_degraded", "gpu3", "pcie_width")]
    assert dgx.checker.report().gpus[3] == GpuInfo(
        "gpu3", "0000:61:00.0", uuid(3), "1654321000003", PcieLink(8, 0, 16, 32)
    )
    write(dgx.machine.gpus[3], {"current_link_width": 16})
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
        (dgx_a100, 94, 16, "pcie_degraded", "pcie_replays"),
        (dgx_h100, 94, 31, "pcie_degraded", "pcie_replays"),
        (dgx_a100, 52, 0, "nvlink_errors", "nvlink_errors"),
        (dgx_a100, 59, 0, "nvlink_errors", "nvlink_errors"),
        (dgx_h100, (162, 17), 0, "nvlink_errors", "nvlink_errors"),
    ],
)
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
    node = watch(dgx_a100)
    for gpu in range(8):
        ends = [None if 3 in (gpu, other) else other for other in range(8) if other != gpu]
        node.machine.nvml.set(gpu, nvlinks=tuple(ends))
    assert node.both(2) == [("nvlink_down", "gpu3", "nvlink_inactive")]


def test_cards_without_a_bridge_and_gpus_under_mig_have_their_links_down_for_good(watch):
    node = watch(dgx_a100)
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
    dgx.machine.nvml.set(3, faults={"nvmlDeviceGetUUID": UNKNOWN})
    assert dgx.both(2) == []
    dgx.machine.nvml.fail(nvmlInitWithFlags=VERSION_MISMATCH)
    assert dgx.both(2) == []
    assert ("nvlink_errors", "gpu0", "") in dgx.results("unknown")


def test_a_gpu_that_the_driver_has_lost(dgx):
    dgx.machine.nvml.set(3, faults={"nvmlDeviceGetHandleByIndex_v2": GPU_IS_LOST})
    assert dgx.both() == [GONE]


def test_a_gpu_that_fell_off_before_the_first_start(watch, tmp_path):
    machine = dgx_h100(tmp_path)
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
