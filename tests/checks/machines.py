"""Made-up machines: a sysfs tree and a fake NVML, shaped like real ones.

Device names and the NICs' bus numbers follow public listings: NVIDIA's DGX H100 user guide (network
modules), the interface names of a DGX A100 in Mooncake's SSD offload benchmark and in users' set-up
scripts, node_exporter's output on an AWS p5, and aws/sagemaker-hyperpod-cli pull request 282 for
the p6. The bonded node has the kernel's layout for mlx5 link aggregation. Bridges, identifiers and
the other addresses are invented.
"""

import shutil
from itertools import count

from tests.standin.sysfs import write
from tests.support.nvml import FakeNvml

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


class Machine:
    def __init__(self, directory, generation=5):
        self.sysfs, self.nvml = directory / "sys", FakeNvml(directory, gpus=8)
        self.generation, self.gpus, self._bridges = generation, [], count(1)
        write(self.sysfs / "bus/pci/devices", {})

    def bridge(self, parent=None):
        address = f"0001:{next(self._bridges):02x}:00.0"
        return self._device(
            parent or self.sysfs / "devices/pci0000:00", address, "0x1000", "0x0604"
        )

    def switch(self):
        return self.bridge(self.bridge())

    def gpu(self, switch, bus, nvlinks=18):
        index = len(self.gpus)
        self.gpus.append(
            self._device(self.bridge(switch), f"0000:{bus:02x}:00.0", "0x10de", "0x0302")
        )
        self.nvml.set(
            index,
            bus_id=f"00000000:{bus:02X}:00.0",
            serial=f"165432100000{index}",
            pcie_generation=self.generation,
            trained_generation=self.generation,
            nvlinks=("switch",) * nvlinks,
            fabric_state=3 if self.generation > 4 else 0,
            fields={94: 0, 52: 0, 59: 0},
        )

    def card(self, switch, bus, *names, model="0x1021", layer="InfiniBand", gigabits=400):
        """One PCI function for each name."""
        slot = self.bridge(switch)
        for function, name in enumerate(names):
            device = self._device(slot, f"0000:{bus:02x}:00.{function}", "0x15b3", "0x0207")
            write(device, {"device": model})
            guid = f"9c63:c003:00{bus:02x}:000{function}"
            write(self.sysfs / f"class/infiniband/{name}", {"node_guid": guid})
            (self.sysfs / f"class/infiniband/{name}/device").symlink_to(device)
            write(self.port(name), {"link_layer": layer})
            self.set_port(name, gigabits)
            for folder, files in COUNTERS[layer].items():
                write(self.port(name) / folder, dict.fromkeys(files.split(), 0))
            if layer == "Ethernet":
                self.interface(device, f"enp{bus}s0f{function}")

    def interface(self, device, name):
        files = {"address": "9c:63:c0:00:00:01", "operstate": "up", "carrier_changes": 2}
        path = write(device / "net" / name, files)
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

    def _device(self, parent, address, vendor, kind):
        speed = f"{2.0**self.generation} GT/s PCIe"
        files = {"vendor": vendor, "class": f"{kind}00"}
        for which in ("current", "max"):
            files |= {f"{which}_link_width": 16, f"{which}_link_speed": speed}
        path = write(parent / address, files)
        (self.sysfs / "bus/pci/devices" / address).symlink_to(path)
        return path


def dgx_a100(directory):
    """Two GPUs and two NICs on each switch, and a storage card of two ports beside two of them."""
    machine = Machine(directory, generation=4)
    nics = ((0x0C, 0x12), (0x4B, 0x54), (0x8D, 0x94), (0xBA, 0xCC))
    for number, buses in enumerate(nics):
        switch = machine.switch()
        for place, bus in enumerate(buses):
            machine.gpu(switch, bus - 2, nvlinks=12)
            name = f"mlx5_{(0, 2, 6, 8)[number] + place}"
            machine.card(switch, bus, name, model="0x101b", gigabits=200)
        if number % 2:
            names = ("mlx5_4", "mlx5_5") if number == 1 else ("mlx5_10", "mlx5_11")
            machine.card(switch, 0x21 + 0x40 * number, *names, model="0x101d", layer="Ethernet")
            machine.set_port(names[1], 0)
    return machine


def dgx_h100(directory):
    """A NIC beside each GPU, and two storage cards on the CPUs, with one cable each."""
    machine = Machine(directory)
    nics = {0: 24, 3: 64, 4: 79, 5: 94, 6: 154, 9: 192, 10: 206, 11: 220}
    for number, bus in nics.items():
        machine.card(switch := machine.switch(), bus, f"mlx5_{number}")
        machine.gpu(switch, bus + 3)
    for bus, names in ((41, ("mlx5_1", "mlx5_2")), (170, ("mlx5_7", "mlx5_8"))):
        machine.card(None, bus, *names, layer="Ethernet", gigabits=100)
        machine.set_port(names[0], 0)
    return machine


def aws_p5(directory, efas=4, gigabits=100):
    """Four EFA devices on each GPU's switch."""
    machine = Machine(directory)
    for first in range(79, 79 + 8 * 17, 17):
        machine.gpu(switch := machine.switch(), first + 4)
        for bus in range(first, first + efas):
            efa = {"model": "0xefa1", "layer": "Unknown", "gigabits": gigabits}
            machine.card(switch, bus, f"rdmap{bus}s0", **efa)
    return machine


def aws_p6(directory):
    """Eight EFA devices, and two InfiniBand ports that only manage the NVLink switches."""
    machine = aws_p5(directory, efas=1, gigabits=400)
    for bus in (115, 116):
        machine.card(machine.gpus[2].parents[1], bus, f"ibp{bus}s0f0", gigabits=100)
        write(machine.device(f"ibp{bus}s0f0"), {"vpd": "VA SMDL=SW_MNG"})
    return machine


def bonded_roce(directory):
    """Each card's two ports are bonded, and show as one RDMA device on the first function."""
    machine = Machine(directory)
    for index in range(8):
        bus, name = 0x18 + 0x12 * index, f"mlx5_bond_{index}"
        machine.gpu(switch := machine.switch(), bus + 1)
        machine.card(switch, bus, name, layer="Ethernet", gigabits=200)
        first = machine.device(name) / f"net/enp{bus}s0f0"
        second = machine.interface(machine.device(name).with_suffix(".1"), f"enp{bus}s0f1")
        bond = machine.sysfs / f"devices/virtual/net/bond{index}"
        write(bond / "bonding", {"slaves": f"{first.name} {second.name}"})
        (first / "master").symlink_to(bond)
    return machine
