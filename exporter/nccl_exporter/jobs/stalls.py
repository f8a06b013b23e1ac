"""Finds the rank that others wait for in vain, and that waits for nobody itself."""

from collections.abc import Sequence

from nccl_exporter.jobs.members import Member, Members
from nccl_exporter.peers.job_messages import Membership, RankState

#: Seconds without progress that make a stall. Those who wait may have got there a little later.
STALL, _WAITED = 35.0, 20.0
#: Moments that are no further apart cannot be put in order.
_SAME_TIME = 15.0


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
        for state, other, _ in others
    )


def is_stuck(ranks: Sequence[RankState]) -> bool:
    """Whether all of a job's ranks on this node stand still, with an operation open."""
    running = (rank for rank in ranks if rank.process == "running")
    waiting = any(each.open for rank in running for each in rank.memberships)
    return waiting and all(rank.still >= STALL for rank in ranks)


def stall_of(rank: RankState, silent: float, members: Members) -> str:
    """Returns the evidence that this rank holds the others up, or "".

    `silent` is for how many seconds its process has been stopped or gone.
    """
    if rank.still < STALL:
        return ""
    groups = [
        (own, [each for each in members[own.seat.communicator] if each.state is not rank])
        for own in rank.memberships
    ]
    may_wait = any(_may_wait(own, others) for own, others in groups)
    for own, others in groups:
        for state, other, _ in others:
            if state.process != "running" or state.still < _WAITED:
                continue
            # When a job that is stuck is killed, or times out, its victims go silent too.
            went_silent_first = rank.process != "running" and silent > state.still - _SAME_TIME
            missing, waits = _lacks(own, other), f"rank {state.rank} waits for"
            if not ((missing and not may_wait) or (went_silent_first and (missing or other.open))):
                continue
            if rank.process != "running":
                fate = "is stopped" if rank.process == "stopped" else "has exited"
                return f"Its process {fate}, and {waits} their communicator of {own.ranks} ranks."
            return (
                f"It has not launched {missing} in a communicator of {own.ranks} ranks, "
                f"which {waits}. It waits for nobody."
            )
    return ""
