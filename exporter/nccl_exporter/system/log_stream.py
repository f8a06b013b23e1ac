"""Writes log lines from a thread, so that a full pipe or a held terminal cannot stop the daemon."""

import os
import queue
import select
import threading

import structlog

#: Lines kept for a reader that has stalled. Later ones are dropped, and counted.
BACKLOG = 256
_WAIT_SECONDS = 0.25

log = structlog.get_logger()


class LogStream:
    """A stream for one logging handler, whose lock keeps the calls of `write` apart."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._lines: queue.Queue[tuple[str, threading.Event]] = queue.Queue(BACKLOG)
        self._dropped = 0
        threading.Thread(target=self._drain, daemon=True).start()

    def write(self, line: str) -> None:
        """Waits briefly unless the reader is behind, so that a crash loses no line."""
        behind, written = self._lines.unfinished_tasks, threading.Event()
        try:
            self._lines.put_nowait((line, written))
        except queue.Full:
            self._dropped += 1
            return
        if not behind:
            written.wait(_WAIT_SECONDS)

    def _drain(self) -> None:
        while True:
            line, written = self._lines.get()
            self._send(line.encode(errors="backslashreplace"))
            if self._dropped and self._lines.empty():
                count, self._dropped = self._dropped, 0
                log.error("log lines were dropped, because nobody read them", count=count)
            self._lines.task_done()
            written.set()

    def _send(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._fd, data) :]
            except BlockingIOError:
                select.select([], [self._fd], [])
            except OSError:
                return
