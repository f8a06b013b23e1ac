"""This node's workers for one process group: their events, their output and their end."""

import asyncio
import contextlib
import json
import signal
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from nccl_exporter.sessions import leftovers
from nccl_exporter.sessions.failures import cause_of
from nccl_exporter.sessions.forkserver import Forkserver, is_stopped
from nccl_exporter.sessions.nccl_log import NcclLog
from nccl_exporter.sessions.pipes import LinePipe

WorkerEvent = dict[str, Any]
OnEvent = Callable[["Worker", WorkerEvent], None]
#: When a rank dies its peers fail too, and their complaint may be read first.
_ECHO_WAIT = 0.05
#: How long workers have to stop by themselves, and how often that is looked at.
STOP_SECONDS, _STOP_POLL = 0.5, 0.005


@dataclass
class Worker:
    rank: int
    name: str
    log: NcclLog
    pid: int = 0
    #: started, then whichever of arrived, up, done and stopped it reported last.
    stage: str = "started"
    failure: WorkerEvent | None = None
    died: bool = False
    #: A signal has suspended it.
    suspended: bool = False
    #: Its pipe has closed.
    gone: bool = False
    exit_code: int | None = None

    @property
    def cause(self) -> str:
        """What its own error shows; see `cause_of`."""
        return cause_of(self.failure["error"]) if self.failure else ""

    @property
    def failed_locally(self) -> bool:
        """Whether it died, or failed for a cause that lies within this node."""
        within = self.cause not in ("", "network", "socket")
        return self.died or within or bool(self.failure and self.failure["local"])

    def death(self) -> str:
        if self.exit_code is None:
            return f"{self.name} died"
        if self.exit_code >= 0:
            return f"{self.name} exited with status {self.exit_code}"
        cause = signal.strsignal(-self.exit_code)
        return f"{self.name} died of signal {-self.exit_code} ({cause})"


class Workers:
    """Starts and watches workers. `end` must be called, and may pass `on_event` last events."""

    def __init__(self, forkserver: Forkserver, on_event: OnEvent, verbose: bool = False) -> None:
        self.all: list[Worker] = []
        self._forkserver, self._on_event, self._verbose = forkserver, on_event, verbose
        self._pipes: list[LinePipe] = []
        self._failed: list[Worker] = []
        self._files: dict[str, int] = {}
        self._changed = asyncio.Event()
        self._ending = False

    async def start(
        self, name: str, job: Mapping[str, Any], listener: socket.socket | None
    ) -> None:
        worker = Worker(job["rank"], name, NcclLog(self._verbose))
        events = LinePipe(
            lambda line: self._receive(worker, line), lambda: self._lose(worker), limit=1 << 26
        )
        self._pipes.append(events)
        output = LinePipe(worker.log.feed)
        self._pipes.append(output)
        fds = [events.write_fd, output.write_fd]
        if listener and worker.rank == 0:
            fds.append(listener.fileno())
        worker.pid = await self._forkserver.fork(job, fds)
        self.all.append(worker)
        events.hand_over()
        output.hand_over()

    def reached(self, *stages: str) -> bool:
        return bool(self.all) and all(worker.stage in stages for worker in self.all)

    async def watch(self, deadline: Callable[[], float]) -> bool:
        """Waits until all are done or one fails; False if the loop's clock passes `deadline`."""
        while not self.reached("done"):
            if self._failed:
                await asyncio.sleep(_ECHO_WAIT)
                break
            if asyncio.get_running_loop().time() >= deadline():
                for worker in self.all:
                    worker.suspended = is_stopped(worker.pid)
                return False
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(deadline()):
                    await self._changed.wait()
        return True

    def stop(self) -> None:
        """Asks the workers to end together. Their end no longer counts as a failure of theirs."""
        self._ending = True
        self._forkserver.ask_workers_to_stop()

    async def _wait_for_stop(self) -> None:
        """Ranks meet once they are up and before any traffic, so until then there is none."""
        deadline = asyncio.get_running_loop().time() + STOP_SECONDS
        while asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(_STOP_POLL)
            if all(w.gone for w in self.all) or not self.reached("up", "done", "stopped"):
                return

    async def end(self) -> None:
        """Stops the workers, and kills those that have not ended in `STOP_SECONDS`."""
        self.stop()
        try:
            await self._wait_for_stop()
        finally:
            await self._kill()

    async def _kill(self) -> None:
        try:
            codes = await self._forkserver.end_workers()
            for worker in self.all:
                worker.exit_code = codes.get(worker.pid)
        finally:
            for pipe in self._pipes:
                pipe.close()
            leftovers.remove(self._files)

    def culprit(self) -> Worker | None:
        """The first worker that failed locally, or else the first that failed at all."""
        return min(self._failed, key=lambda worker: not worker.failed_locally, default=None)

    def error(self) -> str:
        """The culprit's error, if there is a culprit."""
        if not (worker := self.culprit()):
            return ""
        return f"{worker.name}: {worker.failure['error']}" if worker.failure else worker.death()

    def output(self) -> str:
        """The culprit's log, or where there is none, everyone's."""
        culprit = None if self._verbose else self.culprit()
        shown = [culprit] if culprit else self.all
        lines = [f"{worker.name}: {line}" for worker in shown for line in worker.log.excerpt()]
        return "\n".join(lines if self._verbose else lines[-40:])

    def _receive(self, worker: Worker, line: str) -> None:
        try:
            event = json.loads(line)
        except ValueError:
            return  # A worker that is killed may leave half a line.
        self._files |= event.pop("files", {})
        if event["event"] in ("arrived", "up", "done", "stopped"):
            worker.stage = event["event"]
        elif event["event"] == "failed" and not self._ending:
            worker.failure = event
            self._failed.append(worker)
        self._on_event(worker, event)
        self._changed.set()

    def _lose(self, worker: Worker) -> None:
        worker.gone = True
        # Where another node has stopped the ranks, that node says why.
        if worker.stage not in ("done", "stopped") and not worker.failure and not self._ending:
            worker.died = True
            self._failed.append(worker)
        self._changed.set()
