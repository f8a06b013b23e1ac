"""What has been concluded about parts, here and on the nodes that this one has heard from."""

from collections.abc import Iterable
from math import inf
from typing import Literal, NamedTuple

from pydantic import FiniteFloat

from nccl_exporter.diagnosis.log import FAILED, Reading, Session, Symptom
from nccl_exporter.diagnosis.ways import Site, WayPart

_MOST_KNOWN, _MOST_SUSPECTED = 128, 24


class Verdict(NamedTuple):
    part: WayPart
    #: `design` is a slowness that many links have always had, and `check` one that a check shows.
    state: Literal["suspected", "steady", "intermittent", "design", "check"]
    #: A typical one of its slow readings, and the two nodes of that.
    reading: Reading
    sites: tuple[Site, Site]
    #: When it was last faster, if that is known; and when it was first and last slow.
    after: FiniteFloat | None
    since: FiniteFloat
    last: FiniteFloat
    #: The other ends of its latest slow readings, and how many of its ways one session found slow.
    partners: tuple[str, ...] = ()
    slow_ways: int = 1
    #: The parts that the readings cannot tell from it.
    rivals: tuple[WayPart, ...] = ()
    #: Like parts elsewhere are as slow, so the fault lies in something that they share.
    fabric: bool = False
    #: For an intermittent part: how often it was bad, and in what share of its sessions.
    episodes: int = 0
    rate: FiniteFloat = 0.0

    @property
    def symptom(self) -> Symptom:
        return self.reading.symptom or Symptom("slow")

    @property
    def in_doubt(self) -> bool:
        """Whether a node may yet turn out to be the cause."""
        return any(part.in_node for part in self.rivals)

    def shifted(self, seconds: float) -> "Verdict":
        """Returns it on another clock."""
        after = None if self.after is None else self.after + seconds
        return self._replace(after=after, since=self.since + seconds, last=self.last + seconds)

    def accounts_for(self, reading: Reading, time: float) -> bool:
        """Whether the fault was there at that time, and is deep enough for the reading."""
        if self.state in ("intermittent", "check"):
            return reading.loss <= max(FAILED, self.reading.loss)
        begun = self.after is None or time > self.after
        return begun and not self.in_doubt and not self.reading.beats(reading)


class Verdicts:
    def __init__(self, cached: float = inf) -> None:
        self._cached = cached
        #: This node's own, which stand.
        self.own: dict[WayPart, Verdict] = {}
        #: Those that stand elsewhere, with who said so; and those that have ended, with when.
        self.told: dict[WayPart, tuple[Verdict, str]] = {}
        self.ended: dict[WayPart, tuple[Verdict, float]] = {}
        #: What is suspected or named on other nodes, also by hearsay.
        self.rumours: dict[WayPart, Verdict] = {}
        self.revision = self._causes_at = 0
        self._causes: dict[str, tuple[Session | None, dict[int, list[WayPart]]]] = {}

    def standing(self, part: WayPart) -> Verdict | None:
        return self.own.get(part) or self.told.get(part, (None,))[0]

    def all_standing(self) -> list[Verdict]:
        return [*self.own.values(), *(verdict for verdict, _ in self.told.values())]

    def name(self, verdict: Verdict) -> None:
        self.own[verdict.part], self.revision = verdict, self.revision + 1

    def end(self, part: WayPart, now: float) -> None:
        self._keep(self.own.pop(part), now)

    def _keep(self, verdict: Verdict, until: float) -> None:
        self.ended.pop(verdict.part, None)
        self.ended[verdict.part], self.revision = (verdict, until), self.revision + 1
        if len(self.ended) > _MOST_KNOWN:
            del self.ended[next(iter(self.ended))]

    def hear(self, teller: str, verdicts: Iterable[Verdict], now: float) -> None:
        """Takes all that stands on a node, in place of what it said before."""
        new = {each.part: (each, teller) for each in verdicts}
        for part, (verdict, source) in list(self.told.items()):
            if source == teller and part not in new:
                del self.told[part]
                self._keep(verdict, now)
        self.revision += bool(new.keys() - self.told.keys())
        self.told |= new

    def hear_rumours(self, verdicts: Iterable[Verdict], fresh_after: float) -> None:
        heard = sorted([*self.rumours.values(), *verdicts], key=lambda each: each.last)
        latest = {each.part: each for each in heard if each.last > fresh_after}
        self.rumours = dict(list(latest.items())[-_MOST_SUSPECTED:])

    def causes(self, session: Session, time: float) -> dict[int, list[WayPart]]:
        """Returns the parts that are known to have caused each slow reading, by its index."""
        if self._causes_at != self.revision or len(self._causes) > self._cached:
            self._causes, self._causes_at = {}, self.revision
        known, causes = self._causes.get(session.name, (None, {}))
        if known is not session:
            causes = {
                i: self._on_way(session.readings[i], session.ways[i], time) for i in session.slow
            }
            self._causes[session.name] = session, causes
        return causes

    def _on_way(self, reading: Reading, way: Iterable[WayPart], time: float) -> list[WayPart]:
        causes = []
        for part in way if self.own or self.told or self.ended else ():
            verdict, until = self.ended.get(part, (None, -inf))
            ended = verdict and time <= until and verdict.accounts_for(reading, time)
            if ended or ((verdict := self.standing(part)) and verdict.accounts_for(reading, time)):
                causes.append(part)
        return causes
