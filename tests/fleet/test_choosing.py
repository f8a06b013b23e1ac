"""Which nodes `--best` takes."""

from dataclasses import replace

import pytest

from nccl_exporter.config.hostlist import fold
from nccl_exporter.fleet.choosing import with_best
from nccl_exporter.fleet.report import FleetReport, NodeSummary
from nccl_exporter.model.findings import Finding

#: Two pods of two leaves. A node is faster than those before it.
LEAVES = {"a": ("p", 3), "b": ("p", 2), "c": ("q", 2), "d": ("q", 4)}
PLACES = [(f"{leaf}{n}", leaf, pod) for leaf, (pod, size) in LEAVES.items() for n in range(size)]
NODES = {
    name: NodeSummary("healthy", zone=leaf, above_zone=(pod,), rail_bandwidth=40e9 + speed)
    for speed, (name, leaf, pod) in enumerate(PLACES)
}


def best(count, *findings, nodes=NODES, **more):
    report = with_best(FleetReport(nodes, findings, **more), count)
    assert report.exit_status == (0 if report.best.nodes else 3)
    return fold(report.best.nodes)


def link(node, peer):
    return Finding(node, "", "link", "slow", peer_node=peer)


def shared(component, zone):
    return Finding("a0", zone, component, "slow")


@pytest.mark.parametrize(
    ("count", "findings", "expected"),
    [
        (2, [], "d[2-3]"),
        (5, [], "c1,d[0-3]"),
        (7, [], "a2,c[0-1],d[0-3]"),
        (12, [], ""),
        (2, [link("d2", "d3")], "d[1,3]"),
        (3, [link("d0", "d1"), link("d2", "d3")], "a[0-2]"),
        (9, [link("d3", "d0"), link("d1", "d3"), link("a0", "b0")], "a[1-2],b[0-1],c[0-1],d[0-2]"),
        (11, [link("a0", "d0")], ""),
        (4, [shared("zone", "d")], "d[0-3]"),
        (5, [shared("zone", "d")], "a[0-2],b[0-1]"),
        (7, [shared("zone", "q")], ""),
        (2, [shared("switch", "d")], "c[0-1]"),
        (4, [shared("switch", "q")], "d[0-3]"),
        (6, [shared("switch", "q")], ""),
        (1, [shared("switch", "")], ""),
        (1, [shared("fleet", "")], ""),
    ],
)
def test_no_finding_between_them_then_the_fewest_switches_then_the_fastest(
    count, findings, expected
):
    assert best(count, *findings) == expected


def test_only_healthy_nodes_whose_names_fit_a_hostlist_are_taken():
    nodes = {name: NodeSummary(name) for name in ("healthy", "unknown", "degraded")}
    nodes["x --hold"] = nodes["healthy"]
    assert (best(1, nodes=nodes), best(2, nodes=nodes)) == ("healthy", "")
    assert best(1, nodes=nodes, warnings=["a store is down"]) == ""


def test_nodes_with_no_zone_do_not_count_as_neighbours():
    unplaced = replace(NODES["d3"], zone="", rail_bandwidth=50e9)
    nodes = NODES | {"x1": unplaced, "x2": unplaced}
    assert best(2, nodes=nodes) == "d[2-3]"
    assert best(13, nodes=nodes).endswith("x[1-2]")
