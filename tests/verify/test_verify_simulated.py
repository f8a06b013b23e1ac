"""The coordinator and the members on simulated nodes, whose readings are noisy."""

from dataclasses import replace

import pytest

from nccl_exporter.fleet.printing import totals
from nccl_exporter.model.checks import CheckReport, CheckResult, Nic
from nccl_exporter.model.sessions import Outcome
from nccl_exporter.verify import messages, pairing
from tests.simulation.faults import Fault
from tests.simulation.verifying import SimulatedJob

SEEDS = range(3)


def job_of(nodes=6, faults=(), devices=2, **options):
    job = SimulatedJob(nodes, devices=devices, **options)
    job.cluster.faults = list(faults)
    return job


def named(report):
    return {(f.node, f.component, f.reason, f.device) for f in report.culprits()}


def assert_named_exactly(report, faults):
    findings = report.culprits()
    assert len(findings) == len(faults), findings
    assert all(any(map(fault.is_named_by, findings)) for fault in faults), findings
    assert report.named("degraded") == sorted(fault.node for fault in faults)
    assert report.named("unknown") == []


@pytest.mark.parametrize(("nodes", "zone_size"), [(1, 0), (2, 0), (3, 0), (4, 2), (7, 0), (12, 4)])
def test_a_sound_set_passes(nodes, zone_size):
    for seed in SEEDS:
        verdict = job_of(nodes, zone_size=zone_size, seed=seed).run()
        assert (verdict.report.exit_status, verdict.report.findings) == (0, [])
        assert [len(t.nodes) for t in verdict.results.all_reduce.trials] == [nodes] * (nodes > 1)


def nic(node, factor, rail="gpu1"):
    return Fault("nic", f"node-{node}", rail, factor=factor)


def node(index, factor):
    return Fault("node", f"node-{index}", factor=factor)


FAULTS = {
    "a slow NIC on rank 0": [nic(0, 0.7)],
    "a dead rail": [nic(1, 0)],
    "a NIC that corrupts": [nic(2, None)],
    "a slow node": [node(2, 0.5)],
    "a node that is cut off": [node(5, 0)],
    "two slow partners": [nic(0, 0.5), node(1, 0.5)],
    "two slow nodes that share both partners": [node(0, 0.5), node(4, 0.5)],
    "a dead rail beside a slow one": [nic(0, 0), nic(1, 0.5, "gpu0")],
}


@pytest.mark.parametrize("faults", FAULTS.values(), ids=FAULTS)
@pytest.mark.parametrize(("zone_size", "stalls_show"), [(0, False), (3, True)])
def test_each_fault_is_named_once_and_no_victim(faults, zone_size, stalls_show):
    for seed in SEEDS:
        job = job_of(6, faults, zone_size=zone_size, seed=seed)
        job.stalls_show = stalls_show
        verdict = job.run()
        assert_named_exactly(verdict.report, faults)
        (last,) = verdict.results.all_reduce.trials
        assert sorted(last.nodes) == verdict.report.named("healthy")


@pytest.mark.parametrize("nodes", [3, 4])
def test_a_dead_rail_that_fails_every_first_session_is_still_one_nic(nodes):
    job = job_of(nodes, [nic(1, 0)])
    job.stalls_show = False
    assert_named_exactly(job.run().report, job.cluster.faults)


def test_a_slow_node_shows_though_every_pair_inside_a_zone_has_a_bad_node():
    faults = [node(1, 0.7), node(3, None)]
    assert "node-1" not in job_of(5, faults, zone_size=4).run().report.named("healthy")


@pytest.mark.parametrize("factor", [0.5, 0])
def test_a_gpu_that_is_slow_or_hangs_within_its_node(factor):
    faults = [Fault("device", "node-1", "gpu2", factor=factor)]
    assert_named_exactly(job_of(4, faults, devices=4).run().report, faults)


def test_a_node_that_is_slow_in_all_its_own_links_is_outvoted():
    job = job_of(4, devices=4)
    job.cluster.wiring = lambda src, dst: 0.6 if src.node == dst.node == "node-2" else 1.0
    assert named(job.run().report) == {("node-2", "node", "slow", "")}


