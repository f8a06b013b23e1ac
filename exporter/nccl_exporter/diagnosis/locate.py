"""Names the fewest parts that explain a log.

A part is named when its slow readings are far less likely without it: by chance, or through
other parts on their ways. It stays named until it has been faster, or a larger part explains it.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from nccl_exporter.diagnosis import intermittent, standing
from nccl_exporter.diagnosis.background import disjoint
from nccl_exporter.diagnosis.chance import CONVICTED, SUSPECTED, Chance
from nccl_exporter.diagnosis.evidence import Evidence, Run, is_masked
from nccl_exporter.diagnosis.log import CORRUPT, FAILED, Entry, Reading
from nccl_exporter.diagnosis.rivals import LEAD, MANY, Rival, Rivals
from nccl_exporter.diagnosis.verdicts import Verdict
from nccl_exporter.diagnosis.ways import Site, WayPart, way_with

#: What it costs to suppose that a fault has changed its depth.
_CHANGE = 2.0
#: The lead that will do once no better evidence is to be had.
_LIKELIER = 2.4
#: Rounds with slow readings for which better evidence is waited for.
_PATIENCE = 6
#: The fewest bad readings that raise a finding. A failure counts twice.
_CONFIRMING = 4
#: The nodes that must be known before two parts are taken to be on all the same ways.
_ENOUGH_SITES = 8


@dataclass(slots=True)
class Suspect:
    """A part that has been slow, and is not named yet."""

    run: Run
    chance: Chance
    #: How unlikely its run is by chance.
    weight: float
    deep: bool
    #: How unlikely the fault is beforehand.
    cost: float
    #: The other parts that explain it nearly as well.
    rivals: list[Rival] = field(default_factory=list)
    outdone: bool = False
    beyond_chance: bool = False

    @property
    def part(self) -> WayPart:
        return self.run.part

    @property
    def blocking(self) -> set[WayPart]:
        """The rivals that a session must avoid in order to show anything."""
        return {rival.part for rival in self.rivals if not rival.healed}


def locate(
    evidence: Evidence,
    latest: Iterable[Entry],
    sites: Collection[Site],
    own: Site | None,
    now: float,
) -> list[Suspect]:
    """Brings `evidence.verdicts` up to date, and returns the parts that are still in doubt.

    It judges the parts on the slow ways of `latest`, and with `own` only those of that node.
    `sites` are the nodes that could still be measured.
    """
    verdicts = evidence.verdicts
    parts = _parts_on_slow_ways(evidence, latest, own)
    if not (parts or verdicts.own):
        return []
    evidence.background.update(evidence.interval)
    for verdict in list(verdicts.own.values()):
        verdict = standing.updated(evidence, verdict)
        fabric = verdict.fabric and not _outgrown(evidence, verdict)
        fabric = fabric or (not verdict.rate and _like_others(evidence, verdict))
        verdicts.own[verdict.part] = verdict._replace(fabric=fabric)
        if standing.has_ended(evidence, verdict):
            verdicts.end(verdict.part, now)
            if verdict.state == "steady":
                _judge_episodes(evidence, verdict.part)
    suspects = []
    for part in parts:
        if part not in verdicts.own and (suspect := _judge(evidence, part, sites)):
            suspects.append(suspect)
    for part, time in parts.items():
        if part not in verdicts.own and time > evidence.judged_at:
            _judge_episodes(evidence, part)
    evidence.judged_at = max(evidence.judged_at, now)
    for verdict in sorted(verdicts.own.values(), key=lambda each: each.part.size):
        if verdict.state == "design" or standing.is_superseded(evidence, verdict):
            verdicts.end(verdict.part, now)
    return [s for s in suspects if evidence.unexplained(s.part, s.run.sights[-1])]


def _parts_on_slow_ways(
    evidence: Evidence, entries: Iterable[Entry], own: Site | None
) -> dict[WayPart, float]:
    """Returns those that no verdict of this node accounts for, each with its latest slow time."""
    verdicts, times = evidence.verdicts, dict[WayPart, float]()
    for time, session in entries:
        known = verdicts.causes(session, time) if session.slow else {}
        for index, causes in known.items():
            told = [part for part in causes if part in verdicts.told and part not in verdicts.own]
            for part in told if causes else session.ways[index]:
                view = (not own or part.belongs_to(own)) and session.view(part)
                if view and view.reading.symptom and not is_masked(session, view, known):
                    times[part] = time
    return dict(sorted(times.items(), key=lambda each: each[0].size))


def _judge(evidence: Evidence, part: WayPart, sites: Collection[Site]) -> Suspect | None:
    """Names the part, or returns what is known against it, if anything."""
    suspects = []
    for changes, run in enumerate(evidence.runs(part)):
        if part.kind == "software" and _was_normal(evidence, run):
            continue
        chance, deep = Chance.of(evidence, run), evidence.is_deep(run.typical)
        suspect = Suspect(run, chance, sum(chance.steps), deep, part.cost + _CHANGE * changes)
        told = evidence.verdicts.standing(part)
        if told and told.state == "check":
            evidence.verdicts.name(run.verdict())
            return None
        if suspect.weight >= SUSPECTED or run.sights[-1].urgent:
            rivals = Rivals(evidence, run, chance.steps)
            if verdict := _decide(evidence, suspect, rivals, sites):
                evidence.verdicts.name(verdict)
                return None
            suspects.append(suspect)
    return max(suspects, key=lambda each: (not each.outdone, each.deep, each.weight), default=None)


def _was_normal(evidence: Evidence, run: Run) -> bool:
    """Software is to blame only for a slowness that it has had from its first session."""
    slow, sights = run.typical.reading, evidence.log.sights(run.part)
    return any(not each.reading.symptom and each.reading.beats(slow) for each in sights)


def _decide(
    evidence: Evidence, suspect: Suspect, rivals: Rivals, sites: Collection[Site]
) -> Verdict | None:
    """Returns the verdict if there is enough for one, and else notes what is missing."""
    run, part = suspect.run, suspect.part
    if rivals.outdone():
        suspect.outdone, suspect.rivals = True, rivals.lead(suspect.cost, rivals.whole())[1]
        return None
    fell, common = _fell(evidence, run), part.kind == "link" and rivals.common
    nearby = (r.part.cost for r in rivals.whole() if r.part.place == part.place and not r.healed)
    cost, needed = suspect.cost + min([part.cost, *nearby]) - part.cost, CONVICTED
    # An end that fails now and then looks like a dead link for longer, as it is retested alone.
    dead_link = part.kind == "link" and not part.within and run.typical.reading.loss >= FAILED
    needed += SUSPECTED * dead_link
    if common and not fell:
        cost, needed = rivals.link_cost, LEAD
    elif (told := evidence.verdicts.standing(part)) and told.state == "steady":
        # Another node has named it already, and this one only has to see it too.
        cost, needed = min(cost, _LIKELIER), LEAD
    bad = sum(each.reading.repeats * (1 + (each.reading.loss >= FAILED)) for each in run.sights)
    suspect.beyond_chance = suspect.weight >= needed and bad >= _CONFIRMING
    lead, closest = rivals.lead(cost, rivals.all)
    if closest:
        separable = [r for r in rivals.all if _separable(evidence, run, r.part, sites)]
        suspect.rivals = rivals.lead(cost, separable)[1]
    if not (suspect.deep and suspect.beyond_chance):
        return None
    verdict = run.verdict()
    waited = _rounds(evidence, run) >= _PATIENCE
    hopeless = not suspect.rivals or waited
    if closest and waited and fell and rivals.common and _has_no_zone(verdict):
        # Its links leave it to their end, and that to its links, since so many are slow.
        return verdict._replace(fabric=True)
    if closest and not (lead >= _LIKELIER and (hopeless or run.sights[-1].urgent)):
        tied = [r.part for r in rivals.whole() if r.part.place != part.place]
        others = {*(each.part for each in closest), *tied}
        first = all(each.in_node or _doubt_order(part) < _doubt_order(each) for each in others)
        # A rival speaks for a part of a node, unless no session is known to have passed it.
        spoken_for = part.in_node and any(any(evidence.log.sights(r.part)) for r in closest)
        if spoken_for or not (hopeless and first and lead > -_LIKELIER):
            return None
        others -= {each for each in tied if not each.owner} - {each.part for each in closest}
        verdict = verdict._replace(rivals=(*sorted(others, key=lambda each: each.size),))
    everywhere = part.shared and all(
        part.belongs_to(site) for site in sites if part.can_place(site)
    )
    if not fell and (common or everywhere):
        return verdict._replace(state="design")
    latest = verdict._replace(reading=run.sights[-1].reading)
    alike = any(_like_others(evidence, each) for each in (verdict, latest))
    return verdict._replace(fabric=common or alike)


def _fell(evidence: Evidence, run: Run) -> bool:
    """Whether it has been faster: by its baselines, or a link that was too slow to set any."""
    fallen = sum(bool(each.reading.symptom and each.reading.symptom.fell) for each in run.sights)
    slow, sights = run.typical.reading, evidence.log.sights(run.part) if run.part.peer else ()
    faster = (each.reading.symptom and each.reading.beats(slow) for each in sights)
    return 3 * fallen > len(run.sights) or any(faster)


def _doubt_order(part: WayPart) -> tuple[object, ...]:
    """The smallest part speaks for those that it cannot be told from, but the fleet for a zone."""
    return part.kind == "switch" and not part.device, *part.size


def _rounds(evidence: Evidence, run: Run) -> int:
    count, counted = 0, None
    for time, session, _ in run.sights:
        if counted is None or max(time - counted, session.pause) >= evidence.round:
            count, counted = count + 1, time
    return count


def _separable(evidence: Evidence, run: Run, rival: WayPart, sites: Collection[Site]) -> bool:
    """Whether any session could pass through just one of two parts."""
    if len(sites) < min(evidence.nodes or _ENOUGH_SITES, _ENOUGH_SITES):
        return True
    part, (_, session, view) = run.part, run.sights[-1]
    pairs = ((site, site) for site in sites)
    if not part.within:
        pairs = ((end, site) for end in session.sites for site in sites if end.node != site.node)
    others = (pair for pair in pairs if {pair[0].node, pair[1].node} != {*session.nodes})
    ways = (way_with(*pair, part, view.reading.first_device) for pair in others)
    return any((part in way) != (rival in way) for way in ways)


def _of_fabric(evidence: Evidence, part: WayPart) -> list[Reading]:
    """Returns how slow the fabric is elsewhere. One slow rail does not slow a whole node."""
    others = (each for each in evidence.verdicts.rumours.values() if each.fabric)
    others = (each for each in others if each.part.traffic == part.traffic and each.part != part)
    return [each.reading for each in others if part.device or not each.part.device]


def _outgrown(evidence: Evidence, verdict: Verdict) -> bool:
    """Whether a node's own part has become far slower than the fabric is anywhere else."""
    others = _of_fabric(evidence, verdict.part) if verdict.part.in_node else []
    return bool(others) and all(each.beats(verdict.reading) for each in others)


