"""A node's latest findings: when each was raised, cleared or accepted."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nccl_exporter.model.findings import Finding, Part
from nccl_exporter.model.history import Event

MOST_EVENTS = 200
_MONTH = 30 * 86400

#: A reading, and what was expected of it.
Figures = tuple[float | None, float | None]


class History:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        #: The oldest comes first.
        self.events = deque(events, MOST_EVENTS)

    def update(
        self,
        before: Sequence[Finding],
        found: Sequence[Finding],
        recovered: Mapping[Part, Figures],
        now: float,
    ) -> tuple[Finding, ...]:
        """Notes how `found` differs from `before`, and returns it with `times_raised` set."""
        for finding in before:
            if finding not in found:
                measured, expected = recovered.get(finding.part.as_probed, (None, None))
                ended = replace(finding, measured=measured, expected=expected)
                self.events.append(Event(now, "cleared", ended))
        counted = tuple(replace(each, times_raised=self._times(each, now)) for each in found)
        self.events += (Event(now, "raised", each) for each in counted if each not in before)
        return counted

    def _times(self, finding: Finding, now: float) -> int:
        """A finding that was only renamed keeps its `since`, and so counts once."""
        part = finding.part
        starts = {
            event.finding.since
            for event in self.events
            if event.time > now - _MONTH and event.kind == "raised" and event.finding.part == part
        }
        return len({finding.since, *starts})
