"""The manual agrees with the code, and with itself."""

import re
from typing import Literal, get_args

import pytest

from nccl_exporter.model.findings import REASONS, Component, Status
from nccl_exporter.model.sessions import Result
from nccl_exporter.model.skips import SKIPS
from nccl_exporter.outputs.catalog import CATALOG
from nccl_exporter.peers.messages import Decline
from tests.support.tools import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def test_the_metrics_page_lists_each_metric_as_it_is():
    text = page("metrics.md")
    for group, labels in re.findall(r"(?m)^\| ([A-Z]+) \| (.*) \|$", text):
        text = text.replace(f"| {group}", f"| {labels}")
    rows = re.findall(r"(?m)^\| `(nccl_\w+)` \| (\w+) \| (.*) \| (.*) \|$", text)
    listed = {
        name: (tuple(re.findall(r"\w+", labels)), meaning, kind)
        for name, kind, labels, meaning in rows
    }
    assert listed == CATALOG


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("metrics.md", [*get_args(Literal[Result, Status, Component]), *REASONS]),
        ("how-it-works.md", get_args(Decline)),
        ("tenants.md", [*SKIPS, "no_partner"]),
    ],
)
def test_every_label_value_is_explained(name, values):
    assert [word for word in values if f"`{word}`" not in page(name)] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_and_metric_names_exist(path):
    text = path.read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        file = path.parent / target if target else path
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text())
            slugs = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
            assert anchor in slugs, f"{target}#{anchor}"
    named = re.findall(r"\bnccl_(?:link|collective|probe|node|finding|peer|exporter_)\w*", text)
    assert [name for name in named if not any(real.startswith(name) for real in CATALOG)] == []
