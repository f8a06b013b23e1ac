"""PCI devices as the kernel knows them. NVML may not list every GPU, and is not opened here."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nccl_exporter.hardware.sysfs import PCI_DEVICES, find, number, read
from nccl_exporter.model.checks import PcieLink

#: A device without a link, such as a virtual function, gives 0, 63 or 255.
_WIDTHS = (1, 2, 4, 8, 12, 16, 32)


def address(bus_id: str) -> str:
    """The kernel's form of a bus ID. NVML's is in upper case, with a domain of eight digits."""
    domain, _, rest = bus_id.lower().partition(":")
    return f"{domain.lstrip('0').zfill(4)}:{rest}"


def directory(sysfs: str, bus_id: str) -> Path:
    return Path(sysfs, PCI_DEVICES, address(bus_id))


def gpus(sysfs: str, without: Iterable[str] = ()) -> list[Path]:
    """The directories of the GPUs in bus order, less these bus IDs and those passed to a VM."""
    known = {directory(sysfs, bus_id) for bus_id in without}
    return [
        device
        for device in find(Path(sysfs, PCI_DEVICES), "*")
        if _is_gpu(device) and driver(device) in ("nvidia", "") and device not in known
    ]


def gpu_addresses(sysfs: str) -> list[str]:
    """The addresses of all GPUs in bus order, whichever driver has them."""
    return [device.name for device in find(Path(sysfs, PCI_DEVICES), "*") if _is_gpu(device)]


def _is_gpu(device: Path) -> bool:
    return read(device / "vendor") == "0x10de" and read(device / "class").startswith("0x03")


def driver(device: Path) -> str:
    with suppress(OSError):
        return (device / "driver").readlink().name
    return ""


def has_fallen_off(device: Path) -> bool:
    """Whether the device gives no answer, in which case its `config` reads as all ones."""
    with suppress(OSError), (device / "config").open("rb", buffering=0) as config:
        # A virtual function has all ones for its IDs, but not for its class.
        return config.read(12) == b"\xff" * 12
    return False


def is_on_bus(sysfs: str, bus_id: str) -> bool | None:
    """Whether the device is listed and answers. None if sysfs has no PCI bus at all."""
    device = directory(sysfs, bus_id)
    if os.path.isdir(device):
        return not has_fallen_off(device)
    return False if os.path.isdir(device.parent) else None


def read_link(device: Path) -> PcieLink:
    """The device's link to the bridge above it."""
    width, speed = _link(device, "current")
    max_width, max_speed = _link(device, "max")
    slot_width, slot_speed = _link(device / "..", "max")
    # A bridge that claims less than the link has trained at is a VM's invention.
    if not slot_width or slot_width < width or slot_speed < speed:
        return PcieLink(width, speed, max_width, max_speed, slot_known=False)
    return PcieLink(width, speed, min(max_width, slot_width), min(max_speed, slot_speed))


def _link(device: Path, which: str) -> tuple[int, float]:
    width = number(read(device / f"{which}_link_width"))
    return int(width) if width in _WIDTHS else 0, number(read(device / f"{which}_link_speed"))
