"""Translates a node's evidence to and from the wire, where ages stand for times."""

from collections.abc import Iterable

from nccl_exporter.diagnosis.peer_evidence import ClassReading, NormalReading, PeerEvidence
from nccl_exporter.diagnosis.suspicion import LinkEnd
from nccl_exporter.model.findings import REASONS
from nccl_exporter.peers.messages import End, EndReading, Evidence

#: The fields that are the same on both sides, and those that hold ends.
_PLAIN = (
    *("levels", "proven", "impaired", "other_zones", "devices", "depths", "agreed", "software"),
    *("episodes", "intermittent", "accepted"),
)
_ENDS = ("own_faults", "zone_faults", "switch_faults", "bad_ends")


def _flip(value: float | None, now: float) -> float | None:
    """Turns a time into an age, or an age into a time."""
    return None if value is None else now - value


def to_wire(own: PeerEvidence, protocol: int, now: float) -> Evidence:
    """Leaves out the reasons that a peer on `protocol` does not know."""
    known = {name for name, reason in REASONS.items() if reason.protocol <= protocol}

    def ends(all_ends: Iterable[LinkEnd]) -> tuple[End, ...]:
        return tuple(end[:5] for end in all_ends if end.reason in known)

    def age(time: float) -> float:
        return max(0.0, now - time)

    return Evidence(
        **{name: getattr(own, name) for name in _PLAIN},
        **{name: ends(getattr(own, name)) for name in _ENDS},  # type: ignore[arg-type]
        normal_readings=tuple(
            EndReading(
                each.end[:5],
                _flip(each.normal, now),
                age(each.anywhere),
                each.value,
                each.bad_since and age(each.bad_since),
            )
            for each in own.normal_readings
            if each.end.reason in known
        ),
        recent={
            name: tuple((peer, zone, age(time), share) for peer, zone, time, share in readings)
            for name, readings in own.recent.items()
        },
        software_age=age(own.software_since),
        congestion_age=own.congested_at and age(own.congested_at),
        slow_zones={zone: age(time) for zone, time in own.slow_zones.items()},
    )


def from_wire(theirs: Evidence, now: float) -> PeerEvidence:
    """An end whose reason is unknown here is kept, and matches no suspicion."""
    return PeerEvidence(
        **{name: getattr(theirs, name) for name in _PLAIN},
        **{name: tuple(map(LinkEnd._make, getattr(theirs, name))) for name in _ENDS},  # type: ignore[arg-type]
        normal_readings=tuple(
            NormalReading(
                LinkEnd(*each.end),
                _flip(each.normal, now),
                now - each.anywhere,
                each.value,
                _flip(each.bad_since, now),
            )
            for each in theirs.normal_readings
        ),
        recent={
            name: tuple(
                ClassReading(peer, zone, now - age, share) for peer, zone, age, share in own
            )
            for name, own in theirs.recent.items()
        },
        software_since=now - theirs.software_age,
        congested_at=_flip(theirs.congestion_age, now),
        slow_zones={zone: now - age for zone, age in theirs.slow_zones.items()},
        heard=now,
    )
