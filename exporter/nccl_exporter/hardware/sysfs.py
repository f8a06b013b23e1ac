"""Paths in sysfs, and its one-value files, any of which may be absent or refuse to answer."""

from pathlib import Path

PCI_DEVICES, RDMA_DEVICES, INTERFACES = "bus/pci/devices", "class/infiniband", "class/net"


def read(path: Path) -> str:
    """A file's text, or "" if it cannot be read."""
    try:
        return path.read_text(errors="replace").strip()
    except (OSError, ValueError):
        return ""


def find(directory: Path, pattern: str) -> list[Path]:
    """The matching paths in order, or none if the directory cannot be read."""
    try:
        return sorted(directory.glob(pattern))
    except (OSError, ValueError):
        return []
