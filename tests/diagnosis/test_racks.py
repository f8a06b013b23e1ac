"""NVLink between the nodes of a rack. Simulated."""

from dataclasses import replace

import pytest

from nccl_exporter.model.checks import CheckResult
from nccl_exporter.model.readings import Path
from nccl_exporter.model.sessions import Outcome
from nccl_exporter.rounds.accepting import accept
from tests.simulation.faults import Fault
from tests.simulation.worlds import Fleet

NO_IMEX = Outcome("error", problem="imex", error="MNNVL is available but not working")
RACK_0 = tuple(f"node-{index}" for index in range(4))


@pytest.fixture
def fleet():
    return Fleet(8, 0, devices=2, rack_size=4, start_up=2, latency=False)


def lose_nvlinks(node, gpus=("gpu0", "gpu1")):
    facts = "bad", "nvlink_inactive", "has 16 of its 18 NVLinks up"
    node.see(results=tuple(CheckResult("nvlink_down", "gpu", gpu, *facts) for gpu in gpus))


def raised(fleet):
    return [(f.component, f.node or f.zone, f.device) for f, _, _ in fleet.raises()]


def test_partners_are_kept_inside_the_domain_and_only_they_measure_nvlink():
    fleet = Fleet(72, 0, devices=1, rack_size=6, start_up=2, latency=False)
    fleet.run(10)
    for node in fleet.nodes.values():
        links, domain = node.agent.results.links, node.report.nvlink_domain
        sources = {link.src_node for link in links if link.via == "nvlink"}
        assert {fleet.nodes[each].report.nvlink_domain for each in sources} == {domain}
        assert sources <= {link.src_node for link in links if not link.via}


@pytest.mark.parametrize(
    "fault",
    [
        Fault("device", "node-1", "gpu1", factor=0.5),
        Fault("nic", "node-1", "gpu1", factor=0.5),
        Fault("nvlink_domain", zone="rack-0.0", factor=0.6, nodes=RACK_0),
    ],
    ids=["a GPU's NVLink", "its NIC", "the rack"],
)
def test_each_fabric_has_its_fault_named_as_itself_and_cleared(fault):
    config = {"probes": {"p2p": {"kind": "p2p", "scopes": ["pair"]}}}
    fleet = Fleet(8, 0, devices=2, rack_size=4, start_up=2, config=config)
    fleet.run(10)
    fleet.inject(fault)
    fleet.run(10)
    assert fleet.verdict(fault)[0], fleet.raises()
    assert ("over NVLink" in fleet.findings()[0].evidence) == (fault.component != "nic")
    fleet.faults.clear()
    fleet.run(12)
    assert fleet.findings() == []


@pytest.mark.parametrize("seed", range(3))
def test_in_a_rack_of_two_a_slow_gpu_is_told_from_its_partner_by_its_own_node(seed):
    fleet = Fleet(4, seed, rack_size=2, start_up=2, latency=False)
    fleet.run(6)
    faults = fleet.inject(Fault("device", "node-1", "gpu1", factor=0.4))
    fleet.run(12)
    assert fleet.verdict(*faults)[0], fleet.raises()


def test_a_slow_switch_tray_slows_links_within_nodes_too_and_is_one_finding(fleet):
    fleet.run(10)
    faults = fleet.inject(Fault("nvlink_domain", zone="rack-0.0", factor=0.6, nodes=RACK_0))
    fleet.run(10)
    assert fleet.verdict(*faults)[0], fleet.raises()
    assert {node.agent.status() for node in fleet.nodes.values()} == {"healthy"}


@pytest.mark.parametrize("free", [True, False], ids=["free", "busy"])
def test_links_that_are_down_all_over_a_rack_are_one_finding(fleet, free):
    fleet.run(3)
    for index, name in enumerate(RACK_0):
        fleet.nodes[name].free = free
        fleet.loop.later(15 * index, lose_nvlinks, fleet.nodes[name])
    fleet.run(6)
    assert raised(fleet) == [("nvlink_domain", "rack-0.0", "")]
    findings = [each for name in RACK_0 for each in fleet.nodes[name].agent.findings]
    assert [(f.cause, f.action) for f in findings] == [("nvlink_inactive", "check_nvswitch")] * 4
    for name in RACK_0[1:]:
        fleet.nodes[name].see(results=())
    fleet.run(4)
    assert {(f.names_node, f.node) for f in fleet.findings()} == {(True, "node-0")}


def test_links_that_are_down_on_one_node_or_gpu_are_theirs(fleet):
    fleet.run(3)
    lose_nvlinks(fleet.nodes["node-1"])
    lose_nvlinks(fleet.nodes["node-5"], ["gpu1"])
    assert raised(fleet) == [("device", "node-5", "gpu1")]
    assert fleet.nodes["node-1"].agent.status() == "unknown"
    fleet.run(0.2)
    assert {f.node for f in fleet.findings()} == {"node-1", "node-5"}
    assert fleet.nodes["node-1"].agent.status() == "degraded"


