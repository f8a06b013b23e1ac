"""Chooses the nodes for a job: no finding on or between them, then close together, then fast."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from nccl_exporter.config.hostlist import is_name
from nccl_exporter.fleet.report import Choice, FleetReport, NodeSummary
from nccl_exporter.model.findings import SHARED, Finding
from nccl_exporter.model.hardware import MOST_TIERS

Nodes = Mapping[str, NodeSummary]


def with_best(report: FleetReport, count: int) -> FleetReport:
    """Returns the report with its choice. Data that is missing may hide a finding on any node."""
    healthy = [] if report.warnings else filter(is_name, report.named("healthy"))
    fastest_first = sorted(healthy, key=lambda name: -_speed(report.nodes[name]))
    nodes = {name: report.nodes[name] for name in fastest_first}
    links = defaultdict[str, set[str]](set)
    for each in report.findings:
        if each.component == "link":
            links[each.node].add(each.peer_node)
            links[each.peer_node].add(each.node)
    sides = list(_sides(nodes, [each for each in report.culprits() if each.component in SHARED]))

    def rank(names: Sequence[str]) -> tuple[int, list[float]]:
        switches = {switch for name in names for switch in nodes[name].switches or (name,)}
        return -len(switches), sorted(_speed(nodes[name]) for name in names)

    for tier in range(MOST_TIERS + 1):
        groups = (_unlinked(group, links) for side in sides for group in _below(side, nodes, tier))
        if sets := [_compact(group, nodes, count) for group in groups if len(group) >= count]:
            return replace(report, best=Choice(count, tuple(sorted(max(sets, key=rank)))))
    return replace(report, best=Choice(count, ()))


def _speed(node: NodeSummary) -> float:
    return node.rail_bandwidth or 0.0


def _sides(nodes: Nodes, shared: Sequence[Finding]) -> Iterable[list[str]]:
    """Splits the nodes into groups, within which traffic passes none of these parts."""
    sides = defaultdict(list)
    for name, node in nodes.items():
        if None not in (side := tuple(_side(node, each) for each in shared)):
            sides[side].append(name)
    return sides.values()


def _side(node: NodeSummary, finding: Finding) -> str | None:
    """Returns the switch that a node's traffic must stay below, or None if nothing avoids the part.

    It is "" for the nodes that the part does not lie above.
    """
    switches = node.switches
    if finding.component == "nvlink_domain":
        return None if node.nvlink_domain == finding.zone else ""
    if finding.component not in ("zone", "switch"):
        return None
    if finding.zone and finding.zone not in switches:
        return ""
    if finding.component == "zone":
        return finding.zone or "".join(switches[-1:])
    # A switch with no name stands for all of that rail's.
    tier = switches.index(finding.zone) if finding.zone else 0
    return switches[tier - 1] if tier else None


def _below(names: list[str], nodes: Nodes, tier: int) -> Iterator[list[str]]:
    """Yields the nodes below each switch of a tier. Above the last tier, all are together."""
    groups = defaultdict(list)
    for name in names:
        if switches := nodes[name].switches[tier:]:
            groups[switches[0]].append(name)
    yield from groups.values() if tier < MOST_TIERS else [names]


def _unlinked(names: list[str], links: Mapping[str, set[str]]) -> list[str]:
    """Leaves out one end of each bad link: the one with more of them, or else the later one."""
    undecided, dropped = dict.fromkeys(name for name in names if name in links), set[str]()
    while undecided:
        kept = min(undecided, key=lambda name: len(undecided.keys() & links[name]))
        dropped |= links[kept]
        undecided = {name: None for name in undecided if name != kept and name not in dropped}
    return [name for name in names if name not in dropped]


def _compact(names: list[str], nodes: Nodes, count: int) -> list[str]:
    """Returns the first names of as few leaves as hold that many."""
    sizes = Counter(switch for name in names for switch in nodes[name].switches)
    leaves = Counter(nodes[name].switches for name in names)
    taken, room = set(), 0
    for leaf in sorted(leaves, key=lambda leaf: [sizes[each] for each in leaf[::-1]], reverse=True):
        if room < count:
            taken.add(leaf)
            room += leaves[leaf]
    return [name for name in names if nodes[name].switches in taken][:count]
