import asyncio
import os
from collections import Counter

import pytest

from nccl_exporter.config.schema import Config
from nccl_exporter.hardware import inventory as inventory_module
from nccl_exporter.hardware import nvml as nvml_client
from nccl_exporter.hardware.inventory import read_inventory
from nccl_exporter.hardware.ports import nic_model, read_ports
from nccl_exporter.model.hardware import Device, Port
from nccl_exporter.system.offload import Offload
from tests.support import nvml as fake
from tests.support.nvml import uuid


def read(**config):
    return asyncio.run(read_inventory(Config(**config)))


def names(inventory):
    return [device.name for device in inventory.devices]


@pytest.fixture
def no_driver(nvml, tmp_path, monkeypatch):
    """Hides any driver that this machine has; traces of one are looked for under `tmp_path`."""
    monkeypatch.setenv("LD_AUDIT", fake.no_nvml_env()["LD_AUDIT"])
    patterns = [f"{tmp_path}{pattern}" for pattern in inventory_module.DRIVER_FILES]
    monkeypatch.setattr(inventory_module, "DRIVER_FILES", patterns)
    return {"health": {"sysfs": str(tmp_path)}}


def test_gpus_are_named_in_pci_order(nvml):
    inventory = read()
    assert (inventory.backend, inventory.problem) == ("nccl", "")
    assert inventory.driver_version == fake.DRIVER
    assert inventory.devices == tuple(
        Device(f"gpu{i}", gpu.uuid, gpu.model, gpu.bus_id, "pcie5x16")
        for i, gpu in enumerate(nvml.gpus)
    )


def test_ranks_that_share_a_gpu(make_nvml):
    make_nvml(2)
    inventory = read(ranks_per_gpu=2)
    assert names(inventory) == ["gpu0.0", "gpu0.1", "gpu1.0", "gpu1.1"]
    assert inventory.distances["gpu0.0", "gpu0.1"] == "same_gpu"
    assert inventory.distances["gpu0.1", "gpu1.0"] == "pcie_switch"


@pytest.mark.parametrize(
    ("visible", "expected"),
    [("3,1", ["gpu1", "gpu3"]), (uuid(2)[:14], ["gpu2"]), ("0,-1,2", ["gpu0"]), ("", [])],
)
def test_cuda_visible_devices_limits_the_gpus(nvml, monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    inventory = read()
    assert (inventory.backend, names(inventory)) == ("nccl", expected)
    assert ("CUDA_VISIBLE_DEVICES" in inventory.problem) == (not expected)


def test_a_gpu_of_another_cgroup_is_left_out(nvml):
    nvml.set(0, faults={"nvmlDeviceGetHandleByIndex_v2": fake.NO_PERMISSION})
    assert [device.uuid for device in read().devices] == [uuid(1), uuid(2), uuid(3)]


def test_a_lost_gpu_does_not_pass_its_name_to_the_next(nvml):
    nvml.set(0, faults={"nvmlDeviceGetHandleByIndex_v2": fake.GPU_IS_LOST})
    inventory = read()
    assert inventory.devices == ()
    assert "GPU is lost" in inventory.problem


def test_a_gpu_that_fell_off_the_bus_is_named_whether_nvml_fails_or_forgets_it(nvml, monkeypatch):
    health = {"sysfs": str(nvml.sysfs(fallen=[1]))}
    nvml.set(1, faults={"nvmlDeviceGetHandleByIndex_v2": fake.UNKNOWN})
    failing = read(health=health)
    del nvml.gpus[1]
    nvml.fail()
    for inventory in (failing, read(health=health)):
        assert inventory.devices == ()
        assert inventory.problem.endswith("the GPU at 0000:2a:00.0 has fallen off the PCI bus")
    # A container that has only some of the GPUs is not concerned.
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", "2,3")
    del nvml.gpus[0]
    nvml.fail()
    assert names(read(health=health)) == ["gpu0", "gpu1"]


def test_a_gpu_that_holds_up_the_question_does_not_hold_up_the_caller(nvml, monkeypatch):
    monkeypatch.setattr("nccl_exporter.hardware.inventory._bus", Offload(0.5))
    sysfs = nvml.sysfs(fallen=[1])
    config = sysfs / "bus/pci/devices/0000:2a:00.0/config"
    config.unlink()
    os.mkfifo(config)
    del nvml.gpus[1]
    nvml.fail()
    assert "gives no answer" in read(health={"sysfs": str(sysfs)}).problem


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (fake.DRIVER_NOT_LOADED, "Driver Not Loaded"),
        (fake.VERSION_MISMATCH, "version mismatch"),
        ("crash", "died"),
        ("hang", "no answer"),
    ],
)
def test_a_broken_driver_never_means_gloo(nvml, monkeypatch, fault, words):
    if fault == "hang":
        monkeypatch.setattr(nvml_client, "FIRST_ANSWER_SECONDS", 0.5)
    nvml.fail(nvmlInitWithFlags=fault)
    inventory = read()
    assert (inventory.backend, inventory.devices) == ("nccl", ())
    assert words in inventory.problem
    assert names(read(backend="gloo", cpu_ranks=2)) == ["cpu0", "cpu1"]


