"""`install-plugin`: puts the profiler plugin where jobs can load it."""

import argparse
import hashlib
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from nccl_exporter.errors import UsageError, UserError
from nccl_exporter.jobs.build import LIBRARY, SOURCE, build


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="one that jobs may read but not write")


def run(args: argparse.Namespace) -> int:
    if not args.directory:
        raise UsageError("DIR is empty")
    target = Path(args.directory).absolute() / LIBRARY
    # Every user's jobs must be able to load it.
    os.umask(0o022)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as drafts:
            draft = Path(drafts, LIBRARY)
            # The image comes with the library, and without a compiler.
            if (SOURCE / LIBRARY).exists():
                shutil.copy(SOURCE / LIBRARY, draft)
            else:
                build(draft)
            _replace(target, draft)
    except OSError as error:
        raise UserError(f"cannot install in {target.parent}: {error.strerror}") from None
    if os.statvfs(target).f_flag & os.ST_NOEXEC:
        print(f"nccl-exporter: jobs cannot load {target}: its mount is noexec", file=sys.stderr)
    print(f"NCCL_PROFILER_PLUGIN={target}")
    return 0


def _replace(target: Path, draft: Path) -> None:
    """Never writes to the old library, which running jobs have mapped."""
    if target.exists():
        old = target.read_bytes()
        if old == draft.read_bytes():
            return
        # On a shared file system, a file that loses its last name is gone for other nodes' jobs.
        with suppress(FileExistsError):
            os.link(target, target.with_name(f".{LIBRARY}.{hashlib.sha256(old).hexdigest()[:12]}"))
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    draft.replace(target)
