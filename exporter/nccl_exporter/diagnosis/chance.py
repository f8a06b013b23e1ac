"""How unlikely a part's slow readings are by chance, in nats: the negative log of a probability."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice, pairwise
from math import exp, inf, log

from nccl_exporter.diagnosis.background import Sort
from nccl_exporter.diagnosis.evidence import Evidence, Run
from nccl_exporter.diagnosis.log import CORRUPT, FAILED, Sight
from nccl_exporter.diagnosis.rivals import LEAD

#: What a part is suspected at, and named at.
SUSPECTED, CONVICTED = 2.5, 10.5
#: The most that a first slow session counts, and that any one does.
_FIRST, _MOST = 4.0, 6.5
#: How many rounds slowness lasts by chance: where it may be congestion, on one rail, and on all
#: or on an uplink; and where congestion has been seen.
_ON_ONE_RAIL, _ON_ALL_RAILS, _CONGESTION = 1 / 8, 1 / 3, 4 / 3
#: With this share of lasting dips, congestion counts as seen.
_CONGESTED = 0.02
#: The sessions that give a part's own record. One of fewer than a few says little.
_RECORD, _FEW = 48, 10
_REMEMBERED = 64


class Chance:
    """Weighs the sessions of one run."""

    def __init__(self, evidence: Evidence, run: Run) -> None:
        self._evidence, self._run, self._reading = evidence, run, run.typical.reading
        self._shares: dict[Sort, tuple[float, float, int]] = {}
        earlier = (s for s in evidence.log.sights(run.part) if s.time < run.sights[0].time)
        record = [self._as_deep(sight) for sight in islice(earlier, _RECORD)]
        #: How often the part itself has dipped before.
        dips = sum(slow > before for slow, before in pairwise([*record, False]))
        self._own_share = max([dips / (len(record) + _FEW), *self._shares_of_ends()])
        # Slow with every other node, it has no neighbour that a slow uplink would spare.
        self._met_all = not run.part.shared and 0 < evidence.nodes <= len(run.partners) + 1

    @classmethod
    def of(cls, evidence: Evidence, run: Run) -> "Chance":
        """A run that is far from a verdict is weighed again only when it or a verdict changes."""
        key = run.part, run.after, len(run.sights), run.sights[-1].time, evidence.verdicts.revision
        known = evidence.weighed.pop(key, None)
        fresh = known if isinstance(known, cls) and sum(known.steps) < LEAD else cls(evidence, run)
        evidence.weighed[key] = fresh
        if len(evidence.weighed) > _REMEMBERED:
            del evidence.weighed[next(iter(evidence.weighed))]
        return fresh

    @cached_property
    def _stays_slow(self) -> bool:
        """Whether it is a link, and other slow links are no sign of chance since they stay so."""
        evidence, run = self._evidence, self._run
        between = bool(run.part.peer) and not run.part.within and len(run.sights) > 1
        return between and evidence.background.stays_slow(
            run.part, run.typical, 2 * evidence.interval
        )

    def _as_deep(self, sight: Sight) -> bool:
        reading = sight.view.reading
        return bool(reading.symptom) and not sight.view.masked and not reading.beats(self._reading)

    def _shares_of_ends(self) -> Iterator[float]:
        """A link is often slow if one of its ends is now and then, with links that recover."""
        part, (_, session, view) = self._run.part, self._run.sights[-1]
        for end in session.ways[view.indices[0]] if part.peer else ():
            if end.in_node and not end.peer and bool(end.device) != view.wide:
                sights = islice(self._evidence.log.sights(end), _RECORD)
                others = [each for each in sights if not each.session.view(part)]
                if any(map(self._as_deep, others)) and self._stays_slow:
                    continue
                slow = (
                    s for s in others if self._as_deep(s) and self._evidence.unexplained(end, s)
                )
                yield sum(1 for _ in slow) / (len(others) + _FEW)

    def odds(self, wide: bool, tiers: int | None, asked: bool) -> tuple[float, float]:
        """Returns the chance of such a slow session, and for how many seconds one would last."""
        evidence, part, reading = self._evidence, self._run.part, self._reading
        sort = Sort(part.traffic, wide, tiers != 0)
        if sort not in self._shares:
            share, lasting, total = evidence.background.shares(sort, reading, part, self._run.after)
            if share and self._stays_slow:
                share = lasting = 0.0
            self._shares[sort] = share, lasting, total
        background_share, lasting, total = self._shares[sort]
        unseen = exp(-_MOST) if asked else max(exp(-_MOST), 1 / (total + 50))
        if reading.loss >= CORRUPT:
            return exp(-_MOST), 0.0
        share = min(0.9, max(background_share, unseen, self._own_share))
        if reading.loss >= FAILED or (reading.symptom and reading.symptom.under_floor):
            return share, evidence.dip
        # A node with a zone has its uplink for a rival, which stands for congestion.
        exposed = tiers is None or (tiers > 0 and not part.in_node)
        rounds = (_ON_ALL_RAILS if wide or part.shared else _ON_ONE_RAIL * (not asked)) * exposed
        if exposed and (wide or not part.in_node):
            # Other jobs' traffic may have stayed for longer than the log shows.
            lasting = max(lasting, background_share / 2)
            if not (asked or self._met_all):
                # The sessions of one round meet the same congestion, or the same lack of it.
                share = max(share, 1 / (2 * evidence.background.rounds + 30))
        seen = _CONGESTION * min(1, lasting / _CONGESTED) ** 2
        rounds = max(rounds * (not self._met_all), seen)
        return share, max(evidence.dip, rounds * evidence.interval)

    @cached_property
    def steps(self) -> list[float]:
        """What each session adds. One that follows another closely adds little."""
        steps, before = list[float](), -inf
        for sight in self._run.sights:
            (time, session, view), asked = sight, sight.urgent
            share, lasts = self.odds(view.like_whole, session.tiers, asked)
            waited = max(time - before, session.pause, asked * 7 * self._evidence.dip)
            step = surprise(share, lasts, waited)
            steps.append(step if steps or asked or not lasts else min(step, _FIRST))
            before = time
        return steps


def surprise(share: float, lasts: float, waited: float) -> float:
    """Returns how unlikely a slow session is, that long after the one before."""
    return -log(share + (1 - share) * exp(-waited / lasts) if lasts else share)
