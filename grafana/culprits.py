"""Queries for the findings that page: one for each fault, however many findings it gives."""

from collections.abc import Sequence

from grafana.promql import FINDING, SINCE, copy_label, held, swap_labels
from nccl_exporter.model.findings import REASONS

Reasons = Sequence[str]

GPU_DOWN = ("gpu_missing", "gpu_failed", "nvlink_down")
_GRAVE = ("corrupt", *GPU_DOWN, "port_down", "unreachable", "transport_fallback", "path_changed")
_MILD = ("intermittent", "slow", "high_latency", "below_nameplate")
#: Every reason that is not ranked here, so that a new check pages without a change to the rules.
HARDWARE = tuple(reason for reason in REASONS if reason not in _GRAVE + _MILD)
#: One fault can show in several ways: a dead port changes a path, and that path is slow. Only the
#: reason that comes first here pages.
GRAVITY = (*_GRAVE, *HARDWARE, *_MILD)

#: What checks and NCCL's log show, which each node finds for itself even if all nodes have it.
_SEEN_ALONE = (*GPU_DOWN, "port_down", "path_changed", *HARDWARE)
FRESH = (
    'time() - max by (node) (nccl_probe_last_success_timestamp_seconds{{scope=~"{}"}})'
    " < 4 * max by (node) (nccl_schedule_interval_seconds)"
)

#: Congestion can slow an uplink for a while, so such a finding pages only once it is this old.
CONGESTION_SECONDS = 3000

ON_NODE = "device|nic|node"
#: The labels of an alert on a part that many nodes report.
SHARED_PART = ("zone", "component", "device", "reason")


def graver(reason: str) -> tuple[str, ...]:
    return GRAVITY[: GRAVITY.index(reason)]


def findings(component: str, reasons: Reasons) -> str:
    return held(f'component=~"{component}",reason=~"{"|".join(reasons)}"')


def renamed(series: str, label: str, *, to: str) -> str:
    """Returns the values of one label, under another label's name."""
    return copy_label(f"group by ({label}) ({series})", label, to=to)


def _gravest(component: str, reasons: Reasons, part: str) -> str:
    """Returns the findings that have the first of these reasons on their part."""
    each = (held(f'component=~"{component}",reason="{reason}"') for reason in reasons)
    return "(" + f"\n  or on ({part}) ".join(each) + ")"


def _since(matchers: str, by: str) -> str:
    """Returns when each finding was raised."""
    return f"(min by ({by}) ({held(matchers, SINCE)}))"


def _second_direction(reasons: Reasons) -> str:
    """Returns the links whose other direction was bad before them."""
    by = "node, device, peer_node, peer_device, reason"
    since = _since(f'component="link",reason=~"{"|".join(reasons)}"', by)
    back = swap_labels(swap_labels(since, "node", "peer_node"), "device", "peer_device")
    return f"({since} > on ({by}) {back})"


def _unless_on_switch(links: str, reasons: Reasons) -> str:
    """Drops the links that start or end on a switch with one of these reasons."""
    # Both ends of a rail's link have the same device, which no link inside a node has.
    switches = copy_label(findings("switch", reasons), "device", to="peer_device")
    members = f"group by (node, zone) ({held('', 'nccl_node_info')})"
    # A node whose zone has just changed has two, and the join must not fail on that.
    peers = copy_label(f"topk by (node) (1, {members})", "node", to="peer_node")
    links = f"group by ({', '.join(FINDING)}) ({links})"
    in_peer_zone = f"{links} * on (peer_node) group_left (zone) {peers}"
    rail = "on (zone, device, peer_device)"
    return (
        f"{links}\n  unless {rail} {switches}"
        f"\n  unless ignoring (zone) (({in_peer_zone}) and {rail} {switches})"
    )


def fleet_wide(reasons: Reasons = _SEEN_ALONE) -> str:
    """Returns each part and reason that most of the nodes that could show it have a finding on."""
    # A path shows only on a node that probes, and a check on all.
    everyone = {False: held("", "nccl_node_info"), True: FRESH.format("node|pair")}
    counts = []
    for of_paths, nodes in everyone.items():
        if own := [reason for reason in reasons if (reason == "path_changed") == of_paths]:
            each = f"group by (node, component, device, reason) ({findings(ON_NODE, own)})"
            half = f"scalar(clamp_min(count(group by (node) ({nodes})) / 2, 1))"
            counts.append(f"count by (component, device, reason) ({each}) > {half}")
    return f"({' or '.join(counts)})"


def on_nodes(*reasons: str) -> str:
    """Returns the findings on nodes and links that no other explains. `reasons` are of one rank."""
    above = graver(reasons[0])
    explaining = (*above, *reasons)
    ends = findings(ON_NODE, explaining)
    parts = [_gravest(ON_NODE, reasons, "node, device, nic")]
    links = [
        _unless_on_switch(findings("link", reasons), explaining),
        f"unless on () {findings('fleet', explaining)}",
        f"unless on (node) {ends}",
        f"unless on (peer_node) {renamed(ends, 'node', to='peer_node')}",
        f"unless on (node, device, peer_node, peer_device, reason) {_second_direction(reasons)}",
    ]
    if reasons[0] in _SEEN_ALONE:
        parts.append(f"unless on (component, device, reason) {fleet_wide(reasons)}")
    if above:
        parts.append(f"unless on (node) {findings(ON_NODE, above)}")
        same_link = findings("link", above)
        links.append(f"unless on (node, peer_node) {same_link}")
        links.append(f"unless on (node, peer_node) {swap_labels(same_link, 'node', 'peer_node')}")
    body = "\n  ".join([*parts, "or", *links])
    return f"group by ({', '.join(FINDING)}) (\n  {body}\n)"


def shared(component: str) -> str:
    """Returns one series for each such part, however many nodes report it."""
    gravest = _gravest(component, GRAVITY, "zone, device")
    return f"group by ({', '.join(SHARED_PART)}) {gravest}"


def uplinks() -> str:
    """Returns the zones that are not merely congested. Two zones alone share one uplink."""
    since = _since('component="zone"', "zone, reason")
    later = f"{since} > on (reason) group_left () min by (reason) {since}"
    members = held('zone!=""', "nccl_node_info")
    two = f"count(group by (zone) ({members})) == 2"
    slowed = held('component="zone",reason!~"unreachable|corrupt"', SINCE)
    young = f"time() - min by (zone, reason) ({slowed}) < {CONGESTION_SECONDS}"
    return "\nunless on (zone, reason) ".join((shared("zone"), f"({later} and on () {two})", young))
