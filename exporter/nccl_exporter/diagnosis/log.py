"""The log of readings: a node's latest sessions, and those that its partners have told it of."""

from bisect import insort
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import inf
from operator import attrgetter, itemgetter
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, FiniteFloat

from nccl_exporter.diagnosis.ways import (
    Site,
    Traffic,
    WayPart,
    longest_way,
    tiers_apart,
    via_of,
    way,
)
from nccl_exporter.model.readings import Via

#: Sessions that are kept, by whether they are this node's own and whether they are within a node.
_KEPT = {(True, False): 160, (True, True): 96, (False, False): 160, (False, True): 16}
#: The loss of a transfer that failed, and of one whose data arrived wrong.
FAILED, CORRUPT = 20.0, 40.0
#: To raise a finding, a loss must be this many times its tolerance.
SEVERE = 1.25

#: A node, a switch, a domain, the two ends of a link, or "" for all.
Owner = str | tuple[str, str]
Logarithm = Annotated[float, Field(ge=-100, le=100)]


class Symptom(NamedTuple):
    """What was wrong with a reading, in the units that users see."""

    reason: Literal["slow", "high_latency", "unreachable", "corrupt"]
    #: Which of the reading's two ends received badly.
    receiver: Literal["first", "second", "both"] = "both"
    measured: FiniteFloat | None = None
    expected: FiniteFloat | None = None
    probe: str = ""
    op: str = ""
    #: It is 0 for a pilot, which stands in for any size.
    size: int = 0
    #: Its series has been faster.
    fell: bool = True
    #: It is under the floor that the config sets.
    under_floor: bool = False
    cause: str = ""


class Reading(NamedTuple):
    """How one way read in one session. The numbers are natural logarithms."""

    traffic: Traffic
    first_device: str
    second_device: str
    speed: Logarithm
    #: How far it is under what was expected, and how far it may be without a symptom.
    loss: Logarithm
    tolerance: Annotated[float, Field(gt=0, le=100)]
    repeats: int = 1
    symptom: Symptom | None = None

    @property
    def is_late(self) -> bool:
        return self.symptom is not None and self.symptom.reason == "high_latency"

    @property
    def least_alike(self) -> float:
        """The least loss that counts as being as deep as this one."""
        return max(self.loss / 2, self.loss - max(self.tolerance, self.loss / 8))

    def beats(self, slow: "Reading", margin: float = 0.0) -> bool:
        """Whether it shows that a part of its way is not what holds `slow` back."""
        gap = max(2 * slow.tolerance, slow.loss / 4, margin)
        if not self.symptom:
            gap = min(gap, max(slow.loss / 2, min(slow.tolerance, 0.75 * slow.loss)))
        return self.speed > slow.speed + gap and self.loss < slow.loss - gap


class View(NamedTuple):
    """What one session shows of one part."""

    #: Three quarters of the readings through the part are at least as slow as this one.
    reading: Reading
    indices: tuple[int, ...]
    #: All of the session's traffic of that kind went through the part.
    wide: bool
    #: The rest of the session was as slow, so it says nothing against this part.
    masked: bool = False

    @property
    def like_whole(self) -> bool:
        """No other rail was faster, so it may be whatever slows a whole session."""
        return self.wide or self.masked


