"""Builds a machine from its file in machines/. README.md there explains the format."""

import shutil
import subprocess
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import yaml

from tests.standin.sysfs import write
from tests.support.nvml import FakeGpu, FakeNvml, uuid

FILES = {file.stem: file for file in sorted(Path(__file__).with_name("machines").glob("*.yaml"))}
INFINIBAND = {
    "counters": "symbol_error link_error_recovery link_downed port_rcv_errors port_xmit_discards "
    "local_link_integrity_errors excessive_buffer_overrun_errors",
    "hw_counters": "local_ack_timeout_err roce_slow_restart",
}
COUNTERS = {
    "InfiniBand": INFINIBAND,
    "Ethernet": INFINIBAND,
    "Unknown": {"hw_counters": "rx_drops retrans_timeout_events"},
}
DOWN = {"state": "1: DOWN", "phys_state": "2: Polling", "rate": "10 Gb/sec (4X SDR)"}
#: By generation, as in nvml.h: NVLink's error fields for the whole GPU, and for each link.
NVLINK_FIELDS = {
    "ampere": ((52, 59), ()),
    "hopper": ((), (161, 162)),
    "blackwell": ((), (213, 215)),
}
SPEEDS = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0}


def link_files(link, which):
    """Turns "4x8" into the files that say Gen4 x8."""
    generation, width = map(int, link.split("x"))
    speed = f"{SPEEDS[generation]} GT/s PCIe"
    return {f"{which}_link_width": width, f"{which}_link_speed": speed}


def describe(name):
    return yaml.safe_load(FILES[name].read_text())


def build(name, directory):
    return Machine(directory, describe(name))


