"""Writes the manual's reference tables from the code. Run `python -m docs.generate`.

A page asks for a table with the lines `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import get_args

from grafana.alerts import ALERTS
from nccl_exporter.hardware import zone
from nccl_exporter.model.causes import ACTIONS, CAUSES
from nccl_exporter.model.findings import REASONS, Component, Status
from nccl_exporter.model.problems import PROBLEMS
from nccl_exporter.model.sessions import Result, SessionScope
from nccl_exporter.model.skips import NO_PARTNER, SKIPS, explain
from nccl_exporter.outputs import catalog

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(r"<!-- generated: (\w+) -->\n.*?<!-- end -->", re.DOTALL)

#: The sets of labels that many metrics start with.
_LABEL_GROUPS: dict[str, tuple[str, ...]] = {
    "LINK": catalog.LINK,
    "COLLECTIVE": catalog.COLL,
    "COPY": catalog.COPY,
    "FINDING": catalog.FINDING,
}


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [
        "| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in (header, *rows)
    ]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def _meanings(label: str, meanings: Mapping[str, str]) -> str:
    rows = ((f"`{name}`", meaning) for name, meaning in meanings.items())
    return _table((f"`{label}`", "meaning"), rows)


def _labels(labels: tuple[str, ...]) -> str:
    for name, group in _LABEL_GROUPS.items():
        if labels[: len(group)] == group:
            return ", ".join(filter(None, (name, _code(labels[len(group) :]))))
    return _code(labels)


def _metrics() -> str:
    groups = ((name, _code(group)) for name, group in _LABEL_GROUPS.items())
    rows = (
        (
            f"`{name}`" + ("" if spec.type == "gauge" else f" ({spec.type})"),
            _labels(spec.labels),
            spec.help,
        )
        for name, spec in catalog.CATALOG.items()
    )
    header = ("metric (a gauge unless marked)", "labels", "meaning")
    return f"{_table(('group', 'labels'), groups)}\n\n{_table(header, rows)}"


def _label_values() -> str:
    values: dict[str, Iterable[str]] = {
        "`scope`": get_args(SessionScope),
        "`result`": get_args(Result),
        "`status`": get_args(Status),
        "`component`": get_args(Component),
        "a finding's `reason`": REASONS,
    }
    return _table(("label", "values"), ((label, _code(each)) for label, each in values.items()))


def _actions() -> str:
    rows = (
        (f"`{action}`", sentence, _code(cause for cause in CAUSES if CAUSES[cause] == action))
        for action, sentence in ACTIONS.items()
    )
    return _table(("`action`", "what to do", "for the `cause`"), rows)


def _alerts() -> str:
    rows = (
        (f"[{each.name}](#{each.name.lower()})", each.severity, each.pending) for each in ALERTS
    )
    return _table(("alert", "severity", "waits"), rows)


TABLES: dict[str, Callable[[], str]] = {
    "actions": _actions,
    "alerts": _alerts,
    "label_values": _label_values,
    "metrics": _metrics,
    "problems": lambda: _meanings("problem", PROBLEMS),
    "skips": lambda: _meanings("reason", {name: explain(name) for name in (*SKIPS, NO_PARTNER)}),
    "zone_labels": lambda: _code((*zone.LABELS, zone.CLIQUE)).replace(", ", ",\n"),
}


def render(page: str) -> str:
    """Returns a page's text with each of its tables up to date."""

    def fill(block: re.Match[str]) -> str:
        return f"<!-- generated: {block[1]} -->\n\n{TABLES[block[1]]()}\n\n<!-- end -->"

    return BLOCK.sub(fill, page)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(render(path.read_text()))
