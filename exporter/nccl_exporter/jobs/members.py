"""The ranks that a node knows of, by their communicators."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from nccl_exporter.peers.job_messages import Membership, RankState


class Member(NamedTuple):
    """A rank in one communicator."""

    state: RankState
    membership: Membership
    #: It is on this node, and not on a neighbour.
    local: bool


#: By the communicator's hash.
Members = Mapping[int, Sequence[Member]]


def members_of(own: Iterable[RankState], heard: Iterable[RankState]) -> Members:
    members = defaultdict[int, list[Member]](list)
    for states, local in (own, True), (heard, False):
        for state in states:
            for each in state.memberships:
                members[each.seat.communicator].append(Member(state, each, local))
    return members
