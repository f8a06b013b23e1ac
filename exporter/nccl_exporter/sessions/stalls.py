"""Works out from the workers' progress which rails held up a pair session."""

from collections import defaultdict

from nccl_exporter.sessions.workers import WorkerEvent

#: A step that was younger than this only happened to be under way when the session ended.
_STALL_SECONDS = 1.0


class Stalls:
    """Takes the events of `probes.progress`. The steps are "connect" and a link's "turn"."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[str, float]] = {}
        self._last_ended: dict[str, str] = {}
        self._longest: defaultdict[str, float] = defaultdict(float)
        #: The devices whose small messages have passed, and whose first large one has not.
        self.awaiting_large: set[str] = set()

    def note(self, device: str, event: WorkerEvent, now: float) -> None:
        if event["event"] == "first_large":
            (self.awaiting_large.discard if event["ended"] else self.awaiting_large.add)(device)
        elif event["ended"]:
            step, began = self._open.pop(device)
            self._last_ended[device] = step
            self._longest[step] = max(self._longest[step], now - began)
        else:
            self._open[device] = event["name"], now
            self._last_ended.pop(device, None)

    def devices(self, now: float) -> set[str]:
        """Those in a step that has taken longer than any like it that ended."""
        # All ranks connect at once, so that says something only if some have got through.
        telling = {"turn", *self._last_ended.values()}
        return {
            device
            for device, (step, began) in self._open.items()
            if step in telling and now - began > max(_STALL_SECONDS, self._longest[step])
        }
