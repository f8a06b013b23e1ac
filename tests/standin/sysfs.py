"""Writes the tree that a node has in place of /sys."""

import os

#: PCI class, vendor and device.
BRIDGE = ("0x060400", "0x10b5", "0x8747")
A100 = ("0x030200", "0x10de", "0x20b0")
CONNECTX_6 = ("0x020700", "0x15b3", "0x101b")
PEERMEM = "module/nvidia_peermem"
#: InfiniBand's name for each rate of a four-lane port, in Gb/s.
GENERATIONS = {40: "QDR", 56: "FDR", 100: "EDR", 200: "HDR", 400: "NDR"}


def gpu_bus(gpu):
    """The same as `pciBus` in src/node.h."""
    return 0x10 + 0x10 * gpu


def write(directory, files):
    """Replaces each file in one step, so that a reader never sees half of it."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        draft = directory / f".{name}"
        draft.write_text(f"{value}\n")
        draft.replace(directory / name)
    return directory


def write_tree(root, shape, gpus):
    write(root / "devices/system/node/node0", {"cpumap": _cpu_mask()})
    write(root / "devices/system/cpu", dict.fromkeys(("online", "possible", "present"), _cpus()))
    write_peermem(root)
    bridge = (BRIDGE[0], shape.bridge_vendor, BRIDGE[2])
    for gpu in range(gpus):
        bus, place = gpu_bus(gpu), gpu % shape.gpus_per_switch
        if place == 0:
            host = root / f"devices/pci0000:{bus - 3:02x}"
            port = _add_device(root, host, bus - 3, 0, bridge, shape.uplink)
            switch, inner_bus = _add_device(root, port, bus - 2, 0, bridge, shape.uplink), bus - 1
        for number, identity in enumerate([A100, *[CONNECTX_6] * shape.nics_per_gpu]):
            slot = place * (1 + shape.nics_per_gpu) + number
            port = _add_device(root, switch, inner_bus, slot, bridge, shape.link)
            device = _add_device(root, port, bus + number, 0, identity, shape.link)
            if number:
                index = gpu * shape.nics_per_gpu + number - 1
                nic = write(root / f"class/infiniband/mlx5_{index}", {"board_id": "MT_0000000223"})
                _link(nic / "device", device)
                write_port(root, index, gbit=shape.gbit)


def write_peermem(root):
    write(root / PEERMEM, {"version": "580.65.06"})


def write_port(root, nic, up=True, gbit=200):
    files = {
        "state": "4: ACTIVE" if up else "1: DOWN",
        "phys_state": "5: LinkUp" if up else "2: Polling",
        "rate": f"{gbit} Gb/sec (4X {GENERATIONS[gbit]})",
        "link_layer": "InfiniBand",
    }
    write(root / f"class/infiniband/mlx5_{nic}/ports/1", files)


def _add_device(root, parent, bus, slot, identity, link):
    (kind, vendor, model), (speed, width) = identity, link
    files = {
        "class": kind,
        "vendor": vendor,
        "device": model,
        "subsystem_vendor": vendor,
        "subsystem_device": model,
        "numa_node": 0,
        "local_cpulist": _cpus(),
        "max_link_speed": f"{speed:.1f} GT/s PCIe",
        "current_link_speed": f"{speed:.1f} GT/s PCIe",
        "max_link_width": width,
        "current_link_width": width,
    }
    path = write(parent / f"0000:{bus:02x}:{slot:02x}.0", files)
    _link(root / f"class/pci_bus/0000:{bus:02x}", write(parent / f"pci_bus/0000:{bus:02x}", {}))
    _link(root / "bus/pci/devices" / path.name, path)
    _link(path / "subsystem", root / "bus/pci")
    return path


def _link(name, target):
    name.parent.mkdir(parents=True, exist_ok=True)
    if not name.is_symlink():
        name.symlink_to(os.path.relpath(target, name.parent))


def _cpus():
    return f"0-{os.cpu_count() - 1}"


def _cpu_mask():
    """All CPUs, in the kernel's groups of 32 bits."""
    whole, rest = divmod(os.cpu_count(), 32)
    return ",".join([f"{(1 << rest) - 1:x}"] * bool(rest) + ["ffffffff"] * whole)
