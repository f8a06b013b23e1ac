"""The real judging code in a simulated cluster, with 3 % noise and 1 % of readings halved."""

import itertools

import pytest

from nccl_exporter.config.schema import Peers
from nccl_exporter.model.sessions import Software
from nccl_exporter.rounds.pruning import drop_unmeasurable
from tests.simulation.cluster import BETWEEN, INTERVAL, Cluster
from tests.simulation.faults import Fault
from tests.simulation.trials import Score, random_faults

NO_LIMIT = {"schedule": {"budget": 1}}
FAULTS = {
    "node": lambda: Fault("node", "node-1"),
    "rail": lambda: Fault("nic", "node-1", "gpu1"),
    "link": lambda: Fault("link", "node-1", "gpu0", "node-2"),
    "device": lambda: Fault("device", "node-1", "gpu2"),
    "inner link": lambda: Fault("link", "node-1", "gpu0", "node-1", "gpu3"),
    "dead rail": lambda: Fault("nic", "node-1", "gpu1", factor=0),
    "dead node": lambda: Fault("node", "node-1", factor=0),
    "dead device": lambda: Fault("device", "node-1", "gpu2", factor=0),
    "corrupt rail": lambda: Fault("nic", "node-1", "gpu3", factor=None),
    "corrupt device": lambda: Fault("device", "node-1", "gpu3", factor=None),
}


def statuses(cluster):
    return {name: node.agent.status() for name, node in cluster.nodes.items()}