def test_of_two_nodes_neither_passes_and_neither_is_blamed():
    report = job_of(2, [nic(1, 0.5)]).run().report
    assert (report.named("unknown"), report.exit_status) == (["node-0", "node-1"], 1)
    assert [finding.component for finding in report.culprits()] == ["link"]


def test_a_slow_node_that_is_alone_in_its_zone_does_not_pass():
    report = job_of(4, [node(3, 0.5)], zone_size=3).run().report
    assert (report.named("unknown"), report.named("degraded")) == (["node-3"], [])
    assert job_of(4, zone_size=3).run().report.exit_status == 0


@pytest.mark.parametrize(("nodes", "source"), [(4, 1), (8, 1), (8, 3)])
def test_a_slow_link_is_named_and_neither_of_its_ends(nodes, source):
    """Of eight nodes, these two meet only in the all-reduce."""
    fault = Fault("link", f"node-{source + 1}", "gpu1", f"node-{source}", factor=0.25)
    for seed in SEEDS:
        report = job_of(nodes, [fault], seed=seed).run().report
        assert [fault.is_named_by(finding) for finding in report.culprits()] == [True]
        assert (len(report.named("healthy")), report.exit_status) == (nodes, 1)
        assert f"the link from node-{source} gpu1 to node-{source + 1} gpu1" in totals(report)


def test_a_slow_uplink_leaves_out_no_node():
    fault = Fault("zone", zone="zone-1", factor=0.5)
    report = job_of(12, [fault], zone_size=3).run().report
    assert [fault.is_named_by(finding) for finding in report.culprits()] == [True]
    assert len(report.named("healthy")) == 12


def test_the_nodes_behind_a_slow_switch_do_not_pass():
    fault = Fault("switch", zone="zone-1", device="gpu1", factor=0.5)
    report = job_of(12, [fault], zone_size=3).run().report
    assert [fault.is_named_by(finding) for finding in report.culprits()] == [True]
    assert report.named("unknown") == ["node-3", "node-4", "node-5"]


def test_a_failed_check_gives_the_cause():
    job = job_of(4, [nic(1, 0.5)])
    result = CheckResult("pcie_degraded", "port", "mlx5_1:1", "bad", "pcie_width", "runs at x8")
    job.machines["node-1"].checks = CheckReport((result,), (Nic("mlx5_1:1", ("gpu1",)),))
    (finding,) = job.run().report.culprits()
    assert (finding.node, finding.nic, finding.cause) == ("node-1", "mlx5_1:1", "pcie_width")
    assert finding.measured < 0.6 * finding.expected


REQUESTS = [messages.Prepare, messages.Measure, messages.Compare, messages.Judge]


@pytest.mark.parametrize("moment", [*REQUESTS, messages.Finish])
def test_a_node_that_freezes_at_any_moment_is_named_beside_another_fault(moment):
    job = job_of(7, [nic(4, 0.5)])
    job.freezes = lambda name, request: name == "node-1" and isinstance(request, moment)
    assert_named_exactly(job.run().report, [nic(4, 0.5), node(1, 0)])


def test_the_all_reduce_is_repeated_without_a_node_that_freezes_in_it():
    job = job_of()
    job.freezes = lambda name, request: name == "node-3" and getattr(request, "group", False)
    verdict = job.run()
    assert_named_exactly(verdict.report, [node(3, 0)])
    assert [len(trial.nodes) for trial in verdict.results.all_reduce.trials] == [5]


def test_a_coordinator_that_loses_most_nodes_blames_none():
    job = job_of()
    job.freezes = lambda name, request: name != "node-0"
    report = job.run().report
    assert (len(report.named("unknown")), report.findings) == (6, [])


