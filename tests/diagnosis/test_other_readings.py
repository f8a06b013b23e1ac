"""Collectives, host copies, latency and pilots, fed straight to a diagnosis."""

import pytest

from nccl_exporter.diagnosis import log
from nccl_exporter.diagnosis.baselines import Conditions
from nccl_exporter.diagnosis.diagnosis import Diagnosis
from nccl_exporter.diagnosis.retest import Purpose
from nccl_exporter.diagnosis.ways import Site, WayPart
from nccl_exporter.model.readings import Measurement, Path, Series

DEVICES = [f"gpu{i}" for i in range(4)]
REDUCE = Series("collective", "nccl", "n", "", "n", "", 64 << 20, "all_reduce", "", 4, "gpu0,gpu1")
LINK = Series("bandwidth", "nccl", "n", "gpu0", "n", "gpu1", 64 << 20)
LATENCY = LINK._replace(quantity="latency", size=0)
COPIES = [Series("host_copy", "nccl", "n", "", "n", d, 1 << 20, "host_to_device") for d in DEVICES]


class Session:
    def __init__(self):
        self.diagnosis, self.now = Diagnosis("n", 900), 0
        self.diagnosis.place(Site("n", rails=4), (), 0)
        self.diagnosis.evidence.nodes = 1

    def __call__(self, values, times=1, conditions=None, **flags):
        for _ in range(times):
            self.now += 900
            readings = [
                Measurement(series, value, "p", **flags) for series, value in values.items()
            ]
            diagnosis, now = self.diagnosis, self.now
            self.expected, ways = diagnosis.compare(readings, conditions or Conditions(), "n", now)
            diagnosis.record(str(now), diagnosis.site, ways, 0, now)
            diagnosis.update_findings((), (), now)
        return [(f.component, f.reason, f.device) for f in self.diagnosis.findings]


@pytest.fixture
def session():
    return Session()


def test_a_pcie_link_that_trained_low_is_found_by_comparison(session):
    values = dict(zip(COPIES, [55e9, 54e9, 27e9, 55e9], strict=True))
    assert session(values, times=3) == []
    (retest,) = session.diagnosis.retests(session.now)
    assert (retest.peers, retest.devices) == ((), {"gpu2"})
    assert session(values) == [("device", "slow", "gpu2")]
    assert session.expected[COPIES[2]] == pytest.approx(55e9, rel=0.02)


def test_a_slow_collective_names_the_node_unless_a_link_explains_it(session):
    session({REDUCE: 300e9, LINK: 300e9}, times=9)
    assert session({REDUCE: 200e9, LINK: 300e9}, times=4) == [("node", "slow", "")]
    assert session({REDUCE: 200e9, LINK: 200e9}, times=4) == [("link", "slow", "gpu1")]


def test_a_dip_too_mild_to_confirm_is_retested_as_soon_as_it_deepens(session):
    session({LINK: 100e9}, times=9)
    assert session({LINK: 89e9}, times=6) == []
    assert session.diagnosis.retests(session.now) == []
    assert session({LINK: 70e9}) == []
    assert [retest.purpose for retest in session.diagnosis.retests(session.now)] == [Purpose.SETTLE]
    assert session({LINK: 70e9}, times=3) == [("link", "slow", "gpu1")]


def test_high_latency_is_a_finding_in_seconds(session):
    session({LATENCY: 10e-6}, times=9)
    assert session({LATENCY: 15e-6}, times=9) == []
    assert session({LATENCY: 80e-6}, times=4) == [("link", "high_latency", "gpu1")]
    (finding,) = session.diagnosis.findings
    assert (finding.measured, finding.expected) == pytest.approx((80e-6, 10e-6))


def test_a_pilot_is_judged_by_earlier_pilots_only_when_it_stands_in(session):
    pilot = LINK._replace(size=256 << 10)
    session({pilot: 20e9}, times=9, pilot=True)
    assert session({pilot: 5e9}, times=5, pilot=True) == []
    assert session({pilot: 1e6}, times=4, pilot=True, stands_in=True) == [("link", "slow", "gpu1")]
    assert session.expected == {pilot: 20e9}
    assert session({LINK: 300e9}, times=3) == []


