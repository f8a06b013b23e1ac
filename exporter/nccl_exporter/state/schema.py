"""What outlives a restart, as one document.

These classes, and the ones that they hold, are the stored format. A change to any of them needs a
new `state_file.VERSION`, and a migration from the old one.
"""

from dataclasses import dataclass, field

from pydantic import TypeAdapter

from nccl_exporter.diagnosis.baseline import Baseline
from nccl_exporter.diagnosis.inter_node import LocatedFault
from nccl_exporter.diagnosis.paths import PathWatch
from nccl_exporter.diagnosis.suspicion import Suspicion
from nccl_exporter.model.readings import Link, Series
from nccl_exporter.peers.roster import Contact
from nccl_exporter.rounds.results import Latest, LinkState


@dataclass(slots=True)
class StoredClass:
    steps: list[float]
    members: list[tuple[Series, Baseline]]


@dataclass(slots=True)
class Equipment:
    """The node's devices and versions as last seen, and the latest changes to them."""

    facts: dict[str, str] = field(default_factory=dict)
    changes: list[tuple[float, str]] = field(default_factory=list)


@dataclass(slots=True)
class Snapshot:
    #: The daemon's steady clock, on which all other times are, and the wall clock beside it.
    steady: float
    wall: float
    paused: bool = False
    equipment: Equipment = field(default_factory=Equipment)
    values: list[tuple[Series, Latest]] = field(default_factory=list)
    links: list[tuple[Link, LinkState]] = field(default_factory=list)
    succeeded: list[tuple[tuple[str, str], float]] = field(default_factory=list)
    classes: dict[str, StoredClass] = field(default_factory=dict)
    cases: list[Suspicion] = field(default_factory=list)
    blames: list[LocatedFault] = field(default_factory=list)
    paths: PathWatch = field(default_factory=PathWatch)
    nics: dict[str, str] = field(default_factory=dict)
    contacts: list[Contact] = field(default_factory=list)


SNAPSHOT = TypeAdapter(Snapshot)
