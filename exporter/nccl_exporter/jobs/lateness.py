"""Finds the rank that keeps coming last: it spends less time in NCCL than those who wait for it."""

from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

from nccl_exporter.jobs.stalls import Members
from nccl_exporter.peers.job_messages import RankState

#: The share of the job's time that a late rank costs at least.
_COST = 0.1
#: For how many turns with launches it must be late, and then punctual. Ranks that take turns at
#: being late do not last that long.
_LATE_TURNS, _PUNCTUAL_TURNS = 7, 3


class Waits(NamedTuple):
    """The shares of their time that a rank and the others spend in NCCL's operations."""

    own: float
    others: float


def waits_of(rank: RankState, members: Members) -> Waits | None:
    """Compares it in the communicator where it stands out least, or returns None if it cannot.

    The stages of a pipeline differ, but each is like the others of some communicator.
    """
    typical = []
    for own in (each for each in rank.memberships if each.active):
        others = [state.waiting for state, _ in members[own.seat.communicator] if state is not rank]
        known = [share for share in others if share is not None]
        if own.nodes == 1 and len(known) < len(others):
            # It may be waiting for one of those, unseen.
            return None
        if own.nodes > 1 and known:
            typical.append(median_high(known))
    return Waits(rank.waiting, min(typical)) if typical and rank.waiting is not None else None


class Lateness:
    """One rank's record."""

    def __init__(self) -> None:
        #: The latest figures for which it is held to be late, and when that began.
        self.waits: Waits | None = None
        self.since = 0.0
        self._late_turns = self._punctual_turns = 0

    def take(self, waits: Waits | None, now: float) -> None:
        """Takes a turn in which the rank has launched something."""
        if waits and waits.others - waits.own >= _COST:
            self.since = self.since if self._late_turns or self.waits else now
            self._late_turns, self._punctual_turns = self._late_turns + 1, 0
            self.waits = waits if self.waits or self._late_turns >= _LATE_TURNS else None
        else:
            self._late_turns, self._punctual_turns = 0, self._punctual_turns + 1
            self.waits = self.waits if self._punctual_turns < _PUNCTUAL_TURNS else None


def tied(rank: RankState, late: Sequence[RankState]) -> list[RankState]:
    """Returns the late ranks that it cannot be told from, itself included.

    A wait within the node is not seen, so whoever waits there for a late rank looks late too.
    """
    local = {own.seat.communicator for own in rank.memberships if own.active and own.nodes == 1}
    return [
        other
        for other in late
        if other is rank or any(each.seat.communicator in local for each in other.memberships)
    ]


def describe(waits: Waits, ranks: Sequence[RankState]) -> str:
    figures = f"{waits.own:.0%} of the time in NCCL, and the ranks that wait for"
    if len(ranks) == 1:
        return f"It spends {figures} it {waits.others:.0%}. Look at what else its process does."
    names = ", ".join(str(number) for number in sorted(each.rank for each in ranks))
    return (
        f"Ranks {names} spend {figures} them {waits.others:.0%}. They also wait for each other "
        "within the node, which is not seen, so any one of them may be the cause."
    )
