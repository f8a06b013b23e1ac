"""The parts that traffic passes on its way. Nothing else in the diagnosis knows the topology."""

from functools import lru_cache
from typing import Literal, NamedTuple

from nccl_exporter.model.readings import Via

Kind = Literal["link", "nic", "device", "node", "uplink", "switch", "domain", "software", "fleet"]
#: A part can be sound for one kind of traffic and not for another, so each is judged apart.
Traffic = Literal[
    "rails", "pair_collective", "nvlink", "devices", "node_collective", "host_copy", "cuda"
]
#: A node that sends from rail to rail counts as being at both ends of `rails`.
_THROUGH_NICS: tuple[Traffic, ...] = ("rails", "pair_collective")
BETWEEN_NODES: tuple[Traffic, ...] = (*_THROUGH_NICS, "nvlink")
#: In a rack, even the GPUs of one node reach each other through the rack's switches.
THROUGH_DOMAIN: tuple[Traffic, ...] = ("nvlink", "devices", "node_collective")
COLLECTIVES: tuple[Traffic, ...] = ("pair_collective", "node_collective")

#: How unlikely a fault of each kind is beforehand, in nats. The smallest part comes first.
COSTS: dict[Kind, float] = {
    "link": 6.4,
    "nic": 5.5,
    "device": 5.5,
    "node": 5.5,
    "uplink": 5.5,
    "switch": 6.5,
    "domain": 8.0,
    "software": 2.5,
    "fleet": 8.0,
}
_SIZES = {kind: size for size, kind in enumerate(COSTS)}
#: It stands for any switch but those that are known.
ELSEWHERE = "another zone"


class Site(NamedTuple):
    """A node, and its place in the cluster."""

    node: str
    #: The nearest comes first. It is empty if the node does not know its zone.
    switches: tuple[str, ...] = ()
    rails: int = 0
    #: Its driver and libraries, if they have ever changed.
    software: str = ""
    #: Its NVLink domain, if that reaches beyond the node.
    domain: str = ""

    @property
    def zone(self) -> str:
        return self.switches[0] if self.switches else ""


class WayPart(NamedTuple):
    """`owner` is a node, a switch, a domain or a software version.

    With a `device` it is one rail's part.
    """

    kind: Kind
    traffic: Traffic
    owner: str = ""
    device: str = ""
    #: A link's other end.
    peer: str = ""
    peer_device: str = ""

    @property
    def within(self) -> bool:
        return self.traffic not in BETWEEN_NODES

    @property
    def in_node(self) -> bool:
        """Whether a fault of it makes its node `degraded`."""
        return self.kind in ("nic", "device", "node") or self.owner == self.peer != ""

    @property
    def shared(self) -> bool:
        return not (self.in_node or self.peer)

    @property
    def place(self) -> tuple[bool, str, str]:
        """Where a technician would go. A doubt between parts of one place delays no finding."""
        owner = "" if self.kind == "software" else self.owner
        return self.in_node, owner, "" if self.in_node else self.peer

    @property
    def cost(self) -> float:
        """The top tier's switches, which have no name, are as seldom at fault as the fleet."""
        return COSTS[self.kind if self.owner else "fleet"]

    @property
    def size(self) -> tuple[object, ...]:
        """Sorts small parts before large ones."""
        return _SIZES[self.kind], not self.owner, not self.device, self

    def belongs_to(self, site: Site) -> bool:
        if self.kind == "software":
            return self.owner == site.software
        above = "", site.domain, *site.switches
        return self.owner in above if self.shared else site.node in self.ends

    def can_place(self, site: Site) -> bool:
        """Whether a node knows where it is in this part's fabric."""
        over_nvlink = self.kind == "domain" or self.traffic == "nvlink"
        return bool(site.domain if over_nvlink else site.switches)

    @property
    def ends(self) -> tuple[str, ...]:
        """The nodes that it is a part of."""
        return () if self.shared else (self.owner, self.peer or self.owner)


