"""The fleet dashboard over 500 simulated nodes, in a real Prometheus and Grafana's own panels."""

import re

import pytest

from nccl_exporter.model.problems import PROBLEMS
from tests.grafana.simulated import Fleet
from tests.grafana.viewer import dashboard

SHARES, RATES = "Share of expected bandwidth", "Bandwidth in GB/s"
ODD = 'a "b" \\c.d&e=(f|'


@pytest.fixture(scope="module")
def fleet():
    fleet = Fleet([f"gpu-node-{number}" for number in range(1, 500)] + [ODD], rails=2)
    fleet.slow_rail("gpu-node-100", "gpu1", 0.5)
    fleet.silent.add("gpu-node-70")
    fleet.shares["gpu-node-300", "gpu-node-301", "gpu0"] = None
    fleet.shares[ODD, "gpu-node-2", "gpu0"] = 0.8
    fleet.problems["gpu-node-42"] = "fabric_manager"
    return fleet


@pytest.fixture(scope="module")
def prometheus(fleet, tmp_path_factory):
    with fleet.serve(tmp_path_factory.mktemp("fleet")) as serving:
        yield serving


@pytest.fixture(scope="module")
def board(grafana, prometheus, fleet):
    return grafana.open("fleet", prometheus, end=fleet.end)


def distance(one, other):
    return max(abs(a - b) for a, b in zip(one.color, other.color, strict=True))


def test_what_is_wrong_comes_first(board):
    counts = [board.text(f"{kind} nodes") for kind in ("Degraded", "Silent", "Unknown", "Healthy")]
    assert counts == ["1", "1", "0", "498"]
    (finding,) = board.rows("Findings")
    shown = [finding[column].text for column in ("Node", "Device", "Bandwidth", "Expected")]
    assert shown == ["gpu-node-100", "gpu1 mlx5_1", "23.4 GB/s", "46.8 GB/s"]
    assert (finding["Cause"].text, finding["Action"].text) == ("pcie_width", "reseat_card")
    assert re.fullmatch(r"\w{3} \d+, \d\d:\d\d", finding["Since"].text)
    assert all(cell.visible for cell in finding.values())
    first = [(row["Node"].text, row["Status"].text) for row in board.rows("Nodes")[:2]]
    assert first == [("gpu-node-100", "degraded"), ("gpu-node-70", "silent")]
    worst = board.rows("Worst links")
    assert [row["Of expected"].text for row in worst[:2]] == ["failed", "50%"]


def test_a_problem_shows_with_its_meaning_on_the_fleet_and_on_its_node(
    grafana, prometheus, fleet, board
):
    (row,) = board.rows("Exporter problems")
    (same,) = grafana.follow(row["Node"], prometheus, end=fleet.end).rows("Exporter problems")
    for each in (row, same):
        texts = [cell.text for cell in each.values()]
        assert texts == ["gpu-node-42", "fabric_manager", PROBLEMS["fabric_manager"]]


@pytest.mark.parametrize("title", [SHARES, RATES])
def test_the_matrix_fits_the_screen_in_natural_order(board, title):
    matrix = board.matrix(title)
    names = [name for name in matrix if name != ODD]
    assert len(matrix) == 18
    assert names == sorted(names, key=lambda name: int(name.rpartition("-")[2])) != sorted(names)
    assert all(list(row) == list(matrix) for row in matrix.values())
    assert all(cell.visible for row in matrix.values() for cell in row.values())


@pytest.mark.parametrize(("title", "text"), [(SHARES, "50%"), (RATES, "23.4")])
def test_the_slow_cells_stand_out(board, title, text):
    matrix = board.matrix(title)
    victims = [name for name, row in matrix.items() if row["gpu-node-100"].text == text]
    assert len(victims) >= 8
    slow, normal = matrix[victims[0]]["gpu-node-100"], matrix[victims[0]][victims[1]]
    assert distance(slow, normal) > 80


def test_a_culprits_victims_do_not_crowd_out_other_faults(board):
    matrix = board.matrix(SHARES)
    assert matrix[ODD]["gpu-node-2"].text == "80%"
    assert distance(matrix[ODD]["gpu-node-2"], matrix["gpu-node-2"][ODD]) > 80


@pytest.mark.parametrize("title", [SHARES, RATES])
def test_a_cell_without_a_reading_is_never_a_number(board, title):
    matrix = board.matrix(title)
    unmeasured = matrix["gpu-node-100"]["gpu-node-300"]
    assert (unmeasured.text, unmeasured.color) == ("", None)
    assert matrix["gpu-node-100"]["gpu-node-100"].text == ""
    assert matrix["gpu-node-300"]["gpu-node-301"].text == "failed"
    assert matrix["gpu-node-70"]["gpu-node-70"].text == "silent"


def test_a_zone_narrows_the_view(grafana, prometheus, fleet):
    board = grafana.open("fleet", prometheus, end=fleet.end, zone="rack-9", mode="light")
    assert (board.text("Healthy nodes"), board.text("Findings")) == ("32", "No findings")
    assert board.matrix(SHARES)["gpu-node-300"]["gpu-node-301"].text == "failed"
    assert board.text("Exporter problems") == "No problems"
    assert "gpu-node-100" not in board.matrix(SHARES)


def test_clicks_lead_from_fleet_to_node_to_link_whatever_the_name(
    grafana, prometheus, fleet, board
):
    (row,) = [row for row in board.rows(SHARES) if row["from \\ to"].text == ODD]
    node = grafana.follow(row["from \\ to"], prometheus, end=fleet.end)
    partner = node.rows("Partners")[0]
    assert (partner["Partner"].text, partner["To it"].text) == ("gpu-node-2", "80%")
    for cell in (partner["To it"], row["gpu-node-2"]):
        readings = grafana.follow(cell, prometheus, end=fleet.end).rows("Latest readings")
        worst = [readings[0][column].text for column in ("From", "To", "Of expected")]
        assert (len(readings), worst) == (4, [ODD, "gpu-node-2", "80%"])
        assert readings[0]["Nameplate"].text == "50 GB/s"


def test_a_switch_is_one_row_and_congestion_shows_for_its_zone(grafana, tmp_path):
    fleet = Fleet([f"gpu-{number}" for number in range(128)], rails=2)
    fleet.slow_switch("rack-3", "gpu1", 0.5)
    fleet.congest("rack-1", 0.6)
    with fleet.serve(tmp_path) as prometheus:
        board = grafana.open("fleet", prometheus, end=fleet.end)
        (row,) = board.rows("Findings")
        shown = [row[column].text for column in ("Part", "Zone", "Device", "Action")]
        assert shown == ["switch", "rack-3", "gpu1", "check_switch"]
        assert board.text("Degraded nodes") == "0"

        def drawn(title):
            (panel,) = [each for each in dashboard("fleet")["panels"] if each["title"] == title]
            query = panel["targets"][0]["expr"].replace("${zone:regex}", ".*")
            query = query.replace("${backend:regex}", "nccl")
            found = prometheus.api("query", query=query, time=fleet.end)["result"]
            assert "rack-1" in board.text(title)
            return {each["metric"]["zone"]: float(each["value"][1]) for each in found}

        assert drawn("Congested zones") == {"rack-0": 0, "rack-1": 1, "rack-2": 0, "rack-3": 0}
        shares = drawn("Bandwidth from other zones")
        assert shares.pop("rack-1") == pytest.approx(0.6)
        assert min(shares.values()) > 0.75
