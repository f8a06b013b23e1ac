import json
from dataclasses import replace

import pytest

from nccl_exporter.fleet.printing import render
from nccl_exporter.fleet.report import FleetReport, NodeSummary
from nccl_exporter.model.findings import Finding
from nccl_exporter.outputs.findings import published

NOW = 1_800_000_000.0
HEALTHY, DEGRADED, UNKNOWN = map(NodeSummary, ("healthy", "degraded", "unknown"))


def link(node, peer, reason="slow", device="gpu0", since=NOW):
    return Finding(node, "a", "link", reason, device, "", peer, device, since=since)


def culprits(*findings):
    return FleetReport({}, findings).culprits()


@pytest.mark.parametrize(
    ("nodes", "not_asked", "status"),
    [
        ([HEALTHY, HEALTHY], 0, 0),
        ([HEALTHY, UNKNOWN, DEGRADED], 0, 1),
        ([HEALTHY, UNKNOWN], 0, 3),
        ([HEALTHY], 1, 3),
        ([], 0, 3),
    ],
)
def test_exit_status(nodes, not_asked, status):
    named = {f"n{i}": node for i, node in enumerate(nodes)}
    assert FleetReport(named, not_asked=not_asked).exit_status == status


@pytest.mark.parametrize("component", ["link", "switch", "zone", "fleet"])
def test_any_finding_fails_it_and_is_in_the_headline(component):
    finding = replace(link("n1", "n2"), component=component)
    report = FleetReport({"n1": HEALTHY, "n2": HEALTHY}, [finding])
    assert (report.exit_status, render(report, "exclude", NOW)) == (1, "")
    assert render(report, "table", NOW).startswith("2 nodes: 2 healthy, but a finding on the ")


def test_a_shared_part_is_listed_once_after_the_nodes_and_before_the_links():
    first = Finding("n2", "a", "switch", "slow", "gpu1", since=NOW - 9)
    again = Finding("n1", "a", "switch", "slow", "gpu1", since=NOW)
    elsewhere = Finding("n3", "b", "switch", "slow", "gpu1", since=NOW)
    nic = Finding("n4", "c", "nic", "slow", "gpu2")
    earlier = link("n2", "n1", since=NOW - 1)
    found = culprits(earlier, again, first, elsewhere, nic)
    assert found == [nic, first, elsewhere, earlier]
    assert len(culprits(*(Finding(node, "", "fleet", "slow") for node in "ab"))) == 1


def test_each_format():
    nic = Finding(
        *("n2", "", "nic", "slow", "gpu1", "mlx5_1"),
        evidence="n2 sends 20 GB/s, expected 40 GB/s",
        cause="pcie_width",
        action="reseat_card",
        since=NOW - 600,
    )
    nodes = {"n1": HEALTHY, "n2": DEGRADED, "n3": DEGRADED}
    nodes |= {f"n{i}": NodeSummary("unknown", "It is paused.", NOW - 3600 * i) for i in (4, 5)}
    nodes["n6"] = NodeSummary("unknown", "It does not answer.")
    accepted = {"node": "n1", "component": "nic", "device": "gpu0", "reason": "x8\x1b", "time": NOW}
    report = FleetReport(nodes, [published(nic, 0)], [accepted])
    assert render(report, "table", NOW).splitlines() == [
        "6 nodes: 2 degraded, 3 unknown, 1 healthy.",
        "",
        "n2, nic gpu1 mlx5_1: slow",
        "  seen    n2 sends 20 GB/s, expected 40 GB/s.",
        "  since   2027-01-15 07:50 UTC (10m ago)",
        "  cause   pcie_width",
        "  action  Drain the node and reseat the card.",
        "",
        "Unknown:",
        "  n[4-5]: It is paused. Last measured 4h to 5h ago.",
        "  n6: It does not answer. No measurement is known.",
        "",
        "Accepted:",
        r"  n1, nic gpu0 on 2027-01-15 08:00 UTC (0s ago): x8\x1b",
        "",
        "Leave out: n[2-3]",
    ]
    assert render(report, "exclude", NOW) == "n[2-3]"
    document = json.loads(render(report, "json", NOW))
    assert document["exclude"] == ["n2", "n3"]
    assert document["nodes"]["n4"]["status"] == "unknown"
    assert document["findings"][0]["cause"] == "pcie_width"


def test_an_odd_name_cannot_become_an_argument_of_sbatch(capsys):
    report = FleetReport({"n1": DEGRADED, "x --hold": DEGRADED})
    assert render(report, "exclude", NOW) == "n1"
    assert "'x --hold' is degraded" in capsys.readouterr().err
