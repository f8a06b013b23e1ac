"""On each shape of node, sound daemons measure every link, label its path and find nothing."""

import pytest

from tests.standin.fleet import BANDWIDTH, P2P, RATES, Fleet

PROBES = {
    "p2p": P2P,
    "all_reduce": {"kind": "all_reduce", "sizes": ["256KiB"], "duration": "100ms"},
    "host_copy": {"kind": "host_copy", "sizes": ["256KiB"]},
}
LABELS = ("src_device", "dst_device", "transport", "src_nic", "dst_nic", "gpudirect")


def paths(fleet, src, dst):
    samples = fleet[dst].samples("nccl_link_info", src_node=src, dst_node=dst)
    return {tuple(sample.labels[name] for name in LABELS) for sample in samples}


@pytest.mark.parametrize(
    ("shape", "within", "between", "nic", "gpudirect"),
    [
        ("shared_switch", "p2p", "ib", "mlx5_{}:1", "true"),
        ("pcie", "shm", "ib", "mlx5_{}:1", "true"),
        ("no_rdma", "p2p", "socket", "mgmt", "false"),
    ],
)
def test_a_sound_fleet(tmp_path, shape, within, between, nic, gpudirect):
    config = {"probes": PROBES}
    with Fleet(tmp_path, config, env={}, nodes=2, shape=shape) as fleet, fleet.blaming_only():
        fleet.run_until(fleet.is_sound)
        rails = {(f"gpu{i}", f"gpu{i}", between, *[nic.format(i)] * 2, gpudirect) for i in (0, 1)}
        neighbours = {(f"gpu{i}", f"gpu{1 - i}", within, "", "", "false") for i in (0, 1)}
        for node, peer in (fleet.names, fleet.names[::-1]):
            assert paths(fleet, peer, node) == rails
            assert paths(fleet, node, node) == neighbours
        assert all(sample.value for sample in fleet.samples("nccl_link_up"))
        collectives = fleet.samples("nccl_collective_bus_bandwidth_bytes_per_second")
        assert {sample.labels["scope"] for sample in collectives} == {"node", "pair"}
        # A busy CPU can only lower a reading. A higher one would have used a second NIC.
        limit = RATES["nic_rate" if between == "ib" else "rate"]
        assert all(0 < sample.value < 1.15 * limit for sample in fleet.rail_samples(BANDWIDTH))
