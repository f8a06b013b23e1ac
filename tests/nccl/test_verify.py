"""`verify` on three nodes, through real NCCL."""

import pytest

from tests.standin.lab import StandinLab
from tests.support import verify
from tests.support.verify import RATES, named, statuses


@pytest.fixture
def lab(tmp_path):
    with StandinLab(tmp_path, nodes=3, rates=RATES, start=False) as lab:
        yield lab
        verify.assert_nothing_left(lab)


def test_a_slow_nic_is_named_with_its_address_and_the_other_nodes_pass(lab):
    lab.hardware["node-1"].set("nic_rate", RATES["nic_rate"] / 2, index=1)
    verdict = verify.verdict_of(verify.on_every_node(lab, verify.ON_STANDIN)[0], 1)
    assert named(verdict) == {("node-1", "nic", "slow", "gpu1")}
    assert statuses(verdict) == {"node-1": "degraded", "node-2": "healthy", "node-3": "healthy"}
    assert "mlx5_1:1, 0000:" in verdict["findings"][0]["evidence"]
    assert verdict["nodes"]["node-2"]["versions"]["NCCL"].startswith("2.")
    assert verdict["all_reduce"][0]["bus_bandwidth_bytes_per_second"] > 0
