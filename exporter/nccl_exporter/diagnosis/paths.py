"""Findings about the way that traffic takes, whatever its speed.

A node judges only its own half of a path, so a borrowed NIC is reported where it was borrowed.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from nccl_exporter.diagnosis.sentences import rail
from nccl_exporter.diagnosis.wiring import Wiring
from nccl_exporter.model.findings import MOST, Finding
from nccl_exporter.model.readings import RDMA, Link, Path

_RANK = {"p2p": 3, "shm": 2, "ib": 1, "roce": 1, "efa": 1, "net": 1, "socket": 0}
_MOST_PATHS = 2048


@dataclass(frozen=True, slots=True)
class HalfPath:
    """This node's half of a path. `source` is the other device, if that is on this node too."""

    device: str
    source: str
    transport: str
    nic: str
    gpudirect: bool

    def __str__(self) -> str:
        through = f" through {self.nic}" if self.nic else ""
        return f"{self.transport}{through}{' with GPUDirect' if self.gpudirect else ''}"

    @property
    def nics(self) -> list[str]:
        return self.nic.replace(",", "+").split("+")

    @property
    def cards(self) -> set[str]:
        return _cards(self.nics)


def _cards(nics: Iterable[str]) -> set[str]:
    """The NICs' names without their ports, which some plugins leave out."""
    return {nic.partition(":")[0] for nic in nics if nic}


def _halves(node: str, paths: Mapping[Link, Path]) -> dict[Link, HalfPath]:
    """Leaves out NVLink between nodes, which reaches only some partners and so is no norm."""
    return {
        link: HalfPath(
            link.dst_device if link.dst_node == node else link.src_device,
            link.src_device if link.src_node == link.dst_node else "",
            path.transport,
            path.dst_nic if link.dst_node == node else path.src_nic,
            path.gpudirect,
        )
        for link, path in paths.items()
        if link.backend == "nccl" and path.transport in _RANK
        if path.transport != "p2p" or link.src_node == link.dst_node
    }


def _used_by_others(path: HalfPath, session: Iterable[HalfPath]) -> set[str]:
    return {card for each in session if each.device != path.device for card in each.cards}


def _is_worse(path: HalfPath, usual: HalfPath, own: set[str], others: set[str]) -> bool:
    """`own` are the NICs of the path's rail, and `others` those that the other rails use."""
    # Stored state may hold NVLink as a rail's usual path.
    if usual.transport == "p2p" and not usual.source:
        return False
    if _RANK[path.transport] != _RANK[usual.transport]:
        return _RANK[path.transport] < _RANK[usual.transport]
    lost = usual.cards - path.cards
    back_on_own = (
        not lost & own and own & path.cards if own else lost <= others and not path.cards & others
    )
    return (bool(lost) and not back_on_own) or usual.gpudirect > path.gpudirect


def _offered(
    node: str,
    link: Link,
    ours: Mapping[Link, HalfPath],
    theirs: Mapping[Link, HalfPath],
    wiring: Wiring,
) -> HalfPath | None:
    """Returns a better path that the hardware offers, which is expected from the first round."""
    path, other = ours[link], theirs.get(link)
    if path.transport != "p2p" and (path.source, path.device) in wiring.nvlinks:
        return replace(path, transport="p2p", nic="", gpudirect=False)
    nics = wiring.nics.get(path.device, ())
    if not nics or path.source or path.transport not in ("ib", "roce"):
        return None
    if _cards(nics) & path.cards:
        # NCCL itself chooses to send without GPUDirect from some GPUs, but never to receive so.
        expected = link.dst_node == node or (other is not None and other.gpudirect)
        return replace(path, gpudirect=True) if expected and not path.gpudirect else None
    if _cards(nics) & _used_by_others(path, ours.values()):
        return None
    cabled = [nic for nic in nics if nic in wiring.active]
    # A port that is down was perhaps never cabled, unless the partner has a NIC for this rail.
    if not cabled and other and not other.cards & _used_by_others(other, theirs.values()):
        # Of an adapter's two ports, the one that the partner uses is the cabled one.
        cabled = [nic for nic in nics if _cards([nic]) <= other.cards] or list(nics)
    return replace(path, nic="+".join(cabled)) if cabled else None


def _cause(usual: HalfPath, path: HalfPath) -> str:
    """Returns the key of `CAUSES` for taking `path` in place of `usual`, or "" if there is none."""
    if _RANK[path.transport] < _RANK[usual.transport]:
        return "no_p2p" if path.source else "no_rdma"
    if usual.cards - path.cards:
        return "borrowed_nic"
    return "no_gpudirect" if usual.gpudirect > path.gpudirect else ""


