"""A node's status, in the shape of the JSON API."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from nccl_exporter import __version__
from nccl_exporter.model.readings import Link, Series
from nccl_exporter.model.status import Latest, NodeStatus


def status(node: NodeStatus) -> dict[str, Any]:
    inventory, daemon = node.inventory, node.daemon
    declines: Counter[str] = Counter()
    for (reason, _), count in node.declines.items():
        declines[reason] += count
    return {
        "node": node.node,
        "zone": node.zone,
        "zone_source": daemon.zone_source,
        "backend": inventory.backend,
        "version": __version__,
        "torch_version": daemon.torch_version,
        "nccl_version": daemon.nccl_version,
        "driver_version": inventory.driver_version,
        "status": node.status,
        "congested": node.congested,
        "busy": daemon.busy,
        "busy_reason": daemon.busy_reason,
        "paused": daemon.paused,
        "probing": daemon.probing,
        "problem": inventory.problem,
        "problems": dict(node.problems),
        "state_problem": daemon.state_problem,
        "last_success": node.unix_time(max(node.succeeded.values(), default=None)),
        "budget_seconds": node.budget_seconds,
        "devices": [
            {key: value for key, value in asdict(device).items() if key != "nic_distances"}
            for device in inventory.devices
        ],
        "findings": [asdict(finding) for finding in node.findings],
        "changes": list(daemon.changes),
        "peers": [peer._asdict() for peer in node.peers],
        "known_peers": node.known_peers,
        "declines": dict(+declines),
    }


def link_rows(node: NodeStatus) -> list[dict[str, Any]]:
    """A row for each size of each link that ends here, or one row if the link has no number."""
    sizes: dict[Link, list[tuple[Series, Latest]]] = {}
    latency = {}
    for series, latest in node.values.items():
        if series.quantity == "bandwidth" and latest.value is not None:
            sizes.setdefault(series.link, []).append((series, latest))
        elif series.quantity == "latency":
            latency[series.link] = latest.value
    return [
        {
            **link._asdict(),
            "size_bytes": series and series.size,
            "bandwidth_bytes_per_second": latest and latest.value,
            "expected_bandwidth_bytes_per_second": latest and latest.expected,
            "latency_seconds": latency.get(link),
            "up": state.up,
            "timestamp": node.unix_time(state.succeeded),
            "transport": state.path.transport if state.path else "",
        }
        for link, state in node.links.items()
        for series, latest in sizes.get(link, [(None, None)])
    ]