def _has_no_zone(verdict: Verdict) -> bool:
    part = verdict.part
    ends = (site for site in verdict.sites if site.node in part.ends)
    return not part.within and not all(map(part.can_place, ends))


def _like_others(evidence: Evidence, verdict: Verdict) -> bool:
    """Whether it has no zone, and is as slow as the fabric or has slowed with several nodes."""
    part, reading = verdict.part, verdict.reading
    if reading.loss >= FAILED or not _has_no_zone(verdict):
        return False
    known = _of_fabric(evidence, part)
    if any(abs(each.speed - reading.speed) < reading.tolerance for each in known):
        return True
    alike = (
        [other.part.owner]
        for other in evidence.verdicts.rumours.values()
        if other.part._replace(owner=part.owner) == part and other.part != part
        if abs(other.reading.speed - reading.speed) < reading.tolerance
        if (other.after or other.since - evidence.interval) < verdict.since or other.fabric
        if other.last > verdict.since - evidence.interval
    )
    return part.in_node and disjoint(alike) >= MANY


def _judge_episodes(evidence: Evidence, part: WayPart) -> None:
    """An uplink or a fleet that is slow now and then is congested, which is no fault."""
    if part.kind not in ("link", "nic", "device", "node", "switch") or not part.owner:
        return
    weight, run, rate = intermittent.weigh(evidence, part)
    # Data is never wrong by chance.
    corrupt = (
        len(run.sights) > 1
        and run.typical.reading.loss >= CORRUPT
        and part in evidence.verdicts.ended
    )
    if weight >= CONVICTED or corrupt:
        more = {"state": "intermittent", "episodes": len(run.sights), "rate": rate}
        evidence.verdicts.name(run.verdict()._replace(**more))  # type: ignore[arg-type]
