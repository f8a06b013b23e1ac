"""What links are rated for, and the readings that have never come near it.

Comparison cannot show a fleet that was slow from its first day. A reading that falls short of what
is expected of it is `slow`, so only one whose expected value is itself too low is judged here.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nccl_exporter.diagnosis.sentences import listed, rail
from nccl_exporter.model.checks import CheckReport, GpuInfo, Nic, PcieLink
from nccl_exporter.model.findings import MOST, Finding
from nccl_exporter.model.rates import unit_for
from nccl_exporter.model.readings import Measurement

#: A healthy rail reaches 73 % of its nameplate or more, and a host copy about 88 %.
_FLOOR = 0.6
#: What ends a finding. It is higher, so that noise about the floor does not make one come and go.
_RECOVERED = 0.68
#: A message that takes less than this at the nameplate's rate is slowed by its fixed costs.
_SHORTEST = 0.5e-3
#: Sessions in a row that must fall short.
SESSIONS = 3
#: What NCCL expects of one channel between nodes, and the fewest that it gives a transfer unasked.
_PER_CHANNEL, _FEWEST_CHANNELS = 14e9, 2
#: A GPU that reports a narrower link reaches its host by NVLink-C2C.
_NARROWEST = 4


def _way_up(part: GpuInfo | Nic | None) -> set[PcieLink] | None:
    """Returns the links from a card up to the root, or None unless all are known."""
    links = (part.pcie, *part.uplinks) if part else (PcieLink(),)
    if not all(link.slot_known and link.rate for link in links):
        return None
    return {link._replace(width=0, speed=0) for link in links}


def _gpu(report: CheckReport, device: str) -> GpuInfo | None:
    return next((gpu for gpu in report.gpus if gpu.name == device.partition(".")[0]), None)


def host_nameplate(report: CheckReport, device: str) -> float:
    """Returns the bytes a second of the slowest link from a device to the root, or 0."""
    gpu = _gpu(report, device)
    if not (gpu and gpu.pcie.max_width >= _NARROWEST):
        return 0.0
    return min((link.rate for link in _way_up(gpu) or ()), default=0.0)


def rail_nameplate(report: CheckReport, device: str, ports: Sequence[str]) -> float:
    """Returns what these ports and the links between them and the device carry together, or 0."""
    nics = [nic for nic in report.nics if {nic.name, nic.name.partition(":")[0]} & set(ports)]
    gpu = _gpu(report, device)
    if not (gpu and (above_gpu := _way_up(gpu)) and nics and all(nic.gigabits for nic in nics)):
        return 0.0
    above_gpu = above_gpu if gpu.pcie.max_width >= _NARROWEST else set()
    #: By the links that a card's traffic crosses, which turns at the switch that has the GPU too.
    rates: defaultdict[frozenset[PcieLink], float] = defaultdict(float)
    for nic in nics:
        if not (above_nic := _way_up(nic)):
            return 0.0
        rates[frozenset(above_nic ^ above_gpu)] += nic.gigabits * 1e9 / 8
    cards = {way: min([rate, *(link.rate for link in way)]) for way, rate in rates.items()}
    # A link bounds the cards that cross it, and the others add to that.
    bounds = (
        link.rate + sum(rate for way, rate in cards.items() if link not in way)
        for link in frozenset().union(*cards)
    )
    return min([sum(cards.values()), *bounds])


def nvlink_nameplate(report: CheckReport, device: str) -> float:
    return gpu.nvlink_rate if (gpu := _gpu(report, device)) else 0.0


def most_per_transfer(channels: int) -> float:
    """Returns the rate that NCCL may hold one transfer to. `channels` is 0 if it is not known."""
    return (channels or _FEWEST_CHANNELS) * _PER_CHANNEL


class Rated(NamedTuple):
    """A rail's or a host copy's best reading in one session, with what it is judged by."""

    reading: Measurement
    #: The message's size, or that of the one for which a pilot stands in.
    size: int
    nameplate: float
    #: What a sound path can reach. It is 0 where nothing can be said.
    reach: float
    expected: float
    #: The level of its class on each peer that has one.
    votes: Sequence[float]


@dataclass(frozen=True, slots=True)
class Shortfall:
    """A device's latest sessions of one kind, all of which read too low."""

    device: str
    #: A host copy's direction, "nvlink" for NVLink between nodes, or "" for the rail.
    op: str
    probe: str
    measured: float
    nameplate: float
    #: The other node of each session, or this one for a host copy.
    peers: tuple[str, ...]
    #: Whether other nodes are as slow.
    shared: bool
    confirmed: bool

    @property
    def traffic(self) -> str:
        return self.op if self.op in ("", "nvlink") else "host_copy"


