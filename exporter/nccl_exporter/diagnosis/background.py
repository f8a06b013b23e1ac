"""How slow sound parts get in this cluster: by noise, by congestion, and by design."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from math import inf
from typing import NamedTuple

from nccl_exporter.diagnosis.log import FAILED, SEVERE, Log, Reading, Session, Sight, View
from nccl_exporter.diagnosis.verdicts import Verdicts
from nccl_exporter.diagnosis.ways import Traffic, WayPart

#: The latest sessions that give the spread, and that are searched for links that are alike.
_FOR_SPREAD, _FOR_ALIKE = 96, 320
#: Fewer sessions or readings give no spread.
_FEWEST_FOR_SPREAD = 12
#: About how many sessions of other nodes give the usual share of dips.
_REMEMBERED = 2000
#: Sessions of a part in which a faster reading is looked for.
_LOOK_AHEAD = 4
#: This many links must stay slow, and as many again for each that has recovered.
_STAYING = 3


class Sort(NamedTuple):
    """Readings that chance treats alike."""

    traffic: Traffic
    wide: bool
    #: They crossed an uplink, or may have.
    outside: bool

    @classmethod
    def of(cls, session: Session, view: View) -> "Sort":
        return cls(view.reading.traffic, view.wide, session.tiers != 0)


class Dip(NamedTuple):
    """A slow reading whose ends have both been faster since."""

    sight: Sight
    sort: Sort
    #: One of its ends or uplinks had been slow for a while, as under congestion.
    lasting: bool


def _slow_views(session: Session) -> Iterator[View]:
    for whole in session.wholes.values():
        if whole.reading.symptom:
            yield whole
        for index in whole.indices if len(whole.indices) > 1 else ():
            reading = session.readings[index]
            if reading.symptom and whole.reading.beats(reading):
                yield View(reading, (index,), False)


class Background:
    """It follows a log. Call `update` after that has changed."""

    def __init__(self, log: Log, verdicts: Verdicts) -> None:
        self._log, self._verdicts = log, verdicts
        self._seen: dict[str, Session] = {}
        self._revisions, self._interval = (0, 0), 1.0
        self._totals = Counter[Sort]()
        #: Other nodes' readings and their dips' losses, over far more sessions than the log holds.
        self._long_totals = Counter[Sort]()
        self._long_dips = defaultdict[Sort, list[float]](list)
        #: By session: the slow readings that may yet pass, and those that have.
        self._open: dict[str, list[Sight]] = {}
        self._passed: dict[str, list[Dip]] = {}
        #: The losses of the dips in ascending order, of all and of the lasting ones.
        self._losses: dict[tuple[Sort, bool], list[float]] = {}
        self._spreads: dict[tuple[Traffic, bool], float] = {}

    def update(self, interval: float) -> None:
        log, verdicts = self._log, self._verdicts
        if self._revisions == (log.revision, verdicts.revision):
            return
        changed = log.take_changes()
        for name in changed:
            if session := self._seen.pop(name, None):
                self._count(session, -1)
                self._open.pop(name, None)
                self._note(self._passed.pop(name, ()), False)
            if name in log.entries:
                time, session = log.entries[name]
                self._seen[name] = session
                self._count(session, 1)
                if session.slow:
                    self._open[name] = [Sight(time, session, v) for v in _slow_views(session)]
        for dips in self._passed.values() if verdicts.revision != self._revisions[1] else ():
            explained = [dip for dip in dips if self._explained(dip.sight)]
            self._note(explained, False)
            dips[:] = [dip for dip in dips if dip not in explained]
        measured = {
            node for name in changed if name in self._seen for node in self._seen[name].nodes
        }
        for name, sights in list(self._open.items()):
            if not measured.isdisjoint(self._seen[name].nodes):
                self._open[name] = [each for each in sights if not self._settles(each, interval)]
                if not self._open[name]:
                    del self._open[name]
        self._spreads, self._revisions = {}, (log.revision, verdicts.revision)
        self._interval = interval
        for cached in ("_pairs", "rounds"):
            self.__dict__.pop(cached, None)

    def _note(self, dips: Iterable[Dip], present: bool) -> None:
        for sight, sort, lasting in dips:
            for key in {(sort, False), (sort, lasting)}:
                (insort if present else list.remove)(
                    self._losses.setdefault(key, []), sight.reading.loss
                )

    def _count(self, session: Session, sign: int) -> None:
        for traffic, whole in session.wholes.items():
            outside, readings = session.tiers != 0, len(whole.indices)
            for wide, count in ((True, 1), (False, readings * (readings > 1))):
                self._totals[sort := Sort(traffic, wide, outside)] += sign * count
                if sign > 0 and self._log.node not in session.nodes:
                    self._long_totals[sort] += count
                    if self._long_totals[sort] > _REMEMBERED * count > 0:
                        self._long_totals[sort] //= 2
                        del self._long_dips[sort][::2]

    def _explained(self, sight: Sight) -> bool:
        index = sight.session.readings.index(sight.reading)
        return bool(self._verdicts.causes(sight.session, sight.time)[index])

    def _settles(self, slow: Sight, interval: float) -> bool:
        """Whether a verdict explains it, or it has now passed."""
        if self._explained(slow):
            return True
        kinds = ("node",) if slow.view.wide else ("nic", "device")
        way = slow.session.ways[slow.view.indices[0]]
        ends = [p for p in way if p.kind in kinds and p.traffic == slow.reading.traffic]
        if not all(self._lately_faster(end, slow.reading, slow.time) for end in ends):
            return False
        uplinks = (part for part in way if part.kind == "uplink")
        parts = [*ends, *(part for part in uplinks if bool(part.device) != slow.view.wide)]
        lasting = any(self._slow_for(part, slow, interval) > interval / 4 for part in parts)
        sort, reading = Sort.of(slow.session, slow.view), slow.reading
        self._passed.setdefault(slow.session.name, []).append(dip := Dip(slow, sort, lasting))
        self._note([dip], True)
        deep = SEVERE * reading.tolerance < reading.loss < FAILED
        if deep and self._log.node not in slow.session.nodes:
            self._long_dips[sort].append(reading.loss)
        return True

    def _lately_faster(self, part: WayPart, slow: Reading, after: float = -inf) -> bool:
        latest = islice(self._log.sights(part), _LOOK_AHEAD)
        return any(each.time > after and each.reading.beats(slow) for each in latest)

    def usual_share(self, sort: Sort, depth: float) -> float:
        """Returns the share of deeper dips between other nodes, also if they have left the log."""
        return sum(loss > depth for loss in self._long_dips[sort]) / (self._long_totals[sort] + 5)

    def _slow_for(self, end: WayPart, slow: Sight, interval: float) -> float:
        began = slow.time
        for sight in self._log.sights(end):
            if sight.time < slow.time:
                if not sight.reading.symptom or sight.view.masked:
                    break
                if sight.time < began - 2 * interval:
                    break
                began = sight.time
        return slow.time - began

    def shares(
        self, sort: Sort, reading: Reading, part: WayPart, after: float | None = None
    ) -> tuple[float, float, int]:
        """Returns the share of dips as deep as a reading, that of lasting ones, and of how many.

        The dips through `part` since `after` are left out, as they may be its doing.
        """
        half, least = reading.loss / 2, reading.least_alike
        losses, lasted = (self._losses.get((sort, each), []) for each in (False, True))
        deep, total = len(losses) - bisect_left(losses, least), self._totals[sort]
        lasting = len(lasted) - bisect_left(lasted, half)
        for time, session, view in self._log.sights(part) if deep or lasting else ():
            if after is not None and time <= after:
                break
            for dip in self._passed.get(session.name, ()):
                if dip.sort == sort and dip.sight.view.indices[0] in view.indices:
                    deep -= dip.sight.reading.loss >= least
                    lasting -= dip.lasting and dip.sight.reading.loss >= half
        if part.kind == "uplink":
            # On a busy cluster, other uplinks' dips may not be seen to pass for many hours.
            others = (each for sights in self._open.values() for each in sights)
            alike = (s for s in others if s.reading.loss >= least and Sort.of(*s[1:]) == sort)
            deep += sum(not each.passes(part) for each in alike)
        # A few sessions say little.
        return deep / (total + 5), lasting / (total + 5), total

    def spread(self, traffic: Traffic, within: bool, wide: bool) -> float:
        """Returns how much whole sessions or single ways differ, by the third that differ least."""
        if (traffic, wide) not in self._spreads:
            sessions = [
                s for _, s in self._log.of("", within)[-_FOR_SPREAD:] if traffic in s.wholes
            ]
            readings = (r for s in sessions for r in s.readings if r.traffic == traffic)
            if wide:
                readings = (s.wholes[traffic].reading for s in sessions)
            losses = sorted(each.loss for each in readings if each.loss < FAILED)
            third = len(losses) // 3
            widths = (high - low for low, high in zip(losses, losses[third:], strict=False))
            enough = min(len(losses), len(sessions)) >= _FEWEST_FOR_SPREAD
            self._spreads[traffic, wide] = min(widths) / 0.75 if enough else 0.0
        return self._spreads[traffic, wide]

    @cached_property
    def rounds(self) -> int:
        """In how many rounds the log has seen the fabric. On a busy cluster they are few."""
        return len({time // self._interval for time, _ in self._log.of("", False)})

    @cached_property
    def _pairs(self) -> list[list[tuple[float, Session]]]:
        """The sessions of each pair of nodes on each path, the latest first."""
        pairs: dict[tuple[str, ...], list[tuple[float, Session]]] = {}
        for entry in reversed(self._log.of("", False)[-_FOR_ALIKE:]):
            pairs.setdefault((*entry.session.nodes, entry.session.via), []).append(entry)
        return list(pairs.values())

    def stays_slow(self, part: WayPart, slow: Sight, seconds: float) -> bool:
        """Whether other links that were as slow still are, that many seconds later."""
        stayed = passed = 0
        # Those that leave the same zone have an uplink to explain them.
        zones = {site.switches[:1] for site in slow.session.sites} - {()}
        for sessions in (each for each in self._pairs if len(each) > 1):
            latest = sessions[0][1]
            if latest.nodes != part.ends and zones.isdisjoint(s.switches[:1] for s in latest.sites):
                slows = [bool(each.slow and _as_slow(each, slow)) for _, each in sessions]
                streak = [*slows, False].index(False)
                if streak and sessions[0][0] > sessions[streak - 1][0] + seconds:
                    uplinks = (each for each in latest.ways[0] if each.kind == "uplink")
                    stayed += all(self._lately_faster(each, slow.reading) for each in uplinks)
                passed += any(slows[streak:])
        return stayed >= _STAYING * (1 + passed)

    def alike_links(self, part: WayPart, slow: Sight) -> tuple[float, int]:
        """Looks at the links as far apart that avoid `part`, for those that stay as slow.

        Returns their share, and how many of them have no node in common.
        """
        total, on_rail, alike, same_rail = 0, 0, [], 0
        for sessions in () if part.within else self._pairs:
            time, latest = sessions[0]
            whole = latest.wholes.get(part.traffic)
            if not whole or latest.tiers != slow.session.tiers:
                continue
            own = view.indices if (view := latest.view(part)) else ()
            total += (not own) if slow.view.wide else len(whole.indices) - len(own)
            on_rail += not own
            for reading in _as_slow(latest, slow):
                index = latest.readings.index(reading)
                if index in own:
                    continue
                if reading.symptom:
                    before = (r for _, s in sessions[1:2] for r in _as_slow(s, slow))
                    again = any(slow.view.wide or r[:3] == reading[:3] for r in before)
                    if not again or not all(
                        p.peer for p in self._verdicts.causes(latest, time)[index]
                    ):
                        continue
                alike.append(latest.nodes)
                same_rail += reading[:3] == slow.reading[:3]
        share = max(len(alike) / max(1, total), same_rail / max(1, on_rail))
        return share, disjoint(alike)


def _as_slow(session: Session, slow: Sight) -> list[Reading]:
    if not (whole := session.wholes.get(slow.reading.traffic)):
        return []
    speed, gap = slow.reading.speed, slow.reading.tolerance
    if slow.view.wide:
        return [whole.reading] if abs(whole.reading.speed - speed) < gap else []
    floor = whole.reading.speed - gap if len(whole.indices) > 1 else -inf
    readings = (session.readings[index] for index in whole.indices)
    return [each for each in readings if abs(each.speed - speed) < gap and each.speed < floor]


def disjoint(groups: Iterable[Iterable[str]]) -> int:
    """Returns about how many groups can be chosen so that no two have a member in common."""
    taken: set[str] = set()
    count = 0
    for group in map(set, groups):
        if taken.isdisjoint(group):
            taken, count = taken | group, count + 1
    return count
