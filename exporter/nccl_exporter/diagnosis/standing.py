"""Follows a part once it is named: its latest figures, and whether its verdict is over."""

from itertools import islice, takewhile
from operator import attrgetter

from nccl_exporter.diagnosis import intermittent
from nccl_exporter.diagnosis.evidence import Evidence, Run
from nccl_exporter.diagnosis.log import CORRUPT, Sight
from nccl_exporter.diagnosis.unlabelled import is_as_slow, may_pass
from nccl_exporter.diagnosis.verdicts import Verdict
from nccl_exporter.diagnosis.ways import COLLECTIVES

#: Good readings in a row that end a finding.
CLEARING = 3
#: A loss of fewer tolerances is mild.
_MILD = 2.5
#: The latest sessions that give a finding its figures; and a shared part's, or wrong data.
_LATEST, _RECENT = 3, 16
#: Where nodes drift by nearly as much as a fault took, it must be well for this many rounds.
_DRIFT_ROUNDS = 8


def updated(evidence: Evidence, verdict: Verdict) -> Verdict:
    """Returns a verdict with what the part's new slow sessions add to it."""
    part = verdict.part
    new = takewhile(lambda sight: sight.time > verdict.last, evidence.log.sights(part))
    if not (slow := [each for each in new if evidence.unexplained(part, each)]):
        return verdict
    recent = [s for s in islice(evidence.log.sights(part), _RECENT) if s.time >= verdict.since]
    if verdict.rate:
        _, run, rate = intermittent.weigh(evidence, part)
        if run.sights and run.sights[-1].time > verdict.last:
            episodes = max(len(run.sights), verdict.episodes)
            verdict = verdict._replace(last=run.sights[-1].time, episodes=episodes, rate=rate)
    else:
        # A part is as fast as the best of its latest readings. Others may slow the rest further.
        every = recent[: _RECENT if part.shared else _LATEST]
        latest = [each for each in every if evidence.unexplained(part, each)] or slow
        best = max((sight.reading for sight in latest), key=attrgetter("speed"))
        alike = [s for s in latest[::-1] if s.reading.speed > best.speed - 2 * best.tolerance]
        fresh = Run(part, alike, None).verdict()
        if verdict.reading.beats(best) and any(each.reading.beats(best) for each in every):
            fresh = verdict
        verdict = verdict._replace(
            reading=fresh.reading,
            sites=fresh.sites,
            last=slow[0].time,
            partners=fresh.partners,
            slow_ways=fresh.slow_ways,
        )
    # Wrong data is the gravest, however seldom it comes. One partner may be its cause.
    wrong = [s for s in recent if s.reading.loss >= CORRUPT and evidence.unexplained(part, s)]
    partners = {each.session.nodes for each in wrong}
    if not part.shared and len(wrong) > 1 and (len(partners) > 1 or part.peer or part.within):
        return verdict._replace(reading=wrong[0].reading)
    return verdict


def good_sights(evidence: Evidence, verdict: Verdict) -> list[Sight]:
    """Returns the latest sessions in a row in which a named part was well, the latest first."""
    slow, good = verdict.reading, []
    for sight in takewhile(lambda s: s.time > verdict.last, evidence.log.sights(verdict.part)):
        reading = sight.reading
        if not reading.symptom and reading.loss < max(reading.tolerance, slow.loss) / 2:
            good += [sight] * reading.beats(slow)
        elif not reading.symptom or evidence.unexplained(verdict.part, sight):
            break
        elif reading.beats(slow) and not sight.view.masked:
            # It is as fast as another fault on its way allows.
            good.append(sight)
    return good


def good_count(verdict: Verdict, good: list[Sight]) -> int:
    """Noise can hide a mild fault for a whole session, so that counts once unless it was asked."""
    mild = verdict.reading.loss < _MILD * verdict.reading.tolerance
    return sum(1 if mild and not each.urgent else each.reading.repeats for each in good)


def has_ended(evidence: Evidence, verdict: Verdict) -> bool:
    if verdict.rate:
        return intermittent.has_ended(evidence, verdict)
    good = good_sights(evidence, verdict)
    if good_count(verdict, good) < CLEARING:
        return False
    may_have_drifted = verdict.reading.loss < 2 * evidence.margin(good[0])
    return not may_have_drifted or good[0].time - good[-1].time > _DRIFT_ROUNDS * evidence.interval


def is_superseded(evidence: Evidence, verdict: Verdict) -> bool:
    """Whether one larger part, or one that it could not be told from, explains all its readings."""
    part, standing = verdict.part, evidence.verdicts.all_standing()
    if part.traffic in COLLECTIVES and verdict.reading.loss < CORRUPT:
        inner = (v.part for v in standing if v.part.in_node and v.part.traffic not in COLLECTIVES)
        if any(each.owner in part.ends and each.within >= part.within for each in inner):
            return True
    sights = [
        sight
        for sight in islice(evidence.log.sights(part), 32)
        if sight.time >= verdict.since and sight.reading.symptom
    ]

    def explains(other: Verdict, sight: Sight) -> bool:
        time, session, own = sight
        if not other.accounts_for(own.reading, time):
            return False
        if passed := sum(other.part in session.ways[index] for index in own.indices):
            return passed == len(own.indices)
        return is_as_slow(other, sight) and may_pass(evidence, other, sight)

    return bool(sights) and any(
        all(explains(other, sight) for sight in sights)
        for other in standing
        if other.part != part and (verdict.in_doubt or other.part.size[:3] > part.size[:3])
    )
