"""State format 2: what outlives a restart, as one JSON document.

These classes use nothing else of the package, so no change elsewhere can alter the format. A new
field needs a default. Any other change needs a new `VERSION`, and a migration.
"""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BeforeValidator, TypeAdapter

VERSION = 2


def _padded(length: int) -> BeforeValidator:
    """Gives a tuple whose last field is new the default for it, which is empty."""
    return BeforeValidator(lambda key: (*key, "")[:length] if isinstance(key, list) else key)


SeriesKey = Annotated[
    tuple[str, str, str, str, str, str, int, str, str, int, str, str], _padded(12)
]
LinkKey = Annotated[tuple[str, str, str, str, str, str], _padded(6)]
StoredLevel = Annotated[tuple[bool, str, str, str, str, str, int, float, float, str], _padded(10)]


@dataclass
class StoredValue:
    value: float | None
    expected: float | None
    time: float
    probe: str
    stands_in: bool


@dataclass
class StoredLink:
    up: bool
    attempted: float
    succeeded: float | None
    path: tuple[str, str, str, bool] | None
    nameplate: float | None = None


@dataclass
class StoredBaseline:
    level: float
    count: int
    block: list[float]
    last: float
    seen: float
    lowest: float = 0.0
    trial: float = 0.0
    established: bool = False


@dataclass
class StoredClass:
    steps: list[float]
    members: list[tuple[SeriesKey, StoredBaseline]]
    own: StoredBaseline | None = None
    compared: bool = False


@dataclass
class StoredFinding:
    node: str
    zone: str
    component: str
    reason: str
    device: str
    nic: str
    peer_node: str
    peer_device: str
    measured: float | None
    expected: float | None
    evidence: str
    cause: str = ""
    action: str = ""
    since: float = 0.0
    times_raised: int = 1
    jobs: tuple[str, ...] = ()
    one_way: bool = False


#: The fields of `diagnosis.ways.Site` and `WayPart`, and of `diagnosis.log.Symptom` and `Reading`.
StoredSite = Annotated[tuple[str, tuple[str, ...], int, str, str], _padded(5)]
StoredPart = tuple[str, str, str, str, str, str]
StoredSymptom = tuple[str, str, float | None, float | None, str, str, int, bool, bool, str]
StoredReading = tuple[str, str, str, float, float, float, int, StoredSymptom | None]


@dataclass
class StoredSession:
    time: float
    name: str
    sites: tuple[StoredSite, StoredSite]
    readings: tuple[StoredReading, ...]
    pause: float


@dataclass
class StoredVerdict:
    part: StoredPart
    state: str
    reading: StoredReading
    sites: tuple[StoredSite, StoredSite]
    after: float | None
    since: float
    last: float
    partners: tuple[str, ...] = ()
    slow_ways: int = 1
    rivals: tuple[StoredPart, ...] = ()
    fabric: bool = False
    episodes: int = 0
    rate: float = 0.0


@dataclass
class StoredAcceptance:
    finding: StoredFinding
    reason: str
    levels: tuple[StoredLevel, ...]
    hidden: tuple[StoredFinding, ...]
    checks: tuple[tuple[str, str, str], ...]
    uplink: bool


@dataclass
class StoredEvent:
    time: float
    kind: str
    finding: StoredFinding
    note: str


@dataclass
class StoredCheck:
    reason: str
    part: str
    name: str
    cause: str
    saw: str
    devices: tuple[str, ...]
    identity: str


@dataclass
class StoredShortfall:
    device: str
    op: str
    probe: str
    measured: float
    nameplate: float
    peers: tuple[str, ...]
    shared: bool
    confirmed: bool


@dataclass
class StoredPath:
    device: str
    source: str
    transport: str
    nic: str
    gpudirect: bool


@dataclass
class StoredPaths:
    usual: dict[str, StoredPath] = field(default_factory=dict)
    changed: dict[str, tuple[StoredPath, StoredPath]] = field(default_factory=dict)
    on_sockets: list[str] = field(default_factory=list)


@dataclass
class StoredContact:
    node: str
    zone: str
    address: str
    boot: str
    heard: float
    partner: bool
    turn: float
    silent: bool
    domain: str = ""


@dataclass
class StoredEquipment:
    """The node's devices and versions as last seen, and the latest changes to them."""

    facts: dict[str, str] = field(default_factory=dict)
    changes: list[tuple[float, str]] = field(default_factory=list)


