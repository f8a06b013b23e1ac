"""Which slow switches and uplinks a session may have passed, if a node lacks its zone."""

from collections.abc import Iterator
from itertools import islice, product

from nccl_exporter.diagnosis.evidence import Evidence, Run
from nccl_exporter.diagnosis.log import Reading, Sight
from nccl_exporter.diagnosis.verdicts import Verdict
from nccl_exporter.diagnosis.ways import ELSEWHERE, Site, WayPart, longest_way

#: A node's latest sessions that its place must agree with.
_READ = 32


def slow_shared_parts(evidence: Evidence, run: Run) -> Iterator[Verdict]:
    """Returns those that are slow during a run: by a verdict, by hearsay, or in the log."""
    slow, verdicts = run.typical.reading, evidence.verdicts
    rail = "" if run.typical.view.wide else slow.first_device
    known = {each.part: each for each in (*verdicts.rumours.values(), *verdicts.all_standing())}
    for switch, kind in product(+evidence.log.switches, ("switch", "uplink")):
        part = WayPart(kind, slow.traffic, switch, rail)  # type: ignore[arg-type]
        if part not in known and (other := next(evidence.runs(part), None)):
            pairs = (set(sight.session.nodes) for sight in other.sights)
            if other.sights[-1].time > (run.after or 0) and not set.intersection(*pairs):
                known[part] = other.verdict()
    return (each for each in known.values() if each.part.shared and each.part.owner)


def is_as_slow(verdict: Verdict, sight: Sight) -> bool:
    """Whether it is of a switch or an uplink with a name, and as slow on the same rails."""
    part, slow = verdict.part, sight.reading
    rail = "" if sight.view.wide else slow.first_device
    fits = part.shared and bool(part.owner) and (part.traffic, part.device) == (slow.traffic, rail)
    return fits and not (verdict.reading.beats(slow) or slow.beats(verdict.reading))


def may_pass(evidence: Evidence, verdict: Verdict, sight: Sight) -> bool:
    """Whether the session's nodes can be placed so that it went through the verdict's part."""
    first, second = (_places(evidence, verdict, site) for site in sight.session.sites)
    return any(_passes(verdict.part, *ends, sight.reading) for ends in product(first, second))


def _passes(part: WayPart, a: Site, b: Site, reading: Reading) -> bool:
    return part in longest_way(min(a, b), max(a, b), *reading[:3])


def _places(evidence: Evidence, verdict: Verdict, site: Site) -> list[Site]:
    """A node is not on a side of the part from which it has been faster through that part."""
    part, since = verdict.part, verdict.since
    if site.switches:
        return [site]
    end = WayPart("nic" if part.device else "node", part.traffic, site.node, part.device)
    faster = [
        (other, sight.reading)
        for sight in islice(evidence.log.sights(end), _READ)
        if sight.time > since and sight.reading.beats(verdict.reading)
        for other in sight.session.sites
        if other.node != site.node and other.switches
    ]
    places = (site._replace(switches=(each,)) for each in (part.owner, ELSEWHERE))
    return [place for place in places if not any(_passes(part, place, *each) for each in faster)]
