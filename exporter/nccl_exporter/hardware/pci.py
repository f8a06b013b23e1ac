"""The NVIDIA GPUs that the kernel knows, which NVML may not all list. The driver is not opened."""

from collections.abc import Iterable
from pathlib import Path

from nccl_exporter.hardware.sysfs import read


def gpus(sysfs: str) -> list[Path]:
    """The directory of each, in bus order. A GPU that was passed to a VM is left out."""
    try:
        devices = sorted(Path(sysfs, "bus/pci/devices").iterdir())
    except (OSError, ValueError):
        return []
    return [
        device
        for device in devices
        if read(device / "vendor") == "0x10de"
        and read(device / "class").startswith("0x03")
        and driver(device) in ("nvidia", "")
    ]


def driver(device: Path) -> str:
    try:
        return (device / "driver").readlink().name
    except OSError:
        return ""


def unlisted(devices: Iterable[Path], bus_ids: Iterable[str]) -> list[Path]:
    """NVML writes a bus ID in upper case, and pads its domain to eight digits and not four."""
    listed = {bus_id.lower().lstrip("0") for bus_id in bus_ids}
    return [device for device in devices if device.name.lstrip("0") not in listed]


def has_fallen_off(device: Path) -> bool:
    """`vendor` is remembered, but `config` asks the device, and no answer reads as all ones."""
    try:
        with (device / "config").open("rb", buffering=0) as config:
            # A virtual function has all ones for its IDs, but not for its class.
            return config.read(12) == b"\xff" * 12
    except OSError:
        return False
