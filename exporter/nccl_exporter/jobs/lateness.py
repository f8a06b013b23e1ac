"""Finds the rank that keeps coming last: it spends less time in NCCL than those who wait for it."""

from collections.abc import Sequence
from typing import NamedTuple

from nccl_exporter.jobs.members import Members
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
    """Compares it with the ranks of other nodes, or returns None if it cannot.

    Everybody waits for a late rank, so it is compared with the one that waits least. Others may
    be as quick as it is because they are on a faster rail, or in the same stage of a pipeline.
    """
    active = [own for own in rank.memberships if own.active]
    fellows = [(own, each) for own in active for each in members[own.seat.communicator]]
    if any(own.nodes == 1 and each.state.waiting is None for own, each in fellows):
        # It may be waiting for that one, unseen.
        return None
    others = [each.state.waiting for _, each in fellows if not each.local]
    known = [share for share in others if share is not None]
    if rank.waiting is None or not known:
        return None
    # Once its own transfers are done, a rank waits unseen for those of slower NICs.
    return Waits(max(rank.waiting, *(each.state.sending for _, each in fellows)), min(known))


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
            if not (self._late_turns or self.waits):
                self.since = now
            self._late_turns, self._punctual_turns = self._late_turns + 1, 0
            if self.waits or self._late_turns >= _LATE_TURNS:
                self.waits = waits
        else:
            self._late_turns, self._punctual_turns = 0, self._punctual_turns + 1
            if self._punctual_turns >= _PUNCTUAL_TURNS:
                self.waits = None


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
