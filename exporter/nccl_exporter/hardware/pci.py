"""The NVIDIA GPUs that the kernel knows, which NVML may not all list. The driver is not opened."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nccl_exporter.hardware.sysfs import PCI_DEVICES, find, read


def directory(sysfs: str, bus_id: str) -> Path:
    """A GPU's directory. NVML writes its bus ID in upper case, with a domain of eight digits."""
    domain, _, rest = bus_id.lower().partition(":")
    return Path(sysfs, PCI_DEVICES, f"{domain.lstrip('0').zfill(4)}:{rest}")


def gpus(sysfs: str, without: Iterable[str] = ()) -> list[Path]:
    """The directories of the GPUs in bus order, less these bus IDs and those passed to a VM."""
    known = {directory(sysfs, bus_id) for bus_id in without}
    return [
        device
        for device in find(Path(sysfs, PCI_DEVICES), "*")
        if read(device / "vendor") == "0x10de" and read(device / "class").startswith("0x03")
        if driver(device) in ("nvidia", "") and device not in known
    ]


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
