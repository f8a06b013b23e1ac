"""What a session is to measure, and how it went."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Literal, NamedTuple

from nccl_exporter.model.hardware import Backend
from nccl_exporter.model.kinds import KINDS
from nccl_exporter.model.readings import Endpoint, Link, Measurement, Path, Series, Via

Scope = Literal["node", "pair"]
#: A session with a `via` runs the pair scope's probes of links, and is counted under that name.
SessionScope = Literal[Scope, "nvlink", "nic"]
Result = Literal["success", "timeout", "error", "corrupt", "preempted"]

#: The results of a session that broke off through a fault.
BROKEN: tuple[Result, ...] = ("timeout", "error")
#: How often a suspect reading is taken again.
RETESTS = 3
#: Asks a worker to end at its ranks' next meeting. Workers block it, so it interrupts no call.
STOP_SIGNAL = signal.SIGUSR1


class Software(NamedTuple):
    """A node's driver and libraries, and their latest change."""

    name: str = ""
    changed_at: float = 0.0
    change: str = ""


class Digests(NamedTuple):
    """Hashes of a node's settings, to compare with a peer's."""

    #: The pair probes, and the NCCL variables, that must be equal on both nodes.
    probes: str = ""
    shared: str = ""
    #: All the interfaces and variables that decide whether a session can work.
    setup: str = "default"


@dataclass(frozen=True, slots=True)
class Probe:
    """A named, configured measurement, with every default filled in."""

    name: str
    kind: str
    sizes: tuple[int, ...] = ()
    #: Seconds of timed traffic for each link or operation, at each size.
    duration: float = 0.05
    #: p2p between two nodes: every device pair, and not only the rails.
    all_pairs: bool = False
    #: replay: the trace's path on this node.
    trace: str = ""
    #: The config names no sizes, so a link that is too slow for the default gets a smaller one.
    default_size: bool = False


@dataclass(frozen=True, slots=True)
class Plan:
    """One session. Rank i is `ranks[i]`; a node's ranks are adjacent.

    A rail joins the devices of one name on the two nodes. `repeats` runs all the probes that many
    times, each time giving readings of its own.
    """

    session: str
    backend: Backend
    ranks: tuple[Endpoint, ...]
    probes: tuple[Probe, ...]
    init_timeout: float = 120.0
    timeout: float = 30.0
    repeats: int = 1
    #: By `threshold_key`: a worse reading is retested by the same workers. None means no retest.
    thresholds: dict[str, float] | None = None
    #: If not empty, the only links to measure.
    only: tuple[tuple[int, int], ...] = ()
    via: Via = ""

    @property
    def spans_nodes(self) -> bool:
        return self.ranks[0].node != self.ranks[-1].node

    @property
    def scope(self) -> SessionScope:
        return self.via or ("pair" if self.spans_nodes else "node")

    def link(self, src: int, dst: int) -> Link:
        return Link(*self.ranks[src], *self.ranks[dst], self.backend, self.via)

    def devices_of(self, node: str) -> list[str]:
        return [rank.device for rank in self.ranks if rank.node == node]

    def peer_of(self, node: str) -> str:
        """The other node of a pair session, or `node` itself in a node session."""
        return next((rank.node for rank in self.ranks if rank.node != node), node)

    def links(self, probe: Probe) -> list[tuple[int, int]]:
        """The (source, destination) ranks that a probe measures, in order."""
        if not KINDS[probe.kind].measures_links:
            return []
        within = not self.spans_nodes
        return [
            (i, j)
            for (i, src), (j, dst) in permutations(enumerate(self.ranks), 2)
            if within or (src.node != dst.node and (probe.all_pairs or src.device == dst.device))
            if not self.only or (i, j) in self.only
        ]

    def is_suspect(self, reading: Measurement) -> bool:
        """Whether a reading is worse than its threshold."""
        threshold = (self.thresholds or {}).get(threshold_key(reading.series))
        if not (threshold and reading.value) or reading.pilot:
            return False
        return (reading.value > threshold) == (reading.series.quantity == "latency")

    def retest(self, suspects: Sequence[Measurement]) -> "Plan":
        """The part of this plan that gave these readings, to be run `RETESTS` more times."""
        names = {reading.probe for reading in suspects}
        links = {reading.series.link for reading in suspects if reading.series.is_link}
        index = self.ranks.index
        return replace(
            self,
            probes=tuple(probe for probe in self.probes if probe.name in names),
            repeats=RETESTS,
            thresholds=None,
            only=tuple(sorted((index(link[:2]), index(link[2:4])) for link in links)),
        )


def threshold_key(series: Series) -> str:
    """Names a series without its ends, so that one threshold serves for every link and partner."""
    return f"{series.quantity} {series.op} {series.size} {series.via or series.within}"


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a session went, as one node saw it."""

    result: Result
    #: Every reading with an end on this node, also those taken before a fault.
    measurements: tuple[Measurement, ...] = ()
    #: The probes that ran to their end.
    completed: tuple[str, ...] = ()
    #: A link between nodes has only this node's half: its own NIC, and its own use of GPUDirect.
    paths: dict[Link, Path] = field(default_factory=dict)
    #: The failure may lie in the links: every rank arrived, and none was killed or out of memory.
    suspect_links: bool = False
    #: The error is one that only the network gives, such as a NIC that ran out of retries.
    network_error: bool = False
    #: The devices on which CUDA failed, for a cause that is not a problem.
    failed_devices: tuple[str, ...] = ()
    #: In a pair session that broke off: the devices whose rail held it up, if the workers show it.
    stalled_devices: tuple[str, ...] = ()
    #: It hung on its first large message, after small ones had passed both ways on every rail.
    small_messages_passed: bool = False
    #: A key of `PROBLEMS`, where the workers' errors show this node's set-up to be the cause.
    problem: str = ""
    error: str = ""
    log: str = ""
    seconds: float = 0.0
    #: Until the process group was up; None if it never was.
    init_seconds: float | None = None
    #: How many channels NCCL gave a transfer between two ranks, or 0 if its log does not say.
    channels: int = 0

    def on_path(self, via: Via) -> "Outcome":
        """Returns it with only the readings that its `paths` show to have gone that way."""
        taken = {link for link, path in self.paths.items() if path.goes(via)}
        kept = tuple(each for each in self.measurements if not via or each.series.link in taken)
        return replace(self, measurements=kept)