def test_a_damaged_library_never_means_gloo(tmp_path, monkeypatch):
    (tmp_path / "libnvidia-ml.so.1").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    inventory = read()
    assert (inventory.backend, inventory.devices) == ("nccl", ())
    assert str(tmp_path) in inventory.problem


def test_a_driver_without_gpus_never_means_gloo(make_nvml):
    make_nvml(0)
    inventory = read()
    assert (inventory.backend, inventory.problem) == ("nccl", "the NVIDIA driver finds no GPU")


def test_without_any_driver_auto_means_gloo(no_driver):
    inventory = read(cpu_ranks=3, **no_driver)
    assert (inventory.backend, names(inventory)) == ("gloo", ["cpu0", "cpu1", "cpu2"])


def test_without_any_driver_nccl_is_a_problem(no_driver):
    inventory = read(backend="nccl", **no_driver)
    assert (inventory.backend, inventory.devices) == ("nccl", ())
    assert "no NVIDIA driver" in inventory.problem


@pytest.mark.parametrize("trace", ["module/nvidia", "dev/nvidia3", "proc/driver/nvidia"])
def test_a_kernel_driver_without_its_library_never_means_gloo(no_driver, tmp_path, trace):
    (tmp_path / trace).mkdir(parents=True)
    inventory = read(**no_driver)
    assert (inventory.backend, inventory.devices) == ("nccl", ())
    assert trace in inventory.problem


def wire(nvml, links):
    """`links` holds (a, b, whether it works) for each NVLink."""
    for gpu in range(len(nvml.gpus)):
        ends = [(b if a == gpu else a) if up else None for a, b, up in links if gpu in (a, b)]
        nvml.set(gpu, nvlinks=tuple(ends))


MESH = [(a, b) for a in range(4) for b in range(a) for _ in range(4)]
BRIDGED_PAIR = [(0, 1)] * 4
#: Each GPU has two links to one sibling, one to another, and none to the third.
UNEVEN = [(0, 1), (0, 1), (2, 3), (2, 3), (0, 2), (1, 3)]


@pytest.mark.parametrize(
    ("design", "classes"),
    [
        ([], {"pcie_switch": 4, "system": 8}),
        (MESH, {"nvlink": 12}),
        (BRIDGED_PAIR, {"nvlink": 2, "pcie_switch": 2, "system": 8}),
        (UNEVEN, {"nvlink2": 4, "nvlink1": 4, "system": 4}),
    ],
)
def test_distances_follow_the_design_and_not_a_broken_link(nvml, design, classes):
    wire(nvml, [(a, b, True) for a, b in design])
    healthy = read().distances
    assert Counter(healthy.values()) == classes
    for broken in {design.index(link) for link in design}:
        wire(nvml, [(a, b, i != broken) for i, (a, b) in enumerate(design)])
        assert read().distances == healthy, design[broken]