@dataclass
class StoredDevice:
    name: str
    uuid: str
    model: str
    pci_bus_id: str
    host_link: str
    nics: tuple[str, ...]
    nic_distances: tuple[tuple[str, str], ...]


@dataclass
class StoredInventory:
    backend: str
    devices: tuple[StoredDevice, ...]
    driver_version: str


@dataclass
class StoredPartRecord:
    time: float
    kind: str
    name: str
    gpus: tuple[str, ...]
    model: str
    serial: str
    id: str
    pci_address: str
    firmware: str
    link: str
    counters: dict[str, int]


@dataclass
class StoredChecks:
    #: The PCI address and the best rate in Gb/s of each port that has had a link.
    ports: dict[str, tuple[str, float]] = field(default_factory=dict)
    #: Each GPU's name, PCI address, UUID and serial, and the most NVLinks that it has had up.
    gpus: list[tuple[str, str, str, str, int]] = field(default_factory=list)
    #: The check, the part, the cause and the phrase of each result that is bad.
    faults: list[tuple[str, str, str, str]] = field(default_factory=list)


@dataclass
class StoredSuspect:
    node: str
    device: str
    reason: str
    rank: int
    since: float
    evidence: str
    nic: str
    measured: float | None
    expected: float | None
    until: float | None


@dataclass
class StoredJob:
    id: str
    started: float
    ended: float | None
    devices: tuple[str, ...]
    hostlist: str
    profiled: bool
    compared: bool
    node_count: int
    communicators: tuple[int, ...]
    suspects: list[StoredSuspect]
    slowest_links: tuple[tuple[str, str, str, str, float], ...]
    waits_seen: bool = False


@dataclass
class StoredState:
    #: The daemon's steady clock, on which all other times are, and the wall clock beside it.
    steady: float
    wall: float
    paused: bool = False
    equipment: StoredEquipment = field(default_factory=StoredEquipment)
    #: The reason for the pause, and when it ends.
    pause: tuple[str, float | None] = ("", None)
    #: For a start while paused, which may not open the driver.
    inventory: StoredInventory | None = None
    part_records: list[StoredPartRecord] = field(default_factory=list)
    #: The node's zone, and where it was found.
    zone: tuple[str, str] = ("", "")
    #: The switches above it, the nearest first.
    above_zone: tuple[str, ...] = ()
    values: list[tuple[SeriesKey, StoredValue]] = field(default_factory=list)
    links: list[tuple[LinkKey, StoredLink]] = field(default_factory=list)
    succeeded: list[tuple[tuple[str, str], float]] = field(default_factory=list)
    classes: dict[str, StoredClass] = field(default_factory=dict)
    #: The node's own sessions, and when those of a part were set aside.
    log: list[StoredSession] = field(default_factory=list)
    set_aside: list[tuple[StoredPart, float]] = field(default_factory=list)
    #: Those that stand, with what they were published as; and the others, with when they ended.
    verdicts: list[tuple[StoredVerdict, list[StoredFinding]]] = field(default_factory=list)
    ended: list[tuple[StoredVerdict, float]] = field(default_factory=list)
    paths: StoredPaths = field(default_factory=StoredPaths)
    nics: dict[str, str] = field(default_factory=dict)
    contacts: list[StoredContact] = field(default_factory=list)
    failed_checks: list[StoredCheck] = field(default_factory=list)
    shortfalls: list[StoredShortfall] = field(default_factory=list)
    #: The published findings. Release 0.1.0 stored none.
    findings: list[StoredFinding] | None = None
    checks: StoredChecks = field(default_factory=StoredChecks)
    acceptances: list[StoredAcceptance] = field(default_factory=list)
    history: list[StoredEvent] = field(default_factory=list)
    jobs: list[StoredJob] = field(default_factory=list)
    #: The devices that a job has suspected, and that wait for a probe.
    unprobed: list[str] = field(default_factory=list)
    #: The NVLink domain that the node belongs in.
    nvlink_domain: str = ""
    #: The rails that have reached each other, and when two that never have last failed.
    joined_rails: list[list[str]] = field(default_factory=list)
    unjoined_rails: list[tuple[tuple[str, str], float]] = field(default_factory=list)
    #: Format 1 had no such field.
    format: int = 1


FORMAT = TypeAdapter(StoredState)
