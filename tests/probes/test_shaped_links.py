"""Pair sessions over links of a known rate.

A wait for a CPU adds some milliseconds to a message. Where a rate is asserted, the link is so slow
that a message takes hundreds.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest

from nccl_exporter.model.readings import Link, Path
from nccl_exporter.model.sessions import RETESTS, Probe
from tests.support.lab import Lab, true_rate
from tests.support.sessions import LabPair, readings
from tests.support.tools import need, wait_for

pytestmark = pytest.mark.system

MIB = 1 << 20
P2P = Probe("p2p", "p2p", (MIB,))


@pytest.fixture(scope="module")
def lab_pair(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab")
    with Lab(directory, nodes=2, rails=2, start=False) as lab, LabPair(lab) as pair:
        yield pair


@pytest.fixture
def pair(lab_pair):
    yield lab_pair
    lab_pair.lab.heal()


def by_source(outcome, pilot=False):
    found = readings(outcome, "bandwidth", pilot)
    return {(m.series.src_node, m.series.src_device): m for m in found}


def test_each_direction_of_each_rail_reads_its_own_rate(pair):
    pair.lab.shape(20)
    pair.lab.shape(10, src="node-2", rail=1)
    outcome, _ = pair.session([P2P], rails=(0, 1), timeout=60.0)
    assert len(by_source(outcome)) == 4
    for source, reading in by_source(outcome).items():
        truth = true_rate(10 if source == ("node-2", "cpu1") else 20)
        assert 0.9 < reading.value / truth < 1.02, source
    assert outcome.paths[Link("node-1", "cpu1", "node-2", "cpu1", "gloo")] == Path(
        "socket", "rail1"
    )


@pytest.mark.parametrize("kind", ["all_reduce", "broadcast", "all_gather", "all_to_all"])
def test_bus_bandwidth_between_two_ranks_is_bounded_by_the_links_rate(pair, kind):
    """gloo at times uses the two directions in turn, which halves a reading."""
    pair.lab.shape(8)
    outcome, _ = pair.session([Probe(kind, kind, (512 << 10,))])
    best = max(m.value for m in readings(outcome, "collective"))
    assert 0.45 < best / true_rate(8) < 1.05


def test_a_pilot_stands_in_on_a_link_too_slow_for_one_message(pair):
    pair.lab.shape(1, src="node-1")
    outcome, _ = pair.session([Probe("p2p", "p2p", (4 * MIB,))], timeout=30.0)
    assert outcome.result == "success"
    pilots = by_source(outcome, pilot=True)
    assert pilots["node-1", "cpu0"].stands_in
    assert 0.9 < pilots["node-1", "cpu0"].value / true_rate(1) < 1.05
    assert not pilots["node-2", "cpu0"].stands_in
    assert list(by_source(outcome)) == [("node-2", "cpu0")]


def test_without_interfaces_a_rank_uses_the_one_that_faces_its_partner(pair):
    _, outcome = pair.session([Probe("p2p", "p2p", (4096,))], rails=())
    assert outcome.paths[Link("node-1", "cpu0", "node-2", "cpu0", "gloo")].dst_nic == "mgmt"


def test_a_cut_rail_is_a_failure_that_points_at_the_links(pair):
    pair.lab.cut("node-2", rail=0)
    for outcome in pair.session([P2P], timeout=2.0):
        assert outcome.result in ("timeout", "error")
        assert outcome.suspect_links
        assert outcome.measurements == ()
        assert (outcome.stalled_devices, outcome.small_messages_passed) == ((), False)


def stalls(outcomes):
    assert all(outcome.suspect_links for outcome in outcomes), [o.error for o in outcomes]
    return {(outcome.stalled_devices, outcome.small_messages_passed) for outcome in outcomes}


@pytest.mark.parametrize("rail", [0, 1])
def test_both_nodes_name_the_rail_that_drops_large_frames(pair, rail):
    pair.lab.limit_mtu("node-2", rail=rail)
    probes = [Probe("tiny", "p2p", (64,), 0.001), Probe("p2p", "p2p", (1 << 16,), 0.001)]
    assert stalls(pair.session(probes, rails=(0, 1), timeout=4.0)) == {((f"cpu{rail}",), True)}


def test_a_collective_that_hangs_on_large_frames_names_no_rail(pair):
    pair.lab.limit_mtu("node-1")
    probes = [Probe("all_reduce", "all_reduce", (MIB,))]
    assert stalls(pair.session(probes, rails=(0, 1), timeout=3.0)) == {((), True)}


def test_a_rail_that_is_cut_during_a_session_is_named_and_is_no_mtu_fault(pair):
    before = pair.lab.rail_bytes("node-1", 0)
    probes = [Probe("p2p", "p2p", (1 << 16,), 1.0)]
    with ThreadPoolExecutor() as pool:
        outcomes = pool.submit(pair.session, probes, rails=(0, 1), timeout=6.0)
        wait_for(lambda: pair.lab.rail_bytes("node-1", 0) > before + (1 << 16), "traffic")
        pair.lab.cut("node-2", rail=1)
    assert stalls(outcomes.result()) == {(("cpu1",), False)}


def test_ranks_exchange_long_lists_through_a_port_that_drops_large_frames(pair):
    pair.lab.limit_mtu("node-2")
    sizes = tuple(range(8, 136, 8))
    thresholds = {f"bandwidth  {size} False": 1e12 for size in sizes}
    probes = [Probe("p2p", "p2p", sizes, 0.0001)]
    for outcome in pair.session(probes, thresholds=thresholds, timeout=30.0):
        assert outcome.result == "success", outcome.error
        assert len(readings(outcome, "bandwidth")) == 2 * len(sizes) * (1 + RETESTS)


def test_a_dns_server_that_never_answers_is_never_asked(pair):
    rules = "table ip dns { chain out { type filter hook output priority 0; "
    rules += "udp dport 53 counter drop; }; }"
    pair.lab.run("node-2", [need("nft"), rules], check=True)
    assert pair.session([Probe("p2p", "p2p", (4096,))])[1].result == "success"
    assert "packets 0 " in pair.lab.run("node-2", [need("nft"), "list table ip dns"]).stdout


def test_bytes_changed_on_the_wire_are_corrupt_in_that_direction_only(pair):
    # Two bytes in the middle of a one-packet message, well clear of the header that gloo adds.
    rules = "table ip damage { chain out { type filter hook output priority 0; "
    rules += 'oifname "rail0" meta l4proto tcp meta length > 1000 @th,7200,16 set 0xffff; }; }'
    pair.lab.run("node-1", [need("nft"), rules], check=True)
    try:
        outcome, _ = pair.session([Probe("p2p", "p2p", (1200,))])
    finally:
        pair.lab.run("node-1", [need("nft"), "delete table ip damage"], check=True)
    assert outcome.result == "corrupt", outcome.error
    assert by_source(outcome)["node-1", "cpu0"].value is None
    assert by_source(outcome)["node-2", "cpu0"].value > 0