@dataclass(slots=True)
class PathHistory:
    #: By link end and the session's devices, since NCCL's choice of NIC depends on who takes part.
    usual: dict[str, HalfPath] = field(default_factory=dict)
    #: The usual path and the present one, by link end.
    changed: dict[str, tuple[HalfPath, HalfPath]] = field(default_factory=dict)
    on_sockets: list[str] = field(default_factory=list)

    def observe(
        self,
        node: str,
        devices: str,
        paths: Mapping[Link, Path],
        partners: Mapping[Link, Path],
        wiring: Wiring,
    ) -> None:
        """Takes this node's halves of a session's paths, and its partner's halves."""
        ours = _halves(node, paths)
        peer = next((end for link in ours for end in link[0:3:2] if end != node), node)
        theirs = _halves(peer, partners)
        for link, path in ours.items():
            end = f"{path.device} {path.source or link.dst_node == node}"
            key, own = f"{end} {devices}", _cards(wiring.nics.get(path.device, ()))
            others = _used_by_others(path, ours.values())
            if offered := _offered(node, link, ours, theirs, wiring):
                first, self.usual[key] = key not in self.usual, offered
                # The checks watch the missed port from now on, and will say whether it is down.
                if first and offered.cards - path.cards and not {*offered.nics} & {*wiring.active}:
                    continue
            if key in self.usual and _cause(self.usual[key], path) in wiring.intended:
                self.usual[key] = path
                self.changed.pop(end, None)
            if end in self.changed and not _is_worse(path, self.changed[end][0], own, others):
                del self.changed[end]
            if key in self.usual and _is_worse(path, self.usual[key], own, others):
                self.changed[end] = (self.usual[key], path)
            elif end not in self.changed and (key in self.usual or len(self.usual) < _MOST_PATHS):
                self.usual[key] = path
            if not path.source:
                rest = [device for device in self.on_sockets if device != path.device]
                self.on_sockets = rest + [path.device] * (path.transport == "socket")

    def users(self) -> dict[str, list[str]]:
        """Returns the devices whose usual path goes through each RDMA NIC."""
        users: dict[str, set[str]] = {}
        for path in self.usual.values():
            for nic in path.nics if path.transport in RDMA else ():
                users.setdefault(nic, set()).add(path.device)
        return {nic: sorted(devices) for nic, devices in users.items()}

    def forget_rails(self) -> None:
        self.usual = {key: path for key, path in self.usual.items() if path.source}
        self.changed = {end: pair for end, pair in self.changed.items() if pair[0].source}
        self.on_sockets = []

    def lost_rdma(self) -> bool:
        """Whether a rail that is on sockets has used RDMA before."""
        before = (path.device for path in self.usual.values() if path.transport in RDMA)
        return not set(before).isdisjoint(self.on_sockets)

    def findings(
        self, node: str, zone: str, down: Collection[str], rdma_port: str, obstacle: str = ""
    ) -> list[Finding]:
        """`down` are the devices with a port that is down, and `rdma_port` one that is active.

        Sockets count against the node only if it has had RDMA and no `obstacle` explains them.
        """
        found = []
        # A port's fault accounts for its rail's detour, which must not outlast the repair.
        self.changed = {
            k: p for k, p in self.changed.items() if p[0].source or p[0].device not in down
        }
        self.on_sockets = [device for device in self.on_sockets if device not in down]
        rails = {now.device: (usual, now) for usual, now in self.changed.values() if not now.source}
        if self.on_sockets and rdma_port:
            evidence = f"{node} sends over TCP sockets although its RDMA port {rdma_port} is active"
            fallback = Finding(node, zone, "node", "transport_fallback", evidence=evidence)
            if self.lost_rdma() and not obstacle:
                found.append(replace(fallback, cause="no_rdma"))
            rails = {
                device: pair for device, pair in rails.items() if device not in self.on_sockets
            }
        inner = {(path.source, path.device) for path in self.usual.values() if path.source}
        found += _within(node, zone, [p for p in self.changed.values() if p[0].source], len(inner))
        changes = [
            Finding(
                *(node, zone, "nic", "path_changed", device, usual.nic),
                evidence=f"{node} {rail(device)} uses {now}, in place of {usual}",
                cause=_cause(usual, now),
            )
            for device, (usual, now) in rails.items()
        ]
        on_rdma = {path.device for path in self.usual.values() if path.transport in RDMA}
        if len(changes) >= max(2, MOST * len(on_rdma)):
            evidence = f"{changes[0].evidence}, and {len(changes) - 1} more rails are alike"
            changes = [replace(changes[0], component="node", device="", nic="", evidence=evidence)]
        if changes and changes[0] in found:
            # Its rails and its own links both name the node, which is one finding.
            within = found.pop(found.index(changes[0]))
            changes = [replace(within, evidence=f"{within.evidence}; {changes[0].evidence}")]
        return found + changes


def _within(
    node: str, zone: str, changes: list[tuple[HalfPath, HalfPath]], links: int
) -> list[Finding]:
    """One finding for the changed ones of a node's `links`: a link, a device, or the node."""
    if not changes:
        return []
    usual, now = changes[0]
    common = set.intersection(*({path.device, path.source} for path, _ in changes))
    what = f"uses {now} on {len(changes)} of the links within the node, in place of {usual}"
    finding = Finding(
        node, zone, "node", "path_changed", evidence=f"{node} {what}", cause=_cause(usual, now)
    )
    if len(common) == 1:
        device = common.pop()
        evidence = f"{node} {device} {what}"
        return [replace(finding, component="device", device=device, evidence=evidence)]
    if common and not len(changes) == links > 1:
        evidence = f"{node} {now.source} to {now.device} uses {now}, in place of {usual}"
        finding = replace(finding, component="link", device=now.device, evidence=evidence)
        return [replace(finding, peer_node=node, peer_device=now.source)]
    return [finding]
