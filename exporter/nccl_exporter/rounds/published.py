"""The findings that a node publishes, what each was made of, and their history."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nccl_exporter.diagnosis.causes import Joined, complete
from nccl_exporter.diagnosis.history import Figures, History
from nccl_exporter.jobs.records import JobRecords
from nccl_exporter.model.findings import Finding, Part
from nccl_exporter.model.history import Event


class Published:
    def __init__(self, findings: Sequence[Finding] = (), events: Sequence[Event] = ()) -> None:
        self.findings, self.history = tuple(findings), History(events)
        self.joined: list[Joined] = []
        #: When an accepted level was last undone.
        self.undone_at = 0.0

    def update(
        self, joined: list[Joined], recovered: Mapping[Part, Figures], jobs: JobRecords, now: float
    ) -> None:
        found = complete([each.finding for each in joined], self.findings, now)
        touched = {each: each.jobs for each in self.findings}
        found = [jobs.touched(replace(each, jobs=touched.get(each, ()))) for each in found]
        self.findings = self.history.update(self.findings, found, recovered, now)
        self.joined = joined

    def accept(self, event: Event) -> None:
        """Ends the part's findings, which therefore do not count as cleared."""
        self.history.events.append(event)
        self.findings = tuple(each for each in self.findings if each.part != event.finding.part)

    def undo(self, event: Event, had_levels: bool) -> None:
        self.history.events.append(event)
        self.undone_at = event.time if had_levels else self.undone_at
