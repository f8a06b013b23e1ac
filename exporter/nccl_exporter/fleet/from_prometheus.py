"""Reads the fleet's report from the metrics that Prometheus has scraped."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nccl_exporter.config.schema import HOST_PROBE
from nccl_exporter.fleet.documents import read_acceptance, read_finding, read_summary
from nccl_exporter.fleet.report import FleetReport, NodeSummary
from nccl_exporter.model.findings import Finding
from nccl_exporter.model.hardware import HOST
from nccl_exporter.model.problems import PROBLEMS
from nccl_exporter.model.rates import against
from nccl_exporter.outputs.catalog import FINDING
from nccl_exporter.system.sources import JOB, Prometheus

#: Seconds after which a scrape no longer tells a node's status.
STALE_AFTER = 180
#: How far back it looks for what a silent target last said, and for how many at most.
_LOOK_BACK, _LOOKED_UP, _AT_ONCE = "1d", 512, 64
_SUCCESS = "nccl_probe_last_success_timestamp_seconds"
_WORST_LAST = ["healthy", "unknown", "degraded"]
#: What keeps a node from measuring: a metric, its value then, and what that means.
_OBSTACLES = (
    ("nccl_exporter_backend_up", 0, "it has no device to probe with"),
    ("nccl_exporter_paused", 1, "probing is paused"),
    ("nccl_node_busy", 1, "a job has the node"),
)
_NO_SUCH_NODE = "Prometheus has no node of this name."
_DOWN = "Prometheus cannot scrape its exporter."
_STALE = f"Prometheus has had no status from it for {STALE_AFTER // 60} minutes or more."
_UNTOLD = "It has no fresh reading, or is retesting a bad one; its own page says which."

#: A node, and the address at which it is scraped.
Target = tuple[str, str]


def read(server: Prometheus, wanted: Sequence[str], speeds: bool = False) -> FleetReport:
    """With `speeds` it also reads every link's series, for the nodes' `rail_bandwidth`."""
    status = server.selector("nccl_node_status")
    rows = server.query(f"(time() - timestamp({status})) and {status} == 1")
    targets = {
        m.get("instance", ""): (m.get("node", ""), bool(up))
        for job in {JOB, *(m.get("job", JOB) for m, _ in rows)}
        for m, up in sorted(server.series("up", job=job), key=lambda row: -row[1])
    }
    down = {instance for instance, (_, up) in targets.items() if not up}
    live = {
        _target(m): m["status"]
        for m, age in rows
        if age < STALE_AFTER and _target(m)[1] not in down
    }
    names = {instance: node for instance, (node, _) in targets.items()}
    names |= {instance: node for node, instance in (_target(m) for m, _ in rows)}
    silent = names.keys() - {instance for _, instance in live}
    nodes = _silent(server, {instance: names[instance] for instance in sorted(silent)}, down)
    accepted = [
        read_acceptance({**_only(m, "node", "component", "device", "peer_node"), "time": time})
        for m, time in server.series("nccl_acceptance_timestamp_seconds")
        if _target(m) in live
    ]
    nodes |= _live(server, live, _rail_bandwidths(server) if speeds else {})
    findings = list(_findings(server, live))
    report = FleetReport(nodes, findings, accepted, warnings=list(server.warnings))
    return report.among(wanted, _NO_SUCH_NODE) if wanted else report


def _target(labels: Mapping[str, str]) -> Target:
    return labels["node"], labels.get("instance", "")


def _only(labels: Mapping[str, str], *names: str) -> dict[str, Any]:
    return {name: labels.get(name, "") for name in names}


def _rail_bandwidths(server: Prometheus) -> dict[str, float]:
    links = server.selector("nccl_link_bandwidth_bytes_per_second", f'backend!="{HOST}"', via="")
    within = f'label_replace(group by (dst_node) ({links}), "src_node", "$1", "dst_node", "(.*)")'
    rails = f"max by (dst_node, dst_device) ({links} unless on (src_node, dst_node) {within})"
    return {m["dst_node"]: rate for m, rate in server.query(f"min by (dst_node) ({rails})")}


def _live(
    server: Prometheus, statuses: Mapping[Target, str], speeds: Mapping[str, float]
) -> dict[str, NodeSummary]:
    """Where two targets have one name, the worse status counts."""
    whys: dict[Target, list[str]] = {}
    for m, _ in server.query(f"{server.selector('nccl_exporter_problem')} == 1"):
        whys.setdefault(_target(m), []).append(PROBLEMS.get(m["problem"], m["problem"]))
    for metric, value, meaning in _OBSTACLES:
        for m, _ in server.query(f"{server.selector(metric)} == {value}"):
            whys.setdefault(_target(m), []).append(meaning)
    zones, times = _zones_and_times(server, "{}")
    racks = server.query(server.selector("nccl_node_info", 'nvlink_domain!=""'))
    domains, nodes = {_target(m): m["nvlink_domain"] for m, _ in racks}, []
    for target, status in statuses.items():
        why = "; ".join(dict.fromkeys(whys.get(target, ())))
        why = f"{why[0].upper()}{why[1:]}." if why else _UNTOLD * (status == "unknown")
        facts = {"why": why, "zone": zones.get(target), "last_success": times.get(target)}
        facts |= {"rail_bandwidth": speeds.get(target[0]), "nvlink_domain": domains.get(target)}
        nodes.append((target[0], read_summary({"status": status, **facts})))
    return dict(sorted(nodes, key=lambda each: _WORST_LAST.index(each[1].status)))


def _silent(
    server: Prometheus, names: Mapping[str, str], down: Collection[str]
) -> dict[str, NodeSummary]:
    """Returns the targets that tell no status, under the names they last had. By instance."""
    zones: dict[Target, str] = {}
    times: dict[Target, float] = {}
    statuses: dict[Target, str] = {}
    instances = list(names)[:_LOOKED_UP]
    for start in range(0, len(instances), _AT_ONCE):
        pattern = "|".join(map(re.escape, instances[start : start + _AT_ONCE]))
        matcher = f"instance=~{json.dumps(pattern, ensure_ascii=False)}"
        more = _zones_and_times(server, f"last_over_time({{}}[{_LOOK_BACK}])", matcher)
        zones |= more[0]
        times |= more[1]
        status = f"last_over_time({server.selector('nccl_node_status', matcher)}[{_LOOK_BACK}])"
        statuses |= {_target(m): m["status"] for m, _ in server.query(f"{status} == 1")}
    # An address may have been another node's before.
    last = {target[1]: target[0] for target in sorted(zones, key=lambda t: times.get(t, 0))}
    nodes = {}
    for instance, label in names.items():
        target = (label or last.get(instance, instance), instance)
        facts = {"zone": zones.get(target), "last_success": times.get(target)}
        facts |= {"why": _DOWN if instance in down else _STALE, "last_known": statuses.get(target)}
        nodes[target[0]] = read_summary({"status": "unknown", **facts})
    return nodes


def _zones_and_times(
    server: Prometheus, form: str, *matchers: str
) -> tuple[dict[Target, str], dict[Target, float]]:
    """Returns each target's zone and last success. Each selector is put into `form`."""
    info = form.format(server.selector("nccl_node_info", *matchers))
    success = form.format(server.selector(_SUCCESS, f'probe!="{HOST_PROBE.name}"', *matchers))
    return (
        {_target(m): m.get("zone", "") for m, _ in server.query(info)},
        {_target(m): time for m, time in server.query(f"max by (node, instance) ({success})")},
    )


def _findings(server: Prometheus, live: Collection[Target]) -> Iterator[Finding]:
    def key(labels: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(_only(labels, *FINDING, "instance").values())

    found = {
        key(m): _only(m, *FINDING) for m, _ in server.series("nccl_finding") if _target(m) in live
    }
    for suffix in ("measured", "expected", "since_timestamp_seconds"):
        for m, value in server.series(f"nccl_finding_{suffix}"):
            found.get(key(m), {})[suffix.partition("_")[0]] = value
    for m, _ in server.series("nccl_finding_cause_info"):
        found.get(key(m), {}).update(_only(m, "cause", "action"))
    for finding in map(read_finding, found.values()):
        yield replace(finding, evidence=_readings(finding))


def _readings(finding: Finding) -> str:
    """Stands in for the node's own sentence, which is in no metric."""
    if finding.measured is None or finding.expected is None:
        return ""
    return f"{against(finding.measured, finding.expected, finding.reason)}."