class Machine:
    def __init__(self, directory, description=None):
        self.description = description or {}
        self.sysfs, self.nvml = directory / "sys", FakeNvml(directory, gpus=0)
        #: The GPUs' directories, and the names of the cabled ports that NCCL takes.
        self.gpus, self.rails, self._bridges = [], [], count(1)
        #: What the machine's image sets for NCCL.
        self.env = {}
        write(self.sysfs / "bus/pci/devices", {})
        write(self.sysfs / "module/nvidia_peermem", {"version": "570.86.15"})
        if product := self.description.get("product"):
            write(self.sysfs / "class/dmi/id", {"product_name": product})
        for entry in self.description.get("tree", ()):
            self._add(entry, None)
        if groups := self.description.get("topology_file"):
            self._write_topology(groups)

    def _add(self, entry, parent):
        if isinstance(entry, dict):
            switch = self.switch(parent, entry.get("uplink", "5x16"))
            for each in entry["switch"]:
                self._add(each, switch)
            return
        kind, bus, *names = entry.split()
        if kind == "gpu":
            self.gpu(parent, bus, **self.description["gpu"])
        else:
            self.card(parent, bus, *names, **self.description["cards"][kind])
            up = [name for name in names if "ACTIVE" in (self.port(name) / "state").read_text()]
            self.rails += up if kind == "rail" else []

    def _write_topology(self, groups):
        switches = (
            f'<pci busid="ffff:ff:{number:02x}.0">'
            + "".join(f'<pci busid="{_address(bus)}"/>' for bus in group.split())
            + "</pci>"
            for number, group in enumerate(groups)
        )
        xml = f"<system><cpu>{''.join(switches)}</cpu></system>"
        self.env["NCCL_TOPO_FILE"] = str(write(self.sysfs.parent, {"topo.xml": xml}) / "topo.xml")

    @contextmanager
    def restored(self):
        """Undoes on the way out whatever was done to the machine."""
        gpus, saved = list(self.nvml.gpus), self.sysfs.with_name("saved")
        # Files are only ever replaced, so links to them keep their contents.
        subprocess.run(["cp", "-al", self.sysfs, saved], check=True)
        yield
        subprocess.run(["rm", "-r", self.sysfs], check=True)
        saved.rename(self.sysfs)
        self.nvml.gpus = gpus
        self.nvml.fail()

    def bridge(self, parent=None, link="5x16", trained=None):
        address = f"00f0:{next(self._bridges):02x}:00.0"
        made_up = self.description.get("bridges", {})
        return self._device(
            parent or self.sysfs / "devices/pci0000:00",
            address,
            (made_up.get("vendor", "0x1000"), "0xc030", "0x0604"),
            made_up.get("link", link),
            trained,
        )

    def switch(self, parent=None, uplink="5x16"):
        return self.bridge(self.bridge(parent, uplink), uplink)

    def _slot(self, switch, link):
        flat = self.description.get("flat")
        return self.sysfs / "devices/pci0000:00" if flat else self.bridge(switch, link)

    def gpu(self, switch, bus, generation="hopper", link="5x16", slot=None, nvlinks=18, **facts):
        index, address, bridged = len(self.gpus), _address(bus), facts.pop("bridged", False)
        identity = ("0x10de", "0x2330", "0x0302")
        device = self._device(self._slot(switch, slot or link), address, identity, link, slot)
        (device / "driver").symlink_to("../../../bus/pci/drivers/nvidia")
        self.gpus.append(device)
        whole, each_link = NVLINK_FIELDS[generation]
        fields = {94: 0, 230: 0} | dict.fromkeys(whole if nvlinks else (), 0)
        gpu = FakeGpu(
            *(uuid(index), f"0000{address.upper()}", index),
            serial=f"165432100000{index}",
            pcie_generation=int(link[0]),
            trained_generation=int((slot or link)[0]),
            nvlinks=(index ^ 1 if bridged else "switch",) * nvlinks,
            fabric_state=3 if nvlinks and not bridged and generation != "ampere" else 0,
            fields=fields | {(field, n): 0 for field in each_link for n in range(nvlinks)},
            **facts,
        )
        self.nvml.gpus.append(gpu)
        if not bridged or index % 2:
            self.nvml.fail()

    def card(self, switch, bus, *names, id="15b3:1021", layer="InfiniBand", gigabits=400, **more):
        """One PCI function for each name. `gigabits` may be a list, with 0 for no cable."""
        link, first = more.get("link", "5x16"), _address(bus)
        slot, (vendor, model) = self._slot(switch, more.get("slot", link)), id.split(":")
        identity = (f"0x{vendor}", f"0x{model}", "0x0207" if layer == "InfiniBand" else "0x0200")
        number = int(first.split(":")[1], 16)

        def function(index):
            address = f"{first[:-1]}{index}"
            return self._device(slot, address, identity, link, more.get("slot"))

        rates = gigabits if isinstance(gigabits, list) else [gigabits] * len(names)
        for index, (name, rate) in enumerate(zip(names, rates, strict=True)):
            device, guid = function(index), f"9c63:c003:00{number:02x}:000{index}"
            self._rdma_device(name, device, layer, rate, node_guid=guid, board=more.get("board"))
            if layer == "Ethernet":
                interface = self.interface(device, f"en{name}")
            if more.get("bonded"):
                second = self.interface(function(1), f"en{name}_1")
                bond = self.sysfs / f"devices/virtual/net/bond{number}"
                write(bond / "bonding", {"slaves": f"{interface.name} {second.name}"})
                (interface / "master").symlink_to(bond)
            for each in range(more.get("virtual_functions", 0)):
                (virtual := function(2 + 2 * each + index)).joinpath("physfn").symlink_to(device)
                self._rdma_device(f"{name}v{each}", virtual, layer, 0)
        if not names:
            function(0)

    def _rdma_device(self, name, device, layer, gigabits, node_guid="", board=None):
        files = {"node_guid": node_guid} | ({"board_id": board} if board else {})
        (write(self.sysfs / f"class/infiniband/{name}", files) / "device").symlink_to(device)
        write(self.port(name), {"link_layer": layer})
        self.set_port(name, gigabits)
        for folder, files in COUNTERS[layer].items():
            write(self.port(name) / folder, dict.fromkeys(files.split(), 0))

    def interface(self, device, name):
        files = {"address": "9c:63:c0:00:00:01", "operstate": "up", "carrier_changes": 2}
        path = write(device / "net" / name, files | {"flags": "0x1003"})
        (path / "device").symlink_to(device)
        (write(self.sysfs / "class/net", {}) / name).symlink_to(path)
        return path

    def port(self, name):
        return self.sysfs / f"class/infiniband/{name}/ports/1"

    def device(self, name):
        return (self.sysfs / f"class/infiniband/{name}/device").resolve()

    def set_port(self, name, gigabits=400):
        """A rate of 0 takes it down."""
        up = {"rate": f"{gigabits} Gb/sec (4X)", "phys_state": "5: LinkUp", "state": "4: ACTIVE"}
        write(self.port(name), up if gigabits else DOWN)

    def add_errors(self, name, counter, more):
        file = self.port(name) / counter
        write(file.parent, {file.name: int(file.read_text()) + more})

    def set_answering(self, device, answers):
        (device / ".config").write_bytes(b"\0" * 64 if answers else b"\xff" * 64)
        (device / ".config").replace(device / "config")

    def remove(self, device):
        (self.sysfs / "bus/pci/devices" / device.name).unlink()
        shutil.rmtree(device)

    def drop_rdma_device(self, name):
        shutil.rmtree(self.sysfs / f"class/infiniband/{name}")

    def drop_from_nvml(self, index):
        self.nvml.set(index, listed=False)

    def _device(self, parent, address, identity, link, trained=None):
        vendor, model, kind = identity
        files = {"vendor": vendor, "device": model, "class": f"{kind}00"}
        files |= link_files(link, "max") | link_files(trained or link, "current")
        path = write(parent / address, files)
        (self.sysfs / "bus/pci/devices" / address).symlink_to(path)
        return path


def _address(bus):
    """Takes a bus number, or its text as in "1b", "0008:01" or "10:1c.0"."""
    bus = bus if isinstance(bus, str) else f"{bus:02x}"
    if "." in bus:
        return f"0000:{bus}"
    return f"{bus}:00.0" if ":" in bus else f"0000:{bus}:00.0"
