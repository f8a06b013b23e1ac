"""Reduces the findings of many nodes to one for each fault."""

from collections.abc import Iterable, Mapping

from nccl_exporter.model.findings import SHARED, Finding


def culprits(findings: Iterable[Finding], zones: Mapping[str, str]) -> list[Finding]:
    """Returns the faults in nodes, then in shared parts, then in links. `zones` is by node.

    Of several reports of one fault, the earliest stands for them all.
    """
    # Two zones alone share one uplink.
    one_uplink = len(set(zones.values()) - {""}) == 2
    faults: dict[object, Finding] = {}
    for finding in sorted(findings, key=lambda f: (not f.since, f.since, f.node)):
        port = finding.part.port if finding.component == "nic" else ""
        faults.setdefault((finding.reason, _part(finding, one_uplink), port), finding)
    reasons: dict[object, set[str]] = {}
    for finding in faults.values():
        reasons.setdefault(_part(finding, one_uplink), set()).add(finding.reason)
    named = [f for f in faults.values() if not _explained(f, reasons, zones)]
    return sorted(
        named, key=lambda f: (not f.names_node, f.component not in SHARED, f.node, f.device)
    )


def _part(finding: Finding, one_uplink: bool) -> tuple[object, ...]:
    match finding.component:
        case "fleet":
            return ("fleet",)
        case "zone":
            return ("zone", "" if one_uplink else finding.zone)
        case "switch":
            return ("switch", finding.zone, finding.device)
        case "link":
            return ("link", frozenset(_ends(finding)))
        case _:
            return (finding.component, finding.node, finding.part.device)


def _ends(link: Finding) -> list[tuple[str, str]]:
    return [(link.node, link.device), (link.peer_node, link.peer_device)]


def _explained(link: Finding, reasons: Mapping[object, set[str]], zones: Mapping[str, str]) -> bool:
    """Whether it is a link between nodes that runs through a part with a finding of its own."""
    if link.component != "link" or link.names_node:
        return False
    parts: list[object] = [("fleet",)]
    for node, device in _ends(link):
        parts += [("node", node, ""), ("nic", node, device), ("device", node, device)]
        parts.append(("switch", zones.get(node), device))
    on_the_way = set().union(*(reasons.get(part, ()) for part in parts))
    # Any fault can slow a link, but one that fails or corrupts data is news beside a slow part.
    if link.reason in ("slow", "high_latency"):
        return bool(on_the_way)
    return link.reason in on_the_way or (link.reason == "unreachable" and "port_down" in on_the_way)
