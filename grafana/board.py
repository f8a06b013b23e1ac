"""What the dashboards have in common: their frame, their variables and the links between them."""

from collections.abc import Sequence
from typing import Literal

from grafana_foundation_sdk.builders import dashboard as build
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import DataSourceRef

Name = Literal["fleet", "node", "link", "job"]
TAG = "nccl-exporter"
DATASOURCE = DataSourceRef("prometheus", "${datasource}")


def _link(title: str) -> build.DashboardLink:
    link = build.DashboardLink(title)
    # The SDK puts every link into a menu, where some versions of Grafana do not show it at all.
    link.build().placement = None  # type: ignore[assignment]
    return link


def board(
    name: Name,
    description: str,
    variables: Sequence[Builder[model.VariableModel]],
    panels: Sequence[Builder[model.Panel]],
) -> model.Dashboard:
    """Returns a dashboard whose panels flow from left to right in a grid of 24 columns."""
    source = build.DatasourceVariable("datasource").label("Data source").type("prometheus")
    # Without this, Grafana takes the first by name.
    source.current(model.VariableOption(True, "default", "default"))
    others = _link("NCCL").type(model.DashboardLinkType.DASHBOARDS).tags([TAG])
    dashboard = (
        build.Dashboard(f"NCCL / {name.title()}")
        .uid(f"nccl-{name}")
        .description(description)
        .tags([TAG])
        .time("now-24h", "now")
        .refresh("5m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.keep_time(True).include_vars(True))
        .variables([source, *variables])
    )
    for number, panel in enumerate(panels, 1):
        panel.build().id_val = number
        dashboard.with_panel(panel)
    return dashboard.build()


def variable(name: str, label: str, query: str) -> build.QueryVariable:
    return (
        build.QueryVariable(name)
        .label(label)
        .datasource(DATASOURCE)
        .query(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )


def several(choice: build.QueryVariable) -> build.QueryVariable:
    """Allows several values, and starts with all of them."""
    return choice.multi(True).include_all(True).current(model.VariableOption(True, "All", "$__all"))


def backend() -> build.QueryVariable:
    """Returns the variable Backend, sorted so that nccl is the default beside gloo and host."""
    choice = variable("backend", "Backend", "label_values(nccl_link_up, backend)")
    return choice.sort(model.VariableSort.ALPHABETICAL_DESC)


def cell(column: str) -> str:
    """Returns the variable for a link that holds the clicked row's value in this column."""
    return f'__data.fields["{column}"]'


def go_to(name: Name, **variables: str) -> build.DashboardLink:
    """Returns a link to a dashboard. Each value names a Grafana variable, like `__field.name`."""
    values = {"datasource": "datasource", "backend": "backend", **variables}
    query = "&".join(f"var-{key}=${{{value}:percentencode}}" for key, value in values.items())
    return _link(f"Open this {name}").url(f"/d/nccl-{name}?{query}&${{__url_time_range}}")
