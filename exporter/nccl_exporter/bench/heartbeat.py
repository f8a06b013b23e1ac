"""Keeps ranks that were started apart informed of each other's progress, failure and death."""

import json
import os
import threading
import time
from collections.abc import Mapping
from typing import Any, NoReturn

from nccl_exporter.errors import EXIT_FAILED
from nccl_exporter.probes.rank import Emit, open_store

_EVERY = 0.25
_LONGEST_SILENCE = 10.0
#: How long a rank that fails stays, so that the store lives until the others have read why.
_LINGER = 1.5


class Heartbeat:
    """A thread with its own connection to the store, since the rank itself may be hung."""

    def __init__(self, job: Mapping[str, Any], emit: Emit) -> None:
        self._emit, self._alone = emit, job["alone"]
        self._rank, self._size = job["rank"], job["size"]
        self._silence = min(_LONGEST_SILENCE, max(job["timeout"] - _LINGER, 2.0))
        self._store = open_store(job)
        self._failing = threading.Lock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def progress(self, share: float, note: str) -> None:
        # The time makes each report differ from the last, so that it counts as progress.
        self._store.set("progress", json.dumps([share, note, time.monotonic()]))

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    def fail(self, message: str, status: int = EXIT_FAILED) -> NoReturn:
        """Ends the run on every rank. The first reason given is the one that all report."""
        self._failing.acquire()
        try:
            first = self._store.compare_set("failed", "", json.dumps([message, status]))
            message, status = json.loads(first)
        except RuntimeError:
            message = "lost rank 0; it died, was interrupted or is cut off"
        else:
            time.sleep(0 if self._alone else _LINGER)
        self._emit("failed", error=message, status=status, local=False)
        os._exit(1)

    def _watch(self) -> None:
        store, neighbour = self._store, (self._rank + 1) % self._size
        seen, beats, heard = b"", 0, time.monotonic()
        try:
            while True:
                store.add(f"alive/{self._rank}", 1)
                if store.check(["failed"]):
                    self.fail("")
                if store.check(["progress"]) and seen != (seen := store.get("progress")):
                    share, note, _ = json.loads(seen)
                    self._emit("progress", share=share, note=note)
                if beats != (beats := store.add(f"alive/{neighbour}", 0)):
                    heard = time.monotonic()
                elif beats and time.monotonic() - heard > self._silence:
                    self.fail(f"rank {neighbour} went silent; it died, was stopped or is cut off")
                if self._stop.wait(_EVERY):
                    return
        except RuntimeError:
            self.fail("")
