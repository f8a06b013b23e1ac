"""Reads the directory that jobs' plugins write to. Any user may have put anything there."""

import fcntl
import os
import re
import stat
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from nccl_exporter.jobs.counters import Snapshot
from nccl_exporter.jobs.file_format import FILE_BYTES, BadFile, decode

#: Names looked at in one reading, and files read: in all, and of one user.
MAX_NAMES, MAX_FILES, MAX_FILES_OF_USER = 4096, 128, 64
_NAME = re.compile(r"([0-9a-f]{32})\.counters")


@dataclass(frozen=True, slots=True)
class Contents:
    snapshots: tuple[Snapshot, ...] = ()
    #: Entries that gave no snapshot: nonsense, another release's format, or past a limit.
    ignored: int = 0


def read(directory: Path) -> Contents:
    """Returns the snapshots of live processes, and removes the files of dead ones.

    It blocks, and raises OSError only if the directory cannot be listed.
    """
    snapshots, ignored = [], 0
    files_of: Counter[int] = Counter()
    with os.scandir(directory) as entries:
        names = sorted(entry.name for entry in islice(entries, MAX_NAMES))
    for name in names:
        if not (match := _NAME.fullmatch(name)):
            ignored += 1
            continue
        try:
            if snapshot := _read_or_remove(directory / name, match[1], files_of):
                snapshots.append(snapshot)
        except FileNotFoundError:
            pass
        except (OSError, BadFile):
            ignored += 1
    return Contents(tuple(snapshots), ignored)


def _read_or_remove(path: Path, process_id: str, files_of: Counter[int]) -> Snapshot | None:
    try:
        descriptor = _open_plain_file(path)
    except (BadFile, PermissionError):
        path.unlink()
        raise
    try:
        if not _has_writer(descriptor):
            path.unlink()
            return None
        uid = os.fstat(descriptor).st_uid
        if files_of.total() >= MAX_FILES or files_of[uid] >= MAX_FILES_OF_USER:
            raise BadFile("there are too many files")
        files_of[uid] += 1
        try:
            return decode(os.pread(descriptor, FILE_BYTES + 1, 0), process_id, uid)
        except BadFile:
            # The first read may have fallen in the middle of a write.
            return decode(os.pread(descriptor, FILE_BYTES + 1, 0), process_id, uid)
    finally:
        os.close(descriptor)


def _open_plain_file(path: Path) -> int:
    # O_PATH opens nothing, so a pipe cannot block and a device is not touched.
    handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        status = os.fstat(handle)
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
            raise BadFile("it is not a plain file")
        # Without O_NONBLOCK, the file's owner could make this wait by taking a lease.
        return os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
    finally:
        os.close(handle)


def _has_writer(descriptor: int) -> bool:
    """A plugin holds a lock while its process lives. Unlike a PID, it shows in any container."""
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return True
    return False
