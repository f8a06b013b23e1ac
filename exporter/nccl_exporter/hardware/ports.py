"""What sysfs says about the node's network ports."""

import glob
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from nccl_exporter.hardware import pci
from nccl_exporter.hardware.sysfs import INTERFACES, RDMA_DEVICES, find, number, read
from nccl_exporter.model.checks import Nic
from nccl_exporter.model.hardware import Port

#: The link layers that NCCL drives itself. EFA's is "Unknown", and needs a plugin.
NATIVE_LAYERS = {"InfiniBand", "Ethernet"}
EFA = "EFA"
#: The one counter that is a RoCE port's interface's, and not its own.
CARRIER_CHANGES = "carrier_changes"
DEVICE_FILES = "/dev/infiniband/uverbs*"
_IFF_UP = 0x1


class PortStatus(NamedTuple):
    #: Such as "ACTIVE", "INIT" or "DOWN".
    state: str = ""
    #: Such as "LinkUp", "Polling" or "Disabled".
    physical: str = ""
    #: 0 unless it is active, since the rate of a port that is down is arbitrary.
    gigabits: float = 0.0
    #: The members of its bond that have no link.
    bonded_down: tuple[str, ...] = ()
    #: It is a RoCE port that reads as down, and its interface is not in this network namespace.
    hidden: bool = False
    #: It is hidden although this is the host's namespace, so a tenant has it.
    moved: bool = False
    #: It is a RoCE port whose interface was taken down on purpose.
    turned_off: bool = False
    #: It is a virtual function, which may be removed at any time.
    virtual: bool = False
    #: Why it has no RDMA device: "nic_off_bus" or "nic_not_in_driver".
    missing: Literal["", "nic_off_bus", "nic_not_in_driver"] = ""

    @property
    def active(self) -> bool:
        return self.state == "ACTIVE"

    @property
    def has_link(self) -> bool:
        return self.active or self.waits_for_manager

    @property
    def waits_for_manager(self) -> bool:
        return self.state in ("INIT", "ARMED")


def directory(sysfs: str, name: str) -> Path:
    device, _, port = name.rpartition(":")
    return Path(sysfs, RDMA_DEVICES, device, "ports", port)


def port_directories(sysfs: str) -> dict[str, Path]:
    """The directory of each RDMA port, by its name."""
    ports = find(Path(sysfs, RDMA_DEVICES), "*/ports/*")
    return {f"{port.parents[1].name}:{port.name}": port for port in ports}


def can_open_devices() -> bool:
    return any(os.access(file, os.R_OK | os.W_OK) for file in glob.glob(DEVICE_FILES))


def has_device(address: str, listed: Iterable[Nic]) -> bool:
    """Whether a PCI function has one of these ports. A bond has all functions of its card."""
    return any(
        nic.pci_address == address
        or ("bond" in nic.name and pci.slot(nic.pci_address) == pci.slot(address))
        for nic in listed
    )


def physical_interfaces(sysfs: str) -> list[Path]:
    return find(Path(sysfs, INTERFACES), "*/device")


def read_ports(sysfs: str) -> tuple[Port, ...]:
    """The RDMA ports, less those whose state is unreadable and those moved to a tenant."""
    return tuple(
        Port(name, status.active, read(port / "rate"))
        for name, port in port_directories(sysfs).items()
        if (status := read_status(sysfs, name)) and not status.moved
    )


def describe(sysfs: str, name: str, port: Path) -> Nic:
    """What identifies a port, and does not change with a fault."""
    card, layer = port.parents[1], read(port / "link_layer")
    address = os.path.basename(os.path.realpath(card / "device"))
    interfaces = _interfaces(port) if layer == "Ethernet" else []
    mac, guid = read(interfaces[0] / "address") if interfaces else "", read(card / "node_guid")
    return Nic(
        name,
        pci_address=address if pci.ADDRESS.fullmatch(address) else "",
        link_layer=EFA if layer == "Unknown" else layer,
        address=f"MAC {mac}" if mac else f"GUID {guid}" if guid.strip("0:") else "",
        model=nic_model(sysfs, name),
        firmware=read(card / "fw_ver"),
        card_guid=read(card / "sys_image_guid").strip("0:"),
    )


