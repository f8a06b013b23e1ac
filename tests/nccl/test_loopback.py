"""One node with four rails and no peer sends from rail to rail."""

from tests.standin.fleet import BANDWIDTH, P2P, RATES, Fleet, Named
from tests.support.tools import EXPORTER, wait_for

CONFIG = {"probes": {"p2p": {**P2P, "scopes": ["pair"]}}, "schedule": {"interval": "4m"}}


def test_a_slow_nic_is_named_within_two_rounds_and_check_confirms_its_repair(tmp_path):
    nic = Named("node-1", "nic", "slow", "gpu2")
    fleet = Fleet(tmp_path, CONFIG, nodes=1, gpus=4, start=False)
    with fleet, fleet.blaming_only(nic):
        fleet.hardware["node-1"].set("nic_rate", RATES["nic_rate"] / 4, index=2)
        fleet.start_all()
        daemon = fleet["node-1"]
        wait_for(lambda: fleet.findings() == {nic}, fleet.story, timeout=300)
        assert daemon.total("nccl_probe_rounds_total") <= 2
        assert daemon.samples("nccl_finding", nic="mlx5_2:1")
        paths = [s.labels for s in daemon.samples("nccl_link_info", via="nic")]
        assert len(paths) == 8
        for each in paths:
            rails = [f"mlx5_{each[end][3]}:1" for end in ("src_device", "dst_device")]
            assert [each["transport"], each["src_nic"], each["dst_nic"]] == ["ib", *rails]
        slow = daemon.samples(BANDWIDTH, via="nic", src_device="gpu2")
        assert [sample.value < 0.3 * RATES["nic_rate"] for sample in slow] == [True, True]

        fleet.heal()
        check = fleet.run("node-1", [EXPORTER, "check", "--repaired"])
        assert check.returncode == 0, check.stdout + check.stderr
        assert fleet.findings() == set()
        assert "from rail to rail  gpu2 to gpu3" in check.stdout
