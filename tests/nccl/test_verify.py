"""`verify` through real NCCL."""

import json

import pytest

from tests.standin import sysfs
from tests.standin.lab import StandinLab
from tests.standin.node import Node
from tests.support import verify
from tests.support.tools import EXPORTER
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


def test_a_gpu_that_the_driver_never_started_fails_its_node(tmp_path):
    node = Node(tmp_path, gpus=1)
    sysfs.write_tree(node.sysfs, node.shape, gpus=2)
    # The daemons of other tests would yield to a run in their network namespace.
    apart = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    done = node.run([*apart, EXPORTER, "verify", "--size=128KiB", "--format=json"])
    assert done.returncode == 1, done.stdout + done.stderr
    verdict = json.loads(done.stdout)
    assert named(verdict) == {("node-1", "device", "gpu_missing", "gpu1")}
    assert verdict["findings"][0]["cause"] == "gpu_not_in_driver"
