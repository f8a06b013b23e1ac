"""A new check, or a new reason, needs only its own code and a row."""

import asyncio

from nccl_exporter.checks.parts import Signal
from nccl_exporter.checks.runner import check_once
from nccl_exporter.checks.table import CHECKS, Check
from nccl_exporter.config.schema import Config
from nccl_exporter.diagnosis.wiring import Wiring
from nccl_exporter.model.findings import REASONS, Reason
from nccl_exporter.model.hardware import Inventory
from nccl_exporter.model.readings import Link, Path
from nccl_exporter.model.status import DaemonStatus
from nccl_exporter.outputs.metrics import render
from nccl_exporter.rounds.status import node_status
from tests.simulation.cluster import Cluster


def test_a_toy_check_with_a_new_reason_reaches_the_metrics(monkeypatch, tmp_path):
    def check(port, ports):
        return Signal("bad", saw="is at 120 °C")

    (tmp_path / "class/infiniband/mlx5_1/ports/1").mkdir(parents=True)
    config = Config(health={"sysfs": str(tmp_path)})
    monkeypatch.setitem(CHECKS, "heat", Check("too_hot", "port", "sysfs", check))
    monkeypatch.setitem(REASONS, "too_hot", Reason(explains=("slow",)))
    node = Cluster(2, devices=2).nodes["node-0"]
    node.checks = lambda: asyncio.run(check_once(config, Inventory("gloo")))
    path = {Link("node-1", "gpu1", "node-0", "gpu1", "nccl"): Path("ib", "", "mlx5_1:1")}
    node.agent.diagnosis.paths.observe("node-0", "gpu0,gpu1", path, {}, Wiring())
    node.agent.update_findings()
    status = node_status(node.agent, DaemonStatus())
    assert status.findings[0].evidence == "node-0 port mlx5_1:1, which rail 1 needs, is at 120 °C"
    assert b'nic="mlx5_1:1",node="node-0",peer_device="",peer_node="",reason="too_hot"' in render(
        status
    )
