"""The cheapest way to explain a part's slow readings without that part."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, pairwise
from math import log
from operator import attrgetter
from typing import NamedTuple

from nccl_exporter.diagnosis.evidence import Evidence, Run
from nccl_exporter.diagnosis.log import Reading
from nccl_exporter.diagnosis.unlabelled import is_as_slow, may_pass, slow_shared_parts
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
        self._weight, self._margin = sum(steps), evidence.margin(self._typical)
        #: The places in the run of the sessions that each other part is on all slow ways of.
        self._passed: dict[WayPart, set[int]] = {}
        for place, sight in enumerate(self._sights):
            ways = [sight.session.longest_way(i) for i in evidence.unexplained(run.part, sight)]
            shared = set(ways[0]).intersection(*ways[1:]) - {run.part} if ways else set()
            for part in filter(shared.__contains__, ways[0] if ways else ()):
                self._passed.setdefault(part, set()).add(place)
        self._weighed: dict[WayPart, list[Rival]] = {}

    def _rivals(self, parts: Iterable[WayPart]) -> Iterator[Rival]:
        for part in parts:
            if part not in self._weighed:
                spells = self._spells(part, self._passed[part])
                self._weighed[part] = [each for each in spells if each.covers]
            yield from self._weighed[part]

    @cached_property
    def all(self) -> list[Rival]:
        return [*self._rivals(self._passed), *self._unseen]

    @cached_property
    def _alike(self) -> tuple[float, int]:
        """The share of other links that stay as slow, and how many have no node in common."""
        background = self._evidence.background
        return (
            background.alike_links(self._run.part, self._typical) if self._weight > LEAD else (0, 0)
        )

    @property
    def common(self) -> bool:
        share, count = self._alike
        return count >= MANY and share >= _COMMON

    @property
    def link_cost(self) -> float:
        """A slow link is no surprise where many others are as slow."""
        usual = COSTS["link"]
        return min(usual, -log(min(1, self._alike[0]))) if self.common else usual

    def _spells(self, part: WayPart, places: set[int]) -> Iterator[Rival]:
        """Yields what the part would explain since it was last faster.

        Congestion comes and goes, so an uplink also explains its earlier slow spells.
        """
        evidence, left = self._evidence, places
        verdict = evidence.verdicts.standing(part)
        usual = self.link_cost if part.kind == "link" else part.cost
        healed, more = False, 0

        def rival(covers: set[int]) -> Rival:
            cost = 0.0 if verdict and not (verdict.in_doubt or healed) else usual / (1 + more)
            cost += _JUST_HEALED * (healed and part.kind != "uplink")
            cost += _JUST_FAILED * (covers != places)
            return Rival(part, frozenset(covers), cost, more > 0, healed)

        for sight in islice(evidence.log.sights(part), _READ):
            place = bisect_left(self._times, sight.time)
            if sight.view.reading.beats(self._mildest[place], self._margin):
                if part.kind == "software" and not sight.reading.symptom:
                    return
                if sight.time <= self._sights[max(left)].time:
                    later = {each for each in left if self._sights[each].time > sight.time}
                    if more or left is places:
                        yield rival(later)
                    if part.kind != "uplink" or not (left := left - later):
                        return
                healed, more = True, 0
            elif sight.reading.symptom:
                own = self._own.get(sight.session.name)
                beside = set(sight.view.indices).difference(own.indices if own else ())
                more += bool(beside and beside.intersection(evidence.unexplained(part, sight)))
        if more or left is places:
            yield rival(left)

    @cached_property
    def _times(self) -> list[float]:
        return [sight.time for sight in self._run.sights]

    @cached_property
    def _mildest(self) -> list[Reading]:
        """A part that slows down bit by bit is compared with others as it was at their time."""
        typical = self._typical.reading
        readings = [typical, *(sight.view.reading for sight in self._run.sights), typical]
        return [min(*near, typical, key=attrgetter("loss")) for near in pairwise(readings)]

    @cached_property
    def _unseen(self) -> list[Rival]:
        """A node that does not know its zone may be behind any switch or uplink that is as slow."""
        unknown = {p: s for p, s in enumerate(self._sights) if s.session.tiers is None}
        if self._run.part.shared or not unknown:
            return []
        rivals = []
        for each in slow_shared_parts(self._evidence, self._run):
            alike = {p: s for p, s in unknown.items() if is_as_slow(each, s)}
            if is_as_slow(each, self._typical):
                alike = unknown
            by_pair = {s.session.nodes: s for s in alike.values()}
            pairs = {k for k, s in by_pair.items() if may_pass(self._evidence, each, s)}
            covers = {p for p, s in alike.items() if s.session.nodes in pairs}
            rivals += [Rival(each.part, frozenset(covers), 0.0, True)] * bool(covers)
        return rivals

    def whole(self) -> list[Rival]:
        """Returns those that explain all of the run."""
        count = len(self._sights)
        rivals = self._rivals(part for part, places in self._passed.items() if len(places) == count)
        return [each for each in (*rivals, *self._unseen) if len(each.covers) == count]

    def outdone(self) -> bool:
        """Whether a rival explains all and more, or is in the same place and smaller."""
        part, whole = self._run.part, [each for each in self.whole() if not each.healed]
        if any(each.explains_more for each in whole):
            return True
        here = (p for p in self._passed if (p.place, p.traffic) == (part.place, part.traffic))
        smaller = (each for each in here if _rank(each) < _rank(part))
        return any(each.explains_more or each in whole for each in self._rivals(smaller))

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
