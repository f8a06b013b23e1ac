"""The handle on a forkserver, which has imported torch and forks the workers."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import psutil

from nccl_exporter.errors import UserError
from nccl_exporter.model.sessions import STOP_SIGNAL
from nccl_exporter.sessions import leftovers
from nccl_exporter.sessions.pipes import LinePipe

#: How long two killed processes may take to go before they count as stuck.
KILL_WAIT = 1.5
_REPLY_WAIT = 10.0
_REAP_WAIT = 0.4
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class SessionError(UserError):
    """Workers could not be started. `problem` is a key of `PROBLEMS`, or empty."""

    def __init__(self, message: str, problem: str = "workers_fail") -> None:
        super().__init__(message)
        self.problem = problem


def _running(process: psutil.Process) -> bool:
    """Counts a zombie with threads, which holds its GPU until the last has left the driver."""
    with contextlib.suppress(psutil.NoSuchProcess):
        alive = process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        return process.is_running() and alive
    return False


def is_stopped(pid: int) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    return False


class Forkserver:
    """Starts and ends the workers of any number of sessions, one session at a time."""

    def __init__(self, env: Mapping[str, str], program: str = "nccl_exporter.probes.worker"):
        self.env = dict(env)
        self.torch_version = self.nccl_version = ""
        self._program = program
        self._process: subprocess.Popen[bytes] | None = None
        self._control: socket.socket | None = None
        self._pipe: LinePipe | None = None
        self._output: deque[str] = deque(maxlen=20)
        self._ready = False
        self._lock = asyncio.Lock()
        self._workers: dict[int, psutil.Process] = {}
        self._killed: list[psutil.Process] = []
        self._files: dict[str, int] = {}

    async def start(self, timeout: float) -> None:
        """Starts the process unless a sound one is there."""
        async with self._lock:
            process = self._process
            if self._ready and process and process.poll() is None and not is_stopped(process.pid):
                return
            await self._end()
            self._refuse_if_stuck()
            try:
                self._launch()
                versions = await self._reply(timeout)
            except BaseException:
                await self._end()
                raise
            self.torch_version, self.nccl_version = versions["torch"], versions["nccl"]
            self._ready = True

    async def close(self) -> None:
        self._kill_forkserver()
        async with self._lock:
            await self._end()

    def worker_pids(self) -> frozenset[int]:
        return frozenset(self._workers)

    def stuck(self) -> tuple[int, ...]:
        """The children that SIGKILL did not end."""
        for process in self._killed[:]:
            if not _running(process):
                self._killed.remove(process)
                # As a container's first process, the daemon inherits a dead forkserver's workers.
                with contextlib.suppress(ChildProcessError):
                    if process.is_running():
                        os.waitpid(process.pid, os.WNOHANG)
        return tuple(process.pid for process in self._killed)

    async def fork(self, job: Mapping[str, Any], fds: Sequence[int]) -> int:
        """Starts a worker with its event pipe, its output pipe and perhaps a listening socket."""
        self._refuse_if_stuck()
        pid = int(await self._ask({"fork": job}, fds, _REPLY_WAIT))
        with contextlib.suppress(psutil.NoSuchProcess):
            self._workers[pid] = psutil.Process(pid)
        return pid

    def ask_workers_to_stop(self) -> None:
        for worker in self._workers.values():
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.send_signal(STOP_SIGNAL)

    def kill_workers(self) -> None:
        """Kills the workers. They are stopped first, so that none makes a file unnoticed."""
        pids = [pid for pid, worker in self._workers.items() if worker.is_running()]
        for pid in pids:
            _signal_group(pid, signal.SIGSTOP)
        for pid in pids:
            self._files |= leftovers.held_by(pid)
            _signal_group(pid, signal.SIGKILL)

    async def end_workers(self) -> dict[int, int | None]:
        """Kills the workers, waits for them to go, and returns the exit codes that are known."""
        self.kill_workers()
        workers = dict(self._workers)
        await _wait_until_gone(workers.values())
        codes: dict[int, int | None] = {}
        if workers:
            with contextlib.suppress(SessionError):
                reply = await self._ask({"reap": list(workers)}, (), _REAP_WAIT)
                codes = dict(zip(workers, reply, strict=True))
        self._killed += [worker for pid, worker in workers.items() if codes.get(pid) is None]
        self._workers.clear()
        leftovers.remove(self._files)
        self._files.clear()
        return codes

    def _refuse_if_stuck(self) -> None:
        if stuck := self.stuck():
            raise SessionError(
                f"SIGKILL did not end process {', '.join(map(str, stuck))}, probably because it "
                "is stuck in the driver; no more workers start until it is gone"
            )

    def _launch(self) -> None:
        self._output.clear()
        try:
            self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            self._control.setblocking(False)
            with theirs:
                self._pipe = LinePipe(self._output.append)
                # -u unbuffers C's stdout too, so NCCL's last lines are not lost to SIGKILL.
                command = [sys.executable, "-uP", "-m", "nccl_exporter.sessions.forkserver_main"]
                self._process = subprocess.Popen(
                    [*command, self._program, str(theirs.fileno()), str(os.getpid())],
                    env={**os.environ, **_ONE_THREAD, **self.env},
                    stdin=subprocess.DEVNULL,
                    stdout=self._pipe.write_fd,
                    stderr=subprocess.STDOUT,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
                self._pipe.hand_over()
        except OSError as error:
            raise SessionError(f"cannot start the forkserver: {error}") from error

    async def _ask(self, request: Mapping[str, Any], fds: Sequence[int], timeout: float) -> Any:
        async with self._lock:
            if not (self._ready and self._control):
                raise SessionError("the forkserver has ended")
            try:
                socket.send_fds(self._control, [json.dumps(request).encode()], fds)
                return await self._reply(timeout)
            except BaseException as error:
                # A worker whose id never came back must die too, and it dies with the forkserver.
                self._kill_forkserver()
                if isinstance(error, OSError):
                    raise SessionError(f"cannot reach the forkserver: {error}") from error
                raise

    async def _reply(self, timeout: float) -> Any:
        assert self._control
        assert self._pipe
        try:
            async with asyncio.timeout(timeout):
                reply = await asyncio.get_running_loop().sock_recv(self._control, 1 << 16)
        except TimeoutError:
            raise SessionError(f"the forkserver gave no answer in {timeout:g} s") from None
        except OSError:
            reply = b""
        if reply:
            return json.loads(reply)
        self._pipe.close()
        last_line = next((line for line in reversed(self._output) if line.strip()), "no message")
        raise SessionError(f"the forkserver ended: {last_line}")

    def _kill_forkserver(self) -> None:
        self._ready = False
        self.kill_workers()
        if self._process:
            self._process.kill()

    async def _end(self) -> None:
        self._kill_forkserver()
        if self._process and self._process.poll() is None:
            forkserver = psutil.Process(self._process.pid)
            await _wait_until_gone([forkserver])
            if self._process.poll() is None:
                self._killed.append(forkserver)
        for resource in (self._control, self._pipe):
            if resource:
                resource.close()
        self._process = self._control = self._pipe = None


def _signal_group(pid: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, number)


async def _wait_until_gone(processes: Collection[psutil.Process]) -> None:
    # One rank takes some 0.3 s to leave the driver, and eight may have to take turns.
    deadline = time.monotonic() + KILL_WAIT * max(1, len(processes) / 2)
    while any(map(_running, processes)) and time.monotonic() < deadline:
        await asyncio.sleep(0.005)
