"""Each bad set-up is one change to a sound node, and `doctor --no-session` names its remedy."""

import json
import struct

import pytest

from tests.doctor.test_doctor import alone, problems
from tests.gallery.machine import Machine, build
from tests.standin.sysfs import write
from tests.support.tools import free_port
from tests.support.web import TOKEN

ZERO_GID, GID = ":".join(["0000"] * 8), "0000:0000:0000:0000:0000:ffff:0a00:0001"


def sound(directory, layer="InfiniBand", cards=True):
    """Four GPUs, each on a switch with a NIC of 400 Gb/s."""
    machine = Machine(directory)
    del machine.nvml.gpus[4:]
    for index in range(4):
        machine.gpu(switch := machine.switch(), 0x18 + 0x12 * index)
        write(machine.gpus[index] / "iommu_group", {"type": "identity"})
        set_acs(machine.gpus[index].parent, 0)
        set_acs(switch.parent, 0x1D)
        if cards:
            machine.card(switch, 0x19 + 0x12 * index, f"mlx5_{index}", layer=layer)
            write(machine.port(f"mlx5_{index}") / "gids", {"1": GID, "3": ZERO_GID})
    write(machine.sysfs / "module/nvidia_peermem", {"version": "570.86.15"})
    return machine


def set_acs(bridge, control):
    """Error reporting is the first extended capability, and ACS the second."""
    config = bytearray(4096)
    struct.pack_into("<I", config, 0x100, 0x148 << 20 | 1 << 16 | 0x0001)
    struct.pack_into("<IHH", config, 0x148, 1 << 16 | 0x000D, 0x5F, control)
    (bridge / "config").write_bytes(config)


def doctor(machine, env=None, peers=False, plugin=False, watch="30s"):
    """Returns the problems, in a container that has what RDMA needs."""
    folder = machine.sysfs.parent
    write(
        folder, {"token": TOKEN, "libibverbs.so.1": ""} | ({"libnccl-net.so": ""} if plugin else {})
    )
    config = {
        "node": "gpu-7",
        "watch": {"interval": watch},
        "state_dir": str(folder / "state"),
        "health": {"sysfs": str(machine.sysfs)},
        "env": {"LD_LIBRARY_PATH": str(folder), **(env or {})},
    }
    if peers:
        address = f"127.0.0.1:{free_port()}"
        config["peers"] = {"static": [address], "token_file": str(folder / "token")}
    write(folder, {"config": json.dumps(config)})
    script = 'mount -t tmpfs -o size=2g shm /dev/shm; exec "$@"'
    whole = ["env", "-u", "CUDA_VISIBLE_DEVICES", "sh", "-ec", script, "sh"]
    words = ("--no-session", f"--config.file={folder}/config", f"--url=127.0.0.1:{free_port()}")
    listed = problems(alone("doctor", *words, prefix=whole, env=machine.nvml.env)).splitlines()
    # The limit is that of whoever runs the tests.
    return [line for line in listed if "memory-lock" not in line]


HARDWARE = {
    "a GPU at x8": (
        lambda m: write(m.gpus[1], {"current_link_width": 8}),
        ["gpu1 (0000:2a:00.0, GPU-00000001", "serial 1654321000001", "x8 of x16", "reseat"],
    ),
    "a NIC at x8": (
        lambda m: write(m.device("mlx5_2"), {"current_link_width": 8}),
        ["mlx5_2:1 (0000:3d:00.0, GUID 9c63:c003:003d:0000)", "rail 2", "x8 of x16", "reseat"],
    ),
    "a port down": (lambda m: m.set_port("mlx5_3", 0), ["mlx5_3:1", "is down", "Check the cable"]),
    "a port at 100 Gb/s": (
        lambda m: m.set_port("mlx5_0", 100),
        ["mlx5_0:1", "runs at 100 Gb/s", "Check the cable"],
    ),
    "no NVLink": (
        lambda m: m.nvml.set(2, nvlinks=(None,) * 18),
        ["gpu2", "0 of its 18 NVLinks", "reset the GPU"],
    ),
    "ACS": (lambda m: set_acs(m.gpus[0].parent, 0x1D), ["ACS redirects", "00f0:03:00.0;", "BIOS"]),
    "the IOMMU": (
        lambda m: write(m.gpus[0] / "iommu_group", {"type": "DMA-FQ"}),
        ["IOMMU translates", "iommu=pt"],
    ),
}
SETTINGS = {
    "NCCL_DMABUF_ENABLE=0": "load the module",
    "NCCL_IB_GID_INDEX=3": "unset it",
    "NCCL_SOCKET_IFNAME=nope0": "name one",
    "NCCL_IB_HCA=mlx4": "use mlx5_0:1",
    "NCCL_NET=Socket": "unset it",
    "NCCL_P2P_DISABLE=1": "unset it",
}


@pytest.mark.parametrize("layer", ["InfiniBand", "Ethernet"])
def test_a_sound_node_with_sound_settings_has_no_problem(tmp_path, layer):
    gid = "1" if layer == "Ethernet" else "3"
    env = {"NCCL_DMABUF_ENABLE": "0", "NCCL_IB_GID_INDEX": gid, "NCCL_NET": "IB"}
    env |= {"NCCL_SOCKET_IFNAME": "lo,nope0", "NCCL_IB_HCA": "mlx5", "NCCL_P2P_DISABLE": "0"}
    assert doctor(sound(tmp_path, layer), env) == []


@pytest.mark.parametrize("name", HARDWARE)
def test_bad_hardware_is_named_once_with_its_remedy(tmp_path, name):
    change, words = HARDWARE[name]
    change(machine := sound(tmp_path))
    (problem,) = doctor(machine)
    assert [word for word in words if word not in problem] == [], problem


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_bad_setting_is_named_once_with_its_remedy(tmp_path, setting):
    machine = sound(tmp_path, "Ethernet")
    (machine.sysfs / "module/nvidia_peermem/version").unlink()
    (problem,) = doctor(machine, dict([setting.split("=")]))
    assert setting in problem
    assert SETTINGS[setting] in problem


def test_hardware_is_checked_also_where_the_daemons_checks_are_off(tmp_path):
    machine = sound(tmp_path)
    for name in ("a NIC at x8", "no NVLink"):
        HARDWARE[name][0](machine)
    assert [line.split()[1] for line in doctor(machine, watch="0s")] == [
        "nvlink_down:",
        "pcie_degraded:",
    ]


def test_a_virtual_machine_may_have_acs_and_an_iommu(tmp_path):
    machine = sound(tmp_path)
    for name in ("ACS", "the IOMMU"):
        HARDWARE[name][0](machine)
    write(machine.sysfs / "devices/system/cpu", {"modalias": "cpu:type:x86:feature:,0000,009F"})
    assert doctor(machine) == []


@pytest.mark.parametrize("plugin", [False, True])
@pytest.mark.parametrize("network", ["EFA", "Slingshot"])
def test_efa_beside_management_ports_and_slingshot_need_only_their_plugin(
    tmp_path, network, plugin
):
    machine = build("aws-p6", tmp_path) if network == "EFA" else sound(tmp_path, cards=False)
    if network == "Slingshot":
        write(machine.sysfs / "class/cxi/cxi0", {})
    found = doctor(machine, {"NCCL_IB_DISABLE": "1"}, peers=True, plugin=plugin)
    beside_the_point = ("peer addresses", *["uverbs"] * (network == "EFA"))
    found = [line for line in found if not any(text in line for text in beside_the_point)]
    assert ["aws-ofi-nccl" in line for line in found] == [True] * (not plugin), found
