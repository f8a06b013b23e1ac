import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from nccl_exporter.errors import UsageError
from nccl_exporter.matrix.assembly import MAX_SIDE, assemble, pick_nodes
from nccl_exporter.matrix.grid import Matrix, natural_key
from nccl_exporter.matrix.heatmap import draw, short_age
from nccl_exporter.matrix.sources import ClusterLinks, LinkReading
from nccl_exporter.matrix.writers import csv_safe, write
from nccl_exporter.model.readings import Link

NAN = np.nan
BIG, SMALL = 64 << 20, 256 << 10


def reading(src, dst, value, size=BIG, backend="nccl", **rest):
    return LinkReading(Link(*src.split("/"), *dst.split("/"), backend), size, value, **rest)


LINKS = ClusterLinks(
    [
        reading("n10/gpu0", "n2/gpu0", 40e9, age=5),
        reading("n10/gpu0", "n2/gpu0", 5e9, SMALL, age=5),
        reading("n10/gpu1", "n2/gpu1", 20e9, expected=40e9, age=10800),
        reading("n2/gpu0", "n10/gpu0", 41e9, age=0),
        reading("n2/gpu1", "n10/gpu1", None, None, up=False, age=600),
        reading("n2/gpu0", "n2/gpu1", 300e9),
        reading("n2/cpu0", "n10/cpu0", 1e9, backend="host"),
        reading("n3/gpu0", "n2/gpu0", 4e6, SMALL),
    ],
    frozenset({"n1"}),
)


def drawn(matrix, width=120):
    text = io.StringIO()
    draw(matrix, Console(file=text, width=width, color_system=None))
    return text.getvalue()


def test_names_sort_naturally():
    names = ["node-2", "Node-3", "node-10", "node-10a", "rack2-n9", "rack10-n1"]
    assert sorted(set(names), key=natural_key) == names


def test_by_node_takes_the_slowest_rail_and_keeps_a_silent_node():
    matrix = assemble(LINKS)
    assert matrix.labels == ("n1", "n2", "n3", "n10")
    expected = [[NAN] * 4, [NAN, NAN, NAN, 41e9], [NAN, 4e6, NAN, NAN], [NAN, 20e9, NAN, NAN]]
    np.testing.assert_array_equal(matrix.values, expected)
    assert (matrix.size_bytes, matrix.other_size, matrix.down) == (BIG, {(2, 1)}, {(1, 3)})


def test_a_cell_has_the_age_of_the_oldest_thing_that_it_shows():
    ages = assemble(LINKS).ages
    assert (ages[3, 1], ages[1, 3]) == (10800, 600)
    assert np.isfinite(ages).sum() == 2


def test_links_past_an_age_or_of_unknown_age_can_be_left_out():
    matrix = assemble(LINKS, max_age=60)
    assert matrix.labels == ("n1", "n2", "n3", "n10")
    assert matrix.values[np.isfinite(matrix.values)].tolist() == [41e9, 40e9]
    assert not matrix.down


@pytest.mark.parametrize(
    ("given", "nodes"),
    [
        (["n[2-3]"], {"n2", "n3"}),
        (["n1,n10", "n[2]"], {"n1", "n2", "n10"}),
        (["n[3-4]"], {"n3", "n4"}),
        (["n[1,7]"], {"n1", "n7.example.org"}),
        (["a,b[1]"], {"a,b[1]"}),
    ],
)
def test_nodes_are_picked_by_name_or_by_hostlist(given, nodes):
    links = LINKS._replace(nodes=frozenset({"n1", "n1.b", "n7.example.org", "a,b[1]"}))
    assert pick_nodes(links, given) == nodes
    assert len(assemble(links, "node", only=nodes).labels) == len(nodes)


@pytest.mark.parametrize(
    ("given", "message"),
    [("n4", "there is no node 'n4'"), ("m[1-3]", "the first are 'n1', 'n2'"), ("n[1-", "--node: ")],
)
def test_a_hostlist_that_names_no_node_is_explained(given, message):
    with pytest.raises(UsageError, match=message):
        pick_nodes(LINKS, ["n1", given])


def test_one_node_is_shown_by_device():
    matrix = assemble(LINKS, only=["n2"])
    assert matrix.labels == ("n2/gpu0", "n2/gpu1")
    np.testing.assert_array_equal(matrix.values, [[NAN, 300e9], [NAN, NAN]])


@pytest.mark.parametrize(
    ("choice", "values"), [({"size": SMALL}, [4e6, 5e9]), ({"backend": "host"}, [1e9])]
)
def test_a_size_or_a_backend_can_be_chosen(choice, values):
    matrix = assemble(LINKS, **choice)
    assert matrix.values[np.isfinite(matrix.values)].tolist() == values


@pytest.mark.parametrize(
    ("links", "choice", "message"),
    [
        (LINKS, {"size": 1024}, "nothing was measured at 1KiB; there is 256KiB, 64MiB"),
        (ClusterLinks([], frozenset(map(str, range(MAX_SIDE + 1)))), {}, "pick nodes with --node"),
    ],
)
def test_a_choice_that_cannot_be_met_is_explained(links, choice, message):
    with pytest.raises(UsageError, match=message):
        assemble(links, **choice)


