"""What sysfs says about the node's network ports."""

from pathlib import Path

from nccl_exporter.hardware.sysfs import INTERFACES, RDMA_DEVICES, find, read
from nccl_exporter.model.hardware import Port

#: The link layers that NCCL drives itself. EFA's is "Unknown", and needs a plugin.
NATIVE_LAYERS = {"InfiniBand", "Ethernet"}


def port_directories(sysfs: str) -> dict[str, Path]:
    """The directory of each RDMA port, by its name."""
    ports = find(Path(sysfs, RDMA_DEVICES), "*/ports/*")
    return {f"{port.parents[1].name}:{port.name}": port for port in ports}


def physical_interfaces(sysfs: str) -> list[Path]:
    return find(Path(sysfs, INTERFACES), "*/device")


def read_ports(sysfs: str) -> tuple[Port, ...]:
    """The RDMA ports, less those whose state is unreadable and those moved to a tenant."""
    return tuple(
        Port(name, state.endswith("ACTIVE"), read(port / "rate"))
        for name, port in port_directories(sysfs).items()
        if (state := read(port / "state"))
        if state.endswith("ACTIVE") or not _was_moved(sysfs, port)
    )


def _was_moved(sysfs: str, port: Path) -> bool:
    """Whether a RoCE port's interface is in another network namespace, so that it reads as down."""
    interfaces = port.parents[1] / "device/net"
    hidden = read(port / "link_layer") == "Ethernet" and not find(interfaces, "*")
    # A pod that has a network of its own sees no NIC's interface, moved or not.
    return hidden and bool(physical_interfaces(sysfs))


def nic_model(sysfs: str, nic: str) -> str:
    """What an RDMA port or a network interface is built as, such as "15b3:1021/MT_0000000838".

    The negotiated rate is no part of it: a port that trained low must stay among its equals.
    """
    for folder in (Path(sysfs, RDMA_DEVICES, nic.partition(":")[0]), Path(sysfs, INTERFACES, nic)):
        ids = [read(folder / "device" / key).removeprefix("0x") for key in ("vendor", "device")]
        if all(ids):
            return "/".join(filter(None, [":".join(ids), read(folder / "board_id")]))
    return ""
