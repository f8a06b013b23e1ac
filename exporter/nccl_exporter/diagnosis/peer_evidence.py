"""What a node tells a partner about its own health."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nccl_exporter.diagnosis.suspicion import LinkEnd


class NormalReading(NamedTuple):
    """How long ago an end was normal with a third node. Ages need no agreement between clocks.

    `normal` holds for the listener's own route, so across zones it needs a third node outside the
    speaker's zone. `anywhere` may rest on one inside it.
    """

    end: LinkEnd
    normal: float | None
    anywhere: float


@dataclass(frozen=True, slots=True)
class PeerEvidence:
    #: The speaker's median level for each class of comparable series.
    levels: dict[str, float] = field(default_factory=dict)
    #: The ends at which the speaker has located a fault in itself, or in its zone.
    own_faults: tuple[LinkEnd, ...] = ()
    zone_faults: tuple[LinkEnd, ...] = ()
    normal_readings: tuple[NormalReading, ...] = ()
    #: Something within the speaker is suspect, which would slow a collective with it.
    impaired: bool = False
    other_zones: int = 0
