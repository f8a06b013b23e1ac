"""A node's own settings, wrong or only different from its peers', are never held against links."""

import pytest

from tests.support.lab import Lab, merge
from tests.support.rounds import (
    BANDWIDTH,
    MBIT,
    ON_REQUEST,
    between_nodes,
    raised,
    run_rounds_until,
    start,
)
from tests.support.tools import wait_for


def problems(lab):
    samples = lab.samples("nccl_exporter_problem")
    return {(s.labels["node"], s.labels["problem"]) for s in samples if s.value}


def statuses(lab):
    return {s.labels["status"] for s in lab.samples("nccl_node_status") if s.value}


@pytest.mark.parametrize("broken", [["node-1", "node-2", "node-3"], ["node-2"]], ids=["all", "one"])
def test_an_interface_that_does_not_exist_is_the_nodes_own_problem(tmp_path, broken):
    config = merge(ON_REQUEST, {"interfaces": [], "schedule": {"interval": "2s"}})
    with Lab(tmp_path, nodes=3, mbit=MBIT, config=config, start=False) as lab:
        names = {node: "absent0" if node in broken else "rail0" for node in lab.names}
        start(lab, {node: {"GLOO_SOCKET_IFNAME": name} for node, name in names.items()})
        # A failure that no witness can settle becomes a finding after two rounds.
        rounds = "nccl_probe_rounds_total"
        wait_for(lambda: min(s.value for s in lab.samples(rounds)) >= 8, "eight rounds", 300, 0.5)

        assert raised(lab) == []
        assert "degraded" not in statuses(lab)
        assert problems(lab) == {(node, "no_interface") for node in broken}
        sound = [node for node in lab.names if node not in broken]
        measured = {(src, dst) for src, dst, _ in between_nodes(lab, BANDWIDTH)}
        assert measured == {(src, dst) for src in sound for dst in sound if src != dst}


def test_nodes_with_different_timeouts_measure_every_direction(tmp_path):
    # One message takes about a second, so the three timeouts allow different numbers of them.
    probes = {"p2p": {"kind": "p2p", "sizes": ["4MiB"], "duration": "3s", "scopes": ["pair"]}}
    config = merge(ON_REQUEST, {"probes": probes})
    with Lab(tmp_path, nodes=3, mbit=MBIT, config=config, start=False) as lab:
        for node, timeout in zip(lab.names, ("8s", "30s", "90s"), strict=True):
            lab.start(node, {"schedule": {"timeout": timeout}}, wait=False)
        for node in lab.names:
            lab[node].wait_ready()
        run_rounds_until(lab, lambda: len(between_nodes(lab, BANDWIDTH)) == 6, rounds=3)

        sessions = [session for node in lab.names for session in lab[node].json("/logs")]
        assert {session["result"] for session in sessions} == {"success"}
        assert raised(lab) == []
        assert problems(lab) == set()