@pytest.mark.parametrize("zone_size", [0, pytest.param(3, marks=pytest.mark.long)])
@pytest.mark.parametrize("healthy_rounds", [0, pytest.param(8, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_exactly_and_once_and_clears(name, healthy_rounds, zone_size):
    cluster, fault = Cluster(6, 4, zone_size, config=NO_LIMIT), FAULTS[name]()
    cluster.run(healthy_rounds)
    cluster.faults.append(fault)
    cluster.run(20)
    (finding,) = cluster.findings()
    assert fault.is_named_by(finding)
    assert finding.reason == {0: "unreachable", None: "corrupt"}.get(fault.factor, "slow")
    assert finding.evidence.startswith("node-1 ")
    culprit = {"node-1": "degraded"} if finding.names_node else {}
    assert statuses(cluster) == {**dict.fromkeys(cluster.nodes, "healthy"), **culprit}

    cluster.faults.clear()
    cluster.run(3)
    assert cluster.findings() == []
    assert [raised for _, raised in cluster.raised] == [finding]


@pytest.mark.long
def test_many_faults_at_once_are_named_within_three_rounds_and_uplinks_after_congestion():
    cluster = Cluster(128, devices=4, zone_size=8)
    score = Score(cluster)
    score.run(4)
    score.inject(random_faults(cluster, share=0.1))
    score.run(5)
    # A link may have had its first turn only just now.
    due = [f for f, time in score.first_slow.items() if time < cluster.loop.now - 3 * INTERVAL]
    rounds = dict(zip(score.first_slow, score.rounds_to_name(score.first_slow), strict=True))
    assert len(due) >= 10
    assert max(rounds[each] for each in due if each.component != "zone") <= 3
    # An uplink must stay slow for longer than another job's traffic would.
    assert max(rounds[each] for each in due if each.component == "zone") <= 5
    assert score.false == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("congestion_seen", "rounds"), [(False, (1, 4)), (True, (5, 16))])
@pytest.mark.long
def test_a_slow_uplink_is_named_later_where_congestion_was_seen(congestion_seen, rounds, seed):
    cluster = Cluster(4, devices=2, zone_size=2, seed=seed, halved=0, config=NO_LIMIT)
    cluster.run(8)
    uplink = Fault("zone", zone="zone-0", factor=0.5)
    for _ in range(2 * congestion_seen):
        cluster.faults = [uplink]
        cluster.run(1.3)
        cluster.faults = []
        cluster.run(3)
    cluster.faults = [uplink]
    cluster.run(rounds[0])
    assert cluster.raised == []
    cluster.run(rounds[1] - rounds[0])
    assert {(each.component, each.zone) for each in cluster.findings()} == {("zone", "zone-0")}


def test_wrong_data_now_and_then_shows_on_a_nic_that_is_already_named_as_slow():
    cluster = Cluster(5, devices=2, config=NO_LIMIT)
    cluster.run(4)
    cluster.faults.append(FAULTS["rail"]())
    cluster.run(4)
    turns = itertools.cycle([True, False, False])
    cluster.faults.append(
        Fault("nic", "node-1", "gpu1", factor=None, present=lambda _: next(turns))
    )
    cluster.run(8)
    assert [(f.node, f.component, f.reason) for f in cluster.findings()] == [
        ("node-1", "nic", "corrupt")
    ]


def test_a_finding_on_new_software_stays_when_the_change_is_no_longer_recent():
    cluster = Cluster(4, devices=2)
    cluster.run(12)
    for node in cluster.nodes.values():
        node.install("580")
        node.speed = 0.7
    cluster.run(6)
    raised = len(cluster.raised)
    for node in cluster.nodes.values():
        node.software = Software("580")
    cluster.run(6)
    assert {(f.component, f.cause) for f in cluster.findings()} == {("fleet", "software_change")}
    assert len(cluster.raised) == raised == 4


def test_with_two_nodes_the_finding_is_the_link_and_comes_from_its_destination():
    cluster = Cluster(2, devices=1)
    cluster.run(5)
    cluster.faults.append(Fault("link", "node-0", "gpu0", "node-1"))
    cluster.run()
    (finding,) = cluster.nodes["node-0"].findings
    assert (finding.component, finding.peer_node) == ("link", "node-1")
    assert cluster.nodes["node-1"].findings == ()
    assert statuses(cluster)["node-0"] == "unknown"


def test_a_slow_reading_needs_three_more():
    cluster = Cluster(2, devices=1, noise=0, halved=0)
    cluster.run(5)
    fault, slow = Fault("link", "node-0", "gpu0", "node-1"), []
    cluster.faults.append(fault)
    cluster.on_reading = lambda series, value, faults: slow.extend(faults)
    while not cluster.raised:
        cluster.run(0.001)
    assert len(slow) >= 4


@pytest.mark.parametrize("name", ["node", "rail", "device"])
@pytest.mark.long
def test_a_decay_does_not_become_the_new_normal(name):
    cluster, fault = Cluster(6, devices=4), FAULTS[name]()
    score = Score(cluster)
    score.inject([fault])
    fault.factor = 1
    while fault not in score.named:
        fault.factor -= 0.005
        assert fault.factor > 0.75
        score.run()
    assert score.false == []


@pytest.mark.long
def test_a_lasting_fault_stays_out_of_the_baseline():
    cluster = Cluster(4, devices=2)
    cluster.run(6)
    cluster.faults.append(FAULTS["node"]())
    cluster.run(100)
    (finding,) = cluster.findings()
    assert finding.expected == pytest.approx(BETWEEN, rel=0.05)
    assert len(cluster.raised) == 1


def test_the_tolerance_follows_the_noise():
    cluster = Cluster(6, devices=4, noise=0.12, config=NO_LIMIT)
    cluster.run(60)
    assert cluster.raised == []


def test_a_mixed_fleet_and_uneven_wiring_raise_nothing():
    def wiring(src, dst):
        return 0.4 if src.node == dst.node and (src.device < "gpu2") != (dst.device < "gpu2") else 1

    def build(told):
        cluster = Cluster(8, devices=4, model=lambda i: "A100" if told and i < 2 else "H100")
        cluster.wiring = wiring
        for name, node in cluster.nodes.items():
            node.speed = 0.5 if name < "node-2" else 1
            for a in node.agent.devices if told else ():
                for b in node.agent.devices:
                    node.agent.inventory.distances[a, b] = str((a < "gpu2") == (b < "gpu2"))
        cluster.run(12)
        return cluster

    assert build(told=True).raised == []
    assert build(told=False).raised, "the same speeds on equal hardware are a fault"


def test_a_floor_catches_what_is_slow_everywhere():
    config = {"probes": {"p2p": {"kind": "p2p", "floor": {"pair": "60GB/s"}}}}
    cluster = Cluster(2, devices=1, config=config)
    cluster.run(2)
    assert [(f.component, f.expected) for f in cluster.findings()] == [("link", 60e9)]


@pytest.mark.parametrize("devices", [2, 4])
def test_a_floor_within_nodes_degrades_each_though_all_miss_it(devices):
    config = {"probes": {"p2p": {"kind": "p2p", "floor": {"node": "1000GB/s"}}}}
    cluster = Cluster(3, devices=devices, config=config)
    cluster.run(1)
    assert set(statuses(cluster).values()) == {"degraded"}
    assert len(cluster.raised) == 3


@pytest.mark.parametrize("state", ["up", "free"])
def test_a_peer_that_is_down_or_busy_is_no_evidence_and_clears_nothing(state):
    cluster = Cluster(5, devices=2)
    cluster.run(6)
    cluster.faults.append(FAULTS["rail"]())
    cluster.run(3)
    for name in ("node-1", "node-2"):
        setattr(cluster.nodes[name], state, False)
    cluster.faults.clear()
    cluster.run(20)
    assert [(f.node, f.component) for f in cluster.findings()] == [("node-1", "nic")]
    assert len(cluster.raised) == 1


def busy_cluster_with_a_slow_node(mates):
    """Beside node-0, a few outsiders are free, and `mates` of its zone that it has never met."""
    cluster = Cluster(128, devices=1, zone_size=32, halved=0, config=NO_LIMIT)
    cluster.run(4)
    met = {name for name, _ in cluster.nodes["node-0"].agent.roster._seen.values()}
    strangers = [f"node-{index}" for index in range(1, 32) if f"node-{index}" not in met]
    free = {"node-0", *strangers[:mates], *(f"node-{index}" for index in range(32, 128, 6))}
    for name, node in cluster.nodes.items():
        node.free = name in free
    cluster.faults.append(Fault("node", "node-0", factor=0.6))
    return cluster


def test_the_only_free_neighbour_is_found_as_a_witness():
    cluster = busy_cluster_with_a_slow_node(mates=1)
    cluster.run(1)
    log = cluster.nodes["node-0"].agent.diagnosis.evidence.log
    assert any(session.slow and session.tiers == 0 for _, session in log.of("node-0", False))
    # The witness's own next session, which may lie in the next round, clears their switch.
    cluster.run(1)
    assert [(f.node, f.component) for f in cluster.findings()] == [("node-0", "node")]


@pytest.mark.long
def test_without_a_free_neighbour_one_finding_says_that_it_cannot_tell():
    cluster = busy_cluster_with_a_slow_node(mates=0)
    cluster.run(8)
    ((_, finding),) = cluster.raised
    assert finding.evidence.count("cannot tell whether node-0") == 1
    assert "the uplink of zone-0" in finding.evidence
    assert statuses(cluster)["node-0"] == "unknown"


def test_a_collective_is_retested_with_the_p2p_probe_that_shows_its_paths():
    probes = {"links": {"kind": "p2p"}, "sum": {"kind": "all_reduce", "floor": {"node": "1TB/s"}}}
    cluster, plans = Cluster(1, devices=2, halved=0, config={"probes": probes}), []
    cluster.nodes["node-0"].session_ended = lambda plan, outcome: plans.append(plan)
    cluster.run()
    retests = [plan for plan in plans if plan.repeats > 1]
    assert {probe.name for probe in retests[0].probes} == {"links", "sum"}


def test_turning_peers_off_drops_the_findings_that_only_peers_could_clear():
    cluster = Cluster(4, devices=2)
    cluster.faults.append(FAULTS["rail"]())
    cluster.run(8)
    agent = cluster.nodes["node-1"].agent
    assert agent.status() == "degraded"
    agent.configure(
        agent.config.model_copy(update={"peers": Peers()}), agent.inventory, agent.digests
    )
    drop_unmeasurable(agent)
    agent.update_findings()
    assert agent.status() == "healthy"


@pytest.mark.parametrize("name", ["node", "rail", "device"])
@pytest.mark.long
def test_with_a_15_s_start_a_fault_is_still_named_within_three_rounds(name):
    cluster = Cluster(12, devices=4, zone_size=4, start_up=15)
    score = Score(cluster)
    score.run(12)
    score.inject([FAULTS[name]()])
    score.run(8)
    assert max(score.rounds_to_name(score.first_slow)) <= 3
    assert score.false == []


def test_a_slow_link_is_retested_in_the_group_that_found_it():
    cluster, plans = Cluster(4, devices=4, config=NO_LIMIT), []
    cluster.nodes["node-1"].session_ended = lambda plan, outcome: plans.append(plan)
    cluster.faults += [FAULTS["rail"](), FAULTS["inner link"]()]
    cluster.run(4)
    assert {plan.scope for plan in plans if plan.repeats > 1} == {"node", "pair"}
    assert {len(plan.devices_of("node-1")) for plan in plans} == {4}
