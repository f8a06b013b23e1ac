"""A failure counts against hardware only where the same set-up works elsewhere."""

from dataclasses import replace

import pytest

from nccl_exporter.model.sessions import Digests, Outcome
from tests.simulation.cluster import Cluster
from tests.simulation.faults import Fault

UNKNOWN_ERROR = Outcome("error", suspect_links=True, error="internal error", seconds=1)
HANG = Outcome("timeout", suspect_links=True, seconds=30)


def make(nodes=8, devices=4):
    return Cluster(nodes, devices, config={"schedule": {"budget": 1}})


def problems(cluster):
    found = {name: node.agent.setup.problems for name, node in cluster.nodes.items()}
    return {name: {each for each, _ in own.values()} for name, own in found.items() if own}


def configure(node, digests=None, **schedule):
    agent = node.agent
    config = agent.config.model_copy(
        update={"schedule": agent.config.schedule.model_copy(update=schedule)}
    )
    agent.configure(config, agent.inventory, digests or agent.digests)


@pytest.mark.parametrize("failure", [UNKNOWN_ERROR, HANG], ids=["error", "hang"])
@pytest.mark.parametrize("healthy_rounds", [0, 4])
def test_a_set_up_that_works_nowhere_is_a_problem_until_it_is_mended(failure, healthy_rounds):
    cluster = make()
    cluster.run(healthy_rounds)
    for node in cluster.nodes.values():
        configure(node, Digests(setup="wrong"))
        node.failure = lambda plan: failure
    cluster.run(6)
    assert cluster.raised == []
    assert problems(cluster) == {name: {"sessions_fail"} for name in cluster.nodes}
    assert {node.agent.status() for node in cluster.nodes.values()} == {"unknown"}
    for node in cluster.nodes.values():
        node.failure = lambda plan: None
    cluster.run(2)
    assert problems(cluster) == {}


@pytest.mark.parametrize("scope", ["node", "pair"])
def test_an_error_on_every_device_of_one_node_is_that_node_s_problem(scope):
    cluster = make()
    cluster.run(4)
    cluster.nodes["node-1"].failure = lambda plan: plan.scope == scope and UNKNOWN_ERROR
    cluster.run(8)
    assert cluster.raised == []
    assert "sessions_fail" in problems(cluster)["node-1"]


@pytest.mark.parametrize(
    ("failure", "rails", "expected"),
    [
        (UNKNOWN_ERROR, {"gpu0"}, ("nic", "gpu0")),
        (
            replace(UNKNOWN_ERROR, network_error=True),
            {"gpu0", "gpu1", "gpu2", "gpu3"},
            ("node", ""),
        ),
    ],
    ids=["beside rails that work", "the network's own"],
)
def test_an_error_counts_if_it_is_shown_to_be_the_hardware_s(failure, rails, expected):
    cluster = make()
    cluster.nodes["node-1"].failure = lambda plan: (
        plan.scope == "pair" and rails & set(plan.devices_of("node-1")) and failure
    )
    cluster.run(6)
    assert [(f.node, f.component, f.device) for f in cluster.findings()] == [("node-1", *expected)]
    assert problems(cluster) == {}


@pytest.mark.parametrize("devices", [2, 8])
def test_a_cuda_error_names_its_device_and_takes_its_rail_out(devices):
    cluster = make(3, devices)
    cluster.run(2)
    node, failure = cluster.nodes["node-1"], Outcome("error", failed_devices=("gpu1",), seconds=1)
    node.failure = lambda plan: "gpu1" in plan.devices_of("node-1") and failure
    for other in ("node-0", "node-2"):
        cluster.nodes[other].up = False
    cluster.run(4)
    assert [(f.component, f.reason, f.device) for _, f in cluster.raised] == [
        ("device", "unreachable", "gpu1")
    ]
    assert node.agent.rails("nccl", node.access()) == tuple(
        d for d in node.agent.devices if d != "gpu1"
    )
    node.failure = lambda plan: None
    cluster.run(3)
    assert cluster.findings() == []


def test_nodes_with_different_timeouts_work_from_one_plan():
    """Each simulated session asserts that both of its nodes have the same plan."""
    cluster = make(3)
    for node, timeout in zip(cluster.nodes.values(), (8, 30, 90), strict=True):
        configure(node, timeout=timeout, init_timeout=2 * timeout)
    cluster.faults.append(Fault("nic", "node-1", "gpu1", factor=0))
    cluster.run(6)
    assert [(f.node, f.component) for f in cluster.findings()] == [("node-1", "nic")]


def test_a_node_whose_nccl_settings_differ_does_not_pair_and_says_so():
    cluster = make(4)
    for name, node in cluster.nodes.items():
        configure(node, Digests(shared=str(name == "node-1")))
    cluster.run(4)
    assert problems(cluster) == {"node-1": {"settings_differ"}}
    assert (cluster.raised, cluster.nodes["node-1"].pairings) == ([], 0)


def test_a_roll_out_leaves_the_nodes_healthy():
    cluster = make(3)
    cluster.run(4)
    for node in cluster.nodes.values():
        node.version = "2.30.0"
        cluster.run(1)
        assert {each.agent.status() for each in cluster.nodes.values()} == {"healthy"}


def test_a_difference_is_no_problem_while_a_job_is_what_keeps_a_node_from_pairing():
    cluster = make(4)
    cluster.run(2)
    cluster.nodes["node-1"].version = "2.30.0"
    cluster.run(5)
    assert problems(cluster) == {"node-1": {"settings_differ"}}
    cluster.nodes["node-1"].free = False
    cluster.run(1)
    assert problems(cluster) == {}