def via_of(traffic: Traffic, a: str, b: str) -> Via:
    """Returns the `via` of that traffic between two nodes, which may be the same."""
    return "nvlink" if traffic == "nvlink" else "nic" if traffic == "rails" and a == b else ""


def tiers_apart(a: Site, b: Site, traffic: Traffic = "rails") -> int | None:
    """Returns how many uplinks traffic climbs from `a` towards `b`, or None if that is unknown."""
    if traffic not in _THROUGH_NICS:
        return 0
    # No zone says how far up the rails of one node meet.
    if a.node == b.node or not (a.switches and b.switches):
        return None
    return next((i for i, name in enumerate(a.switches) if name in b.switches), len(a.switches))


@lru_cache(4096)
def way(a: Site, b: Site, traffic: Traffic, a_device: str, b_device: str) -> tuple[WayPart, ...]:
    """Returns the parts between two devices. `a` is the first by name, and may be `b`."""
    if a.node == b.node and traffic in ("pair_collective", "nvlink"):
        return ()
    if traffic == "nvlink" and not (a.domain and a.domain == b.domain):
        return ()
    parts = [*_half(a, traffic, a_device, tiers_apart(a, b, traffic))]
    parts += _half(b, traffic, b_device, tiers_apart(b, a, traffic))
    if a.node != b.node and not (a_device and a.rails == b.rails == 1):
        parts.append(WayPart("link", traffic, a.node, "", b.node))
    if a_device and b_device:
        parts.append(WayPart("link", traffic, a.node, a_device, b.node, b_device))
    return tuple(dict.fromkeys(parts))


@lru_cache(4096)
def _half(site: Site, traffic: Traffic, device: str, tiers: int | None) -> tuple[WayPart, ...]:
    """Returns the parts from a device up to the switch where the way turns."""
    if traffic == "cuda":
        return (WayPart("device", traffic, site.node, device),) if device else ()
    parts = [WayPart("node", traffic, site.node), WayPart("fleet", traffic)]
    if site.software:
        parts.append(WayPart("software", traffic, site.software))
    if site.domain and traffic in THROUGH_DOMAIN:
        parts.append(WayPart("domain", traffic, site.domain))
    if traffic == "nvlink":
        # It leaves on the same NVLinks that join the node's own GPUs.
        parts += _half(site, "devices", device, tiers)
    if traffic not in _THROUGH_NICS:
        return (*parts, WayPart("device", traffic, site.node, device)) if device else (*parts,)
    # The only rail of a node cannot be told from the node.
    rails = ("", device) if device and site.rails != 1 else ("",)
    for rail in rails[1:]:
        parts += [WayPart("nic", traffic, site.node, rail), WayPart("switch", traffic, "", rail)]
    left = (*site.switches, "")[: tiers + (tiers == len(site.switches))] if tiers else ()
    for rail in rails:
        parts += [WayPart("switch", traffic, s, rail) for s in site.switches[: (tiers or 0) + 1]]
        parts += [WayPart("uplink", traffic, switch, rail) for switch in left]
    return tuple(parts)


def longest_way(
    a: Site, b: Site, traffic: Traffic, a_device: str, b_device: str
) -> tuple[WayPart, ...]:
    """Also returns the uplinks that it may pass, where it is unknown how far up it goes."""
    parts = way(a, b, traffic, a_device, b_device)
    if tiers_apart(a, b, traffic) is None:
        parts += _half(a, traffic, a_device, len(a.switches))
        parts += _half(b, traffic, b_device, len(b.switches))
    return tuple(dict.fromkeys(parts))


def way_with(own: Site, other: Site, part: WayPart, device: str) -> tuple[WayPart, ...]:
    """Returns the way that a session of two nodes would take on a rail, in the part's traffic."""
    if part.peer and {own.node, other.node} == {*part.ends} and part.device:
        return way(min(own, other), max(own, other), part.traffic, part.device, part.peer_device)
    return way(min(own, other), max(own, other), part.traffic, device, device)
