"""The fleet: what is wrong now, the matrix, the worst links, and how fresh the results are.

No screen holds a matrix of 500 nodes. The variable `shown` picks the nodes that are worth a look,
and the queries over single links read only theirs.
"""

from grafana_foundation_sdk.builders import stat, table, timeseries
from grafana_foundation_sdk.builders.dashboard import DashboardLink
from grafana_foundation_sdk.models import dashboard as model

from grafana import promql, tables
from grafana.board import backend, board, cell, go_to, several, variable
from grafana.panels import BAD, GOOD, GREY, NEUTRAL, POOR, graph, number, steps, words
from grafana.promql import JOB, LINK, SELF, SILENT, WEEKLY_LOSS, chosen, constant, copy_label
from grafana.tables import Column
from nccl_exporter.model.findings import SHARED

SHOWN = 18
WORST_LINKS = 50
ENDS = {
    "src_node": "From",
    "src_device": "From device",
    "dst_node": "To",
    "dst_device": "To device",
}


def _in_zone(expr: str) -> str:
    """Drops the nodes known to be elsewhere, so a node whose zone is unknown is never hidden."""
    elsewhere = f"nccl_node_info{{{chosen('zone').replace('=~', '!~')}}}"
    return f"({expr} unless on (node) last_over_time({elsewhere}[6h]))"


def _status(status: str) -> str:
    return _in_zone(f'max by (node) (nccl_node_status{{status="{status}"}}) == 1')


DOWN = _in_zone(f"up{{{JOB}}} == 0")
BUSY = _in_zone("max by (node) (nccl_node_busy)")


def _age(matcher: str = "") -> str:
    newest = f"max by (node) (nccl_probe_last_success_timestamp_seconds{{{matcher}}})"
    return _in_zone(f"time() - {newest}")


def _ranking() -> str:
    """Ranks culprits first, then the ends of other slow links, silent nodes, victims and the rest.

    Ranked by their links alone, the 16 victims of one bad NIC would crowd out every other fault.
    """
    culprits = f'group by (node) (nccl_finding{{component!~"link|{"|".join(SHARED)}"}})'
    sends, receives = (copy_label(culprits, "node", to=end) for end in ("src_node", "dst_node"))
    links = (
        f"({promql.or_failed(promql.share())}"
        f" unless on (src_node) {sends} unless on (dst_node) {receives})"
    )
    victims = f"group by (dst_node) ({promql.links('up')} and on (src_node) {sends})"

    def score(name: str, expr: str, label: str = "node") -> str:
        # `or` keeps only one of two series with the same labels.
        return f'label_replace({copy_label(expr, label, to="node")}, "why", "{name}", "", "")'

    scores = [
        score("culprit", constant(culprits, -10)),
        score("sends", f"min by (src_node) {links}", "src_node"),
        score("receives", f"min by (dst_node) {links}", "dst_node"),
        score("silent", constant(f'up{{{JOB},node!=""}} == 0', 0.9)),
        score("victim", constant(victims, 0.91), "dst_node"),
        score("unmeasured", constant("nccl_node_info", 10)),
    ]
    return f"bottomk({SHOWN}, {_in_zone('min by (node) (' + ' or '.join(scores) + ')')})"


def _count(title: str, description: str, expr: str, color: str = "text") -> stat.Panel:
    # Zero only where there are exporters to count; an empty Prometheus has no data.
    none = f"0 * count(nccl_node_info or up{{{JOB}}})"
    return number(title, description, f"count({expr}) or {none}").thresholds(
        steps("text", {1: color})
    )


def _matrix(title: str, description: str, values: str, *, shares: bool) -> table.Panel:
    shown = chosen("node", "shown")
    senders = promql.links("up", chosen("src_node", "shown"))
    known = f'up{{{JOB},{shown},node!=""}} or {copy_label(senders, "src_node", to="node")}'
    members = (
        f"{constant(f'group by (node) (nccl_node_info{{{shown}}})', SELF)}"
        f" or {constant(f'group by (node) ({known})', SILENT)}"
    )
    return tables.matrix(
        title,
        f"{description} Rows send and columns receive. A blank cell has no reading. It shows"
        f" the {SHOWN} nodes with findings or the worst links; choose a zone to see others.",
        f"{tables.diagonal(members, 'node', 'src_node', 'dst_node')}"
        f" or on (src_node, dst_node) min by (src_node, dst_node) {values}",
        row="src_node",
        column="dst_node",
        heading="from \\ to",
        link=go_to("link", src_node="__data.fields[0]", dst_node="__field.name"),
        row_link=go_to("node", node="__value.raw"),
        shares=shares,
    ).height(21)


def _between_zones() -> timeseries.Panel:
    # One rail and few points keep a day of 500 nodes within Prometheus's limit on samples.
    rail = 'dst_device=~"[cg]pu0"'
    recent = f"{promql.age(rail)} < 2 * scalar(max(nccl_schedule_interval_seconds))"
    zones = 'topk by (node) (1, group by (node, zone) (nccl_node_info{zone!=""}))'
    receivers, senders = (copy_label(zones, "node", to=end) for end in ("dst_node", "src_node"))
    links = (
        f"({promql.share(rail)} and {recent}) * on (dst_node) group_left (zone) {receivers}"
        f" and on (zone) nccl_node_info{{{chosen('zone')}}}"
    )
    crossing = f"{links} unless on (src_node, zone) {senders} and on (src_node) {senders}"
    return (
        graph(
            "Bandwidth from other zones",
            "As a share of expected: the median of the first rail's recent readings into a zone.",
            "percentunit",
            {"{{zone}}": f"quantile by (zone) (0.5, {crossing})"},
        )
        .max_data_points(150)
        .no_value("No links between zones")
    )


