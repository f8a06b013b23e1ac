"""NCCL's files in /dev/shm, which only an orderly teardown would remove.

Since NCCL 2.22, a rank that uses the network beside other local ranks keeps a large one for as long
as it lives. A rank that is killed while it connects leaves more. Their names are random and
tenants make the same kind, but NCCL keeps each one open, so the open ones are the worker's own.
"""

import contextlib
import fcntl
import os
import re
import signal
from collections.abc import Mapping

DIRECTORY = "/dev/shm"
_NAME = re.compile(r"nccl-\w{6}", re.ASCII)


def held_by(pid: int | str) -> dict[str, int]:
    """The inode of each such file that a process, or "self", has open."""
    held, prefix = {}, f"{os.path.realpath(DIRECTORY)}/"
    with contextlib.suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{fd}"
            with contextlib.suppress(OSError):
                path = os.readlink(link)
                if path.startswith(prefix) and _NAME.fullmatch(path, len(prefix)):
                    held[path] = os.stat(link).st_ino
    return held


def remove(files: Mapping[str, int]) -> None:
    """Removes the files, but not another file that has taken one's name since."""
    for path, inode in files.items():
        with contextlib.suppress(OSError):
            if os.lstat(path).st_ino == inode:
                os.unlink(path)


def remove_abandoned() -> None:
    """Removes this user's files that no process has open or mapped, as a killed daemon leaves."""
    with contextlib.suppress(OSError):
        for name in filter(_NAME.fullmatch, os.listdir(DIRECTORY)):
            with contextlib.suppress(OSError):
                _remove_if_abandoned(f"{DIRECTORY}/{name}")


def _remove_if_abandoned(path: str) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        found = os.fstat(fd)
        # An empty one may be just being made.
        if found.st_uid == os.geteuid() and found.st_size:
            # Whoever opens a leased file signals its holder, and the default signal kills.
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
            # The kernel refuses this lease while a process of any container uses the file.
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            remove({path: found.st_ino})
    finally:
        os.close(fd)
