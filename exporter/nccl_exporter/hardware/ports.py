"""What sysfs says about the node's network ports."""

from pathlib import Path

from nccl_exporter.hardware.sysfs import read
from nccl_exporter.model.hardware import Port


def read_ports(sysfs: str) -> tuple[Port, ...]:
    """The RDMA ports. One whose state cannot be read is left out, as that is not "down"."""
    try:
        directories = sorted(Path(sysfs, "class/infiniband").glob("*/ports/*"))
    except OSError:
        return ()
    return tuple(
        Port(f"{port.parents[1].name}:{port.name}", state.endswith("ACTIVE"), read(port / "rate"))
        for port in directories
        if (state := read(port / "state"))
    )


def nic_model(sysfs: str, nic: str) -> str:
    """What an RDMA port or a network interface is built as, such as "15b3:1021/MT_0000000838".

    The negotiated rate is no part of it: a port that trained low must stay among its equals.
    """
    for directory in (
        Path(sysfs, "class/infiniband", nic.partition(":")[0]),
        Path(sysfs, "class/net", nic),
    ):
        ids = [read(directory / "device" / key).removeprefix("0x") for key in ("vendor", "device")]
        if all(ids):
            return "/".join(filter(None, [":".join(ids), read(directory / "board_id")]))
    return ""
