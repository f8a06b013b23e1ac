"""What a node tells a partner about its own health. Times are on the clock of whoever holds it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nccl_exporter.diagnosis.suspicion import LinkEnd


class NormalReading(NamedTuple):
    """When an end was last normal with a third node.

    `normal` holds for the listener's own route, so across zones it needs a third node outside the
    speaker's zone. `anywhere` may rest on one inside it.
    """

    end: LinkEnd
    normal: float | None
    anywhere: float
    #: The best that it read. The speaker may take for normal what has always been slow.
    value: float | None = None
    #: Since when it has been bad with the listener, which may have noticed that much later.
    bad_since: float | None = None


class ClassReading(NamedTuple):
    """How all of a class's series read in one session."""

    peer: str
    peer_zone: str
    time: float
    #: Of what was expected, if nearly all were low, and 1 otherwise.
    share: float


@dataclass(frozen=True, slots=True)
class PeerEvidence:
    #: The speaker's level for each class of comparable series, and the classes where it is proven.
    levels: dict[str, float] = field(default_factory=dict)
    proven: tuple[str, ...] = ()
    #: The ends at which the speaker has located a fault in itself or its switch, or in its zone.
    own_faults: tuple[LinkEnd, ...] = ()
    zone_faults: tuple[LinkEnd, ...] = ()
    switch_faults: tuple[LinkEnd, ...] = ()
    normal_readings: tuple[NormalReading, ...] = ()
    #: The ends that are bad with other nodes than the listener too, and normal with none.
    bad_ends: tuple[LinkEnd, ...] = ()
    #: Something within the speaker is suspect, which would slow a collective with it.
    impaired: bool = False
    other_zones: int = 0
    devices: tuple[str, ...] = ()
    #: See `diagnosis.fleet`.
    recent: dict[str, tuple[ClassReading, ...]] = field(default_factory=dict)
    depths: dict[str, float] = field(default_factory=dict)
    agreed: tuple[str, ...] = ()
    software: str = ""
    software_since: float = 0.0
    #: See `diagnosis.intermittent`.
    episodes: int = 0
    intermittent: tuple[str, ...] = ()
    #: See `diagnosis.persistence`.
    congested_at: float | None = None
    slow_zones: dict[str, float] = field(default_factory=dict)
    #: The fields of each accepted `Level` that a session with the listener goes through.
    accepted: tuple[tuple[bool, str, str, str, str, str, int, float, float], ...] = ()
    heard: float = 0.0