def read_status(sysfs: str, name: str) -> PortStatus | None:
    """Returns None if the port's state cannot be read."""
    port = directory(sysfs, name)
    if not (state := re.fullmatch(r"\d: (DOWN|INIT|ARMED|ACTIVE\w*)", read(port / "state"))):
        return None
    status = PortStatus(state[1], virtual=pci.is_virtual(port.parents[1] / "device"))
    if status.active:
        down = _bonded_down(sysfs, port) if "bond" in name else ()
        return status._replace(gigabits=number(read(port / "rate")), bonded_down=down)
    on_ethernet, interfaces = read(port / "link_layer") == "Ethernet", _interfaces(port)
    hidden = on_ethernet and not interfaces
    return status._replace(
        physical=read(port / "phys_state").partition(": ")[2],
        hidden=hidden,
        # A pod that has a network of its own sees no NIC's interface, moved or not.
        moved=hidden and bool(physical_interfaces(sysfs)),
        turned_off=on_ethernet and not hidden and all(map(_is_turned_off, interfaces)),
    )


def missing_status(sysfs: str, address: str, lent: bool) -> PortStatus | None:
    """The status of a port that has no RDMA device here. None if that may be by intent.

    With `lent`, a tenant may have the device in a network namespace of its own.
    """
    device, on_bus = pci.directory(sysfs, address), pci.is_on_bus(sysfs, address)
    if not on_bus:
        return None if on_bus is None else PortStatus(missing="nic_off_bus")
    # A device in another namespace leaves these behind. One that the driver has dropped does not.
    elsewhere = find(device / "infiniband_verbs", "*") or (lent and find(device, "infiniband"))
    if elsewhere or pci.is_passed_through(device):
        return None
    return PortStatus(missing="nic_not_in_driver")


def read_counters(sysfs: str, name: str, layer: str, files: Collection[str]) -> dict[str, int]:
    """Those of the port's counters that exist and hold a number."""
    port = directory(sysfs, name)
    texts = {file: read(port / file) for file in files if file != CARRIER_CHANGES}
    if CARRIER_CHANGES in files and layer == "Ethernet":
        interfaces = _bond_members(sysfs, port) if "bond" in name else _interfaces(port)
        changes = [number(read(interface / CARRIER_CHANGES)) for interface in interfaces]
        # An interface that is up has had a change, so 0 is a failed read.
        texts[CARRIER_CHANGES] = f"{sum(changes):.0f}" if changes and all(changes) else ""
    return {file: int(text) for file, text in texts.items() if re.fullmatch(r"[0-9]{1,20}", text)}


def _interfaces(port: Path) -> list[Path]:
    """The card's own interfaces, without those that stand for its virtual functions."""
    interfaces = find(port.parents[1] / "device/net", "*")
    return [each for each in interfaces if not re.search("[vs]f", read(each / "phys_port_name"))]


def _bond_members(sysfs: str, port: Path) -> list[Path]:
    """A bonded card is one RDMA device, which stays active while any member has a link."""
    lists = (read(interface / "master/bonding/slaves") for interface in _interfaces(port))
    return [Path(sysfs, INTERFACES, name) for name in next(lists, "").split()]


def _bonded_down(sysfs: str, port: Path) -> tuple[str, ...]:
    members = _bond_members(sysfs, port)
    down = (each for each in members if read(each / "operstate") == "down")
    return tuple(each.name for each in down if not _is_turned_off(each))


def _is_turned_off(interface: Path) -> bool:
    flags = re.fullmatch("0x[0-9a-f]+", read(interface / "flags"))
    return flags is not None and not int(flags[0], 16) & _IFF_UP


def nic_model(sysfs: str, nic: str) -> str:
    """What an RDMA port or a network interface is built as, such as "15b3:1021/MT_0000000838".

    The negotiated rate is no part of it: a port that trained low must stay among its equals.
    """
    for folder in (Path(sysfs, RDMA_DEVICES, nic.partition(":")[0]), Path(sysfs, INTERFACES, nic)):
        ids = [read(folder / "device" / key).removeprefix("0x") for key in ("vendor", "device")]
        if all(ids):
            return "/".join(filter(None, [":".join(ids), read(folder / "board_id")]))
    return ""
