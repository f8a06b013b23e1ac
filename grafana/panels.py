"""Numbers and graphs, and the colours that all panels use.

Good is blue and bad is orange or red, so that nobody has to tell red from green.
"""

from collections.abc import Mapping

from grafana_foundation_sdk.builders import common, prometheus, stat, timeseries
from grafana_foundation_sdk.builders.dashboard import FieldColor, ThresholdsConfig
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model

from grafana.board import DATASOURCE

GOOD, POOR, BAD, GREY, NEUTRAL = "#2f5f9e", "#ffb357", "#c4162a", "#8e8e8e", "transparent"


def query(expr: str, index: int = 0) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(DATASOURCE).ref_id(chr(ord("A") + index)).expr(expr)


def steps(base: str, above: Mapping[float, str] | None = None) -> ThresholdsConfig:
    rest = [model.Threshold(value, color) for value, color in (above or {}).items()]
    return (
        ThresholdsConfig()
        .mode(model.ThresholdsMode.ABSOLUTE)
        .steps([model.Threshold(None, base), *rest])
    )


def words(meanings: Mapping[int, tuple[str, str]]) -> model.ValueMap:
    """Shows each of these values as a word on a colour."""
    return model.ValueMap(
        {str(value): model.ValueMappingResult(*shown) for value, shown in meanings.items()}
    )


def number(title: str, description: str, expr: str, unit: str = "none") -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .with_target(query(expr).instant())
        .unit(unit)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(style.BigValueGraphMode.NONE)
        .color_scheme(FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
        .thresholds(steps("text"))
        .span(4)
        .height(3)
    )


def graph(title: str, description: str, unit: str, lines: Mapping[str, str]) -> timeseries.Panel:
    """`lines` maps legends to queries. Those that end in "expected" or "nameplate" are grey."""

    def grey(*dash: int) -> list[model.DynamicConfigValue]:
        return [
            model.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": dash}),
            model.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": GREY}),
        ]

    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .unit(unit)
        .min(0)
        # A reading holds until the next one.
        .line_interpolation(style.LineInterpolation.STEP_AFTER)
        .line_width(2)
        .show_points(style.VisibilityMode.NEVER)
        .color_scheme(FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
        .legend(
            common.VizLegendOptions()
            .show_legend(True)
            .display_mode(style.LegendDisplayMode.LIST)
            .placement(style.LegendPlacement.BOTTOM)
        )
        .tooltip(common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI))
        .override_by_regexp("/expected$/", grey(8, 8))
        .override_by_regexp("/nameplate$/", grey(2, 4))
        .span(12)
        .height(8)
    )
    for index, (legend, expr) in enumerate(lines.items()):
        panel.with_target(query(expr, index).range().legend_format(legend))
    return panel
