"""Changes to the speed of simulated links, and how findings are matched to them."""

from dataclasses import dataclass


@dataclass(eq=False)
class Fault:
    """Holds some links to a share of the full rate. 0 is a dead link, and None corrupts data."""

    component: str
    node: str = ""
    device: str = ""
    #: For a link, the source; `node` and `device` are its destination.
    peer: str = ""
    peer_device: str = ""
    zone: str = ""
    factor: float | None = 0.75
    #: Asked once for each session, with the time: whether the fault is there.
    present: object = None
    #: For an NVLink domain, whose name is in `zone`.
    nodes: tuple = ()

    def hits(self, src, dst, switches, via=""):
        within = via == "nvlink" or (src.node == dst.node and not via)
        match self.component:
            case "nvlink_domain":
                return within and src.node in self.nodes
            case "node":
                return not within and self.node in (src.node, dst.node)
            case "nic":
                return not within and (self.node, self.device) in (src, dst)
            case "device":
                return within and (self.node, self.device) in (src, dst)
            case "link":
                source = (self.peer, self.peer_device or self.device)
                return dst == (self.node, self.device) and src == source
            case "switch":
                ends = (*switches[src.node][:1], *switches[dst.node][:1]) or ("",)
                return not within and self.device in (src.device, dst.device) and self.zone in ends
            case "fleet":
                return not self.node or self.node in (src.node, dst.node)
        if via:
            # A node's rails meet above its own switches.
            return via == "nic" and self.zone in switches[src.node]
        return (self.zone in switches[src.node]) != (self.zone in switches[dst.node])

    def is_touched_by(self, finding, zones):
        """Whether a finding is about the faulty part, perhaps as a larger or smaller one."""
        ends = {finding.node, finding.peer_node} - {""}
        if self.component in ("zone", "switch"):
            return finding.component == "link" and any(zones[end] == self.zone for end in ends)
        if self.component == "link":
            return ends == {self.node, self.peer}
        return self.node in ends and finding.component not in ("zone", "switch", "fleet")

    def is_named_by(self, finding):
        if finding.component != self.component:
            return False
        if self.component in ("zone", "switch", "nvlink_domain", "fleet"):
            return (finding.zone, finding.device) == (self.zone, self.device)
        named = (finding.node, finding.device, finding.peer_node)
        return named == (self.node, self.device, self.peer)


def episodes(rng, seconds, share):
    """A `present` that is true for `seconds` at a time, at random, for a `share` of the time."""
    start = None

    def present(now):
        nonlocal start
        if start is None:
            start = now + rng.expovariate(share / (1 - share) / seconds)
        while start + seconds < now:
            start += seconds + rng.expovariate(share / (1 - share) / seconds)
        return start <= now

    return present