def fail_pair_sessions(machine):
    run = machine.run

    async def failing(plan, *meeting):
        outcome = await run(plan, *meeting)
        return Outcome("error", problem="memory_lock") if plan.scope == "pair" else outcome

    machine.run = failing


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda m: setattr(m, "problem", "the driver is not usable"), "The driver is not usable"),
        (fail_pair_sessions, "NCCL may not lock the memory"),
        (lambda m: m.versions.update(NCCL="2.18.1"), "version of NCCL or torch differs"),
        (
            lambda m: setattr(
                m, "inventory", replace(m.inventory, devices=m.inventory.devices[:1])
            ),
            "1 of the 2 devices",
        ),
    ],
)
def test_a_nodes_own_trouble_makes_it_unknown_and_spares_the_others(change, why):
    job = job_of()
    change(job.machines["node-2"])
    report = job.run().report
    assert (report.named("unknown"), report.findings, report.exit_status) == (["node-2"], [], 3)
    assert why in report.nodes["node-2"].why


@pytest.mark.parametrize(
    ("factor", "reason"), [(0.3, "slow"), (0, "unreachable"), (None, "corrupt")]
)
@pytest.mark.parametrize(("nodes", "zone_size"), [(6, 0), (20, 0), (12, 4)])
def test_a_node_that_spoils_only_larger_groups_is_found(nodes, zone_size, factor, reason):
    job = job_of(nodes, zone_size=zone_size)
    job.group_factor = lambda group: factor if "node-2" in group else 1.0
    verdict = job.run()
    assert named(verdict.report) == {("node-2", "node", reason, "")}
    assert verdict.report.named("unknown") == []
    assert [(len(t.nodes), t.reason) for t in verdict.results.all_reduce.trials] == [
        (nodes - 1, "")
    ]


@pytest.mark.parametrize("zones", [3, 4, 5])
def test_an_uplink_that_is_slow_only_under_load_is_found(zones):
    job = job_of(3 * zones, zone_size=3)

    def factor(group):
        crossed = {job.cluster.zones[name] for name in group}
        return 0.3 if "zone-1" in crossed and len(crossed) > 1 else 1.0

    job.group_factor = factor
    assert [(f.component, f.zone) for f in job.run().report.culprits()] == [("zone", "zone-1")]


@pytest.mark.parametrize(("factor", "smallest", "passed"), [(0.3, 7, 12), (0.3, 3, 0), (0, 7, 0)])
def test_a_bad_all_reduce_with_no_single_cause_blames_no_node(factor, smallest, passed):
    job = job_of(12)
    job.group_factor = lambda group: factor if len(group) >= smallest else 1.0
    report = job.run().report
    assert ([f.component for f in report.culprits()], report.exit_status) == (["fleet"], 1)
    assert len(report.named("healthy")) == passed


def test_nodes_on_one_machine_are_not_held_to_their_luckiest_pair():
    job = job_of(3)
    job.hosts = dict.fromkeys(job.hosts, "127.0.0.1")
    job.cluster.wiring = lambda src, dst: 3 if {src.node, dst.node} == {"node-1", "node-2"} else 1
    job.group_factor = lambda group: 0.3
    assert job.run().report.exit_status == 0


def test_one_dip_of_the_all_reduce_is_no_fault():
    job, factors = job_of(), iter([0.2])
    job.group_factor = lambda group: next(factors, 1.0)
    assert job.run().report.findings == []


def test_steps_and_messages_for_a_node_do_not_grow_with_the_set():
    costs = set()
    for nodes in (16, 300):
        job = job_of(nodes, [nic(5, 0.5)], noise=0.005, halved=0)
        verdict = job.run()
        assert_named_exactly(verdict.report, job.cluster.faults)
        costs.add((verdict.steps, max(job.messages.values())))
    assert len(costs) == 1
    assert sorted(len(trial.nodes) for trial in verdict.results.all_reduce.trials) == [149, 150]


@pytest.mark.parametrize("count", range(1, 12))
def test_the_first_steps_give_every_node_two_partners(count):
    zones = {f"node-{index}": f"zone-{index % 3}" for index in range(count)}
    partners = {name: set() for name in zones}
    for pairs in pairing.first_pairs(zones):
        assert len({name for pair in pairs for name in pair}) == 2 * len(pairs)
        for a, b in pairs:
            partners[a].add(b)
            partners[b].add(a)
    assert min(map(len, partners.values())) >= min(2, count - 1)
