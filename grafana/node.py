"""One node: its devices, rails, collectives and host copies, and what probing it costs."""

from grafana_foundation_sdk.builders import table, timeseries
from grafana_foundation_sdk.models import dashboard as model

from grafana import promql, tables
from grafana.board import backend, board, cell, go_to, variable
from grafana.panels import BAD, graph, number, words
from grafana.promql import SELF, chosen, constant, copy_label
from grafana.tables import Column

NODE = chosen("node")
INSIDE = chosen("src_node", "node"), chosen("dst_node", "node")
SENT = chosen("src_node", "node"), chosen("dst_node", "node").replace("=~", "!~")
RECEIVED = chosen("dst_node", "node"), chosen("src_node", "node").replace("=~", "!~")


def _devices(title: str, values: str, *, shares: bool) -> table.Panel:
    linked = copy_label(promql.links("up", *INSIDE), "src_device", to="device")
    members = constant(f"group by (device) (nccl_device_info{{{NODE}}} or {linked})", SELF)
    return (
        tables.matrix(
            title,
            "Links inside the node. Rows send and columns receive. A blank cell has no reading.",
            f"{tables.diagonal(members, 'device', 'src_device', 'dst_device')}"
            f" or min by (src_device, dst_device) {promql.or_failed(values, *INSIDE)}",
            row="src_device",
            column="dst_device",
            heading="from \\ to",
            link=go_to(
                "link",
                src_node="node",
                dst_node="node",
                src_device="__data.fields[0]",
                dst_device="__field.name",
            ),
            shares=shares,
        )
        .span(12)
        .height(10)
    )


def _by_rail(expr: str, device: str) -> str:
    """Takes the median over partners, so that one partner's fault does not show as this node's."""
    return f"quantile by (rail) (0.5, {copy_label(expr, device, to='rail')})"


def _rails() -> table.Panel:
    def shares(ends: tuple[str, str], device: str) -> str:
        failed = copy_label(promql.links("up", *ends), device, to="rail")
        dead = constant(f"max by (rail) ({failed}) == 0", promql.FAILED)
        return f"{dead} or {_by_rail(promql.share(*ends), device)}"

    return tables.listing(
        "Rails",
        "Each rail's median over the node's partners.",
        {"rail": "Rail"},
        [
            Column("Sends", _by_rail(promql.bandwidth(*SENT), "src_device"), tables.RATE),
            Column("Sends, of expected", shares(SENT, "src_device"), tables.SHARE),
            Column("Receives", _by_rail(promql.bandwidth(*RECEIVED), "dst_device"), tables.RATE),
            Column("Receives, of expected", shares(RECEIVED, "dst_device"), tables.SHARE),
        ],
        sort="Rail",
    )


def _partners() -> table.Panel:
    def worst(ends: tuple[str, str], partner: str) -> str:
        links = promql.or_failed(promql.share(*ends), *ends)
        return f"min by (partner) ({copy_label(links, partner, to='partner')})"

    age = copy_label(promql.age(*RECEIVED), "src_node", to="partner")
    return tables.listing(
        "Partners",
        "The worst rail with each partner, as a share of what is expected.",
        {"partner": "Partner"},
        [
            Column("To it", worst(SENT, "dst_node"), tables.SHARE),
            Column("From it", worst(RECEIVED, "src_node"), tables.SHARE),
            Column("Age", f"max by (partner) ({age})", tables.SECONDS),
        ],
        sort="To it",
        links={
            "Partner": go_to("node", node=cell("Partner")),
            "To it": go_to("link", src_node="node", dst_node=cell("Partner")),
            "From it": go_to("link", src_node=cell("Partner"), dst_node="node"),
        },
    )


def _over_time(title: str, ends: tuple[str, str], device: str) -> timeseries.Panel:
    lines = {
        "{{rail}}": _by_rail(promql.bandwidth(*ends), device),
        "expected": f"quantile(0.5, {promql.expected(*ends)})",
    }
    panel = graph(title, "Each device's median over its partners.", "Bps", lines)
    return panel.no_value("Not measured")


def _collectives(title: str, description: str, scope: str) -> timeseries.Panel:
    def median(name: str) -> str:
        matchers = f'{NODE},{chosen("backend")},scope="{scope}"'
        metric = f"nccl_collective_{name}_bytes_per_second{{{matchers}}}"
        return f"quantile by (op, size_bytes, ranks) (0.5, {metric})"

    legend = "{{op}}, {{size_bytes}} B, {{ranks}} ranks"
    lines = {
        legend: median("bus_bandwidth"),
        f"{legend}, expected": median("expected_bus_bandwidth"),
    }
    return graph(title, description, "Bps", lines)


