"""Reading the kernel's one-value files, any of which may be absent or refuse to answer."""

from pathlib import Path


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except (OSError, ValueError):
        return ""
