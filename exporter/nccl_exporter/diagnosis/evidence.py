"""All that the method knows, and the runs of slow sessions that it holds against a part."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from math import inf
from typing import NamedTuple

from nccl_exporter.diagnosis.background import Background
from nccl_exporter.diagnosis.log import SEVERE, Log, Session, Sight, View
from nccl_exporter.diagnosis.verdicts import Verdict, Verdicts
from nccl_exporter.diagnosis.ways import WayPart

_DIP = 15.0
#: Nodes may differ by this many spreads, and a loss of this many can raise a finding.
_SPREADS, _DEEP = 2.4, 3.2
#: Normal sessions after which a slow one is history.
_STALE = 16


class Run(NamedTuple):
    """The sessions in which a part has been slow since it was last faster, the oldest first."""

    part: WayPart
    sights: list[Sight]
    after: float | None

    @property
    def typical(self) -> Sight:
        """The median of the latest few. One that the part has since beaten had another cause."""
        last = self.sights[-1].reading
        alike = (sight for sight in reversed(self.sights) if not last.beats(sight.view.reading))
        # Other faults lie behind a shared part, and slow some of its sessions further.
        few = islice(alike, 15 if self.part.shared else 5)
        latest = sorted(few, key=lambda sight: sight.view.reading.loss)
        return latest[(len(latest) - 1) // 2]

    @property
    def partners(self) -> list[str]:
        ends = (node for sight in self.sights for node in sight.session.nodes)
        return [node for node in dict.fromkeys(ends) if node != self.part.owner]

    def verdict(self) -> Verdict:
        _, session, view = self.typical
        slow = sum(bool(session.readings[index].symptom) for index in view.indices)
        partners = self._replace(sights=self.sights[-8:]).partners
        times = self.after, self.sights[0].time, self.sights[-1].time
        return Verdict(self.part, "steady", view.reading, session.sites, *times, (*partners,), slow)


def is_masked(session: Session, view: View, causes: Mapping[int, list[WayPart]]) -> bool:
    """Whether the rest of the session was as slow, unless each of those has its own known cause."""
    if not view.masked:
        return False
    rest = (i for i in session.wholes[view.reading.traffic].indices if i not in view.indices)
    return not all(any(part.device for part in causes[i]) for i in rest if i in causes)


@dataclass(slots=True)
class Evidence:
    log: Log
    verdicts: Verdicts
    background: Background
    #: The length of a round in seconds, and how many nodes the cluster has, or 0 if not known.
    interval: float
    nodes: int = 0
    #: When `locate` last judged the episodes.
    judged_at: float = -inf
    #: The `Chance` of the latest runs.
    weighed: dict[object, object] = field(default_factory=dict)

    @classmethod
    def of(cls, node: str, interval: float) -> "Evidence":
        log, verdicts = Log(node), Verdicts(512 if node else inf)
        return cls(log, verdicts, Background(log, verdicts), interval)

    @property
    def dip(self) -> float:
        """How many seconds slowness lasts by chance where there is no congestion."""
        return min(_DIP, self.interval / 60)

    @property
    def round(self) -> float:
        """The least time between two sessions that count for two rounds."""
        return 0.75 * self.interval

    def margin(self, sight: Sight) -> float:
        """Returns how much whole sessions like this one differ between sound nodes."""
        return _SPREADS * self._spread(sight) if sight.view.wide else 0.0

    def is_deep(self, sight: Sight) -> bool:
        """Whether a loss is past its tolerance, and past what noise and drift do to sound parts."""
        reading = sight.reading
        return reading.loss > SEVERE * reading.tolerance and (
            reading.loss > _DEEP * self._spread(sight)
        )

    def _spread(self, sight: Sight) -> float:
        return self.background.spread(sight.reading.traffic, sight.session.within, sight.view.wide)

    def unexplained(self, part: WayPart, sight: Sight) -> list[int]:
        """Returns the part's slow readings in a session that no other part is known to cause."""
        if not sight.reading.symptom:
            return []
        causes = self.verdicts.causes(sight.session, sight.time)
        if is_masked(sight.session, sight.view, causes):
            return []
        return [index for index in sight.view.indices if causes.get(index) in ([], [part])]

    def runs(self, part: WayPart) -> Iterator[Run]:
        """Yields the run at the part's present speed, and then the longer and milder ones."""
        normal: list[Sight] = []
        slow: list[Sight] = []
        for sight in self.log.sights(part):
            reading = sight.view.reading
            against = reading.symptom and self.unexplained(part, sight)
            if not slow and not against:
                normal.append(sight)
                if len(normal) > _STALE:
                    return
            elif not slow:
                slow, level, margin = [sight], reading, self.margin(sight)
                if any(each.reading.beats(level, margin) for each in normal):
                    return
            elif reading.beats(level, margin):
                if later := [each for each in reversed(slow) if each.time > sight.time]:
                    yield Run(part, later, sight.time)
                if not against:
                    return
                slow, level = [*slow, sight], reading
            elif against:
                slow.append(sight)
        if slow:
            yield Run(part, slow[::-1], None)