def test_a_gpu_that_lost_its_switch_links_stays_in_class(nvml):
    for gpu, up in enumerate([18, 17, 0, 18]):
        nvml.set(gpu, nvlinks=("switch",) * up + (None,) * (18 - up))
    assert set(read().distances.values()) == {"nvswitch"}


@pytest.mark.parametrize("bus_id", [b"FFFFFFFF:FF:FF.0", b"", b"\xff\xfe"])
def test_links_that_leave_a_vm_end_at_a_switch(nvml, bus_id):
    for gpu in range(4):
        nvml.set(gpu, nvlinks=(bus_id,) * 18)
    assert set(read().distances.values()) == {"nvswitch"}


def test_nccls_variables_and_a_choice_of_tcp_nics_are_recorded(nvml, tmp_path, monkeypatch):
    sysfs = nvml.sysfs()
    lines = [
        "NCCL_SOCKET_IFNAME=eth1",
        "NCCL_SOCKET_IFNAME=eth2",
        "NCCL_ALGO=Tree",
        "NCCL_PROTO=LL",
    ]
    (tmp_path / "nccl.conf").write_text("\r\n".join(lines))
    monkeypatch.setenv("NCCL_PROTO", "Simple")
    env = {"NCCL_CONF_FILE": str(tmp_path / "nccl.conf"), "NCCL_ALGO": "Ring"}
    config = {"health": {"sysfs": str(sysfs)}, "env": env}
    found = read(**config).nccl_env
    values = [found[f"NCCL_{name}"] for name in ("SOCKET_IFNAME", "ALGO", "PROTO")]
    assert values == ["eth1", "Ring", "Simple"]
    for folder, several in [
        ("net/eth0/device", False),
        ("net/eth1/device", True),
        ("infiniband/mlx5_0/ports/1", False),
    ]:
        (sysfs / "class" / folder).mkdir(parents=True)
        assert read(**config).several_tcp_nics == several
    env["NCCL_IB_DISABLE"] = "1"
    assert read(**config).several_tcp_nics
    assert read(**config).rdma_obstacle == "NCCL_IB_DISABLE=1"


def test_ports_and_models(tmp_path):
    files = {
        "infiniband/mlx5_0/ports/1/state": "4: ACTIVE",
        "infiniband/mlx5_0/ports/1/rate": "400 Gb/sec (4X NDR)",
        "infiniband/mlx5_1/ports/1/state": "1: DOWN",
        "infiniband/mlx5_1/ports/2/state": "2: INIT",
        "infiniband/mlx5_1/ports/3/state": "5: ACTIVE_DEFER",
        "infiniband/mlx5_2/ports/1/rate": "its state cannot be read",
        "infiniband/mlx5_0/device/vendor": "0x15b3",
        "infiniband/mlx5_0/device/device": "0x1021",
        "infiniband/mlx5_0/board_id": "MT_0000000838",
        "net/eth0/device/vendor": "0x8086",
        "net/eth0/device/device": "0x159b",
        "net/veth0/speed": "10000",
    }
    for name, text in files.items():
        path = tmp_path / "class" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert read_ports(str(tmp_path)) == (
        Port("mlx5_0:1", True, "400 Gb/sec (4X NDR)"),
        Port("mlx5_1:1", False),
        Port("mlx5_1:2", False),
        Port("mlx5_1:3", False),
    )
    assert read_ports(str(tmp_path / "absent")) == ()
    models = [nic_model(str(tmp_path), nic) for nic in ("mlx5_0:1", "mlx5_0", "eth0", "veth0")]
    assert models == ["15b3:1021/MT_0000000838", "15b3:1021/MT_0000000838", "8086:159b", ""]