@pytest.mark.parametrize("domain", ["", "rack-0.7"], ids=["no domain", "one of its own"])
def test_a_node_that_drops_out_of_its_domain_is_named(fleet, domain):
    fleet.run(3)
    fleet.nodes["node-1"].see(nvlink_domain=domain)
    fleet.run(3)
    assert raised(fleet) == [("node", "node-1", "")]
    assert fleet.nodes["node-1"].agent.findings[0].cause == "left_nvlink_domain"
    fleet.nodes["node-1"].see(nvlink_domain="rack-0.0")
    fleet.run()
    assert fleet.findings() == []


@pytest.mark.parametrize("moved", [RACK_0[:2], RACK_0], ids=["half", "all"])
def test_a_rack_that_is_divided_anew_is_no_fault(fleet, moved):
    fleet.run(3)
    for index, name in enumerate(moved):
        fleet.loop.later(10 * index, lambda n=name: fleet.nodes[n].see(nvlink_domain="rack-0.7"))
    fleet.run(4)
    assert raised(fleet) == []


def test_no_imex_is_a_problem_only_where_it_has_worked(fleet):
    never, once, tries = fleet.nodes["node-1"], fleet.nodes["node-5"], []
    # Each end of a session has its own workers' outcome.
    for node in fleet.nodes.values():

        async def run(plan, channel, node=node, real=node.run):
            outcome = await real(plan, channel)
            lacking = {rank.node for rank in plan.ranks if plan.via} & without
            tries.extend(lacking & {node.name})
            return NO_IMEX if node.name in lacking else Outcome("error") if lacking else outcome

        node.run = run
    without = {never.name}
    fleet.run(8)
    without.add(once.name)
    fleet.run(10)
    assert (raised(fleet), tries.count(never.name)) == ([], 1)
    troubled = {
        name: [*n.agent.problems()] for name, n in fleet.nodes.items() if n.agent.problems()
    }
    assert troubled == {once.name: ["imex"]}
    assert never.agent.status() == "healthy"
    assert "IMEX" in never.agent.vias.not_measured()["nvlink"]
    assert all(
        state.up for node in fleet.nodes.values() for state in node.agent.results.links.values()
    )
    without.clear()
    fleet.run(30)
    assert not any(node.agent.vias.not_measured() for node in fleet.nodes.values())


def test_an_accepted_nic_does_not_excuse_its_gpus_nvlink():
    config = {"probes": {"p2p": {"kind": "p2p", "scopes": ["pair"]}}}
    fleet = Fleet(4, 0, devices=2, rack_size=4, start_up=2, config=config)
    fleet.run(6)
    fleet.inject(Fault("nic", "node-1", "gpu1", factor=0.4))
    fleet.run(6)
    accept(fleet.nodes["node-1"].agent, "gpu1", "", "known")
    (fault,) = fleet.inject(Fault("device", "node-1", "gpu1", factor=0.5))
    fleet.run(8)
    assert [fault.is_named_by(each) for each in fleet.findings()] == [True]


def test_a_reading_that_took_another_path_is_not_published_as_nvlink(fleet):
    def over_the_network(plan, measure=fleet.measure):
        outcome = measure(plan)
        return replace(outcome, paths=dict.fromkeys(outcome.paths, Path("ib")))

    fleet.measure = over_the_network
    fleet.run(8)
    assert raised(fleet) == []
    for agent in (node.agent for node in fleet.nodes.values()):
        assert not any(each.via for each in (*agent.results.values, *agent.results.links))
        assert "another path (ib)" in agent.vias.not_measured()["nvlink"]


def test_nvlink_has_its_own_nameplate_which_shows_a_rack_that_was_always_slow():
    config = {"probes": {"p2p": {"kind": "p2p", "scopes": ["pair"]}}}
    fleet = Fleet(4, 0, devices=2, rack_size=4, start_up=2, config=config)
    for node in fleet.nodes.values():
        gpus = tuple(gpu._replace(nvlink_rate=900e9) for gpu in node.report.gpus)
        node.report = node.report._replace(gpus=gpus)
    fleet.inject(Fault("nvlink_domain", factor=0.02, nodes=RACK_0))
    fleet.run(8)
    links = fleet.nodes["node-0"].agent.results.links
    assert {(k.via, v.nameplate) for k, v in links.items()} == {("", None), ("nvlink", 900e9)}
    assert {(f.component, f.reason) for f in fleet.findings()} == {("fleet", "below_nameplate")}
    assert all("over NVLink" in each.evidence for each in fleet.findings())