def test_other_sets_of_devices_have_their_own_baselines(session):
    session({REDUCE: 300e9, LINK: 300e9}, times=9)
    assert session({REDUCE._replace(devices="gpu2,gpu3"): 100e9}, times=9) == []
    assert session({LINK: 100e9}, times=9, conditions=Conditions(beside_tenant="gpu0,gpu1")) == []


def test_recovery_does_not_flap(session):
    session({LINK: 100e9}, times=9)
    session({LINK: 70e9}, times=4)
    for value in (100e9, 100e9, 70e9, 100e9, 100e9):
        assert session({LINK: value}) == [("link", "slow", "gpu1")]
    assert session({LINK: 100e9}) == []


def test_a_lasting_improvement_raises_the_baseline(session):
    session({LINK: 50e9}, times=9)
    session({LINK: 100e9}, times=7 * 96)
    assert session.expected == {LINK: 100e9}


def test_a_fast_day_or_a_fast_first_reading_does_not(session):
    session({LINK: 125e9})
    assert session({LINK: 100e9}, times=9) == []
    session({LINK: 130e9}, times=96)
    assert session({LINK: 100e9}, times=7 * 96) == []
    assert session.expected == {LINK: 100e9}


@pytest.mark.parametrize(
    ("series", "conditions"),
    [(REDUCE._replace(backend="gloo"), Conditions()), (LINK, Conditions(loopback=True))],
)
def test_where_the_cpu_sets_the_speed_only_a_large_drop_counts(session, series, conditions):
    session({series: 100e6}, times=9, conditions=conditions)
    assert session({series: 60e6}, times=9, conditions=conditions) == []
    assert session({series: 20e6}, times=4, conditions=conditions) != []


def test_a_finding_is_not_cleared_by_readings_that_have_no_reference(session):
    session({LINK: 100e9}, times=9)
    session({LINK: 50e9}, times=4)
    beside_tenant = Conditions(beside_tenant="gpu0,gpu1")
    assert session({LINK: 50e9}, times=9, conditions=beside_tenant) == [("link", "slow", "gpu1")]
    assert session({LINK: 100e9}, times=3, conditions=beside_tenant) == []


def test_a_stray_link_reading_leaves_a_collective_finding_standing(session):
    session({REDUCE: 300e9, LINK: 300e9}, times=9)
    session({REDUCE: 200e9, LINK: 300e9}, times=4)
    assert session({REDUCE: 200e9, LINK: 150e9}) == [("node", "slow", "")]


def test_a_slow_link_does_not_hide_wrong_data_in_a_collective(session):
    session({LINK: 300e9}, times=9)
    assert ("node", "corrupt", "") in session({REDUCE: None, LINK: 150e9}, times=4)


def test_rails_with_and_without_gpudirect_are_not_compared(session):
    rails = [Series("bandwidth", "nccl", "peer", d, "n", d, 64 << 20) for d in DEVICES]
    paths = {rail.link: Path("ib", gpudirect=index < 2) for index, rail in enumerate(rails)}
    values = dict(zip(rails, [46e9, 46e9, 20e9, 20e9], strict=True))
    assert session(values, times=9, conditions=Conditions(paths=paths)) == []
    assert session.diagnosis.suspects == []


@pytest.mark.parametrize(("reason", "masked"), [("slow", True), ("high_latency", False)])
def test_late_messages_on_the_other_rail_do_not_hide_a_slow_one(reason, masked):
    def reading(device, reason):
        return log.Reading("rails", device, device, 20.0, 0.9, 0.1, 1, log.Symptom(reason))

    sites = Site("a", rails=2), Site("b", rails=2)
    session = log.Session("s", sites, (reading("gpu0", reason), reading("gpu1", "slow")))
    assert session.view(WayPart("nic", "rails", "a", "gpu1")).masked == masked