def _worst_links(title: str, description: str, received: str) -> table.Panel:
    worst = f"bottomk({WORST_LINKS}, {promql.or_failed(promql.share(received), received)})"
    return tables.listing(
        title,
        f"The links furthest below what is expected, {description}.",
        ENDS,
        [
            Column("Of expected", worst, tables.SHARE),
            Column("Bandwidth", f"{promql.bandwidth(received)} and {worst}", tables.RATE),
            Column("Expected", f"{promql.expected(received)} and {worst}", tables.RATE),
            Column("Age", f"{promql.age(received)} and {worst}", tables.SECONDS),
        ],
        sort="Of expected",
        links={"Of expected": _to_link()},
    ).height(12)


def _declining_links() -> table.Panel:
    elsewhere = f"nccl_node_info{{{chosen('zone').replace('=~', '!~')}}}"
    links = f"{promql.declining(chosen('backend'))} unless on (dst_node) "
    links = f"bottomk({WORST_LINKS}, {links}{copy_label(elsewhere, 'node', to='dst_node')})"
    now = f"max by ({LINK}) ({promql.best_of_week(0, chosen('backend'))})"
    return tables.listing(
        "Declining links",
        f"Links that have lost over {WEEKLY_LOSS * 100:.0f} % in each of the last two weeks. Such"
        " a slow loss raises no finding at first. An end that many rows share is the likely cause.",
        ENDS,
        [
            Column("Of last week", links, {"unit": "percentunit", "decimals": 0}),
            Column("Bandwidth", f"{now} and {links}", tables.RATE),
        ],
        sort="Of last week",
        links={"Of last week": _to_link()},
    ).no_value("No link is declining")


def _to_link() -> DashboardLink:
    return go_to("link", **{label: cell(heading) for label, heading in ENDS.items()})


def _nodes() -> table.Panel:
    states = [("degraded", BAD), ("silent", GREY), ("unknown", POOR), ("healthy", GOOD)]
    members = [
        _status(name) if name != "silent" else f'group by (node) ({DOWN} and up{{node!=""}})'
        for name, _ in states
    ]
    status = " or ".join(constant(nodes, code) for code, nodes in enumerate(members))
    return tables.listing(
        "Nodes",
        "Every node, the worst first, with the age of its newest results.",
        {"node": "Node"},
        [
            Column(
                "Status",
                status,
                {
                    "mappings": [words(dict(enumerate(states)))],
                    "custom.cellOptions": tables.FILLED,
                },
            ),
            Column(
                "GPUs", BUSY, {"mappings": [words({0: ("free", NEUTRAL), 1: ("busy", NEUTRAL)})]}
            ),
            Column("Node session", _age('scope="node"'), tables.SECONDS),
            Column("Pair session", _age('scope="pair"'), tables.SECONDS),
        ],
        sort="Status",
        links={"Node": go_to("node", node=cell("Node"))},
    )


def build_dashboard() -> model.Dashboard:
    zone = several(variable("zone", "Zone", "label_values(nccl_node_info, zone)")).all_value(".*")
    shown = several(variable("shown", "Nodes shown", f"query_result({_ranking()})")).regex(
        '/node="([^]*)"}/'
    )
    ends = chosen("src_node", "shown"), chosen("dst_node", "shown")
    return board(
        "fleet",
        "Which part of the cluster is slow or broken right now.",
        [backend(), zone, shown],
        [
            _count("Degraded nodes", "Nodes with a part at fault.", _status("degraded"), BAD),
            _count("Silent nodes", "Exporters that Prometheus cannot scrape.", DOWN, "orange"),
            _count("Unknown nodes", "Nodes with no evidence yet.", _status("unknown"), "orange"),
            _count("Healthy nodes", "Nodes that were measured and are normal.", _status("healthy")),
            _count("Busy nodes", "Nodes with a tenant on their GPUs.", f"{BUSY} == 1"),
            number("Oldest result", "Of each node's newest result.", f"max({_age()})", "s"),
            tables.findings(chosen("zone"), 'component=~"fleet|nvlink_domain"').height(6),
            tables.problems(_in_zone("nccl_exporter_problem")).height(4),
            _matrix(
                "Share of expected bandwidth",
                "The worst rail between two nodes.",
                promql.or_failed(promql.share(*ends), *ends),
                shares=True,
            ),
            _matrix(
                "Bandwidth in GB/s",
                "The slowest rail between two nodes, amber under 85 % of the fastest cell.",
                promql.or_failed(f"{promql.bandwidth(*ends)} / 1e9", *ends),
                shares=False,
            ),
            graph(
                "Congested zones",
                "The share of a zone's nodes that find its uplink congested. This never pages.",
                "percentunit",
                {"{{zone}}": f"avg by (zone) (nccl_zone_congested{{{chosen('zone')}}})"},
            )
            .max(1)
            .no_value("No zones"),
            _between_zones(),
            _worst_links("Worst links", "inside nodes too, that end in the nodes shown", ends[1]),
            _worst_links("NVLink between nodes", "in all NVLink domains", promql.NVLINK)
            .no_value("No NVLink between nodes was measured")
            .height(7),
            _declining_links().span(12).height(7),
            tables.acceptances(_in_zone("nccl_acceptance_timestamp_seconds")).span(12).height(7),
            _nodes().span(12).height(10),
            graph(
                "Age of results",
                "Time since each node's last successful probe. It grows while a node is busy.",
                "s",
                {"oldest node": f"max({_age()})", "median node": f"quantile(0.5, {_age()})"},
            ).height(10),
        ],
    )
