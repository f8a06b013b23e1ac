"""What a node tells a partner. On the wire, its times count from the moment of sending."""

from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import Field

from nccl_exporter.diagnosis.acceptances import Level
from nccl_exporter.diagnosis.log import Entry
from nccl_exporter.diagnosis.verdicts import Verdict

MOST_VERDICTS = 64


@dataclass(frozen=True, slots=True)
class Told:
    #: The speaker's level for each class of comparable series, and the classes where it is proven.
    levels: dict[str, Annotated[float, Field(ge=1e-6, le=1e18)]] = field(default_factory=dict)
    proven: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    #: Something within the speaker is suspect, which would slow a collective with it.
    impaired: bool = False
    #: A check of NVLink fails on all of the speaker's GPUs, which may be the rack's doing.
    nvlink_fails: bool = False
    #: The accepted levels that a session with the listener goes through.
    accepted: tuple[Level, ...] = ()
    #: Its latest sessions, and a few that it has been told of.
    entries: Annotated[tuple[Entry, ...], Field(max_length=64)] = ()
    #: What it has named; and what it suspects or has heard.
    verdicts: Annotated[tuple[Verdict, ...], Field(max_length=MOST_VERDICTS)] = ()
    rumours: Annotated[tuple[Verdict, ...], Field(max_length=MOST_VERDICTS)] = ()

    def shifted(self, seconds: float) -> "Told":
        """Returns it on another clock."""
        return replace(
            self,
            entries=tuple(Entry(time + seconds, session) for time, session in self.entries),
            verdicts=tuple(each.shifted(seconds) for each in self.verdicts),
            rumours=tuple(each.shifted(seconds) for each in self.rumours),
        )