def _host_copies(title: str, direction: str) -> timeseries.Panel:
    def metric(name: str) -> str:
        return f'nccl_host_copy_{name}_bytes_per_second{{{NODE},direction="{direction}"}}'

    lines = {
        "{{device}}": f"max by (device) ({metric('bandwidth')})",
        "expected": f"quantile(0.5, max by (device) ({metric('expected_bandwidth')}))",
    }
    panel = graph(title, "Copies between pinned host memory and each GPU.", "Bps", lines)
    return panel.no_value("No host copies were measured")


def _per_hour(metric: str, by: str) -> str:
    return f"sum by ({by}) (increase({metric}{{{NODE}}}[1h])) > 0"


def build_dashboard() -> model.Dashboard:
    states = {0: ("healthy", "text"), 1: ("unknown", "orange"), 2: ("degraded", BAD)}
    status = " or ".join(
        constant(f'max(nccl_node_status{{{NODE},status="{name}"}}) == 1', code)
        for code, (name, _) in reversed(states.items())
    )
    cost = (
        f"sum(rate(nccl_probe_device_seconds_total{{{NODE}}}[1h]))"
        f" / count(group by (device) (nccl_device_info{{{NODE}}}))"
    )
    seconds, sessions = (
        f"sum by (scope) (increase(nccl_session_duration_seconds_{part}{{{NODE}}}[1h]))"
        for part in ("sum", "count")
    )
    newest = f"max(nccl_probe_last_success_timestamp_seconds{{{NODE}}})"
    return board(
        "node",
        "The links, collectives and host copies of one node.",
        [variable("node", "Node", "label_values(nccl_node_info, node)"), backend()],
        [
            number("Status", "Degraded when a finding names a part of this node.", status)
            .mappings([words(states)])
            .no_value("silent")
            .span(6),
            number("GPUs", "A busy node is not probed.", f"max(nccl_node_busy{{{NODE}}})")
            .mappings([words({0: ("free", "text"), 1: ("busy", "text")})])
            .span(6),
            number("Newest result", "Its age.", f"time() - {newest}", "s").span(6),
            number(
                "Number of partners",
                "The peers that this node measures against.",
                f'max(nccl_peers{{{NODE},state="partner"}})',
            ).span(6),
            tables.findings(NODE, chosen("peer_node", "node")).height(5),
            tables.problems(f"nccl_exporter_problem{{{NODE}}}").height(4),
            tables.acceptances(f"nccl_acceptance_timestamp_seconds{{{NODE}}}").height(4),
            _devices("Devices: share of expected bandwidth", promql.share(*INSIDE), shares=True),
            _devices("Devices: GB/s", f"{promql.bandwidth(*INSIDE)} / 1e9", shares=False),
            _rails().span(14).height(10),
            _partners().span(10).height(10),
            _over_time("Rails: sent", SENT, "src_device"),
            _over_time("Rails: received", RECEIVED, "dst_device"),
            _over_time("NVLink from other nodes", (RECEIVED[0], promql.NVLINK), "dst_device"),
            _over_time("From its other rails", (RECEIVED[0], promql.RAIL_TO_RAIL), "dst_device"),
            _collectives("Collectives inside the node", "Bus bandwidth.", "node"),
            _collectives("Collectives with a partner", "Median bus bandwidth.", "pair"),
            _host_copies("Host to device", "host_to_device"),
            _host_copies("Device to host", "device_to_host"),
            graph(
                "Probes in the last hour",
                "By result. A preempted probe gave way to a tenant.",
                "none",
                {"{{scope}} {{result}}": _per_hour("nccl_probe_runs_total", "scope, result")},
            ).span(6),
            graph(
                "Skips in the last hour",
                "Sessions that did not start, by reason.",
                "none",
                {"{{scope}} {{reason}}": _per_hour("nccl_probe_skips_total", "scope, reason")},
            )
            .no_value("No skips")
            .span(6),
            graph(
                "Device time spent probing",
                "Over the last hour. schedule.budget limits it.",
                "percentunit",
                {"probing": cost},
            ).span(6),
            graph(
                "Length of a session",
                "The mean of the last hour.",
                "s",
                {"{{scope}}": f"{seconds} / ({sessions} > 0)"},
            ).span(6),
        ],
    )
