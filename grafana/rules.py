"""Writes the alerts as a Prometheus rule file, and as a Grafana provisioning file."""

import json
import re
from typing import Any

from grafana.alerts import ALERTS, Alert
from grafana.promql import CAUSE, SINCE, held
from nccl_exporter.model.causes import ACTIONS, UNKNOWN

GROUP = "nccl-exporter"
#: The chart replaces this with an address.
RUNBOOKS = "docs/runbooks.md"
#: Ends the description of each alert on findings.
REMEDY = (
    "{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}"
    "{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}"
    "{{ with $cause.Labels.action }} Action: {{ . }}."
    + "".join(f'{{{{ if eq . "{name}" }}}} {text}{{{{ end }}}}' for name, text in ACTIONS.items())
    + "{{ end }}"
)


def _evidence(alert: Alert, matchers: str, by: str) -> dict[str, str]:
    """Returns a query for each variable that the description uses, with a series for each `by`."""
    if not alert.evidence_by:
        return {}
    # A cause that has changed is still among the held series, so the current one goes first.
    known = f'{CAUSE}{{cause!="{UNKNOWN}",{matchers}}}'
    labels = f"{by}, cause, action".lstrip(", ")
    causes = f"count by ({labels}) ({known} or on ({by}) {held(matchers, CAUSE)})"
    queries = {
        "measured": f"avg by ({by}) ({held(matchers, 'nccl_finding_measured')})",
        "expected": f"avg by ({by}) ({held(matchers, 'nccl_finding_expected')})",
        "since": f"floor(min by ({by}) ({held(matchers, SINCE)}))",
        "cause": f"topk by ({by}) (1, {causes})",
    }
    used = alert.description + REMEDY
    return {name: query for name, query in queries.items() if f"${name}" in used}


def _annotations(alert: Alert, count: str, variables: str) -> dict[str, str]:
    description = variables + alert.description + REMEDY if alert.evidence_by else alert.description
    return {
        "summary": alert.summary.replace("<count>", count),
        "description": description.replace("<count>", count),
        "runbook_url": f"{RUNBOOKS}#{alert.name.lower()}",
    }


def _prometheus_rule(alert: Alert) -> dict[str, Any]:
    # $part matches the alert's labels. %q keeps a name inside its string, whatever it holds.
    variables = (
        '{{ $part := "" }}'
        '{{ range $k, $v := $labels }}{{ $part = printf "%s%s=%q," $part $k $v }}{{ end }}'
    )
    for name, query in _evidence(alert, f"%[1]s{alert.evidence_of}", by="").items():
        text = json.dumps(f"{query} or on () vector(NaN)")
        variables += f"{{{{ ${name} := printf {text} $part | query | first }}}}"
    return {
        "alert": alert.name,
        "expr": alert.expr,
        "for": alert.pending,
        "labels": {"severity": alert.severity},
        "annotations": _annotations(alert, "{{ $value }}", variables),
    }


def _query(name: str, expr: str) -> dict[str, Any]:
    return {
        "refId": name,
        "datasourceUid": "${DATASOURCE_UID}",
        "relativeTimeRange": {"from": 600, "to": 0},
        "model": {"refId": name, "expr": expr, "instant": True, "range": False},
    }


def _grafana_rule(alert: Alert) -> dict[str, Any]:
    by = ", ".join(alert.evidence_by)
    queries, variables = [_query("count", alert.expr)], ""
    # One empty query would put the whole rule in the state "no data", and so silence it.
    unknown = f"group by ({by}) ({held(alert.evidence_of)}) * NaN"
    for name, query in _evidence(alert, alert.evidence_of, by).items():
        queries.append(_query(name, f"{query}\nor on ({by}) {unknown}"))
        variables += f"{{{{ ${name} := $values.{name} }}}}"
    firing = {
        "refId": "firing",
        "datasourceUid": "__expr__",
        "relativeTimeRange": {"from": 0, "to": 0},
        "model": {
            "refId": "firing",
            "type": "threshold",
            "expression": "count",
            "conditions": [{"evaluator": {"type": "gt", "params": [0]}}],
        },
    }
    return {
        "uid": re.sub("(?<!^)(?=[A-Z])", "-", alert.name).lower(),
        "title": alert.name,
        "condition": "firing",
        "data": [*queries, firing],
        "for": alert.pending,
        # A healthy fleet has no such series.
        "noDataState": "OK",
        # Each rule in the state Error pages with its own severity and text, so only one may.
        "execErrState": "Error" if alert.name == "NcclExporterDown" else "KeepLast",
        "labels": {"severity": alert.severity},
        "annotations": _annotations(alert, "{{ $values.count.Value }}", variables),
    }


def for_prometheus() -> dict[str, Any]:
    return {"groups": [{"name": GROUP, "rules": [_prometheus_rule(alert) for alert in ALERTS]}]}


def for_grafana() -> dict[str, Any]:
    group = {"orgId": 1, "name": GROUP, "folder": "NCCL", "interval": "1m"}
    return {"apiVersion": 1, "groups": [{**group, "rules": list(map(_grafana_rule, ALERTS))}]}
