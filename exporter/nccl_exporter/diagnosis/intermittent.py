"""Finds the parts whose slow spells are too many for chance, though retests pass."""

from collections import Counter
from functools import partial
from itertools import islice, takewhile
from math import log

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


def _episodes(evidence: Evidence, part: WayPart, sights: list[Sight]) -> list[Sight]:
    """Returns the first slow session of each. `sights` has the oldest first."""
    episodes: list[Sight] = []
    slow: Reading | None = None
    for sight in sights:
        reading = sight.view.reading
        if slow and reading.beats(slow):
            slow = None
        # One reading alone must be well past the noise.
        least = reading.tolerance * (SEVERE if reading.repeats > 1 else 2)
        deep = reading.loss > least and reading.loss > evidence.margin(sight)
        if deep and not slow and evidence.unexplained(part, sight):
            slow = reading
            if not episodes or sight.time - episodes[-1].time >= _APART * evidence.interval:
                episodes.append(sight)
    return episodes


def weigh(evidence: Evidence, part: WayPart) -> tuple[float, Run, float]:
    """Returns how unlikely the part's episodes are by chance, those, and their share."""
    sights = list(evidence.log.sights(part))[::-1]
    episodes = _episodes(evidence, part, sights)
    run, rate = Run(part, episodes, None), len(episodes) / max(1, len(sights))
    # A link that is always slow would be an episode of its ends at each of its turns.
    best = {s.session.nodes: s.reading for s in sorted(sights, key=lambda s: -s.reading.loss)}
    passed = [each for each in episodes if best[each.session.nodes].beats(each.reading)]
    weight = 0.0 if part.shared else _weight(evidence, run._replace(sights=passed), sights)
    inside = [each for each in passed if each.session.tiers == 0]
    if weight < CONVICTED and (part.shared or len(inside) < len(passed)):
        # Congestion cannot drown what is seen within the zone.
        near = [each for each in sights if each.session.tiers == 0]
        weight = _weight(evidence, run._replace(sights=inside), near)
    return weight, run, rate


def _weight(evidence: Evidence, run: Run, sights: list[Sight]) -> float:
    part, episodes, _ = run
    if len(episodes) < _FEWEST_EPISODES:
        return 0.0
    typical, count = run.typical, len(episodes)
    own = partial(Sight.passes, part=part)
    expected = 0.0
    for sort, sessions in Counter(Sort.of(*sight[1:]) for sight in sights).items():
        share, _, total = evidence.background.shares(sort, typical.reading, part)
        congestible = sort.outside and sort.wide and typical.reading.loss < FAILED
        if congestible or typical.reading.loss < _NEAR_NOISE * typical.reading.tolerance:
            share = max(share, evidence.background.usual_share(sort))
        # What was counted may be low by its own standard error.
        share += (0.25 + (share * total) ** 0.5) / (total + 50)
        expected += sessions * share * (_UNEVEN if congestible else 1)
    weight = _excess(count, expected)
    for rival, shared in _rivals(part, episodes).items() if weight > part.cost else ():
        if 2 * shared <= count or (shared < count and not rival.shared):
            # The episodes that another end may have caused are left out.
            weight = weight if rival.shared else min(weight, _excess(count - shared, expected))
            continue
        others = [each for each in islice(evidence.log.sights(rival), 160) if not own(each)]
        if part.shared and not rival.shared:
            weight = 0.0
        elif others:
            theirs = len(_episodes(evidence, rival, others[::-1]))
            weight = min(weight, _excess(count, len(sights) * (theirs + 0.1) / len(others)))
        elif part.in_node and rival.peer:
            weight = 0.0
    return weight


def _rivals(part: WayPart, episodes: list[Sight]) -> Counter[WayPart]:
    """Counts the episodes in which each part of another place was slow too."""
    return Counter(
        other
        for _, session, view in episodes
        for other in session.ways[view.indices[0]]
        if other.place != part.place
        if (theirs := session.view(other)) and theirs.reading.symptom
        if set(view.indices) <= set(theirs.indices)
    )


def _excess(count: int, expected: float) -> float:
    """Returns how unlikely it is to count that many rare events where so few are expected."""
    return count * log(count / expected) - count + expected if count > expected else 0.0


def has_ended(evidence: Evidence, verdict: Verdict) -> bool:
    quiet = takewhile(lambda sight: sight.time > verdict.last, evidence.log.sights(verdict.part))
    entries = evidence.log.of(verdict.part.owner, verdict.part.within)
    forgotten = len(entries) >= _LONGEST and entries[0].time > verdict.last
    return forgotten or sum(1 for _ in quiet) >= min(_LONGEST, _OVERDUE / verdict.rate)
