"""A node's evidence on the wire, where ages stand for times, and its translation."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from nccl_exporter.diagnosis.peer_evidence import ClassReading, NormalReading, PeerEvidence
from nccl_exporter.diagnosis.suspicion import LinkEnd
from nccl_exporter.peers.fields import Age, Name, Names, Reading, Share

#: A reason, a device, whether it is inbound, a size and an operation.
End = tuple[str, str, bool, int, str]


@dataclass(frozen=True, slots=True)
class EndReading:
    end: End
    normal: Age | None
    anywhere: Age
    value: float | None = None
    bad_since: Age | None = None


@dataclass(frozen=True, slots=True)
class Evidence:
    """`diagnosis.peer_evidence` explains the fields."""

    levels: dict[str, Annotated[float, Field(ge=1e-6, le=1e18)]] = field(default_factory=dict)
    own_faults: tuple[End, ...] = ()
    zone_faults: tuple[End, ...] = ()
    normal_readings: tuple[EndReading, ...] = ()
    impaired: bool = False
    other_zones: int = 0
    proven: tuple[str, ...] = ()
    switch_faults: tuple[End, ...] = ()
    bad_ends: tuple[End, ...] = ()
    devices: Names = ()
    #: By class: a peer, its zone, an age and a share.
    recent: dict[str, tuple[tuple[Name, Name, Age, Share], ...]] = field(default_factory=dict)
    depths: dict[str, Share] = field(default_factory=dict)
    agreed: tuple[str, ...] = ()
    software: str = ""
    software_age: Age = 0.0
    episodes: int = 0
    intermittent: Names = ()
    congestion_age: Age | None = None
    slow_zones: dict[Name, Age] = field(default_factory=dict)
    #: Whether it is a latency; a link's four ends; an operation, a size, a reading and its share.
    accepted: tuple[tuple[bool, Name, Name, Name, Name, Name, int, Reading, Share], ...] = ()


#: The fields that are the same on both sides, and those that hold ends.
_PLAIN = (
    *("levels", "proven", "impaired", "other_zones", "devices", "depths", "agreed", "software"),
    *("episodes", "intermittent", "accepted"),
)
_ENDS = ("own_faults", "zone_faults", "switch_faults", "bad_ends")


def _flip(value: float | None, now: float) -> float | None:
    """Turns a time into an age, or an age into a time."""
    return None if value is None else now - value


def to_wire(own: PeerEvidence, now: float) -> Evidence:
    def age(time: float) -> float:
        return max(0.0, now - time)

    return Evidence(
        **{name: getattr(own, name) for name in (*_PLAIN, *_ENDS)},
        normal_readings=tuple(
            EndReading(
                each.end[:5],
                _flip(each.normal, now),
                age(each.anywhere),
                each.value,
                each.bad_since and age(each.bad_since),
            )
            for each in own.normal_readings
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
