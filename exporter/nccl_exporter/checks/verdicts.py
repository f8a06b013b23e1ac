"""Turns each pass's signals into results that are quick to go bad and slow to be good again."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal
from nccl_exporter.checks.table import CHECKS, Check, Source
from nccl_exporter.model.checks import CheckResult

#: How many intervals errors must stay away for, and links are given after the machine's boot.
QUIET_INTERVALS = BOOT_INTERVALS = 10
#: Errors that come back this often in a day must stay away for a day.
_RETURNS, _DAY = 5, 86400.0

#: A check's name in the table, and its part's.
Key = tuple[str, str]


@dataclass(slots=True)
class _History:
    latest: Signal = UNKNOWN
    #: The bad signal that stands until the check has stayed good.
    fault: Signal | None = None
    good_since: float | None = None
    seen_once: bool = False
    raised: deque[float] = field(default_factory=lambda: deque(maxlen=_RETURNS))

    @property
    def result(self) -> Signal:
        """The fault stands beside a good signal, and gives its cause to an unknown one."""
        if self.fault and self.latest.verdict == "unknown":
            return self.latest._replace(cause=self.fault.cause)
        return self.fault or self.latest

    def update(self, check: Check, signal: Signal, now: float, interval: float) -> None:
        first = signal.verdict == "bad" and check.transient and not (self.seen_once or self.fault)
        self.seen_once = first
        self.latest = UNKNOWN if first else signal
        if self.latest.verdict == "bad":
            if not self.fault:
                self.raised.append(now)
            self.fault = signal
        if signal.verdict != "good":
            self.good_since = None
            return
        if self.good_since is None:
            self.good_since = now
        # With the checks off, only rounds look, and the next may be far away.
        if not interval or now - self.good_since > self._quiet_seconds(check, interval):
            self.fault = None

    def _quiet_seconds(self, check: Check, interval: float) -> float:
        if not check.counts_errors:
            return 0.0
        chronic = len(self.raised) == _RETURNS and self.raised[-1] - self.raised[0] < _DAY
        return _DAY if chronic else QUIET_INTERVALS * interval


class Verdicts:
    def __init__(self, faults: Iterable[tuple[Key, Signal]] = ()) -> None:
        """`faults` stood before a restart. They are unknown until their checks have run."""
        self._histories = {key: _History(fault=fault) for key, fault in faults if key[0] in CHECKS}

    def update(
        self, source: Source, signals: Mapping[Key, Signal | None], now: float, interval: float
    ) -> None:
        """Takes one pass over a source. What the pass leaves out is no longer watched."""
        before = self._histories
        self._histories = {k: h for k, h in before.items() if CHECKS[k[0]].source != source}
        for key, signal in signals.items():
            history = before.get(key) or _History()
            # A fault also ends when its check has stopped applying, as with a counter's loss.
            if signal or history.fault or history.raised:
                history.update(CHECKS[key[0]], signal or GOOD, now, interval)
                self._histories[key] = history

    def set_aside(self) -> None:
        """Ends each fault that stands only until its signal has stayed good for long enough."""
        for history in self._histories.values():
            history.raised.clear()
            if history.latest.verdict == "good":
                history.fault = None

    def keys(self, wanted: Callable[[Check], bool]) -> list[Key]:
        return [key for key in self._histories if wanted(CHECKS[key[0]])]

    @property
    def unconfirmed(self) -> bool:
        """Whether a bad signal waits to be seen a second time."""
        return any(history.seen_once for history in self._histories.values())

    def faults(self) -> list[tuple[Key, Signal]]:
        return [(key, each.fault) for key, each in self._histories.items() if each.fault]

    def results(self) -> tuple[CheckResult, ...]:
        """In the table's order, whichever source was read last."""
        return tuple(
            CheckResult(check.reason, check.part, part, *history.result)
            for name, check in CHECKS.items()
            for (own, part), history in self._histories.items()
            if own == name
        )
