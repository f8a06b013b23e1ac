"""Real NCCL and the checks together: one finding with its cause, and one page."""

import contextlib

from tests.grafana.test_in_the_lab import hurried_rules, run_rounds
from tests.standin.lab import RATES, StandinLab
from tests.standin.shapes import Shape
from tests.standin.sysfs import write
from tests.support.prometheus import Alertmanager, Prometheus
from tests.support.tools import wait_for

CONFIG = {
    "schedule": {"interval": "1h", "keep_warm": "1h"},
    "watch": {"interval": "1s"},
    "probes": {"p2p": {"kind": "p2p", "sizes": ["256KiB"], "scopes": ["pair"]}},
    # Links that are this slow read steadily, but not on a loaded machine.
    "health": {"min_tolerance": 0.5},
}


def findings(lab):
    return [f for node in lab.names for f in lab[node].json("/api/v1/status")["findings"]]


def test_a_nic_that_is_slow_and_at_x8_is_one_finding_and_one_page(tmp_path):
    with contextlib.ExitStack() as stack:
        # Without a latency of its own, the stand-in has that of the machine's load.
        rates = RATES | {"latency": 0.005}
        lab = stack.enter_context(StandinLab(tmp_path, nodes=2, rates=rates, config=CONFIG))
        alertmanager = stack.enter_context(Alertmanager(tmp_path))
        rules = hurried_rules(tmp_path)
        prometheus = stack.enter_context(Prometheus(tmp_path, lab.targets, rules, alertmanager))

        def expected():
            return lab.samples("nccl_link_expected_bandwidth_bytes_per_second")

        run_rounds(lab, lab.names, lambda: len(expected()) == 4, "every rail's baseline")
        assert findings(lab) == []
        assert {s.value for s in lab.samples("nccl_link_nameplate_bytes_per_second")} == {25e9}

        hardware = lab.hardware["node-2"]
        hardware.set("nic_rate", lab.rates["nic_rate"] / 4, index=1)
        write(hardware.sysfs / "class/infiniband/mlx5_1/device", {"current_link_width": 8})
        (first,) = wait_for(lambda: findings(lab), "the check's finding")
        # No round is asked for: the check does that.
        wait_for(lambda: findings(lab)[-1]["measured"], "the probe's figures", timeout=300)

        (finding,) = findings(lab)
        labels = {"node": "node-2", "component": "nic", "device": "gpu1", "nic": "mlx5_1:1"}
        assert finding.items() >= {**labels, "cause": "pcie_width", "action": "reseat_card"}.items()
        assert (finding["reason"], finding["since"]) == (first["reason"], first["since"])
        assert finding["measured"] < finding["expected"] / 2
        for words in ("node-2 rail 1", "sends", "node-1", "0000:21:00.0", "x8 of x16", "reseat"):
            assert words in finding["evidence"]
        assert [lab[node].json("/api/v1/status")["status"] for node in lab.names] == [
            "healthy",
            "degraded",
        ]

        wait_for(lambda: prometheus.query("count_over_time(nccl_finding_measured[1m]) > 8"), "8 s")
        (sent,) = alertmanager.notifications
        (alert,) = sent["alerts"]
        assert alert["labels"].items() >= labels.items()
        assert "pcie_width" in alert["annotations"]["description"]


def test_a_node_that_is_wrong_from_its_first_day_is_named_in_its_first_round(tmp_path):
    """Its GPUs have NVLink but cannot map each other's memory, and no GPUDirect."""
    config = {**CONFIG, "probes": {"p2p": {"kind": "p2p", "sizes": ["256KiB"]}}}
    # Without this, NCCL refuses to start on such GPUs.
    config["env"] = {"NCCL_IGNORE_DISABLED_P2P": "1"}
    shape = Shape(nvlink=True, peer_access=False)
    with StandinLab(tmp_path, nodes=2, shape=shape, config=config, start=False) as lab:
        lab.hardware["node-1"].set_gpudirect(False)
        lab.start_all()
        run_rounds(lab, lab.names, lambda: len(lab.samples("nccl_link_info")) == 8, "every path")
        assert {(f["node"], f["component"], f["cause"]) for f in findings(lab)} == {
            ("node-1", "node", "no_p2p"),
            ("node-2", "node", "no_p2p"),
        }
        assert ["with GPUDirect" in f["evidence"] for f in findings(lab)] == [True, False]
