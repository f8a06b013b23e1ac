"""Translates a node's evidence to and from the wire format."""

from collections.abc import Iterable

from nccl_exporter.diagnosis.peer_evidence import NormalReading, PeerEvidence
from nccl_exporter.diagnosis.suspicion import LinkEnd
from nccl_exporter.model.findings import REASONS
from nccl_exporter.peers.messages import End, EndReading, Evidence


def to_wire(own: PeerEvidence, protocol: int) -> Evidence:
    """Leaves out the reasons that a peer on `protocol` does not know."""
    known = {name for name, reason in REASONS.items() if reason.protocol <= protocol}

    def ends(all_ends: Iterable[LinkEnd]) -> tuple[End, ...]:
        return tuple(end[:5] for end in all_ends if end.reason in known)

    readings = tuple(
        EndReading(each.end[:5], each.normal, each.anywhere)
        for each in own.normal_readings
        if each.end.reason in known
    )
    faults = ends(own.own_faults), ends(own.zone_faults)
    return Evidence(own.levels, *faults, readings, own.impaired, own.other_zones)


def from_wire(theirs: Evidence) -> PeerEvidence:
    """An end whose reason is unknown here is kept, and matches no suspicion."""
    return PeerEvidence(
        theirs.levels,
        tuple(LinkEnd(*end) for end in theirs.own_faults),
        tuple(LinkEnd(*end) for end in theirs.zone_faults),
        tuple(NormalReading(LinkEnd(*r.end), r.normal, r.anywhere) for r in theirs.normal_readings),
        theirs.impaired,
        theirs.other_zones,
    )
