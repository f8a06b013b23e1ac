"""Finds the rank that others wait for in vain, and that waits for nobody itself."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nccl_exporter.peers.job_messages import Membership, RankState

#: Seconds without progress that make a stall. Those who wait may have got there a little later.
STALL, _WAITED = 35.0, 20.0


class Member(NamedTuple):
    """A rank of this node or of a neighbour, in one communicator."""

    state: RankState
    membership: Membership


#: By the communicator's hash.
Members = Mapping[int, Sequence[Member]]


def _lacks(own: Membership, other: Membership) -> str:
    """Returns what `other` has launched and `own` has not, as a phrase, or ""."""
    # Only the ranks that use the network count a graph's replays, and only they know of them.
    if own.replays_graphs == other.replays_graphs and own.collectives < other.collectives:
        return f"collective {own.collectives + 1}"
    ours, theirs = own.calls_with(other.seat.rank), other.calls_with(own.seat.rank)
    if ours and theirs and ours.sends < theirs.receives:
        return "a send"
    return "a receive" if ours and theirs and ours.receives < theirs.sends else ""


def _may_wait(own: Membership, others: Sequence[Member]) -> bool:
    """Whether a rank may itself be waiting in this communicator."""
    return own.open or any(
        state.process != "running"
        or _lacks(other, own)
        # With no network operation of its own, it waits wherever one that is as far does.
        or (other.open and not own.networked and 0 < other.collectives <= own.collectives)
        for state, other in others
    )


def stall_of(rank: RankState, members: Members) -> str:
    """Returns the evidence that this rank holds the others up, or ""."""
    if rank.still < STALL:
        return ""
    groups = [
        (own, [each for each in members[own.seat.communicator] if each.state is not rank])
        for own in rank.memberships
    ]
    running = rank.process == "running"
    if running and any(_may_wait(own, others) for own, others in groups):
        return ""
    for own, others in groups:
        for state, other in others:
            if state.process != "running" or state.still < _WAITED:
                continue
            waits = f"rank {state.rank} waits for"
            if not running and (other.open or _lacks(own, other)):
                fate = "is stopped" if rank.process == "stopped" else "has exited"
                return f"Its process {fate}, and {waits} their communicator of {own.ranks} ranks."
            if missing := _lacks(own, other):
                return (
                    f"It has not launched {missing} in a communicator of {own.ranks} ranks, "
                    f"which {waits}. It waits for nobody."
                )
    return ""