@given(st.lists(st.floats(1, 1e12) | st.just(NAN), min_size=9, max_size=9))
def test_normalizing_puts_zero_on_the_diagonal_and_nowhere_else(cells):
    values = np.reshape(cells, (3, 3))
    scaled = Matrix(("a", "b", "c"), values).normalized().values
    off = ~np.eye(3, dtype=bool)
    assert ((scaled == 0) == ~off).all()
    assert (np.isnan(scaled) == np.isnan(values))[off].all()
    assert np.nanmax(scaled) == (0 if np.isnan(values[off]).all() else 1)


def test_files_hold_the_same_cells_and_labels_and_no_zero(tmp_path):
    matrix = assemble(LINKS, "device")
    for format in ("json", "csv", "npy"):
        write(matrix, format, str(tmp_path / f"m.{format}"))
    document = json.loads((tmp_path / "m.json").read_text(), parse_constant=pytest.fail)
    head, *rows = csv.reader((tmp_path / "m.csv").read_text().splitlines())
    labels = ["n1", "n2/gpu0", "n2/gpu1", "n3/gpu0", "n10/gpu0", "n10/gpu1"]
    assert document["labels"] == head[1:] == [row[0] for row in rows] == labels
    assert json.loads((tmp_path / "m.labels.json").read_text())["labels"] == labels
    assert document["values"][1] == [None, None, 300e9, None, 41e9, None]
    assert document["down"] == [[2, 5]]
    assert document["expected"][5] == [None, None, 40e9, None, None, None]
    assert [document["age_seconds"][i][j] for i, j in [(5, 2), (1, 4), (2, 5)]] == [10800, 0, 600]
    assert [[float(c) if c else None for c in row[1:]] for row in rows] == document["values"]
    for key in ("values", "expected", "age_seconds"):
        saved = np.load(tmp_path / f"m.{key}.npy".replace(".values", ""))
        np.testing.assert_array_equal(saved, np.array(document[key], float))


def test_an_output_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(UsageError, match="absent/m: cannot write the file"):
        write(assemble(LINKS), "csv", str(tmp_path / "absent/m"))


@given(st.text('=+-@\t\r\n \x1b"a,') | st.text())
def test_no_name_becomes_a_formula_or_an_escape(name):
    cell = csv_safe(name)
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))
    assert cell.replace("\n", "").isprintable()


def test_the_table_marks_slow_down_and_unmeasured_cells_without_colour():
    lines = drawn(assemble(LINKS)).splitlines()
    assert [line.split() for line in lines[1:9]] == [
        ["n1", "n2", "n3", "n10"],
        ["n1", ".", ".", "."],
        ["n2", ".", ".", "41.0X"],
        ["10m"],
        ["n3", ".", "0.00400*#", "."],
        ["?"],
        ["n10", ".", "20.0#", "."],
        ["3h"],
    ]
    assert lines[7].index("20.0#") + len("20.0") == len(lines[8])
    assert lines[-3] == "  n2 -> n10: a link is down, 10m ago"
    assert lines[-2].endswith("age unknown")
    assert lines[-1] == "  n10 -> n2: 20.0 GB/s (50 %), 3h ago"


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0s"), (119.9, "119s"), (120, "2m"), (7199, "119m"), (86400, "24h"), (3e5, "3d")],
)
def test_an_age_is_short_and_never_off_by_half(seconds, text):
    assert short_age(seconds) == text


@pytest.mark.parametrize("side", [40, 500])
def test_where_a_cell_is_one_character_a_second_picture_has_its_age(side):
    values, ages = np.full((2, side, side), [[[40e9]], [[10.0]]])
    values[3, side - 1], ages[3, side - 1] = 10e9, 7200
    values[9, 0], ages[9, 1] = 39e9, 1e5
    text = drawn(Matrix(tuple(f"gpu-{i}" for i in range(side)), values, ages=ages), width=80)
    cells, digits = (part.splitlines() for part in text.split("\n\n")[:2])
    pairs = zip(cells[2:], digits[1:-1], strict=True)
    marks = {mark for a, b in pairs for mark in zip(a[8:], b[8:], strict=True)}
    unblocked = {("o", "5"), (".", ".")} if side == 40 else set()
    assert marks == {("o", "0"), ("#", "4")} | unblocked
    assert "4 under 4h" in digits[-1]
    assert max(map(len, text.splitlines())) <= 80


def test_names_stay_text_in_the_terminal():
    text = drawn(Matrix(("[red]a[/] :fire:", "b\x1b[2J\n"), np.array([[NAN, 1.0], [2.0, NAN]])))
    assert "[red]a[/] :fire:" in text
    assert "b\\x1b[2J\\n" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("side", [8, 40, 500])
def test_one_slow_cell_stays_on_the_screen_at_any_size(side):
    values = np.full((side, side), 40e9)
    values[3, side - 1] = 10e9
    text = drawn(Matrix(tuple(f"gpu-node-{i}" for i in range(side)), values), width=80)
    picture = text.split("\n\n")[0]
    assert picture.count("#") == 1
    assert max(map(len, text.splitlines())) <= 80
    assert f"gpu-node-3 -> gpu-node-{side - 1}: 10.0 GB/s (25 %)" in text
