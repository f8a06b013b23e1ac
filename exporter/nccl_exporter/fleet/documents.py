"""Reads the JSON of a node or of a fleet, from this release or from a later one."""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, get_args

from nccl_exporter.fleet.report import FleetReport, NodeSummary
from nccl_exporter.model.findings import Component, Finding, Status

_LABELS = [each.name for each in fields(Finding) if each.type in (str, Component)]
_LAST_TIME = 1e11


def read_report(document: Mapping[str, Any]) -> FleetReport:
    """Reads `/api/v1/fleet`."""
    return FleetReport(
        {name: read_summary(node) for name, node in document["nodes"].items()},
        [read_finding(each) for each in document["findings"]],
        [read_acceptance(each) for each in document["acceptances"]],
        int(document["not_asked"]),
    )


def read_summary(node: Mapping[str, Any]) -> NodeSummary:
    status: Status = node["status"] if node["status"] in get_args(Status) else "unknown"
    why, zone, url = (_text(node, key) for key in ("why", "zone", "url"))
    return NodeSummary(
        *(status, why, _time(node.get("last_success")), zone, url or None),
        above_zone=tuple(map(str, node.get("above_zone") or ())),
        nvlink_domain=_text(node, "nvlink_domain"),
        rail_bandwidth=_number(node.get("rail_bandwidth")),
        last_known=node["last_known"] if node.get("last_known") in get_args(Status) else None,
    )


def read_finding(finding: Mapping[str, Any]) -> Finding:
    values: dict[str, Any] = {key: _text(finding, key) for key in _LABELS} | _readings(finding)
    since, times = _time(finding.get("since")) or 0.0, int(finding.get("times_raised") or 0)
    jobs = tuple(map(str, finding.get("jobs") or ()))
    one_way = bool(finding.get("one_way"))
    return Finding(**values, since=since, times_raised=times, jobs=jobs, one_way=one_way)


def read_acceptance(acceptance: Mapping[str, Any]) -> dict[str, Any]:
    texts = {
        key: _text(acceptance, key)
        for key in ("node", "component", "device", "peer_node", "reason")
    }
    return {**acceptance, **texts, "time": _time(acceptance.get("time")), **_readings(acceptance)}


def _text(document: Mapping[str, Any], key: str) -> str:
    return str(document.get(key) or "")


def _readings(document: Mapping[str, Any]) -> dict[str, float | None]:
    return {key: _number(document.get(key)) for key in ("measured", "expected")}


def _number(value: Any) -> float | None:
    return None if value is None or not math.isfinite(float(value)) else float(value)


def _time(value: Any) -> float | None:
    time = _number(value)
    return time if time and 0 < time < _LAST_TIME else None
