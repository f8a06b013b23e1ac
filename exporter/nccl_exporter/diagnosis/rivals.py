"""The cheapest way to explain a part's slow readings without that part."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import islice
from math import log
from operator import attrgetter, itemgetter
from typing import NamedTuple

from nccl_exporter.diagnosis.evidence import Evidence, Run
from nccl_exporter.diagnosis.log import Reading
from nccl_exporter.diagnosis.ways import COSTS, WayPart

#: A run's latest sessions for which rivals are looked for, and the most that are read of a rival.
_COMPARED, _READ = 40, 64
#: What it costs to suppose that a part has healed just now, unless it is an uplink; and that it
#: failed just after its way had been slow by chance.
_JUST_HEALED, _JUST_FAILED = 4.0, 2.0
#: Links with no node in common that make a slowness the fabric's, and their share of all.
MANY, _COMMON = 2, 0.03
#: In nats, how much likelier than its rivals a part must be.
LEAD = 5.0


class Rival(NamedTuple):
    part: WayPart
    #: The places in the run of the sessions that it would explain.
    covers: frozenset[int]
    cost: float
    #: It has slow readings besides; it has been faster since the run's last one.
    explains_more: bool = False
    healed: bool = False


class Rivals:
    def __init__(self, evidence: Evidence, run: Run, steps: Sequence[float]) -> None:
        self._evidence, self._run = evidence, run
        self._sights, self._typical = run.sights[-_COMPARED:], run.typical
        scale = sum(steps) / (sum(steps[-_COMPARED:]) or 1)
        self._steps = [step * scale for step in steps[-_COMPARED:]]
        self._own = {sight.session.name: sight.view for sight in run.sights}
        #: The share of other links that stay as slow, and how many have no node in common.
        self.alike_share, self.alike = 0.0, 0
        if sum(steps) > LEAD:
            self.alike_share, self.alike = evidence.background.alike_links(run.part, self._typical)
        passed: dict[WayPart, set[int]] = {}
        for place, sight in enumerate(self._sights):
            ways = [sight.session.ways[i] for i in evidence.unexplained(run.part, sight)]
            for part in ways[0] if ways else ():
                if part != run.part and all(part in way for way in ways[1:]):
                    passed.setdefault(part, set()).add(place)
        found = (self._rival(part, places) for part, places in passed.items())
        self.all = [each for each in (*found, *self._unseen()) if each.covers]

    @property
    def common(self) -> bool:
        return self.alike >= MANY and self.alike_share >= _COMMON

    @property
    def link_cost(self) -> float:
        """A slow link is no surprise where many others are as slow."""
        usual = COSTS["link"]
        return min(usual, -log(min(1, self.alike_share))) if self.common else usual

    def _rival(self, part: WayPart, places: set[int]) -> Rival:
        evidence = self._evidence
        margin, last = evidence.margin(self._typical), self._sights[max(places)].time
        verdict = evidence.verdicts.standing(part)
        cost = self.link_cost if part.kind == "link" else part.cost
        healed, more, faster_at = False, 0, None
        for sight in islice(evidence.log.sights(part), _READ):
            if sight.reading.beats(self._mildest_around(sight.time), margin):
                if part.kind == "software" and not sight.reading.symptom:
                    return Rival(part, frozenset(), cost)
                if sight.time <= last:
                    faster_at = sight.time
                    break
                healed, more = True, 0
            elif sight.reading.symptom and not sight.view.masked:
                own = self._own.get(sight.session.name)
                beside = set(sight.view.indices).difference(own.indices if own else ())
                more += bool(beside and beside.intersection(evidence.unexplained(part, sight)))
        if verdict and not (verdict.in_doubt or healed):
            cost = 0.0
        cost = cost / (1 + more) + _JUST_HEALED * (healed and part.kind != "uplink")
        covers = (p for p in places if faster_at is None or self._sights[p].time > faster_at)
        covered = frozenset(covers)
        return Rival(part, covered, cost + _JUST_FAILED * (covered != places), more > 0, healed)

    def _mildest_around(self, time: float) -> Reading:
        """A part that slows down bit by bit is compared with others as it was at their time."""
        place = bisect_left(self._run.sights, time, key=itemgetter(0))
        near = (*self._run.sights[max(0, place - 1) : place + 1], self._typical)
        return min((sight.view.reading for sight in near), key=attrgetter("loss"))

    def _unseen(self) -> Iterable[Rival]:
        """A node that does not know its zone may be behind any switch or uplink that is as slow."""
        verdicts, slow = self._evidence.verdicts, self._typical.reading
        places = frozenset(p for p, s in enumerate(self._sights) if s.session.tiers is None)
        known = (*verdicts.all_standing(), *verdicts.rumours.values())
        for each in known if places and not self._run.part.shared else ():
            part = each.part
            on_rail = part.device == ("" if self._typical.view.wide else slow.first_device)
            alike = not (each.reading.beats(slow) or slow.beats(each.reading))
            if part.shared and part.owner and part.traffic == slow.traffic and on_rail and alike:
                yield Rival(part, places, 0.0, True)

    def whole(self) -> list[Rival]:
        """Returns those that explain all of the run."""
        return [each for each in self.all if len(each.covers) == len(self._sights)]

    def outdone(self) -> bool:
        """Whether a rival explains all and more, or is in the same place and smaller."""
        part, whole = self._run.part, [each for each in self.whole() if not each.healed]
        inner = [r for r in self.all if r.part.place == part.place and _rank(r.part) < _rank(part)]
        return any(r.explains_more for r in (*whole, *inner)) or any(r in inner for r in whole)

    def lead(self, cost: float, among: Iterable[Rival]) -> tuple[float, list[Rival]]:
        """Returns the part's lead over the cheapest rivals, and those unless it is enough."""
        rivals = [each for each in among if each.part.place != self._run.part.place]
        left, chosen = dict(enumerate(self._steps)), []

        def saving(rival: Rival) -> float:
            return sum(left.get(place, 0) for place in rival.covers) - rival.cost

        while rivals and saving(best := max(rivals, key=saving)) > 0:
            chosen.append(best)
            rivals.remove(best)
            left = {place: step for place, step in left.items() if place not in best.covers}
        lead = sum(left.values()) + sum(each.cost for each in chosen) - cost
        return lead, chosen if lead < LEAD else []


def _rank(part: WayPart) -> tuple[object, ...]:
    return part.kind != "software", *part.size
