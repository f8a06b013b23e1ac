"""How much host memory this process may still take."""

import contextlib
from pathlib import Path

import psutil

from nccl_exporter.errors import UserError

#: Where each cgroup version is mounted, its limit, its usage, and the page cache in its stat file.
_UNIFIED = ("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file")
_LEGACY = (
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    "total_inactive_file",
)


def free_host_memory(root: Path = Path("/")) -> int:
    """Returns the available bytes, within the cgroup limit of a container or a Slurm job."""
    room = [psutil.virtual_memory().available]
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                mount, *files = _LEGACY if controllers else _UNIFIED
                group = Path(name.lstrip("/"))
                for level in (group, *group.parents):
                    room += _room_in(root / mount / level, *files)
    return max(0, min(room))


def require_host_memory(size: int) -> None:
    """Raises UserError unless `size` is free. The kernel would overcommit, and kill a process."""
    if size > (free := free_host_memory()):
        raise UserError(f"out of memory: {size:,} bytes are needed and {free:,} are free")


def _room_in(group: Path, limit: str, usage: str, cache: str) -> list[int]:
    try:
        stat = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        used = int((group / usage).read_text()) - int(stat.get(cache, 0))
        return [int((group / limit).read_text()) - used]
    except (OSError, ValueError):
        return []
