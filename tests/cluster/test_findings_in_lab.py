"""Each fault is named exactly, no healthy node is blamed, and healing clears it."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.lab import Lab
from tests.support.rounds import findings
from tests.support.tools import EXPORTER, wait_for

ZONES = {"node-1": "a", "node-2": "a", "node-3": "b", "node-4": "b"}
#: Rounds are played on request.
MBIT = 40
CONFIG = {
    "schedule": {"interval": "1h", "timeout": "6s", "init_timeout": "60s"},
    "probes": {"p2p": {"kind": "p2p", "sizes": ["256KiB"], "duration": "50ms", "scopes": ["pair"]}},
}


def run_round(lab):
    """All nodes at once, as a schedule would have it."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda node: lab[node].post("/api/v1/probe"), lab.names))


def play_until(lab, condition, rounds):
    for _ in range(rounds):
        if condition():
            return
        run_round(lab)
    # Retests that a peer's session set off may still be running.
    wait_for(condition, lambda: f"{rounds} rounds to be enough: {findings(lab)}", timeout=60)


def learn(lab):
    def measured():
        return len(lab.samples("nccl_link_bandwidth_bytes_per_second")) == 12 * lab.rails

    play_until(lab, measured, 6)
    assert findings(lab) == set()


def first_slow_reading(lab):
    def seen():
        up = lab.samples("nccl_link_up")
        rates = lab.samples("nccl_link_bandwidth_bytes_per_second")
        return any(s.value == 0 for s in up) or any(s.value < 0.8 * lab.mbit * 125e3 for s in rates)

    play_until(lab, seen, 6)


def raised(lab):
    """Every finding that any node has ever logged."""
    lines = [(n, line) for n in lab.names for line in lab[n].log().splitlines()]
    return [(node, line) for node, line in lines if " event=finding " in line]


def assert_named_then_cleared(lab, expected, degraded, while_standing=lambda: None):
    before = raised(lab)
    first_slow_reading(lab)
    play_until(lab, lambda: findings(lab) == expected, 3)
    statuses = {
        s.labels["node"]: s.labels["status"] for s in lab.samples("nccl_node_status") if s.value
    }
    assert statuses == {node: "degraded" if node in degraded else "healthy" for node in lab.names}
    new = [each for each in raised(lab) if each not in before]
    assert {node for node, _ in new} <= {finding[0] for finding in expected}, new
    while_standing()
    lab.heal()

    def recovered():
        rates = lab.samples("nccl_link_bandwidth_bytes_per_second")
        whole = (
            len(rates) == 12 * lab.rails and min(s.value for s in rates) > 0.8 * lab.mbit * 125e3
        )
        return whole and not findings(lab)

    play_until(lab, recovered, 8)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    directory = tmp_path_factory.mktemp("findings")
    with Lab(directory, nodes=4, rails=2, mbit=MBIT, config=CONFIG) as lab:
        learn(lab)
        yield lab


def test_a_node_that_is_a_quarter_slow_also_after_a_restart(lab):
    expected = {("node-3", "node", "slow", "", "")}

    def restart():
        lab.kill("node-3")
        lab.start("node-3")
        assert findings(lab) == expected
        (finding,) = lab["node-3"].json("/api/v1/status")["findings"]
        assert "node-3 on 2 of 2 rails" in finding["evidence"]
        assert finding["measured"] == pytest.approx(0.75 * finding["expected"], rel=0.1)
        check = lab.run("node-3", [EXPORTER, "check"])
        assert (check.returncode, check.stdout.splitlines()[0]) == (1, "node-3 is degraded.")
        assert "those partners are normal with others" in check.stdout

    lab.shape(0.75 * MBIT, node="node-3")
    assert_named_then_cleared(lab, expected, {"node-3"}, restart)


def test_one_direction_of_one_link(lab):
    lab.shape(MBIT / 2, src="node-3", dst="node-4", rail=0)
    assert_named_then_cleared(lab, {("node-4", "link", "slow", "cpu0", "node-3")}, set())


def test_a_dead_rail_leaves_the_other_its_numbers(lab):
    def other_rail_works():
        up = lab["node-1"].samples("nccl_link_up")
        dead = {
            s.labels["src_node"] for s in up if s.labels["dst_device"] == "cpu0" and not s.value
        }
        assert dead
        assert lab["node-1"].samples("nccl_finding", nic="rail0")
        for peer, device in itertools.product(dead, ("cpu0", "cpu1")):
            name = "nccl_link_bandwidth_bytes_per_second"
            numbers = lab["node-1"].samples(name, src_node=peer, dst_device=device)
            assert len(numbers) == (device == "cpu1")

    lab.cut("node-1", rail=0)
    expected = {("node-1", "nic", "unreachable", "cpu0", "")}
    assert_named_then_cleared(lab, expected, {"node-1"}, other_rail_works)


def test_a_slow_spell_and_a_cut_that_both_heal_leave_no_finding(lab):
    def named(reason):
        return {("node-2", "nic", reason, "cpu1", "")}

    lab.shape(MBIT / 2, node="node-2", rail=1)
    assert_named_then_cleared(lab, named("slow"), {"node-2"})
    lab.cut("node-2", rail=1)
    assert_named_then_cleared(lab, named("unreachable"), {"node-2"})
    check = lab.run("node-2", [EXPORTER, "check", "--repaired"])
    assert (check.returncode, "expected" in check.stdout) == (0, True), check.stdout
    events = lab["node-2"].json("/api/v1/history")["events"]
    assert sorted(each["reason"] for each in events) == ["slow"] * 2 + ["unreachable"] * 2


def test_a_slow_uplink_between_two_zones(tmp_path):
    """Its links and tolerance are such that no wait for a CPU reads as congestion."""
    config = {**CONFIG, "health": {"min_tolerance": 0.3}}
    with Lab(tmp_path, nodes=4, mbit=24, zones=ZONES, config=config) as lab:
        learn(lab)
        lab.shape(10, zone="a")
        expected = {(node, "zone", "slow", "", "") for node in ("node-1", "node-2")}
        assert_named_then_cleared(lab, expected, set())
