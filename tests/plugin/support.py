"""The plugin's library, and counter files that are written without it.

env = plugin_env(directory)             # for a real job
with CounterFile(directory) as file:    # a live process, until the block ends
    file.write(Snapshot(file.id, gpus=(Gpu(uuid),), communicators=(...)))
"""

import atexit
import fcntl
import functools
import os
import secrets
import shutil
import struct
import tempfile
import zlib
from pathlib import Path
from uuid import UUID

from nccl_exporter.jobs import file_format as layout
from nccl_exporter.jobs.build import LIBRARY, build
from tests.support.tools import need

WARNINGS = ("-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror")


@functools.cache
def build_directory():
    """A directory that every user may read, and that goes when the tests end."""
    directory = Path(tempfile.mkdtemp(prefix="nccl-exporter-plugin-"))
    directory.chmod(0o755)
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


@functools.cache
def plugin(sanitizer=None):
    """Builds the plugin, and returns its path."""
    need("gcc")
    path = build_directory() / f"{sanitizer or 'plain'}-{LIBRARY}"
    build(path, [*WARNINGS, *sanitizer_flags(sanitizer)])
    return path


def sanitizer_flags(sanitizer):
    return ["-g", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"] if sanitizer else []


def plugin_env(directory):
    """The variables with which a job loads the plugin and writes to `directory`."""
    return {"NCCL_PROFILER_PLUGIN": str(plugin()), "NCCL_EXPORTER_JOBS_DIR": str(directory)}


def encode(snapshot):
    """The file that the plugin would write. A snapshot's `id` and `uid` are not in it."""
    uuids = [gpu.uuid for gpu in snapshot.gpus]
    links = [link for communicator in snapshot.communicators for link in communicator.links]
    body = layout.HEADER.pack(
        *(snapshot.pid, len(uuids), len(snapshot.communicators), len(links)),
        *_nanoseconds(snapshot.started_at, snapshot.written_at, snapshot.timed_seconds),
        *(snapshot.missed_events, snapshot.slurm_job_id.encode(), snapshot.hostname.encode()),
    )
    for gpu in snapshot.gpus:
        uuid = UUID(gpu.uuid.removeprefix("GPU-")).bytes if gpu.uuid else b""
        counts = (gpu.sent_bytes, gpu.steps, *_nanoseconds(gpu.wire_seconds, gpu.busy_seconds))
        body += layout.GPU.pack(uuid, gpu.wire_trusted * layout.WIRE_TRUSTED, *counts)
    for each in snapshot.communicators:
        body += layout.COMMUNICATOR.pack(
            *(each.hash, uuids.index(each.gpu), each.rank, each.ranks, each.nodes, len(each.links)),
            each.wire_trusted * layout.WIRE_TRUSTED + each.replays_graphs * layout.REPLAYS_GRAPHS,
            *(each.collectives, *_nanoseconds(each.busy_seconds)),
        )
    for link in links:
        body += layout.LINK.pack(
            *(link.rank, link.peer, link.sent_bytes, link.steps),
            *_nanoseconds(link.gpu_seconds, link.receiver_seconds, link.wire_seconds),
            *(link.sends_launched, link.receives_launched),
            *(link.sends_started, link.sends_finished),
            *(link.receives_started, link.receives_finished),
        )
    return seal(body)


def seal(body):
    """A whole file, with a right checksum, around a header and its records."""
    prefix = layout.PREFIX.pack(layout.MAGIC, zlib.adler32(body))
    return (prefix + body).ljust(layout.FILE_BYTES, b"\0")


def _nanoseconds(*seconds):
    return [round(value * layout.SECOND) for value in seconds]


class CounterFile:
    """The file of a process that lives until `close`, which leaves it behind as SIGKILL would."""

    def __init__(self, directory):
        self.id = secrets.token_hex(16)
        self.path = Path(directory, f"{self.id}.counters")
        # It gets its name once it is locked, or a daemon could take it for a dead process's.
        draft = self.path.with_suffix(".draft")
        self.descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        # This kind of lock also shows to a reader in the same process.
        whole_file = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
        fcntl.fcntl(self.descriptor, fcntl.F_OFD_SETLK, whole_file)
        draft.rename(self.path)

    def write(self, snapshot):
        os.pwrite(self.descriptor, encode(snapshot), 0)

    def close(self):
        os.close(self.descriptor)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
