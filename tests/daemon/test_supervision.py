"""A worker's fault costs one session, and no worker outlives the daemon."""

import os
import signal

import psutil
import pytest

from tests.support.daemon import Daemon
from tests.support.tenants import workers
from tests.support.tools import wait_for

BACKENDS = [
    pytest.param({"backend": "gloo", "cpu_ranks": 2}, id="gloo"),
    pytest.param({"backend": "nccl", "ranks_per_gpu": 2}, id="nccl", marks=pytest.mark.gpu),
]
CONFIG = {
    "schedule": {"interval": "1h", "init_timeout": "25s", "timeout": "15s", "budget": 1},
    "probes": {
        "p2p": {"kind": "p2p", "sizes": ["1MiB"], "duration": "10ms"},
        "slow": {"kind": "all_reduce", "sizes": ["1MiB", "2MiB", "4MiB"], "duration": "1s"},
    },
}
ONE_GPU = {"CUDA_VISIBLE_DEVICES": "0"}


def gone(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(alive, processes))


def both_workers(daemon):
    return wait_for(lambda: len(found := workers(daemon)) == 2 and found, "workers", every=0.02)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.long
def test_a_killed_or_stopped_worker_costs_one_session(tmp_path, backend):
    with Daemon(tmp_path, {**CONFIG, **backend}, env=ONE_GPU) as daemon:

        def count(result):
            return daemon.total("nccl_probe_runs_total", probe="slow", result=result)

        gauge = "nccl_collective_bus_bandwidth_bytes_per_second"
        wait_for(lambda: count("success") and not daemon.children(), "a first round")
        for fault, result in ((signal.SIGKILL, "error"), (signal.SIGSTOP, "timeout")):
            daemon.post("/api/v1/pause")
            daemon.post("/api/v1/resume")
            victims = both_workers(daemon)
            os.kill(victims[1].pid, fault)
            assert daemon.samples("nccl_node_info"), "scrapes go on"
            wait_for(lambda result=result: count(result) == 1, f"the result {result}")
            assert gone(victims)
            assert len(daemon.samples(gauge)) < 3
            assert "result=" + result in daemon.log()
            assert daemon.json("/logs")[0]["error"]
            assert not daemon.samples("nccl_finding")
            assert daemon.total("nccl_node_status", status="unknown") == 1

            assert daemon.post("/api/v1/probe")["measured"]
            assert len(daemon.samples(gauge)) == 3
            wait_for(lambda: not daemon.children(), "an idle daemon")


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("backend", BACKENDS)
def test_no_worker_outlives_the_daemon(tmp_path, backend, end):
    config = {**CONFIG, **backend, "schedule": {"timeout": "10m", "init_timeout": "10m"}}
    with Daemon(tmp_path, config, env=ONE_GPU) as daemon:
        both_workers(daemon)[0].suspend()
        family = daemon.children()
        assert daemon.stop(end) == (0 if end == signal.SIGTERM else -end)
        wait_for(lambda: gone(family), "the workers to go", timeout=20)
