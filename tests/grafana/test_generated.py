"""The committed files against their source, their documentation and Grafana's format."""

import json
import re
import warnings

import pytest
import yaml

from grafana.alerts import ALERTS
from grafana.culprits import GRAVITY
from nccl_exporter.model.causes import CAUSES
from nccl_exporter.model.findings import REASONS
from nccl_exporter.model.problems import PROBLEMS
from tests.support.tools import ROOT

# The SDK prefers a dashboard format that only the newest Grafana can provision.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from grafana.__main__ import OUTPUT, files


def rules_of(name):
    (group,) = yaml.safe_load((OUTPUT / name).read_text())["groups"]
    return group["rules"]


def test_the_committed_files_are_current():
    committed = {
        str(path.relative_to(OUTPUT)): path.read_text()
        for path in OUTPUT.rglob("*")
        if path.is_file()
    }
    assert committed == files(), "run python -m grafana"
    assert (ROOT / "grafana/generated").resolve() == OUTPUT


def test_every_alert_has_a_runbook_and_every_runbook_an_alert():
    headings = re.findall(r"^## (Nccl\w+)$", (ROOT / "docs/runbooks.md").read_text(), re.M)
    links = [rule["annotations"]["runbook_url"] for rule in rules_of("prometheus-rules.yaml")]
    assert links == [f"docs/runbooks.md#{heading.lower()}" for heading in headings]


def test_every_reason_of_a_finding_has_a_rank_and_an_alert():
    assert sorted(GRAVITY) == sorted(REASONS)
    assert all(any(f'reason="{reason}"' in alert.expr for alert in ALERTS) for reason in REASONS)


def test_the_runbooks_have_a_remedy_for_every_cause():
    section = (ROOT / "docs/runbooks.md").read_text().split("## Causes")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.+?`) \| .+ \|$", section, re.M)
    assert sorted(re.findall(r"\w+", " ".join(rows[1:]))) == sorted(CAUSES)


def test_the_runbook_has_a_remedy_for_every_problem():
    section = (ROOT / "docs/runbooks.md").read_text().split("## NcclExporterProblem")[1]
    rows = re.findall(r"^\| `(\w+)` \| .+ \|$", section.split("\n## ")[0], re.M)
    assert rows == ["problem", *PROBLEMS]


@pytest.mark.parametrize("index", range(len(ALERTS)), ids=[alert.name for alert in ALERTS])
def test_a_grafana_rule_matches_its_prometheus_rule(index):
    rule, twin = rules_of("grafana-alerts.yaml")[index], rules_of("prometheus-rules.yaml")[index]
    queries = {each["refId"]: each["model"] for each in rule["data"]}
    assert queries[queries[rule["condition"]]["expression"]]["expr"] == twin["expr"]
    assert (rule["title"], rule["for"], rule["labels"]) == (
        twin["alert"],
        twin["for"],
        twin["labels"],
    )
    assert rule["noDataState"] == "OK"
    assert re.fullmatch(r"[a-z-]{1,40}", rule["uid"])
    text = " ".join(rule["annotations"].values())
    assert set(re.findall(r"\$values\.(\w+)", text)) <= set(queries)
    # In Grafana, `query` returns nothing, and `$value` is a sentence.
    assert not re.search(r"\| query|\$value\b", text)


def test_grafana_pages_once_when_prometheus_is_unreachable():
    paging = [r for r in rules_of("grafana-alerts.yaml") if r["execErrState"] != "KeepLast"]
    assert [(r["execErrState"], r["labels"]["severity"]) for r in paging] == [("Error", "warning")]


@pytest.mark.parametrize("name", ["fleet", "node", "link", "job"])
def test_a_dashboard_opens_on_the_default_data_source_and_shows_its_links(name):
    dashboard = json.loads((OUTPUT / f"dashboards/{name}.json").read_text())
    current = dashboard["templating"]["list"][0]["current"]
    assert (current["text"], current["value"]) == ("default", "default")
    assert [link.get("placement") for link in dashboard["links"]] == [None]
