"""Lists and matrices, both drawn by Grafana's table panel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.builders.dashboard import DashboardLink, FieldColor
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from grafana.board import DATASOURCE, cell, go_to
from grafana.panels import BAD, GOOD, GREY, NEUTRAL, POOR, query, steps, words
from grafana.promql import CAUSE, FAILED, SELF, SILENT, SINCE, copy_label
from nccl_exporter.model.causes import UNKNOWN
from nccl_exporter.model.findings import SHARED
from nccl_exporter.model.problems import PROBLEMS

Properties = Mapping[str, object]

# Grafana shows the value where a mapping's text is empty, and underlines a space.
NOTHING = "\N{ZERO WIDTH SPACE}"
# Without these, Grafana gives an empty cell the colour of the lowest threshold.
BLANKS: list[model.ValueMapping] = [
    model.SpecialValueMap(
        model.DashboardSpecialValueMapOptions(match, model.ValueMappingResult(NOTHING, NEUTRAL))
    )
    for match in (model.SpecialValueMatch.NULL_AND_NAN, model.SpecialValueMatch.EMPTY)
]
MARKS = [
    words({SELF: (NOTHING, "#8e8e8e33"), FAILED: ("failed", BAD), SILENT: ("silent", GREY)}),
    *BLANKS,
]
FILLED = style.TableColoredBackgroundCellOptions(mode=style.TableCellBackgroundDisplayMode.BASIC)
#: 90 % is where the default `health.min_tolerance` lies.
SHARE_STEPS = steps(BAD, {0.6: POOR, 0.9: GOOD})

RATE: Properties = {"unit": "Bps"}
SECONDS: Properties = {"unit": "s"}
MOMENT: Properties = {"unit": "time:MMM D, HH:mm", "custom.width": 110}
SHARE: Properties = {
    "unit": "percentunit",
    "decimals": 0,
    "thresholds": SHARE_STEPS.build(),
    "custom.cellOptions": FILLED,
    "mappings": MARKS,
}


@dataclass(frozen=True)
class Column:
    title: str
    expr: str
    properties: Properties


def _set(properties: Properties) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(key, value) for key, value in properties.items()]


def _step(name: str, **options: object) -> model.DataTransformerConfig:
    return model.DataTransformerConfig(id_val=name, options=options)


def _organize(headings: Mapping[str, str], hidden: Sequence[str]) -> model.DataTransformerConfig:
    return _step(
        "organize",
        excludeByName=dict.fromkeys(hidden, True),
        indexByName={name: index for index, name in enumerate(headings)},
        renameByName=headings,
    )


def _table(title: str, description: str, exprs: Sequence[str]) -> table.Panel:
    panel = table.Panel().title(title).description(description).datasource(DATASOURCE).span(24)
    for index, expr in enumerate(exprs):
        panel.with_target(query(expr, index).instant().format(PromQueryFormat.TABLE))
    return panel.color_scheme(FieldColor().mode(model.FieldColorModeId.THRESHOLDS))


def listing(
    title: str,
    description: str,
    labels: Mapping[str, str],
    columns: Sequence[Column],
    *,
    sort: str,
    links: Mapping[str, DashboardLink] | None = None,
) -> table.Panel:
    """Returns a table of labels under these headings, and two or more columns joined by label."""
    values = {f"Value #{chr(ord('A') + i)}": column.title for i, column in enumerate(columns)}
    headings = {**labels, **values}
    panel = (
        _table(title, description, [column.expr for column in columns])
        .mappings(BLANKS)
        .min_width(70)
        .with_transformation(_step("merge"))
        .with_transformation(_organize(headings, hidden=("Time",)))
        .with_transformation(_step("sortBy", sort=[{"field": sort}]))
    )
    for column in columns:
        panel.override_by_name(column.title, _set(column.properties))
    for heading, link in (links or {}).items():
        panel.override_by_name(heading, _set({"links": [link.build()]}))
    return panel


def _joined(expr: str, label: str, other: str) -> str:
    """Appends another label's value to a label's, so that the two share a column."""
    both = f'label_join({expr}, "{label}", " ", "{label}", "{other}")'
    return f'label_replace({both}, "{label}", "$1", "{label}", " *(.*?) *")'


def findings(*matchers: str) -> table.Panel:
    """Lists the findings that match any of the matchers. A shared part has one row."""
    by = "node, zone, component, device, peer_node, reason"

    def select(metric: str, extra: str = "") -> str:
        either = " or ".join(f"{metric}{{{matcher}{extra}}}" for matcher in matchers)
        # The label `reporter` keeps the series apart until they are aggregated.
        kept = copy_label(f"({either})", "node", to="reporter")
        shared = f'label_replace({kept}, "node", "", "component", "{"|".join(SHARED)}")'
        return _joined(_joined(shared, "device", "nic"), "peer_node", "peer_device")

    known = select(CAUSE, f',cause!="{UNKNOWN}"')
    causes = f"{known} or on ({by}) {select(CAUSE)} or on ({by}) {select('nccl_finding')}"
    rows = f"topk by ({by}) (1, group by ({by}, cause, action) ({causes}))"

    def column(title: str, values: str, properties: Properties) -> Column:
        expr = f"{rows} * on ({by}) group_left () {values} or {rows} * NaN"
        return Column(title, expr, properties)

    def reading(name: str, matcher: str) -> str:
        return f"avg by ({by}) ({select(f'nccl_finding_{name}', f',{matcher}')})"

    rates, delays = 'reason!="high_latency"', 'reason="high_latency"'
    panel = listing(
        "Findings",
        "The parts at fault. A link runs from the peer to the node. A switch, a zone and the fleet"
        " are listed once, with the mean of what their nodes read.",
        {
            "node": "Node",
            "reason": "Reason",
            "component": "Part",
            "device": "Device",
            "peer_node": "Peer",
            "zone": "Zone",
            "cause": "Cause",
            "action": "Action",
        },
        [
            column("Since", f"(1000 * min by ({by}) ({select(SINCE)}))", MOMENT),
            column("Bandwidth", reading("measured", rates), RATE),
            column("Expected", reading("expected", rates), RATE),
            column("Latency", reading("measured", delays), SECONDS),
            column("Expected latency", reading("expected", delays), SECONDS),
        ],
        sort="Node",
        links={"Node": go_to("node", node=cell("Node"))},
    )
    for heading, width in {"Reason": 130, "Part": 65, "Cause": 140, "Action": 140}.items():
        panel.override_by_name(heading, _set({"custom.width": width}))
    panel.override_by_name("Expected latency", _set({"custom.wrapHeaderText": True}))
    return panel.no_value("No findings")


def problems(expr: str) -> table.Panel:
    """Lists the problems that hold among these series of `nccl_exporter_problem`."""
    holding = copy_label(f"group by (node, problem) ({expr} == 1)", "problem", to="meaning")
    headings = {"node": "Node", "problem": "Problem", "meaning": "Meaning"}
    meanings = model.ValueMap({k: model.ValueMappingResult(text) for k, text in PROBLEMS.items()})
    node: Properties = {"custom.width": 240, "links": [go_to("node", node=cell("Node")).build()]}
    description = "What keeps an exporter from measuring. It says nothing about the links."
    return (
        _table("Exporter problems", description, [holding])
        .with_transformation(_organize(headings, hidden=("Time", "Value")))
        .with_transformation(_step("sortBy", sort=[{"field": "Node"}]))
        .override_by_name("Node", _set(node))
        .override_by_name("Problem", _set({"custom.width": 160}))
        .override_by_name("Meaning", _set({"mappings": [meanings]}))
        .no_value("No problems")
    )


def acceptances(expr: str) -> table.Panel:
    """Lists these series of `nccl_acceptance_timestamp_seconds`."""
    labels = {"node": "Node", "component": "Part", "device": "Device", "peer_node": "Peer"}
    accepted = f"max by ({', '.join(labels)}) ({expr})"
    return listing(
        "Accepted as intended",
        "Parts that an operator has accepted as they are. nccl-exporter status gives the reasons.",
        labels,
        [
            Column("Since", f"1000 * {accepted}", MOMENT),
            Column("Age", f"time() - {accepted}", SECONDS),
        ],
        sort="Node",
        links={"Node": go_to("node", node=cell("Node"))},
    ).no_value("No acceptances")


def diagonal(members: str, label: str, row: str, column: str) -> str:
    """Makes up a cell for each member, so that one without readings keeps its row and column.

    Only these cells have an `order`, so they sort first and set the order of both axes. It is the
    name with its last number padded, which puts node-2 before node-10.
    """
    order = copy_label(members, label, to="order")
    order = f'label_replace({order}, "order", "$1 00000$2 $3", "order", "(.*?)([0-9]+)([^0-9]*)")'
    order = f'label_replace({order}, "order", "$1 $2 $3", "order", "(.*) 0*([0-9]{{6}}) (.*)")'
    return copy_label(copy_label(order, label, to=row), label, to=column)


def matrix(
    title: str,
    description: str,
    expr: str,
    *,
    row: str,
    column: str,
    heading: str,
    link: DashboardLink,
    row_link: DashboardLink | None = None,
    shares: bool,
) -> table.Panel:
    """Returns a matrix of shares of what is expected, or else of bandwidths in GB/s."""
    corner = f"{row}\\{column}"
    names: Properties = {
        "displayName": heading,
        "unit": "string",
        "links": [row_link.build()] if row_link else [],
        "custom.width": 180 if row_link else 90,
    }
    # Grafana adds an override's links and mappings to the defaults, so these cannot be defaults.
    cells: Properties = {
        "links": [link.build()],
        "mappings": MARKS,
        "custom.cellOptions": FILLED,
        "custom.align": "center",
        "custom.wrapHeaderText": True,
    }
    panel = (
        _table(title, description, [expr])
        .with_transformation(_step("sortBy", sort=[{"field": "order"}]))
        .with_transformation(
            _step(
                "groupingToMatrix",
                rowField=row,
                columnField=column,
                valueField="Value",
                emptyValue="null",
            )
        )
        # At the default of 150, a slow cell can lie off the screen.
        .min_width(50)
        .override_by_name(corner, _set(names))
        .override_by_field_type("number", _set(cells))
    )
    if shares:
        return panel.unit("percentunit").decimals(0).thresholds(SHARE_STEPS)
    # Never red: beside faster hardware, a lower figure need not be a fault.
    return panel.min(0).thresholds(steps(POOR, {85: GOOD}).mode(model.ThresholdsMode.PERCENTAGE))
