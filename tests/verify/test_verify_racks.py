"""`verify` on simulated NVLink racks, and on a simulated node by itself."""

import pytest

from nccl_exporter.model.checks import CheckResult
from nccl_exporter.model.sessions import Outcome
from nccl_exporter.verify.standards import Standards
from tests.simulation.faults import Fault
from tests.simulation.verifying import SimulatedJob

RACK_1 = tuple(f"node-{index}" for index in range(6, 12))


def racks(*faults):
    job = SimulatedJob(18, devices=4, rack_size=6, halved=0)
    job.cluster.faults += faults
    return job


def parts(verdict):
    culprits = verdict.report.culprits()
    return [(f.component, f.node if f.names_node else f.zone, f.device) for f in culprits]


def test_it_measures_each_node_within_its_domain_and_runs_an_all_reduce_over_each():
    verdict = racks().run()
    assert len(verdict.report.named("healthy")) == 18
    document = verdict.as_json()
    pairs = [each for each in document["pairs"] if each["via"] == "nvlink"]
    ends = [(int(each["src_node"][5:]), int(each["dst_node"][5:])) for each in pairs]
    assert {a // 6 - b // 6 for a, b in ends} == {0}
    assert {b for _, b in ends} == set(range(18))
    groups = [(each["via"], each["nodes"]) for each in document["all_reduce"]]
    assert groups == [("", 18), *[("nvlink", 6)] * 3]
    readings = document["nodes"]["node-0"]["readings"]
    assert readings["nvlink_receive"]["gpu0"] > 5 * readings["rail_receive"]["gpu0"]


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        (Fault("device", "node-7", "gpu2", factor=0.5), ("device", "node-7", "gpu2")),
        (Fault("nic", "node-7", "gpu2", factor=0.5), ("nic", "node-7", "gpu2")),
        (
            Fault("nvlink_domain", zone="rack-1.0", factor=0.5, nodes=RACK_1),
            ("nvlink_domain", "rack-1.0", ""),
        ),
    ],
    ids=["GPU", "NIC", "switch tray"],
)
def test_a_fault_is_named_once_and_as_itself(fault, named):
    assert parts(racks(fault).run()) == [named]


def test_links_that_are_down_all_over_a_rack_are_one_finding():
    job, facts = racks(), ("bad", "nvlink_inactive", "has 16 of its 18 NVLinks up")
    down = tuple(CheckResult("nvlink_down", "gpu", f"gpu{i}", *facts) for i in range(4))
    for name in RACK_1:
        job.machines[name].checks = job.machines[name].checks._replace(results=down)
    assert parts(job.run()) == [("nvlink_domain", "rack-1.0", "")]


def test_a_domain_whose_all_reduce_alone_is_slow_is_named():
    job = racks()
    job.group_factor = lambda nodes: 0.2 if nodes == RACK_1 else 1
    verdict = job.run()
    assert parts(verdict) == [("nvlink_domain", "rack-1.0", "")]
    assert len(verdict.report.named("healthy")) == 12


def test_without_imex_the_rails_pass_and_the_report_says_what_is_missing():
    job = racks()
    for node in job.cluster.nodes.values():
        node.failure = lambda plan: plan.via and Outcome("error", problem="imex", error="no IMEX")
    verdict = job.run()
    assert len(verdict.report.named("healthy")) == 18
    assert any("NVLink between nodes was not measured on 18" in each for each in verdict.limits())


@pytest.mark.parametrize("factor", [0.25, 0], ids=["slow", "dead"])
def test_one_node_by_itself_has_a_bad_nic_named(factor):
    job = SimulatedJob(1, devices=4, nics=True, halved=0)
    job.cluster.faults.append(Fault("nic", "node-0", "gpu2", factor=factor))
    assert parts(job.run()) == [("nic", "node-0", "gpu2")]


@pytest.mark.parametrize(("floor", "status"), [(30e9, "healthy"), (60e9, "degraded")])
def test_one_node_by_itself_is_held_to_a_floor(floor, status):
    verdict = SimulatedJob(1, devices=4, nics=True, halved=0).run(Standards(floor))
    assert verdict.report.nodes["node-0"].status == status
