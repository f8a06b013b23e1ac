"""Renders a view of the node as Prometheus's text format."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from nccl_exporter import __version__
from nccl_exporter.model.findings import Status
from nccl_exporter.model.kinds import bus_factor
from nccl_exporter.model.readings import Series
from nccl_exporter.model.sessions import Result
from nccl_exporter.outputs.api import View
from nccl_exporter.outputs.catalog import CATALOG, FINDING
from nccl_exporter.peers.messages import Decline
from nccl_exporter.rounds.counters import DURATION_BOUNDS
from nccl_exporter.rounds.results import Latest
from nccl_exporter.tenancy.claims import REASONS

#: A metric's name, its label values in the catalog's order, and its value if it has one.
Row = tuple[str, Iterable[object], float | None]

SKIPS = (*REASONS, "paused", "settling", "budget", "no_devices", "stuck")


def render(view: View) -> bytes:
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Snapshot(view))
    return generate_latest(registry)


class _Snapshot(Collector):
    def __init__(self, view: View) -> None:
        self._view = view

    def collect(self) -> Iterator[Metric]:
        view = self._view
        families = {
            name: Metric(name.removesuffix("_total"), spec.help, spec.type)
            for name, spec in CATALOG.items()
        }
        for rows in (_results, _counters, _health, _node):
            for name, values, value in rows(view):
                if value is not None:
                    labels = dict(zip(CATALOG[name].labels, map(str, values), strict=True))
                    families[name].add_sample(name, labels, value)
        _add_durations(families["nccl_session_duration_seconds"], view)
        return (family for family in families.values() if family.samples)


def _results(view: View) -> Iterator[Row]:
    results = view.agent.results
    for series, latest in results.values.items():
        yield from _result(series, latest, view.wall(latest.time))
    for link, state in results.links.items():
        yield "nccl_link_up", link, state.up
        succeeded = state.succeeded and view.wall(state.succeeded)
        yield "nccl_link_last_success_timestamp_seconds", link, succeeded
        if path := state.path:
            yield "nccl_link_info", (*link, *path[:3], str(path.gpudirect).lower()), 1


def _result(series: Series, latest: Latest, time: float) -> Iterator[Row]:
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
            yield (
                "nccl_replay_duration_seconds",
                (node, latest.probe, scope, peer, series.op),
                value,
            )


def _counters(view: View) -> Iterator[Row]:
    """Each starts at 0, or `increase` would miss its first step."""
    agent, tally = view.agent, view.agent.tally
    node, paired = agent.node, agent.config.peers.enabled
    scopes = [scope for scope in agent.probes if paired or scope == "node"]
    probes = [(probe.name, str(scope)) for scope in scopes for probe in agent.probes[scope]]
    for key in dict.fromkeys([*((*p, r) for p in probes for r in get_args(Result)), *tally.runs]):
        yield "nccl_probe_runs_total", (node, *key), tally.runs[key]
    for skip in dict.fromkeys([*((s, r) for s in scopes for r in SKIPS), *tally.skips]):
        yield "nccl_probe_skips_total", (node, *skip), tally.skips[skip]
    for reason in get_args(Decline) if paired else ():
        for role in ("caller", "called"):
            yield "nccl_peer_declines_total", (node, reason, role), tally.declines[reason, role]
    for probe, time in tally.succeeded.items():
        yield "nccl_probe_last_success_timestamp_seconds", (node, *probe), view.wall(time)
    yield "nccl_probe_rounds_total", [node], tally.rounds
    yield "nccl_probe_device_seconds_total", [node], tally.device_seconds


def _add_durations(family: Metric, view: View) -> None:
    for scope, durations in view.agent.tally.durations.items():
        labels = {"node": view.agent.node, "scope": scope}
        bounds = [*map(str, DURATION_BOUNDS), "+Inf"]
        for bound, count in zip(bounds, accumulate(durations.counts), strict=True):
            family.add_sample(f"{family.name}_bucket", {**labels, "le": bound}, count)
        family.add_sample(f"{family.name}_count", labels, sum(durations.counts))
        family.add_sample(f"{family.name}_sum", labels, durations.total)


def _health(view: View) -> Iterator[Row]:
    current = view.agent.status()
    for status in get_args(Status):
        yield "nccl_node_status", (view.agent.node, status), status == current
    for finding in view.agent.judge.findings:
        labels = [getattr(finding, name) for name in FINDING]
        yield "nccl_finding", labels, 1
        yield "nccl_finding_measured", labels, finding.measured
        yield "nccl_finding_expected", labels, finding.expected


def _node(view: View) -> Iterator[Row]:
    agent, inventory = view.agent, view.agent.inventory
    node, roster = agent.node, agent.roster
    partners = len(roster.partners())
    yield "nccl_node_busy", [node], view.busy
    yield "nccl_node_info", (node, agent.config.zone, inventory.backend), 1
    for each in inventory.devices:
        yield "nccl_device_info", (node, each.name, each.uuid, each.model, each.pci_bus_id), 1
    yield "nccl_peers", (node, "known"), roster.known()
    yield "nccl_peers", (node, "partner"), partners
    yield "nccl_peers", (node, "spare"), len(roster.contacts) - partners
    yield "nccl_probe_budget_seconds", [node], round(agent.budget.left(agent.world.now()), 1)
    yield "nccl_schedule_interval_seconds", [node], agent.config.schedule.interval
    yield "nccl_exporter_build_info", (__version__, view.torch_version, view.nccl_version), 1
    # A daemon that starts paused has not looked at the driver.
    if inventory.devices or inventory.problem:
        yield "nccl_exporter_backend_up", (node, inventory.backend), bool(inventory.devices)
    yield "nccl_exporter_paused", [node], view.paused
    yield "nccl_exporter_state_ok", [node], not view.state_problem
    yield "nccl_exporter_stuck_processes", [node], view.stuck
    yield "nccl_exporter_config_last_reload_successful", [node], view.reloaded
