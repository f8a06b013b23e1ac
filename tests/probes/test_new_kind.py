"""A new probe kind needs one file and one row, shown on a copy of the package that has both."""

import shutil
from pathlib import Path

import pytest

import nccl_exporter
from tests.support.bench import bench, report_of
from tests.support.daemon import Daemon
from tests.support.tools import wait_for

ROW = 'Kind("reduce", "reduce:Reduce", bus_factor=lambda n: 0.25),'


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    root = tmp_path_factory.mktemp("source")
    package = shutil.copytree(Path(nccl_exporter.__file__).parent, root / "nccl_exporter")
    shutil.copy(Path(__file__).with_name("toy_kind.py"), package / "probes/reduce.py")
    table = package / "model/kinds.py"
    table.write_text(table.read_text().replace("_ROWS = (", f"_ROWS = ({ROW}"))
    return {"PYTHONPATH": str(root)}


def test_the_daemon_measures_publishes_and_judges_it(env, tmp_path):
    probe = {"kind": "reduce", "sizes": ["64KiB"], "duration": "5ms", "floor": {"node": "9TB/s"}}
    config = {
        "backend": "gloo",
        "cpu_ranks": 2,
        "schedule": {"interval": "1s", "budget": 1, "keep_warm": "1m"},
        "probes": {"toy": probe},
    }
    with Daemon(tmp_path, config, env=env) as daemon:
        findings = wait_for(lambda: daemon.json("/api/v1/status")["findings"], "a finding", 240)
        daemon.post("/api/v1/pause")
        assert [finding["reason"] for finding in findings] == ["slow"]
        assert "reduce" in findings[0]["evidence"]
        bus, algorithm = (
            daemon.total(f"nccl_collective_{name}_bandwidth_bytes_per_second", op="reduce")
            for name in ("bus", "algorithm")
        )
        assert 0 < bus == pytest.approx(algorithm / 4)


def test_bench_has_a_command_for_it(env):
    report = report_of(bench("reduce", "--size", "4K,8K", "--dtype", "int32", env=env))
    assert (report["command"], report["dtype"]) == ("reduce", "int32")
    assert [row["size_bytes"] for row in report["results"]] == [4096, 8192]
    for row in report["results"]:
        rate = row["size_bytes"] / row["seconds"]
        assert 0 < row["bus_bandwidth_bytes_per_second"] == pytest.approx(rate / 4)
