"""The manual agrees with the code, and with itself."""

import re
from typing import get_args

import pytest
import yaml

from docs import generate
from nccl_exporter.checks.table import CHECKS
from nccl_exporter.model.declines import Decline
from nccl_exporter.model.findings import Component
from nccl_exporter.model.kinds import KINDS
from nccl_exporter.outputs.catalog import CATALOG

ROOT = generate.DOCS.parent
MANUAL = sorted(generate.DOCS.glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "SECURITY.md", *MANUAL]
each_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)


def page(name):
    return (generate.DOCS / name).read_text()


@pytest.mark.parametrize("path", MANUAL, ids=lambda path: path.name)
def test_the_generated_tables_are_current(path):
    assert path.read_text() == generate.render(path.read_text()), "run make generate"


def test_each_generated_table_is_on_one_page():
    used = [name for path in MANUAL for name in generate.BLOCK.findall(path.read_text())]
    assert sorted(used) == sorted(generate.TABLES)


def test_the_generator_replaces_only_what_lies_between_its_markers():
    block = "<!-- generated: problems -->\nold row\n<!-- end -->"
    text = generate.render(f"before\n{block}\nbetween\n{block}\nafter\n")
    assert "old row" not in text
    assert text.count("| `no_interface` |") == 2
    assert generate.BLOCK.sub("", text) == "before\n\nbetween\n\nafter\n"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("metrics.md", get_args(Decline)),
        ("how-it-works.md", [each.reason for each in CHECKS.values()]),
        ("diagnosis.md", get_args(Component)),
        ("configuration.md", KINDS),
    ],
)
def test_every_value_is_explained(name, values):
    assert [word for word in values if f"`{word}`" not in page(name)] == []


def test_the_helm_values_in_the_tables_exist():
    values = yaml.safe_load((ROOT / "helm/nccl-exporter/values.yaml").read_text())
    tables = re.findall(r"(?ms)^\| value \|.*?\n\n", page("kubernetes.md"))
    cells = re.findall(r"(?m)^\| (`.*?) \|", "".join(tables))
    assert cells
    for name in re.findall(r"[\w.]+", " ".join(cells)):
        section = values
        for key in name.split("."):
            assert key in section, name
            section = section[key]


def test_the_files_in_the_architecture_exist():
    names = re.findall(r"`([\w.-]+/[\w./-]*)`", page("development.md"))
    assert names
    folders = ROOT, ROOT / "exporter/nccl_exporter"
    assert [name for name in names if not any((each / name).exists() for each in folders)] == []


@each_page
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        file = path.parent / target if target else path
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text())
            slugs = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
            assert anchor in slugs, f"{target}#{anchor}"


@each_page
def test_the_metrics_that_are_named_exist(path):
    families = "link|collective|probe|node|finding|peer|zone|device|exporter_"
    named = re.findall(rf"\bnccl_(?:{families})\w*", path.read_text())
    assert [name for name in named if not any(real.startswith(name) for real in CATALOG)] == []


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [path.name for path in MANUAL if f"(docs/{path.name})" not in readme] == []
