"""A fault that begins under cover of congestion or of a slower driver is still named exactly."""

import pytest

from tests.simulation.cluster import INTERVAL
from tests.simulation.faults import Fault
from tests.simulation.worlds import HOUR, Fleet

pytestmark = [pytest.mark.long, pytest.mark.parametrize("seed", range(2))]
UPLINK = Fault("zone", zone="zone-0", factor=0.55)


def congest(fleet, zones, rounds):
    until = fleet.loop.now + rounds * INTERVAL
    for zone in zones:
        fleet.inject(Fault("zone", zone=zone, factor=0.6, present=lambda now: now < until))


def fleet_that_has_seen_congestion(seed):
    fleet = Fleet(12, seed, zone_size=4)
    fleet.run(3 * HOUR)
    for zone in ("zone-1", "zone-2", "zone-0", "zone-1"):
        congest(fleet, [zone], 1.3)
        fleet.run(3)
    return fleet


def test_a_node_that_slows_down_behind_a_congested_uplink_is_not_taken_for_it(seed):
    fleet = fleet_that_has_seen_congestion(seed)
    congest(fleet, ["zone-2"], 4)
    fleet.run(3)
    faults = fleet.inject(Fault("node", "node-9", factor=0.55), UPLINK)
    fleet.run(9 * HOUR)
    assert fleet.verdict(*faults)[0], fleet.raises()


def test_zones_that_were_congested_do_not_take_the_blame_for_another_zones_uplink(seed):
    fleet = fleet_that_has_seen_congestion(seed)
    for zone in ("zone-1", "zone-2"):
        congest(fleet, [zone], 3)
        fleet.run(3)
    faults = fleet.inject(UPLINK)
    fleet.run(9 * HOUR)
    assert fleet.verdict(*faults)[0], fleet.raises()


@pytest.mark.parametrize(
    "fault",
    [Fault("node", "node-9", factor=0.6), Fault("device", "node-9", "gpu1", factor=0.45)],
    ids=["node", "device"],
)
def test_a_fault_that_begins_with_a_slower_driver_is_not_put_down_to_it(seed, fault):
    fleet = Fleet(12, seed, zone_size=4)
    fleet.run(4 * HOUR)
    fleet.install(fleet.nodes, "580", 0.8)
    faults = fleet.inject(Fault("fleet", factor=1), fault)
    fleet.run(7 * HOUR)
    assert fleet.verdict(*faults)[0], fleet.raises()


def test_the_second_nic_of_two_is_named_though_the_first_is_as_slow(seed):
    fleet = Fleet(5, seed, devices=2, start_up=2)
    for device in ("gpu0", "gpu1"):
        fleet.run(6)
        fleet.inject(Fault("nic", "node-1", device, factor=0.5))
    fleet.run(8)
    assert fleet.verdict(*fleet.faults)[0], fleet.raises()


def test_a_gpu_that_is_dead_from_the_first_session_is_not_taken_for_one_of_its_links(seed):
    fleet = Fleet(3, seed, start_up=2)
    faults = fleet.inject(Fault("device", "node-2", "gpu1", factor=0))
    fleet.run(8)
    assert fleet.verdict(*faults)[0], fleet.raises()
