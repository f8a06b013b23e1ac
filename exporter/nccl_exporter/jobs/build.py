"""Compiles the profiler plugin, whose source is in plugin/."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from nccl_exporter.errors import UserError

LIBRARY = "libnccl-profiler-exporter.so"
SOURCE = Path(__file__).with_name("plugin")
COMPILE = ("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-fPIC", "-fvisibility=hidden")
#: With no C library at link time, its symbols carry no version, so the plugin also loads in a job
#: whose glibc is older than the builder's. `now` makes a missing one fail the load and not the job.
LINK = ("-shared", "-nostdlib", "-lgcc", "-Wl,-z,now,-z,nodelete")


def build(output: Path, flags: Sequence[str] = ()) -> None:
    """Writes the library to `output`, using $CC or else `cc`."""
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    sources = sorted(map(str, SOURCE.glob("*.c")))
    command = [*compiler, *COMPILE, *flags, *sources, *LINK, "-o", str(output)]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise UserError(
            f"building the plugin needs a C compiler, and {compiler[0]} cannot be run: "
            f"{error.strerror}. Install gcc and the C library's headers, or name a compiler in CC"
        ) from None
    if result.returncode:
        raise UserError(f"{compiler[0]} could not build the plugin:\n{result.stderr.strip()}")