@dataclass(slots=True)
class Shortfalls:
    node: str
    latest: dict[tuple[str, str], Shortfall] = field(default_factory=dict)
    #: Whether any rail has been held against a nameplate.
    rails_judged: bool = False

    def observe(self, rated: Rated, peers: int, heard: bool) -> None:
        """`peers` is how many this node works with, and `heard` whether any has given evidence."""
        series, value = rated.reading.series, rated.reading.value or 0
        key = (series.dst_device, series.op or series.via)
        before = self.latest.get(key)
        confirmed = before is not None and before.confirmed
        floor = rated.reach * (_RECOVERED if confirmed else _FLOOR)
        too_short = rated.size < rated.reach * _SHORTEST
        self.rails_judged |= bool(rated.reach) and not (too_short or series.op or series.via)
        if max(value, rated.expected) >= floor or too_short:
            self.latest.pop(key, None)
            return
        if peers and not heard:
            return
        met = (*(before.peers if before else ()), series.src_node)[-SESSIONS:]
        # One slow partner makes every rail look slow.
        enough = len(met) == SESSIONS and (bool(series.op) or len(set(met)) >= min(2, peers))
        shared = 0 < MOST * len(rated.votes) <= sum(vote < floor for vote in rated.votes)
        # Two faster peers outvote this node, so that it is about to be named as slow.
        enough &= shared or len(rated.votes) < 2
        self.latest[key] = Shortfall(
            *(*key, rated.reading.probe, value, rated.nameplate, met, shared),
            confirmed=enough or confirmed,
        )

    def drop(self, unwanted: Callable[[Shortfall], bool]) -> None:
        self.latest = {key: each for key, each in self.latest.items() if not unwanted(each)}

    def findings(self, zone: str, devices: int, nics: Mapping[str, str]) -> list[Finding]:
        """Returns one for the fleet or the node, or else one for each part."""
        confirmed = [each for each in self.latest.values() if each.confirmed]
        found = []
        for each in confirmed:
            alike = {other.device for other in confirmed if other.traffic == each.traffic}
            part = Finding(self.node, zone, "device", "below_nameplate", each.device)
            if each.shared:
                part = replace(part, zone="", component="fleet", device="")
            elif len(alike) >= max(2, MOST * devices):
                part = replace(part, component="node", device="")
            elif not each.op:
                part = replace(part, component="nic", nic=nics.get(each.device, ""))
            evidence = f"{self.node} {_sentence(each, len(alike))}"
            found.append(
                replace(part, measured=each.measured, expected=each.nameplate, evidence=evidence)
            )
        return list(dict.fromkeys(found))


def _sentence(shortfall: Shortfall, alike: int) -> str:
    unit = unit_for(shortfall.nameplate)
    rate = unit.text(shortfall.measured)
    receives = f"receives {rate} from {listed(set(shortfall.peers))}"
    what = f"{rail(shortfall.device)} {receives}"
    if shortfall.traffic == "nvlink":
        what = f"{shortfall.device} {receives} over NVLink"
    elif shortfall.op:
        what = f"{shortfall.device} copies {rate} {shortfall.op.replace('_', ' ')}"
    more = f", like {alike - 1} more" if alike > 1 else ""
    shared = "; other nodes are as slow" if shortfall.shared else ""
    return f"{what}{more}, against a nameplate of {unit.number(shortfall.nameplate)}{shared}"
