"""The links between two nodes, or between two devices of one, in both directions."""

from grafana_foundation_sdk.builders import table, timeseries
from grafana_foundation_sdk.models import dashboard as model

from grafana import promql, tables
from grafana.board import backend, board, cell, go_to, several, variable
from grafana.panels import graph
from grafana.promql import LINK, chosen
from grafana.tables import Column

ENDS = ("src_node", "src_device", "dst_node", "dst_device")
FORTH = tuple(chosen(label) for label in ENDS)
BACK = tuple(chosen(label, other) for label, other in zip(ENDS, ENDS[2:] + ENDS[:2], strict=True))
DEVICES = "{{src_device}} → {{dst_device}}"
WHOLE = "{{src_node}}/{{src_device}} → {{dst_node}}/{{dst_device}}"


def _both(name: str) -> str:
    return f"({promql.links(name, *FORTH)} or {promql.links(name, *BACK)})"


def _now() -> table.Panel:
    path = "transport, src_nic, dst_nic, gpudirect"
    # A link that never worked has no path yet, and still gets a row.
    rows = (
        f"(group by ({LINK}, {path}) {_both('info')}"
        f" or on ({LINK}) group by ({LINK}) {_both('up')})"
    )

    def column(title: str, forth: str, back: str, properties: tables.Properties) -> Column:
        values = f"{rows} * on ({LINK}) group_left () ({forth} or {back})"
        return Column(title, f"{values} or {rows} * NaN", properties)

    def shares(ends: tuple[str, ...]) -> str:
        return promql.or_failed(promql.share(*ends), *ends)

    return tables.listing(
        "Latest readings",
        "Each direction, with the path that its traffic really took.",
        {
            "src_node": "From",
            "src_device": "From device",
            "dst_node": "To",
            "dst_device": "To device",
            "transport": "Transport",
            "src_nic": "From NIC",
            "dst_nic": "To NIC",
            "gpudirect": "GPUDirect",
        },
        [
            column("Of expected", shares(FORTH), shares(BACK), tables.SHARE),
            column("Bandwidth", promql.bandwidth(*FORTH), promql.bandwidth(*BACK), tables.RATE),
            column("Expected", promql.expected(*FORTH), promql.expected(*BACK), tables.RATE),
            column("Nameplate", promql.nameplate(*FORTH), promql.nameplate(*BACK), tables.RATE),
            column("Age", promql.age(*FORTH), promql.age(*BACK), tables.SECONDS),
        ],
        sort="Of expected",
        links={end: go_to("node", node=cell(end)) for end in ("From", "To")},
    ).height(7)


def _bandwidth(title: str, ends: tuple[str, ...]) -> timeseries.Panel:
    lines = {
        DEVICES: promql.bandwidth(*ends),
        f"{DEVICES} expected": promql.expected(*ends),
        "nameplate": f"min({promql.nameplate(*ends)})",
    }
    return graph(title, "One way. A gap is a failed attempt or an expired result.", "Bps", lines)


def build_dashboard() -> model.Dashboard:
    source, destination = chosen("src_node"), chosen("dst_node")
    pair = f"nccl_link_up{{{source},{destination}}}"
    return board(
        "link",
        "Both directions between two nodes or two devices, over time.",
        [
            variable("src_node", "From", "label_values(nccl_link_up, src_node)"),
            variable("dst_node", "To", f"label_values(nccl_link_up{{{source}}}, dst_node)"),
            *(
                several(variable(name, label, f"label_values({pair}, {name})")).all_value(".*")
                for name, label in (("src_device", "From device"), ("dst_device", "To device"))
            ),
            backend(),
        ],
        [
            _now(),
            _bandwidth("$src_node → $dst_node", FORTH),
            _bandwidth("$dst_node → $src_node", BACK),
            graph(
                "Over NVLink between nodes",
                "One way, where both nodes are in one NVLink domain.",
                "Bps",
                {WHOLE: " or ".join(promql.bandwidth(*e, promql.NVLINK) for e in (FORTH, BACK))},
            )
            .no_value("Not measured")
            .span(24),
            graph(
                "Latency",
                "Half the round trip of a small message.",
                "s",
                {WHOLE: f"max by ({LINK}) {_both('latency_seconds')}"},
            ),
            graph(
                "Links by transport",
                "A step means that NCCL took another path, or that attempts failed.",
                "none",
                {
                    "{{transport}}, GPUDirect {{gpudirect}}": (
                        f"count by (transport, gpudirect) {_both('info')}"
                    ),
                    "failed": f"sum(1 - {_both('up')})",
                },
            ).decimals(0),
        ],
    )
