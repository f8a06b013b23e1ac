"""Finds the parts whose slow spells are too many for chance, though retests pass."""

from collections import Counter
from functools import partial
from itertools import islice, takewhile
from math import log
from operator import attrgetter, itemgetter

from nccl_exporter.diagnosis.background import Sort
from nccl_exporter.diagnosis.chance import CONVICTED
from nccl_exporter.diagnosis.evidence import Evidence, Run
from nccl_exporter.diagnosis.log import FAILED, SEVERE, Reading, Sight
from nccl_exporter.diagnosis.verdicts import Verdict
from nccl_exporter.diagnosis.ways import WayPart

_FEWEST_EPISODES = 3
#: Slow sessions that begin within this many rounds of each other are one episode.
_APART = 1 / 3
#: A loss of fewer tolerances may be the tail of the noise.
_NEAR_NOISE = 3
#: One zone can be this many times as congested as the others.
_UNEVEN = 3
#: It stands until this many episodes are overdue, but for no more than so many sessions.
_OVERDUE, _LONGEST = 9, 90


def _episodes(evidence: Evidence, part: WayPart, sights: list[Sight], depth: float) -> list[Sight]:
    """Returns the first session of each spell with a loss over `depth`, the oldest first."""
    episodes: list[Sight] = []
    slow: Reading | None = None
    for sight in sights:
        reading = sight.view.reading
        if slow and reading.beats(slow):
            slow = None
        # One reading alone must be well past the noise.
        least = max(depth, reading.tolerance * (SEVERE if reading.repeats > 1 else 2))
        deep = reading.loss > least and reading.loss > evidence.margin(sight)
        if deep and not slow and evidence.unexplained(part, sight):
            slow = reading
            if not episodes or sight.time - episodes[-1].time >= _APART * evidence.interval:
                episodes.append(sight)
    return episodes


def weigh(evidence: Evidence, part: WayPart) -> tuple[float, Run, float]:
    """Returns how unlikely the part's episodes are by chance, those, and their share.

    Its deepest ones are also weighed by themselves, since congestion may drown the milder ones.
    """
    sights = list(evidence.log.sights(part))[::-1]
    every = _episodes(evidence, part, sights, 0.0)
    readings = sorted((each.reading for each in every), key=attrgetter("loss"))
    weighed = [(_weight_anywhere(evidence, Run(part, every, None), sights, 0.0), every)]
    if len(every) >= _FEWEST_EPISODES:
        depth = readings[min(len(every) - _FEWEST_EPISODES, 3 * len(every) // 4)].least_alike
        run = Run(part, _episodes(evidence, part, sights, depth), None)
        weighed.append((_weight_anywhere(evidence, run, sights, depth), run.sights))
    weight, episodes = max(weighed, key=itemgetter(0))
    return weight, Run(part, episodes, None), len(episodes) / max(1, len(sights))


def _weight_anywhere(evidence: Evidence, run: Run, sights: list[Sight], depth: float) -> float:
    if len(run.sights) < _FEWEST_EPISODES:
        return 0.0
    # A link that is always slow would be an episode of its ends at each of its turns.
    best = {s.session.nodes: s.reading for s in sorted(sights, key=lambda s: -s.reading.loss)}
    turns = Counter(each.session.nodes for each in run.sights)
    passed = [
        each
        for each in run.sights
        if turns[each.session.nodes] == 1 or best[each.session.nodes].beats(each.reading)
    ]
    shared = run.part.shared
    weight = 0.0 if shared else _weight(evidence, run._replace(sights=passed), sights, depth)
    inside = [each for each in passed if each.session.tiers == 0]
    if weight < CONVICTED and (shared or len(inside) < len(passed)):
        # Congestion cannot drown what is seen within the zone.
        near = [each for each in sights if each.session.tiers == 0]
        weight = _weight(evidence, run._replace(sights=inside), near, depth)
    return weight


def _weight(evidence: Evidence, run: Run, sights: list[Sight], depth: float) -> float:
    part, episodes, _ = run
    if len(episodes) < _FEWEST_EPISODES:
        return 0.0
    typical, count = run.typical, len(episodes)
    near_noise = typical.reading.loss < _NEAR_NOISE * typical.reading.tolerance
    own = partial(Sight.passes, part=part)
    expected = 0.0
    for sort, sessions in Counter(Sort.of(*sight[1:]) for sight in sights).items():
        share, _, total = evidence.background.shares(sort, typical.reading, part)
        congestible = sort.outside and sort.wide and typical.reading.loss < FAILED
        if congestible or near_noise:
            share = max(share, evidence.background.usual_share(sort, depth))
        # What was counted may be low by its own standard error.
        share += (0.25 + (share * total) ** 0.5) / (total + 50)
        expected += sessions * share * (_UNEVEN if congestible else 1)
    # Noise gives one of the many parts its first episode.
    weight = _excess(count - near_noise, expected)
    for rival, shared in _rivals(part, episodes, depth).items() if weight > part.cost else ():
        if 2 * shared <= count or (shared < count and not rival.shared):
            # The episodes that another end may have caused are left out.
            weight = weight if rival.shared else min(weight, _excess(count - shared, expected))
            continue
        others = [each for each in islice(evidence.log.sights(rival), 160) if not own(each)]
        if part.shared and not rival.shared:
            weight = 0.0
        elif others:
            theirs = len(_episodes(evidence, rival, others[::-1], depth))
            weight = min(weight, _excess(count, len(sights) * (theirs + 0.1) / len(others)))
        elif part.in_node and rival.peer:
            weight = 0.0
    return weight


def _rivals(part: WayPart, episodes: list[Sight], depth: float) -> Counter[WayPart]:
    """Counts the episodes in which each part of another place was slow too."""
    return Counter(
        other
        for _, session, view in episodes
        for other in session.ways[view.indices[0]]
        if other.place != part.place
        if (theirs := session.view(other)) and theirs.reading.symptom
        if theirs.reading.loss > depth and set(view.indices) <= set(theirs.indices)
    )


def _excess(count: int, expected: float) -> float:
    """Returns how unlikely it is to count that many rare events where so few are expected."""
    return count * log(count / expected) - count + expected if count > expected else 0.0


def has_ended(evidence: Evidence, verdict: Verdict) -> bool:
    quiet = takewhile(lambda sight: sight.time > verdict.last, evidence.log.sights(verdict.part))
    entries = evidence.log.of(verdict.part.owner, verdict.part.within)
    forgotten = len(entries) >= _LONGEST and entries[0].time > verdict.last
    return forgotten or sum(1 for _ in quiet) >= min(_LONGEST, _OVERDUE / verdict.rate)
