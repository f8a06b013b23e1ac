"""A node's status, in the shape of the JSON API."""

import platform
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, get_args

from nccl_exporter import __version__
from nccl_exporter.config.schema import HOST_PROBE
from nccl_exporter.model.hardware import HOST
from nccl_exporter.model.history import Event, PartRecord
from nccl_exporter.model.jobs import Job
from nccl_exporter.model.readings import Judged, Link, Series
from nccl_exporter.model.sessions import Scope
from nccl_exporter.model.status import Latest, NodeStatus
from nccl_exporter.outputs.document import date


def status(node: NodeStatus) -> dict[str, Any]:
    inventory, daemon = node.inventory, node.daemon
    declines: Counter[str] = Counter()
    for (reason, _), count in node.declines.items():
        declines[reason] += count
    return {
        "node": node.node,
        "zone": node.zone,
        "above_zone": node.above_zone,
        "zone_source": daemon.zone_source,
        "nvlink_domain": node.nvlink_domain,
        "not_measured": dict(node.not_measured),
        "backend": inventory.backend,
        "version": __version__,
        "torch_version": daemon.torch_version,
        "nccl_version": daemon.nccl_version,
        "driver_version": inventory.driver_version,
        "status": node.status,
        "why": " ".join(filter(None, (node.why, _pause(node)))),
        "time": node.unix_time(node.time),
        "congested": node.congested,
        "busy": daemon.busy,
        "busy_reason": daemon.busy_reason,
        "paused": daemon.paused,
        "pause_reason": daemon.pause.reason,
        "paused_until": node.unix_time(daemon.pause.until),
        "probing": daemon.probing,
        "problem": inventory.problem,
        "problems": dict(node.problems),
        "state_problem": daemon.state_problem,
        "last_success": node.unix_time(max(node.succeeded.values(), default=None)),
        "last_successes": {scope: node.unix_time(_last(node, scope)) for scope in get_args(Scope)},
        "rail_bandwidth": _rail_bandwidth(node),
        "budget_seconds": node.budget_seconds,
        "devices": [
            {key: value for key, value in asdict(device).items() if key != "nic_distances"}
            for device in inventory.devices
        ],
        "findings": [asdict(finding) for finding in node.findings],
        "acceptances": [acceptance(node, each) for each in node.acceptances],
        "jobs": [running_job(job) for job in node.jobs if job.id and job.ended is None],
        "changes": list(daemon.changes),
        "peers": [peer._asdict() for peer in node.peers],
        "known_peers": node.known_peers,
        "declines": dict(+declines),
    }


def _pause(node: NodeStatus) -> str:
    reason, until = node.daemon.pause.reason, node.unix_time(node.daemon.pause.until)
    end = f" until {date(until)}" if until else ""
    return f"Paused{end}{reason and ': '}{reason.removesuffix('.')}." if reason or end else ""


def _last(node: NodeStatus, scope: str) -> float | None:
    """A transfer in host memory says nothing about the devices."""
    times = [
        t for (probe, s), t in node.succeeded.items() if s == scope and probe != HOST_PROBE.name
    ]
    return max(times, default=None)


def _rail_bandwidth(node: NodeStatus) -> float | None:
    """Returns the slowest rail's best reading, so that a slow partner does not show in it."""
    best: dict[str, float] = {}
    for series, latest in node.values.items():
        on_rail = not series.within and series.via != "nvlink" and series.backend != HOST
        if series.quantity == "bandwidth" and on_rail and latest.value:
            best[series.dst_device] = max(latest.value, best.get(series.dst_device, 0))
    return min(best.values(), default=None)


def acceptance(node: NodeStatus, event: Event) -> dict[str, Any]:
    names = ("node", "component", "device", "nic", "peer_node", "measured", "expected")
    facts = {name: getattr(event.finding, name) for name in names}
    return {**facts, "reason": event.note, "time": node.unix_time(event.time)}


def running_job(job: Job) -> dict[str, Any]:
    reasons = sorted({each.reason for each in job.standing})
    return {"id": job.id, "devices": job.devices, "suspected": reasons}


def history(
    node: NodeStatus, parts: Iterable[PartRecord], earlier_parts: Iterable[PartRecord]
) -> dict[str, Any]:
    def listed(records: Iterable[PartRecord]) -> list[dict[str, Any]]:
        return [each._asdict() | {"time": node.unix_time(each.time)} for each in records]

    events = [
        {
            "time": node.unix_time(event.time),
            "event": event.kind,
            **asdict(event.finding),
            "since": node.unix_time(event.finding.since),
            "note": event.note,
        }
        for event in reversed(node.history)
    ]
    versions = {
        "driver": node.inventory.driver_version,
        "NCCL": node.daemon.nccl_version,
        "torch": node.daemon.torch_version,
        "kernel": platform.release(),
        "nccl-exporter": __version__,
    }
    return {
        "node": node.node,
        "events": events,
        "time": node.unix_time(node.time),
        "status": node.status,
        "findings": [asdict(finding) for finding in node.findings],
        "versions": versions,
        "changes": list(node.daemon.changes),
        "parts": listed(parts),
        "earlier_parts": listed(earlier_parts),
    }


def readings(judged: Iterable[Judged]) -> list[dict[str, Any]]:
    """A row for the last reading of each series, in bytes a second or seconds."""
    last = {each.series: each for each in judged}
    return [
        {**series._asdict(), "measured": value, "expected": expected, "passed": passed}
        for series, value, expected, passed in last.values()
    ]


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
            "age_seconds": round(node.time - state.attempted, 1),
            "transport": state.path.transport if state.path else "",
        }
        for link, state in node.links.items()
        for series, latest in sizes.get(link, [(None, None)])
    ]
