"""PCI devices and their links, as the kernel knows them. No driver is opened here."""

import os
import re
from contextlib import suppress
from itertools import takewhile, zip_longest
from pathlib import Path

from nccl_exporter.hardware.sysfs import PCI_DEVICES, find, number, read
from nccl_exporter.model.checks import PcieLink

ADDRESS = re.compile(r"\w{4,}:\w\w:\w\w\.\d")
#: A device without a link gives 0, 63 or 255. No x32 link was ever built, but QEMU claims them.
_WIDTHS = (1, 2, 4, 8, 12, 16)
#: X86_FEATURE_HYPERVISOR, as the CPU's modalias lists it.
_HYPERVISOR_FLAG = ",009F"
_VIRTUAL_PRODUCT = re.compile("QEMU|KVM|VMware|Xen|Virtual Machine|Google Compute Engine")
#: Red Hat, Amazon, VMware, Google and Microsoft, whose bridges exist only in software.
_HYPERVISOR_VENDORS = ("0x1b36", "0x1d0f", "0x15ad", "0x1ae0", "0x1414")


def address(bus_id: str) -> str:
    """The kernel's form of a bus ID. NVML's is in upper case, with a domain of eight digits."""
    domain, _, rest = bus_id.lower().partition(":")
    return f"{domain.lstrip('0').zfill(4)}:{rest}"


def slot(function: str) -> str:
    """An address less its function's number, which all functions of one card share."""
    return function.rpartition(".")[0]


def directory(sysfs: str, bus_id: str) -> Path:
    return Path(sysfs, PCI_DEVICES, address(bus_id))


def gpus(sysfs: str) -> list[Path]:
    """The directories of all NVIDIA GPUs in bus order, whichever driver has them."""
    return [device for device in of_class(sysfs, "0x03") if read(device / "vendor") == "0x10de"]


def of_class(sysfs: str, prefix: str) -> list[Path]:
    """The devices whose class begins so. Virtual functions come and go, and are left out."""
    devices = find(Path(sysfs, PCI_DEVICES), "*")
    return [d for d in devices if read(d / "class").startswith(prefix) and not is_virtual(d)]


def is_virtual(device: Path) -> bool:
    return os.path.lexists(device / "physfn")


def driver(device: Path) -> str:
    with suppress(OSError):
        return (device / "driver").readlink().name
    return ""


def is_passed_through(device: Path) -> bool:
    """Whether the device is set aside for a virtual machine."""
    return bool(re.search("vfio|pci-stub|pciback", driver(device)))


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


def in_virtual_machine(sysfs: str) -> bool:
    maker = " ".join(read(Path(sysfs, "class/dmi/id", n)) for n in ("sys_vendor", "product_name"))
    flags = read(Path(sysfs, "devices/system/cpu/modalias"))
    return _HYPERVISOR_FLAG in flags or bool(_VIRTUAL_PRODUCT.search(maker))


def bridges(device: Path) -> list[Path]:
    """The bridges above a device, nearest first."""
    return _with_bridges(device)[1:]


def _with_bridges(device: Path) -> list[Path]:
    real = Path(os.path.realpath(device))
    return [real, *takewhile(lambda path: ADDRESS.fullmatch(path.name), real.parents)]


def read_path(device: Path, virtual: bool) -> list[PcieLink]:
    """The links from a device up to the root. It ends early at one whose upper end is not known.

    `virtual` says that this is a virtual machine, whose bridges tell nothing of the real ones.
    """
    # A switch is two bridges, one on each of its links.
    ends, path = _with_bridges(device), []
    for lower, upper in zip_longest(ends[::2], ends[1::2]):
        path.append(_read_link(lower, None if virtual else upper))
        if not path[-1].slot_known:
            break
    return path


def _read_link(lower: Path, upper: Path | None) -> PcieLink:
    own = PcieLink(*_link(lower, "current"), *_link(lower, "max"), False, slot(lower.name))
    if not upper or read(upper / "vendor") in _HYPERVISOR_VENDORS:
        return own
    width, speed = _link(upper, "max")
    # A bridge that claims less than the link has trained at is made up too.
    if not width or width < own.width or speed < own.speed:
        return own
    return own._replace(
        max_width=min(own.max_width, width), max_speed=min(own.max_speed, speed), slot_known=True
    )


def _link(device: Path, which: str) -> tuple[int, float]:
    width = number(read(device / f"{which}_link_width"))
    return int(width) if width in _WIDTHS else 0, number(read(device / f"{which}_link_speed"))
