"""Every probe kind on real process groups: gloo, and NCCL where there is a GPU."""

import dataclasses
from collections import Counter
from itertools import permutations

import pytest

from nccl_exporter.model.hardware import Inventory
from nccl_exporter.model.kinds import KINDS
from nccl_exporter.model.readings import Link, Path, Series
from nccl_exporter.model.sessions import Probe, threshold_key
from tests.support.sessions import BACKENDS, Rig, cpus, inventory_of, plan_of, readings
from tests.support.tools import ROOT

COLLECTIVES = [name for name, kind in KINDS.items() if kind.quantity == "collective"]
MIB = 1 << 20
PILOT = 256 << 10
TRACE = str(ROOT / "examples/embedding-trace.csv")


def probe(kind, *sizes, name=None, **settings):
    return Probe(name or kind, kind, sizes, duration=0.005, **settings)


@pytest.fixture(scope="module")
def rig():
    with Rig() as rig:
        yield rig


@pytest.fixture(scope="module", params=BACKENDS)
def inventory(request):
    return inventory_of(request.param, 3 if request.param == "gloo" else 2)


def names(inventory):
    return [device.name for device in inventory.devices]


def succeeded(outcome):
    assert outcome.result == "success", f"{outcome.error}\n{outcome.log}"
    assert all(m.value > 0 and not m.stands_in for m in outcome.measurements)
    return outcome


def test_p2p_measures_every_ordered_pair_and_records_its_path(rig, inventory):
    outcome = succeeded(rig.session(inventory, [probe("p2p", 1001, MIB)]))
    links = [Link("a", a, "a", b, inventory.backend) for a, b in permutations(names(inventory), 2)]
    assert sorted((m.series.link, m.series.size) for m in readings(outcome, "bandwidth")) == [
        (link, size) for link in links for size in (1001, MIB)
    ]
    pilots = readings(outcome, "bandwidth", pilot=True)
    assert sorted((m.series.link, m.series.size) for m in pilots) == [(k, PILOT) for k in links]
    assert sorted(m.series.link for m in readings(outcome, "latency")) == links
    assert outcome.paths == dict.fromkeys(links, Path("socket", "lo", "lo"))
    assert outcome.completed == ("p2p",)
    assert 0 < outcome.init_seconds < outcome.seconds


@pytest.mark.parametrize("kind", COLLECTIVES)
def test_collectives_take_any_size(rig, inventory, kind):
    sizes = (1, 100_003, MIB)
    outcome = succeeded(rig.session(inventory, [probe(kind, *sizes)]))
    series = [m.series for m in readings(outcome, "collective")]
    roots = names(inventory) if kind == "broadcast" else [""]
    assert sorted((s.root, s.size) for s in series) == [(r, size) for r in roots for size in sizes]
    assert {(s.op, s.ranks, s.devices, s.src_node, s.dst_node) for s in series} == {
        (kind, len(inventory.devices), ",".join(names(inventory)), "a", "a")
    }


def test_host_copy_needs_only_one_rank(rig, inventory):
    alone = Inventory(inventory.backend, inventory.devices[1:2])
    outcome = succeeded(rig.session(alone, [probe("host_copy", MIB + 1)]))
    assert [(m.series.dst_device, m.series.op, m.series.size) for m in outcome.measurements] == [
        (names(alone)[0], direction, MIB + 1) for direction in ("host_to_device", "device_to_host")
    ]


def test_replay_gives_a_total_for_each_phase(rig, inventory):
    outcome = succeeded(rig.session(inventory, [probe("replay", name="ours", trace=TRACE)]))
    assert [(m.series.quantity, m.series.root, m.series.op) for m in outcome.measurements] == [
        ("replay", "ours", "all_reduce"),
        ("replay", "ours", "exchange"),
    ]


def test_a_trace_that_went_missing_is_no_fault_of_the_links(rig, tmp_path):
    outcome = rig.session(cpus(2), [probe("replay", trace=str(tmp_path / "gone.csv"))])
    assert (outcome.result, outcome.suspect_links) == ("error", False)
    assert "gone.csv: cannot read the trace" in outcome.error


def test_no_series_is_measured_twice_in_a_repeat(rig):
    probes = [probe("p2p", PILOT, name="small"), probe("p2p", MIB, name="large")]
    outcome = succeeded(rig.session(cpus(2), probes, settings={"repeats": 2}))
    series = [m.series for m in outcome.measurements]
    assert len(set(series)) == 8
    assert all(series.count(one) == 2 for one in series)
    assert outcome.completed == ("small", "large")


@pytest.mark.parametrize(("all_pairs", "links"), [(False, 4), (True, 8)])
def test_both_nodes_of_a_pair_get_every_reading(rig, all_pairs, links):
    probes = [probe("p2p", 4096, all_pairs=all_pairs), probe("broadcast", 4096)]
    a, b = map(succeeded, rig.pair(cpus(2), plan_of(cpus(2), probes, nodes="ab")))
    assert sorted(readings(a, "bandwidth")) == sorted(readings(b, "bandwidth"))
    assert len({m.series.link for m in readings(a, "bandwidth")}) == links
    assert [m.series.root for m in readings(b, "collective")] == [
        f"{node}/cpu{rank}" for node in "ab" for rank in range(2)
    ]
    assert {(m.series.src_node, m.series.dst_node) for m in readings(b, "collective")} == {
        ("a", "b")
    }
    link = Link("a", "cpu1", "b", "cpu1", "gloo")
    assert (a.paths[link], b.paths[link]) == (Path("socket", "lo", ""), Path("socket", "", "lo"))


@pytest.mark.parametrize("size", [4096, MIB])
def test_another_sessions_data_is_corrupt_and_yields_no_number(rig, size):
    probes = [probe(kind, size) for kind in ("p2p", *COLLECTIVES)]
    plan = plan_of(cpus(1), [*probes, probe("replay", trace=TRACE)], nodes="ab")
    for outcome in rig.pair(cpus(1), plan, dataclasses.replace(plan, session="another")):
        assert outcome.result == "corrupt"
        assert {m.probe for m in outcome.measurements} == {p.name for p in plan.probes}
        assert {m.value for m in outcome.measurements} == {None}


@pytest.mark.parametrize("nodes", ["a", "ab"])
@pytest.mark.parametrize(("threshold", "times"), [(1e15, 4), (1.0, 1)])
def test_only_a_link_under_its_threshold_is_retested(rig, nodes, threshold, times):
    dst = ("a", "cpu1") if nodes == "a" else ("b", "cpu0")
    key = threshold_key(Series("bandwidth", "gloo", "a", "cpu0", *dst, MIB))
    probes = [probe("p2p", PILOT, name="small"), probe("p2p", MIB), probe("all_reduce", 4096)]
    plan = plan_of(cpus(2), probes, nodes, thresholds={key: threshold})
    if nodes == "a":
        outcomes = [rig.run(rig.start_session(plan, cpus(2)))]
    else:
        # Only one node knows a threshold, and both must take part in the retest.
        outcomes = rig.pair(cpus(2), plan, dataclasses.replace(plan, thresholds={}))
    for outcome in map(succeeded, outcomes):
        assert outcome.completed == ("small", "p2p", "all_reduce")
        taken = Counter(m.series for m in outcome.measurements if m.series.size in (PILOT, MIB))
        assert taken == {each: times if threshold_key(each) == key else 1 for each in taken}
        assert len(taken) == 4 * len(nodes)
        assert len(readings(outcome, "collective")) == 1
