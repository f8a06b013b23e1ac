"""A new check, or a new reason, needs only its own code and a row."""

from nccl_exporter.checks.table import CHECKS, run_checks
from nccl_exporter.diagnosis.wiring import Wiring
from nccl_exporter.model.checks import CheckReport, CheckResult
from nccl_exporter.model.findings import REASONS, Reason
from nccl_exporter.model.readings import Link, Path
from nccl_exporter.model.status import DaemonStatus
from nccl_exporter.outputs.metrics import render
from nccl_exporter.rounds.status import node_status
from tests.simulation.cluster import Cluster


def test_a_toy_check_with_a_new_reason_reaches_the_metrics(monkeypatch, tmp_path):
    def check(sysfs):
        return [CheckResult("too_hot", "port", "mlx5_1:1", "bad", saw="is at 120 °C")]

    monkeypatch.setattr("nccl_exporter.checks.table.CHECKS", [*CHECKS, check])
    monkeypatch.setitem(REASONS, "too_hot", Reason(explains=("slow",), protocol=2))
    node = Cluster(2, devices=2).nodes["node-0"]
    node.checks = lambda: CheckReport(run_checks(str(tmp_path)))
    path = {Link("node-1", "gpu1", "node-0", "gpu1", "nccl"): Path("ib", "", "mlx5_1:1")}
    node.agent.diagnosis.paths.observe("node-0", "gpu0,gpu1", path, {}, Wiring())
    node.agent.update_findings()
    status = node_status(node.agent, DaemonStatus())
    assert status.findings[0].evidence == "node-0 port mlx5_1:1, which rail 1 needs, is at 120 °C"
    assert b'nic="mlx5_1:1",node="node-0",peer_device="",peer_node="",reason="too_hot"' in render(
        status
    )
