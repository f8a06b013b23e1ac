"""What a node tells a partner about its own health."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from nccl_exporter.diagnosis.suspicion import LinkEnd

Age = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Level = Annotated[float, Field(ge=1e-6, le=1e18)]


@dataclass(frozen=True, slots=True)
class NormalReading:
    """How long ago a lane was normal with a third node. Ages need no agreement between clocks.

    `normal` speaks for the listener's own route, so across zones it needs a third node outside the
    speaker's zone. `anywhere` may rest on one inside it.
    """

    lane: LinkEnd
    normal: Age | None
    anywhere: Age


@dataclass(frozen=True, slots=True)
class Summary:
    #: The speaker's median level for each class of comparable series.
    levels: dict[str, Level] = field(default_factory=dict)
    #: Lanes on which the speaker has found the fault in itself, or in its zone.
    own_faults: tuple[LinkEnd, ...] = ()
    zone_faults: tuple[LinkEnd, ...] = ()
    testimony: tuple[NormalReading, ...] = ()
    #: Something within the speaker is suspect, which would slow a collective with it.
    impaired: bool = False
    other_zones: int = 0
