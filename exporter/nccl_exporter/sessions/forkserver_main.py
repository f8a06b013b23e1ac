"""The forkserver: imports a program once, then forks one worker for each request.

Run as `python -m nccl_exporter.sessions.forkserver_main PROGRAM SOCKET_FD PARENT_PID`. PROGRAM is a
module with `versions()` and `work(job, emit, listen_fd)`. Requests and replies are JSON datagrams.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import resource
import signal
import socket
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from nccl_exporter.model.sessions import STOP_SIGNAL
from nccl_exporter.sessions import leftovers

MAX_MESSAGE = 1 << 20
_LONGEST_LIFE = 1e9
_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15


def _bind_to(parent: int, name: str) -> None:
    """Has the kernel kill this process when `parent` ends, however it ends."""
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)):
        raise OSError(ctypes.get_errno(), "prctl(PR_SET_PDEATHSIG) failed")
    if os.getppid() != parent:
        os._exit(1)
    libc.prctl(_PR_SET_NAME, name.encode())


def _work(program: ModuleType, job: dict[str, Any], fds: list[int], parent: int) -> NoReturn:
    status = 1
    try:
        events_fd, output_fd, *listen_fd = fds
        os.dup2(output_fd, 1)
        os.dup2(output_fd, 2)
        os.close(output_fd)
        _bind_to(parent, "nccl-worker")
        # Without a handler, the kernel ends even a process that hangs in NCCL.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, min(job.get("lifetime", 0), _LONGEST_LIFE))
        os.environ.update(job["env"])
        with open(events_fd, "w", buffering=1, closefd=False) as events:
            stages: set[str] = set()

            def emit(event: str, **fields: object) -> None:
                # Once this process has exited or crashed, nobody can see which files were its own.
                if event not in stages:
                    stages.add(event)
                    fields["files"] = leftovers.held_by("self")
                events.write(json.dumps({"event": event, **fields}) + "\n")

            program.work(job, emit, listen_fd[0] if listen_fd else None)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        # An orderly teardown of NCCL can hang, and frees no more than exiting does.
        os._exit(status)


def _reap(pid: int) -> int | None:
    with contextlib.suppress(ChildProcessError):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
    return None


def _serve(program: ModuleType, control: socket.socket) -> None:
    forkserver = os.getpid()
    control.send(json.dumps(program.versions()).encode())
    while True:
        message, fds, _, _ = socket.recv_fds(control, MAX_MESSAGE, 3)
        if not message:
            return
        request = json.loads(message)
        # Workers are reaped only on request, so that their ids stay safe to signal until then.
        if "reap" in request:
            control.send(json.dumps([_reap(pid) for pid in request["reap"]]).encode())
            continue
        pid = os.fork()
        if pid == 0:
            control.close()
            _work(program, request["fork"], fds, forkserver)
        os.setpgid(pid, pid)
        for fd in fds:
            os.close(fd)
        control.send(json.dumps(pid).encode())


def main() -> None:
    name, control_fd, parent = sys.argv[1:]
    _bind_to(int(parent), "nccl-forkserver")
    # Short of memory, the kernel should take a probe before it takes a tenant.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    signal.pthread_sigmask(signal.SIG_BLOCK, [STOP_SIGNAL])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Collecting during the import is wasted time, and collecting its objects later would copy
    # their pages into every worker.
    gc.disable()
    program = importlib.import_module(name)
    gc.freeze()
    gc.enable()
    _serve(program, socket.socket(fileno=int(control_fd)))
    os._exit(0)


if __name__ == "__main__":
    main()
