"""Daemons of the released commit and of today's work together, as they must during a rollout."""

from pathlib import Path

import pytest

from tests.compatibility.released import (
    BANDWIDTH,
    MBIT,
    MEASURED_AT,
    ON_REQUEST,
    between_nodes,
    findings,
    raised,
    released_env,
    run_rounds_until,
    start,
)
from tests.standin.lab import StandinLab
from tests.support.lab import Lab
from tests.support.tools import wait_for

OLD, NEW = "node-1", "node-2"


def assert_understood(lab):
    for reason in ("bad_message", "bad_token", "version_differs", "probes_differ"):
        assert not any(s.value for s in lab.samples("nccl_peer_declines_total", reason=reason))
    for node in lab.names:
        assert "Traceback" not in lab[node].log()


def assert_measures_both_ways(lab, caller):
    before = between_nodes(lab, MEASURED_AT)
    assert lab[caller].post("/api/v1/probe")["measured"]

    def renewed():
        times = between_nodes(lab, MEASURED_AT)
        return sum(time > before.get(link, 0) for link, time in times.items()) == 2 * lab.rails

    wait_for(renewed, f"both directions of the session that {caller} called")
    assert len(between_nodes(lab, BANDWIDTH)) == 2 * lab.rails
    matrix = lab[caller].json("/api/v1/matrix?scope=cluster")
    assert {row["dst_node"] for row in matrix["links"]} == {OLD, NEW}


def upgrade_a_pair(lab, released):
    start(lab, {OLD: released, NEW: {}})
    for caller in (OLD, NEW):
        assert_measures_both_ways(lab, caller)
    # Python writes these as it imports, so they show that the workers ran the released source.
    assert list(Path(released["PYTHONPATH"]).glob("nccl_exporter/probes/__pycache__/p2p.*"))
    assert_understood(lab)

    lab[OLD].post("/api/v1/pause")
    rates, times = (between_nodes(lab[OLD], name) for name in (BANDWIDTH, MEASURED_AT))
    assert lab[OLD].stop() == 0
    lab.start(OLD, env={})
    assert between_nodes(lab[OLD], BANDWIDTH) == rates
    assert between_nodes(lab[OLD], MEASURED_AT) == pytest.approx(times, abs=1)
    lab[OLD].post("/api/v1/resume")
    assert_measures_both_ways(lab, OLD)
    assert_understood(lab)
    assert raised(lab) == []


@pytest.fixture
def released(tmp_path):
    return {**released_env(tmp_path), "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": ""}


def test_either_version_calls_the_other_and_an_upgrade_keeps_the_results(tmp_path, released):
    all_reduce = {"kind": "all_reduce", "sizes": ["256KiB"], "scopes": ["pair"]}
    config = {**ON_REQUEST, "probes": {**ON_REQUEST["probes"], "all_reduce": all_reduce}}
    with Lab(tmp_path, nodes=2, mbit=MBIT, config=config, start=False) as lab:
        upgrade_a_pair(lab, released)
        assert len(lab.samples("nccl_collective_bus_bandwidth_bytes_per_second", scope="pair")) == 2


@pytest.mark.standin
def test_the_same_over_nccl(tmp_path, released):
    with StandinLab(tmp_path, nodes=2, config=ON_REQUEST, start=False) as lab:
        upgrade_a_pair(lab, released)
        assert {s.labels["transport"] for s in lab.samples("nccl_link_info")} == {"ib"}


def test_a_slow_nic_of_either_version_is_named_with_witnesses_of_both(tmp_path, released):
    with Lab(tmp_path, nodes=4, rails=2, mbit=MBIT, config=ON_REQUEST, start=False) as lab:
        start(lab, {"node-1": released, "node-2": {}, "node-3": released, "node-4": {}})
        run_rounds_until(lab, lambda: len(between_nodes(lab, BANDWIDTH)) == 24)
        lab.shape(MBIT / 2, node=OLD, rail=0)
        lab.shape(MBIT / 2, node=NEW, rail=1)
        named = {(OLD, "nic", "slow", "cpu0", ""), (NEW, "nic", "slow", "cpu1", "")}
        run_rounds_until(lab, lambda: findings(lab) == named)
        assert_understood(lab)
