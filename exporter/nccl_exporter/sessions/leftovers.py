"""NCCL's files in /dev/shm, which only an orderly teardown would remove.

Since NCCL 2.22, a rank that uses the network beside other local ranks keeps a large one for as long
as it lives. A rank that is killed while it connects leaves more. Their names are random and
tenants make the same kind, but NCCL keeps each one open, so the open ones are the worker's own.
"""

import contextlib
import os
import re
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
