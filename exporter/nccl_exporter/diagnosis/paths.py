"""Findings about the way that traffic takes, whatever its speed.

A node judges only its own half of a path, so a borrowed NIC is reported where it was borrowed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nccl_exporter.diagnosis.sentences import rail
from nccl_exporter.model.findings import CheckResult, Finding
from nccl_exporter.model.readings import Link, Path

_RANK = {"p2p": 3, "shm": 2, "ib": 1, "roce": 1, "efa": 1, "net": 1, "socket": 0}
_RDMA = ("ib", "roce", "efa", "net")
_MOST_ROUTES = 2048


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

    def worse_than(self, usual: "HalfPath") -> bool:
        # Stored state may hold NVLink as a rail's usual route.
        if usual.transport == "p2p" and not usual.source:
            return False
        if _RANK[self.transport] != _RANK[usual.transport]:
            return _RANK[self.transport] < _RANK[usual.transport]
        return self.nic != usual.nic or usual.gpudirect > self.gpudirect


@dataclass(slots=True)
class PathHistory:
    #: By link end and the session's devices, since NCCL's choice of NIC depends on who takes part.
    usual: dict[str, HalfPath] = field(default_factory=dict)
    #: The usual route and the present one, by link end.
    changed: dict[str, tuple[HalfPath, HalfPath]] = field(default_factory=dict)
    on_sockets: list[str] = field(default_factory=list)

    def observe(self, node: str, devices: str, paths: Mapping[Link, Path]) -> None:
        for link, path in paths.items():
            if link.backend != "nccl" or path.transport not in _RANK:
                continue
            # NVLink reaches only the partners in this rack, so it is no norm for the next one.
            if path.transport == "p2p" and link.src_node != link.dst_node:
                continue
            inbound = link.dst_node == node
            route = HalfPath(
                link.dst_device if inbound else link.src_device,
                link.src_device if link.src_node == link.dst_node else "",
                path.transport,
                path.dst_nic if inbound else path.src_nic,
                path.gpudirect,
            )
            self._compare(f"{route.device} {route.source or inbound}", devices, route)
            if not route.source:
                others = [device for device in self.on_sockets if device != route.device]
                self.on_sockets = others + [route.device] * (route.transport == "socket")

    def _compare(self, end: str, devices: str, route: HalfPath) -> None:
        if end in self.changed and not route.worse_than(self.changed[end][0]):
            del self.changed[end]
        key = f"{end} {devices}"
        if key in self.usual and route.worse_than(self.usual[key]):
            self.changed[end] = (self.usual[key], route)
        elif end not in self.changed and (key in self.usual or len(self.usual) < _MOST_ROUTES):
            self.usual[key] = route

    def forget_rails(self) -> None:
        self.usual = {key: route for key, route in self.usual.items() if route.source}
        self.changed = {end: pair for end, pair in self.changed.items() if pair[0].source}
        self.on_sockets = []

    def findings(
        self, node: str, zone: str, checks: Sequence[CheckResult], sockets_intended: bool
    ) -> list[Finding]:
        used = {
            (route.device, nic)
            for route in self.usual.values()
            if route.transport in _RDMA
            for nic in route.nic.replace(",", "+").split("+")
        }
        found = [
            Finding(
                *(node, zone, "nic", result.reason, device, nic),
                evidence=f"{node} port {nic}, which {rail(device)} was using, {result.fault}",
            )
            for device, nic in sorted(used)
            for result in _failed(checks, nic)
        ]
        active = [each.port for each in checks if each.reason == "port_down" and not each.fault]
        fallback = bool(self.on_sockets and active) and not sockets_intended
        if fallback:
            evidence = f"{node} sends over TCP sockets although its RDMA port {active[0]} is active"
            found.append(Finding(node, zone, "node", "transport_fallback", evidence=evidence))
        explained = self.on_sockets if fallback else ()
        changes = [pair for pair in self.changed.values() if pair[0].source]
        found += _within(node, zone, changes)
        found += [
            Finding(
                *(node, zone, "nic", "path_changed", now.device, usual.nic),
                evidence=f"{node} {rail(now.device)} uses {now}, and used {usual} before",
            )
            for usual, now in self.changed.values()
            if not now.source and now.device not in explained
        ]
        return found


def _failed(checks: Sequence[CheckResult], nic: str) -> list[CheckResult]:
    """The checks that `nic` fails. A plugin may name only a device, which is well if a port is."""
    own = [each for each in checks if nic in (each.port, each.port.partition(":")[0])]
    passed = {each.reason for each in own if not each.fault}
    return [each for each in own if each.reason not in passed]


def _within(node: str, zone: str, changes: list[tuple[HalfPath, HalfPath]]) -> list[Finding]:
    """One finding for changed links within a node: the link, their common device, or the node."""
    if not changes:
        return []
    usual, now = changes[0]
    common = set.intersection(*({route.device, route.source} for route, _ in changes))
    what = f"uses {now} on {len(changes)} of the links within the node, and used {usual} before"
    if len(common) == 2:
        finding = Finding(
            *(node, zone, "link", "path_changed", now.device, "", node, now.source),
            evidence=f"{node} {now.source} to {now.device} uses {now}, and used {usual} before",
        )
    elif common:
        device = common.pop()
        finding = Finding(
            node, zone, "device", "path_changed", device, evidence=f"{node} {device} {what}"
        )
    else:
        finding = Finding(node, zone, "node", "path_changed", evidence=f"{node} {what}")
    return [finding]