@dataclass(frozen=True)
class Session:
    name: str
    #: In the order of their names. Within a node they are the same.
    sites: tuple[Site, Site]
    readings: Annotated[tuple[Reading, ...], Field(min_length=1)]
    #: An operator waited for it, so it counts as coming at least this long after the one before.
    pause: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0

    @cached_property
    def nodes(self) -> tuple[str, str]:
        return self.sites[0].node, self.sites[1].node

    @cached_property
    def via(self) -> Via:
        return via_of(self.readings[0].traffic, *self.nodes)

    @cached_property
    def within(self) -> bool:
        return self.nodes[0] == self.nodes[1] and not self.via

    @cached_property
    def tiers(self) -> int | None:
        return tiers_apart(*self.sites, self.readings[0].traffic)

    @cached_property
    def ways(self) -> tuple[tuple[WayPart, ...], ...]:
        return tuple(map(self._way, self.readings))

    def _way(self, reading: Reading) -> tuple[WayPart, ...]:
        parts = way(*self.sites, *reading[:3])
        if self.within and reading.symptom and reading.symptom.under_floor:
            # A floor within a node is asked of that node, whatever the others reach.
            return tuple(part for part in parts if part.in_node)
        if self.via == "nic" and reading.loss >= FAILED:
            # A GPU that hangs or garbles data does so on its rail too.
            parts += tuple(WayPart("device", "devices", self.nodes[0], d) for d in reading[1:3])
        if self.via == "nic" and len(self.readings) > 1:
            # If both rails are fast with others, the route between them is not the node's fault.
            return tuple(part for part in parts if not part.peer)
        return parts

    def longest_way(self, index: int) -> tuple[WayPart, ...]:
        """Adds the uplinks of one end, if the other has no zone and so may be anywhere."""
        if len({bool(site.switches) for site in self.sites}) == 1:
            return self.ways[index]
        return longest_way(self.sites[0], self.sites[1], *self.readings[index][:3])

    @cached_property
    def slow(self) -> tuple[int, ...]:
        return tuple(index for index, reading in enumerate(self.readings) if reading.symptom)

    @cached_property
    def wholes(self) -> dict[Traffic, View]:
        """The view of each kind of traffic as a whole."""
        indices: dict[Traffic, list[int]] = {}
        for index, reading in enumerate(self.readings):
            indices.setdefault(reading.traffic, []).append(index)
        return {key: View(self._typical(own), (*own,), True) for key, own in indices.items()}

    @cached_property
    def _views(self) -> dict[WayPart, View | None]:
        return {}

    def _typical(self, indices: list[int]) -> Reading:
        ordered = sorted((self.readings[index] for index in indices), key=attrgetter("loss"))
        if not self.within:
            # A rail that is slower by design says nothing about what holds a faster one back.
            held = max((each.speed for each in ordered if each.symptom), default=-inf)
            ordered = [each for each in ordered if each.symptom or each.speed > held]
            ordered.sort(key=attrgetter("speed"), reverse=True)
        return ordered[len(ordered) // 4]

    def view(self, part: WayPart) -> View | None:
        """Returns None if no reading went through the part."""
        try:
            return self._views[part]
        except KeyError:
            return self._views.setdefault(part, self._view(part))

    def _view(self, part: WayPart) -> View | None:
        if not (whole := self.wholes.get(part.traffic)):
            return None
        if not part.device:
            return whole if part in self.ways[whole.indices[0]] else None
        on_rail = (i for i in whole.indices if part.device in self.readings[i][1:3])
        indices = [index for index in on_rail if part in self.ways[index]]
        if len(indices) in (0, len(whole.indices)):
            return whole if indices else None
        reading = self._typical(indices)
        masked = bool(reading.symptom) and not whole.reading.beats(reading)
        # Late small messages on the other rails are no reason for a low bandwidth on this one.
        masked &= reading.is_late or not whole.reading.is_late
        return View(reading, (*indices,), False, masked)


class Entry(NamedTuple):
    time: FiniteFloat
    session: Session


class Sight(NamedTuple):
    """One session, as it concerns one part."""

    time: float
    session: Session
    view: View

    @property
    def reading(self) -> Reading:
        return self.view.reading

    def passes(self, part: WayPart) -> bool:
        """Whether its readings went through another part too."""
        view = self.session.view(part)
        return bool(view and self.view.indices[0] in view.indices)

    @property
    def urgent(self) -> bool:
        """Whether an operator waited for it, or has set the floor that it is under."""
        symptom = self.view.reading.symptom
        return bool(self.session.pause or (symptom and symptom.under_floor))


class Log:
    """With no `node` it has no bound, and belongs to whoever sees the whole cluster."""

    def __init__(self, node: str = "") -> None:
        self.node = node
        self.entries: dict[str, Entry] = {}
        #: When what was known against a part was set aside.
        self.set_aside: dict[WayPart, float] = {}
        self.revision = 0
        #: How many of the sessions' ends are behind each switch.
        self.switches = Counter[str]()
        #: The sessions that have come or gone, and whether each was there when these were taken.
        self._changes: dict[str, bool] = {}
        #: By whether they are within a node, and by their owner. The oldest comes first.
        self._lists: dict[tuple[bool, Owner], list[Entry]] = {}
        self._foreign: dict[bool, list[Entry]] = {False: [], True: []}

    def of(self, owner: Owner, within: bool) -> list[Entry]:
        return self._lists.get((within, owner), [])

    def _owners(self, session: Session) -> set[Owner]:
        first, second = session.sites
        shared = "", first.domain, second.domain, *first.switches, *second.switches
        return {session.nodes, *session.nodes, *shared}

    def add(self, entry: Entry, replace: bool = False) -> None:
        session = entry.session
        own = self.node in session.nodes
        if known := self.entries.get(session.name):
            if not replace and len(known.session.readings) >= len(session.readings):
                return
            self._remove(known)
        kept = self.of(self.node, session.within) if own else self._foreign[session.within]
        full = self.node and len(kept) >= _KEPT[own, session.within]
        if full and entry.time < kept[0].time:
            return
        if full:
            self._remove(kept[0])
        self.entries[session.name] = entry
        self._changes.setdefault(session.name, False)
        self.revision += 1
        self.switches.update(name for site in session.sites for name in site.switches)
        for owner in self._owners(session):
            insort(self._lists.setdefault((session.within, owner), []), entry, key=itemgetter(0))
        if not own:
            insort(self._foreign[session.within], entry, key=itemgetter(0))

    def _remove(self, entry: Entry) -> None:
        session = entry.session
        del self.entries[session.name]
        self.switches.subtract(name for site in session.sites for name in site.switches)
        if self._changes.pop(session.name, True):
            self._changes[session.name] = True
        for owner in self._owners(session):
            self._lists[session.within, owner].remove(entry)
            if not self._lists[session.within, owner]:
                del self._lists[session.within, owner]
        if self.node not in session.nodes:
            self._foreign[session.within].remove(entry)

    def take_changes(self) -> list[str]:
        changes, self._changes = list(self._changes), {}
        return changes

    def forget_own(self) -> None:
        self.revision += 1
        for entry in [*self.of(self.node, False), *self.of(self.node, True)]:
            self._remove(entry)

    def sights(self, part: WayPart) -> Iterator[Sight]:
        """Yields the sessions that went through a part, the latest first."""
        since = self.set_aside.get(part, -inf)
        owner = "" if part.kind == "software" else part.owner
        entries = self.of((owner, part.peer) if part.peer else owner, part.within)
        for time, session in reversed(entries):
            if time <= since:
                return
            if view := session.view(part):
                yield Sight(time, session, view)

    def latest(self, own: int, foreign: int) -> tuple[Entry, ...]:
        """Returns that many of the latest pair sessions, and the latest one within this node."""
        within = self.of(self.node, True)[-1:]
        return (*self.of(self.node, False)[-own:], *self._foreign[False][-foreign:], *within)
