"""Finds a kubelet's socket and Slurm's job steps, with no setting and no privilege.

Both listen on Unix sockets, which the kernel lists for any user of the network namespace.
"""

import os
import re
from pathlib import Path

from nccl_exporter.tenancy.claims import Claim
from nccl_exporter.tenancy.sources import Source

SOCKETS = "/proc/net/unix"
KUBELET_SOCKET = "/var/lib/kubelet/pod-resources/kubelet.sock"
#: A line's flags are these for a socket that listens.
_LISTENING = re.compile(rb"(?m)^\S+ \S+ \S+ 00010000 \S+ \S+ +\d+ (/.*)")
#: slurmstepd's is NODE_JOB.STEP in slurmd's spool directory, with one more number in a het job.
#: The name is all there is to go by: a fresh spool directory may hold nothing else.
_STEP = re.compile(r".+_(\d+)\.\d+(\.\d+)?")


def _listening() -> list[Path]:
    return [Path(os.fsdecode(path)) for path in _LISTENING.findall(Path(SOCKETS).read_bytes())]


def _may_exist(path: str) -> bool:
    """Whether the file is there, or would be in a directory that this user may not enter."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def find_kubelet() -> str:
    """Returns the path of the pod-resources socket, or "" if no kubelet runs here."""
    if _may_exist(KUBELET_SOCKET):
        return KUBELET_SOCKET
    # One with another --root-dir. It binds a name of its own, and then renames that.
    folders = (path.parent for path in _listening() if path.parent.name == "pod-resources")
    return next((str(folder / "kubelet.sock") for folder in folders), "")


class SlurmSource(Source):
    """A job is here from its first step on, which starts before any of its tasks."""

    async def _read(self) -> list[Claim]:
        jobs = {step[1] for path in _listening() if (step := _STEP.fullmatch(path.name))}
        # A command that runs inside a job is no stranger to it.
        jobs.discard(os.environ.get("SLURM_JOB_ID", ""))
        return [Claim("slurm", f"Slurm job {job} runs here", job=job) for job in sorted(jobs)]
