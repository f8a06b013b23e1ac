"""Paths in sysfs, and its one-value files, any of which may be absent or refuse to answer."""

import re
from pathlib import Path

PCI_DEVICES, RDMA_DEVICES, INTERFACES = "bus/pci/devices", "class/infiniband", "class/net"


def read(path: Path) -> str:
    """A file's text, or "" if it cannot be read."""
    try:
        # Unbuffered, since the checks read a few hundred files at each pass.
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace").strip()
    except (OSError, ValueError):
        return ""


def number(text: str) -> float:
    """The number that a text such as "16.0 GT/s PCIe" begins with, or 0."""
    return float(found[0]) if (found := re.match(r"\d+(\.\d+)?", text)) else 0.0


def find(directory: Path, pattern: str) -> list[Path]:
    """The matching paths in order, or none if the directory cannot be read."""
    try:
        return sorted(directory.glob(pattern))
    except (OSError, ValueError):
        return []
