"""Renders a node's status in Prometheus's text format."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from nccl_exporter import __version__
from nccl_exporter.model.findings import Status
from nccl_exporter.model.jobs import Phase
from nccl_exporter.model.kinds import bus_factor
from nccl_exporter.model.problems import PROBLEMS
from nccl_exporter.model.readings import Series
from nccl_exporter.model.status import DURATION_BOUNDS, Latest, NodeStatus
from nccl_exporter.outputs.catalog import CATALOG, FINDING

#: A metric's name, its label values in the catalog's order, and its value if it has one.
Row = tuple[str, Iterable[object], float | None]


def render(status: NodeStatus) -> bytes:
    return generate_latest(_StatusCollector(status))


class _StatusCollector(Collector):
    def __init__(self, status: NodeStatus) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        families = {
            name: Metric(name.removesuffix("_total"), spec.help, spec.type)
            for name, spec in CATALOG.items()
        }
        rows = chain(_results(status), _counters(status), _jobs(status), _node(status))
        for name, values, value in rows:
            if value is not None:
                labels = dict(zip(CATALOG[name].labels, map(str, values), strict=True))
                families[name].add_sample(name, labels, value)
        _add_durations(families["nccl_session_duration_seconds"], status)
        return (family for family in families.values() if family.samples)


def _results(status: NodeStatus) -> Iterator[Row]:
    for series, latest in status.values.items():
        yield from _result(series, latest, status.unix_time(latest.time))
    for link, state in status.links.items():
        yield "nccl_link_up", link, state.up
        yield "nccl_link_last_success_timestamp_seconds", link, status.unix_time(state.succeeded)
        if not state.up:
            failed = status.unix_time(state.attempted)
            yield "nccl_link_last_failure_timestamp_seconds", link, failed
        yield "nccl_link_nameplate_bytes_per_second", link, state.nameplate
        if path := state.path:
            yield "nccl_link_info", (*link, *path[:3], str(path.gpudirect).lower()), 1
    for finding in status.findings:
        labels = [getattr(finding, name) for name in FINDING]
        yield "nccl_finding", labels, 1
        yield "nccl_finding_measured", labels, finding.measured
        yield "nccl_finding_expected", labels, finding.expected
        yield "nccl_finding_since_timestamp_seconds", labels, finding.since
        yield "nccl_finding_cause_info", (*labels, finding.cause, finding.action), 1
    # Two links into one device of a node would give the same labels.
    for part, time in {each.finding.part[:3]: each.time for each in status.acceptances}.items():
        yield "nccl_acceptance_timestamp_seconds", (status.node, *part), status.unix_time(time)


def _result(series: Series, latest: Latest, time: float | None) -> Iterator[Row]:
    node, value, expected = series.dst_node, latest.value, latest.expected
    scope, peer = ("node", "") if series.src_node == node else ("pair", series.src_node)
    labels: tuple[object, ...]
    match series.quantity:
        case "bandwidth":
            labels = (*series.link, series.size)
            yield "nccl_link_bandwidth_bytes_per_second", labels, value
            yield "nccl_link_expected_bandwidth_bytes_per_second", labels, expected
        case "latency":
            yield "nccl_link_latency_seconds", series.link, value
        case "collective":
            labels = (node, series.op, series.root, scope, peer, series.ranks, series.devices)
            labels += (series.backend, series.size)
            algorithm = value and value / bus_factor(series.op, series.ranks)
            yield "nccl_collective_bus_bandwidth_bytes_per_second", labels, value
            yield "nccl_collective_algorithm_bandwidth_bytes_per_second", labels, algorithm
            yield "nccl_collective_expected_bus_bandwidth_bytes_per_second", labels, expected
            yield "nccl_collective_last_success_timestamp_seconds", labels, time
        case "host_copy":
            labels = (node, series.dst_device, series.op, series.size)
            yield "nccl_host_copy_bandwidth_bytes_per_second", labels, value
            yield "nccl_host_copy_expected_bandwidth_bytes_per_second", labels, expected
            yield "nccl_host_copy_last_success_timestamp_seconds", labels, time
        case "replay":
            labels = (node, latest.probe, scope, peer, series.op)
            yield "nccl_replay_duration_seconds", labels, value


def _counters(status: NodeStatus) -> Iterator[Row]:
    node = status.node
    for name, counts in (
        ("nccl_probe_runs_total", status.runs),
        ("nccl_probe_skips_total", status.skips),
        ("nccl_peer_declines_total", status.declines),
    ):
        yield from ((name, (node, *key), count) for key, count in counts.items())
    for probe, time in status.succeeded.items():
        yield "nccl_probe_last_success_timestamp_seconds", (node, *probe), status.unix_time(time)
    yield "nccl_probe_rounds_total", [node], status.rounds
    yield "nccl_probe_device_seconds_total", [node], status.device_seconds


def _jobs(status: NodeStatus) -> Iterator[Row]:
    node = status.node
    for job in status.jobs:
        if job.id and job.ended is None:
            for device in job.devices or [""]:
                yield "nccl_job_info", (node, device, job.id, *job.pod), 1
        for device, reason in {(each.device, each.reason) for each in job.standing}:
            yield "nccl_job_suspect", (node, device, job.id, reason), 1
    for device, sent in status.sent.items():
        yield "nccl_job_sent_bytes_total", (node, device), sent.bytes
        for phase in get_args(Phase):
            yield "nccl_job_send_seconds_total", (node, device, phase), getattr(sent, phase)


def _add_durations(family: Metric, status: NodeStatus) -> None:
    for scope, durations in status.durations.items():
        labels = {"node": status.node, "scope": scope}
        for bound, count in zip([*DURATION_BOUNDS, "+Inf"], durations.counts, strict=True):
            family.add_sample(f"{family.name}_bucket", {**labels, "le": str(bound)}, count)
        family.add_sample(f"{family.name}_count", labels, durations.counts[-1])
        family.add_sample(f"{family.name}_sum", labels, durations.total)


def _node(status: NodeStatus) -> Iterator[Row]:
    node, inventory, daemon = status.node, status.inventory, status.daemon
    for name in get_args(Status):
        yield "nccl_node_status", (node, name), name == status.status
    if status.zone:
        yield "nccl_zone_congested", (node, status.zone), status.congested
    yield "nccl_node_busy", [node], daemon.busy
    yield "nccl_node_info", (node, status.zone, inventory.backend, status.nvlink_domain), 1
    for each in inventory.devices:
        yield "nccl_device_info", (node, each.name, each.uuid, each.model, each.pci_bus_id), 1
    yield "nccl_peers", (node, "known"), status.known_peers
    for role in ("partner", "spare"):
        yield "nccl_peers", (node, role), sum(peer.role == role for peer in status.peers)
    yield "nccl_probe_budget_seconds", [node], status.budget_seconds
    yield "nccl_schedule_interval_seconds", [node], status.interval
    yield "nccl_exporter_build_info", (__version__, daemon.torch_version, daemon.nccl_version), 1
    # A daemon that starts paused has not looked at the driver.
    if inventory.devices or inventory.problem:
        yield "nccl_exporter_backend_up", (node, inventory.backend), bool(inventory.devices)
    for problem in PROBLEMS:
        yield "nccl_exporter_problem", (node, problem), problem in status.problems
    yield "nccl_exporter_paused", [node], daemon.paused
    yield "nccl_exporter_state_ok", [node], not daemon.state_problem
    yield "nccl_exporter_stuck_processes", [node], daemon.stuck
    yield "nccl_exporter_config_last_reload_successful", [node], daemon.reloaded
