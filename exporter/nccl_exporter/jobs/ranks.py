"""Follows one process on one GPU from snapshot to snapshot, and says where it stands."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from nccl_exporter.jobs.counters import Communicator, Gpu, Link, Snapshot
from nccl_exporter.peers.job_messages import MOST_CALLS, Calls, Membership, RankState, Seat

#: `waiting` covers this many turns in which the rank launched something, so that it spans several
#: steps of the job however long they are.
_WINDOW = 3

#: The links on which each of this node's ranks sends or receives, whichever process carries them.
LinksOfSeats = Mapping[Seat, Sequence[Link]]


def seat_of(communicator: Communicator) -> Seat:
    return Seat(communicator.hash, communicator.rank)


def _calls(link: Link) -> int:
    return link.sends_launched + link.receives_launched


def _launches(communicator: Communicator) -> int:
    return communicator.collectives + sum(map(_calls, communicator.links))


def _is_open(link: Link) -> bool:
    return (
        link.sends_started > link.sends_finished or link.receives_started > link.receives_finished
    )


class _Mark(NamedTuple):
    """The counters at the end of a turn with launches."""

    timed_seconds: float
    gpu: Gpu
    collectives: Mapping[Seat, int]
    #: Point-to-point calls with ranks of this node, whose time is not seen.
    local_calls: int


class Rank:
    def __init__(self, gpu: str, device: str, now: float) -> None:
        self.gpu, self.device = gpu, device
        self.job = ""
        self.snapshot = self.before = Snapshot("")
        self.communicators: dict[Seat, Communicator] = {}
        #: When its process last wrote its file, and when it last launched anything.
        self.written = self.launched = now
        self._missed_readings = 0
        self._used: dict[Seat, float] = {}
        self._progress, self._progressed = -1, now
        self._marks = deque[_Mark](maxlen=_WINDOW + 1)

    @property
    def exited(self) -> bool:
        """One reading can miss a file that is being written."""
        return self._missed_readings > 1

    def take(self, snapshot: Snapshot | None, now: float) -> None:
        """Takes None if its file is gone."""
        self._missed_readings = 0 if snapshot else self._missed_readings + 1
        latest = snapshot or self.snapshot
        self.before, self.snapshot = self.snapshot if self.snapshot.id else latest, latest
        if latest.written_at != self.before.written_at:
            self.written = now
        earlier = self.communicators
        self.communicators = {seat_of(c): c for c in latest.communicators if c.gpu == self.gpu}
        for seat, communicator in self.communicators.items():
            old = earlier.get(seat)
            if not old or _launches(old) != _launches(communicator):
                self._used[seat] = self.launched = now
        self._used = {seat: self._used[seat] for seat in self.communicators}

    def state(self, links: LinksOfSeats, trusted: bool, now: float) -> RankState:
        """Call it once after each `take`. `links` has a key for each of this node's ranks."""
        own = [link for seat in self.communicators for link in links[seat]]
        progress = sum(link.steps + link.sends_finished + link.receives_finished for link in own)
        # The sum falls when a process that carried some of its sends is gone.
        if progress > self._progress or self.launched == now:
            self._progressed = now
        self._progress = progress
        if self.launched == now or not self._marks:
            self._marks.append(self._mark(links))
        seats = sorted(self.communicators, key=self._used.__getitem__, reverse=True)
        members = tuple(self._membership(seat, links[seat]) for seat in seats)
        process: Literal["running", "stopped"] = "running" if self.written == now else "stopped"
        waiting, sending = self._shares(members)
        return RankState(
            self.device,
            members,
            "exited" if self.exited else process,
            now - self._progressed,
            waiting,
            sending if trusted else 0.0,
            trusted,
        )

    def _mark(self, links: LinksOfSeats) -> _Mark:
        local_calls = sum(
            _calls(link)
            for seat in self.communicators
            for link in links[seat]
            if link.peer != seat.rank and Seat(seat.communicator, link.peer) in links
        )
        collectives = {seat: each.collectives for seat, each in self.communicators.items()}
        gpu = next(each for each in self.snapshot.gpus if each.uuid == self.gpu)
        return _Mark(self.snapshot.timed_seconds, gpu, collectives, local_calls)

    def _membership(self, seat: Seat, links: Sequence[Link]) -> Membership:
        communicator = self.communicators[seat]

        def distance(link: Link) -> int:
            ahead = (link.peer - seat.rank) % communicator.ranks
            return min(ahead, communicator.ranks - ahead)

        called = sorted(filter(_calls, links), key=distance)[:MOST_CALLS]
        uncarried = (link for link in communicator.links if link.rank == seat.rank)
        return Membership(
            seat,
            communicator.ranks,
            communicator.nodes,
            communicator.collectives,
            tuple(Calls(link.peer, link.sends_launched, link.receives_launched) for link in called),
            active=communicator.collectives > self._marks[0].collectives.get(seat, 0),
            networked=any(link.sends_started or link.receives_started for link in uncarried),
            open=any(map(_is_open, links)),
            replays_graphs=communicator.replays_graphs,
        )

    def _shares(self, members: Sequence[Membership]) -> tuple[float | None, float]:
        """Returns the shares of its recent time that it was in NCCL, and its NIC on the wire."""
        first, last = self._marks[0], self._marks[-1]
        seconds = last.timed_seconds - first.timed_seconds
        if seconds <= 0 or len(self._marks) <= _WINDOW:
            return None, 0.0
        busy = min(1.0, max(0.0, last.gpu.busy_seconds - first.gpu.busy_seconds) / seconds)
        wire = min(1.0, max(0.0, last.gpu.wire_seconds - first.gpu.wire_seconds) / seconds)
        unseen = last.local_calls != first.local_calls or any(
            each.active and each.nodes > 1 and not each.networked for each in members
        )
        return None if unseen else busy, wire
