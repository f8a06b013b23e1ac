"""Which ports belong to which GPU, on PCIe trees like those of real machines."""

import itertools

import pytest

from nccl_exporter.hardware.layout import nic_distances, read_layout
from nccl_exporter.hardware.nccl_env import selects
from nccl_exporter.hardware.ports import read_ports
from nccl_exporter.hardware.rails import find_rails
from nccl_exporter.model.hardware import Device
from tests.standin.sysfs import write


class Tree:
    def __init__(self, root):
        self.root, self.gpus, self._buses = root, {}, itertools.count(1)
        write(root / "bus/pci/devices", {})

    def bridge(self, parent=None):
        return (parent or self.root / "devices/pci0000:00") / f"0000:{next(self._buses):02x}:00.0"

    def switch(self, gpus=0, nics=(), parent=None):
        switch = self.bridge(self.bridge(parent))
        for _ in range(gpus):
            gpu = write(self.bridge(self.bridge(switch)), {})
            (self.root / "bus/pci/devices" / gpu.name).symlink_to(gpu)
            self.gpus[len(self.gpus)] = f"0000{gpu.name.upper()}"
        for name in nics:
            self.adapter(switch, name)
        return switch

    def adapter(self, switch, *names, model="0x1021", layer="InfiniBand"):
        first = self.bridge(self.bridge(switch))
        for function, name in enumerate(names):
            device = write(first.with_suffix(f".{function}"), {"vendor": "0x15b3", "device": model})
            (self.root / "bus/pci/devices" / device.name).symlink_to(device)
            port = {"link_layer": layer, "state": "1: DOWN"}
            write(self.root / f"class/infiniband/{name}/ports/1", port)
            (self.root / f"class/infiniband/{name}/device").symlink_to(device)
        return device

    def rails(self, hca="", **gigabits):
        layout = read_layout(str(self.root), self.gpus, {"NCCL_IB_HCA": hca})
        rails = find_rails(layout, {f"{name}:1": rate for name, rate in gigabits.items()}).of_gpu
        return ["+".join(rails.get(index, ())).replace(":1", "") for index in self.gpus]


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.mark.parametrize(
    ("gpus", "nics", "rails"),
    [
        (1, "a", ["a"]),
        (2, "ba", ["b", "a"]),
        (2, "abcd", ["a+b", "c+d"]),
        (4, "abcd", ["a", "c", "b", "d"]),
        (2, "a", ["", ""]),
        (1, "", [""]),
    ],
)
def test_a_switchs_nics_are_divided_in_bus_order_as_nccl_does(tree, gpus, nics, rails):
    tree.switch(gpus, nics)
    tree.switch(nics="z")
    assert tree.rails() == rails


def test_only_the_nearest_switch_counts(tree):
    tree.switch(1, "a", parent=tree.switch(nics="s"))
    assert tree.rails() == ["a"]


def test_slower_nics_and_virtual_functions_are_no_part_of_a_rail(tree):
    tree.adapter(tree.switch(1, "a"), "s", "t", model="0xa2dc")
    (tree.adapter(tree.switch(1), "b", "vf") / "physfn").touch()
    assert tree.rails(a=400, b=400, s=100, t=100) == ["a", "b"]


def test_a_rail_that_is_down_or_slow_stays_its_gpus_and_a_spare_card_joins_none(tree):
    for nics in ("a", "b", "cs", "d"):
        tree.switch(1, nics)
    assert tree.rails(b=100, c=400, d=400) == ["a", "b", "c", "d"]


def test_an_adapters_ports_stay_together_unless_the_variable_parts_them(tree):
    switch = tree.switch(2)
    tree.adapter(switch, "a0", "a1")
    tree.adapter(switch, "b0", "b1")
    assert tree.rails() == ["a0+a1", "b0+b1"]
    assert tree.rails("^a1,b1") == ["a0", "b0"]


def test_the_variable_does_not_apply_to_efa(tree):
    switch = tree.switch(1)
    for name in "ab":
        tree.adapter(switch, name, layer="Unknown")
    assert tree.rails("mlx5") == ["a+b"]


@pytest.mark.parametrize(
    ("listing", "taken"),
    [
        ("", "1:1 1:2 10:1"),
        ("mlx5_1", "1:1 1:2 10:1"),
        ("=mlx5_1", "1:1 1:2"),
        ("mlx5_1:2,", "1:2"),
        ("^=mlx5_1:1,mlx5_10", "1:2"),
        ("=mlx5_10::3:1", "10:1"),
        ("^mlx5", ""),
    ],
)
def test_nccls_way_to_list_ports(listing, taken):
    assert [p for p in ("1:1", "1:2", "10:1") if selects(listing, f"mlx5_{p}")] == taken.split()


def test_a_roce_port_whose_interface_a_tenant_has_is_not_listed_as_down(tree):
    def listed():
        return [port.name for port in read_ports(str(tree.root))]

    switch = tree.switch(nics=["ib"])
    tree.adapter(switch, "moved", layer="Ethernet")
    unplugged = tree.adapter(switch, "unplugged", layer="Ethernet")
    # In a pod with its own network, every NIC's interface is elsewhere.
    assert listed() == ["ib:1", "moved:1", "unplugged:1"]
    write(unplugged / "net/eth1", {})
    write(tree.root / "class/net/eth1/device", {})
    assert listed() == ["ib:1", "unplugged:1"]


def test_a_nics_distance_follows_the_tree(tree):
    tree.switch(gpus=1, nics=["own"])
    tree.switch(nics=["beside"])
    tree.switch(nics=["near"], parent=tree.root / "devices/pci0000:40")
    far = tree.adapter(tree.switch(parent=tree.root / "devices/pci0000:80"), "far")
    write(far, {"numa_node": 1})
    write(tree.adapter(tree.switch(), "virtual"), {"physfn": ""})
    gpu = Device("gpu0", nic_distances=nic_distances(str(tree.root), tree.gpus[0]))
    assert dict(gpu.nic_distances) == {
        "own": "switch",
        "beside": "host_bridge",
        "near": "same_socket",
        "far": "other_socket",
    }
    assert gpu.distance_to("beside:1+own:1") == "host_bridge"
    assert gpu.distance_to("eth0") == ""


def test_a_gpu_on_a_root_bus_has_no_known_distance(tree):
    tree.switch(nics=["a"])
    gpu = write(tree.bridge(), {})
    (tree.root / "bus/pci/devices" / gpu.name).symlink_to(gpu)
    assert nic_distances(str(tree.root), gpu.name) == ()
