"""Queries for the findings that page: one for each part, however many nodes report it."""

from collections.abc import Sequence

from grafana.promql import FINDING, SINCE, copy_label, held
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
    """Returns the findings on links, and the gravest of each node. `reasons` are of one rank."""
    above = graver(reasons[0])
    parts = [_gravest(ON_NODE, reasons, "node, device, nic")]
    links = findings("link", reasons)
    if reasons[0] in _SEEN_ALONE:
        parts.append(f"unless on (component, device, reason) {fleet_wide(reasons)}")
    if above:
        parts.append(f"unless on (node) {findings(ON_NODE, above)}")
    body = "\n  ".join([*parts, "or", links])
    return f"group by ({', '.join(FINDING)}) (\n  {body}\n)"


def shared(component: str) -> str:
    """Returns one series for each such part, however many nodes report it."""
    gravest = _gravest(component, GRAVITY, "zone, device")
    return f"group by ({', '.join(SHARED_PART)}) {gravest}"


def uplinks() -> str:
    """Returns the zones that are not merely congested."""
    slowed = held('component="zone",reason!~"unreachable|corrupt"', SINCE)
    young = f"time() - min by (zone, reason) ({slowed}) < {CONGESTION_SECONDS}"
    return f"{shared('zone')}\nunless on (zone, reason) {young}"
