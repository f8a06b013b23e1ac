"""The daemon beside a real tenant, with the real NVML as its only source."""

from contextlib import suppress

import psutil
import pytest

from tests.support.daemon import Daemon
from tests.support.tenants import ENDLESS_ON_GPUS, gone, matmul, real_gpus, workers
from tests.support.tools import wait_for

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def config():
    if not (gpus := real_gpus()):
        pytest.skip("needs an NVIDIA GPU and a CUDA build of torch")
    ranks = 2 if len(gpus) == 1 else 1
    return {"backend": "nccl", "ranks_per_gpu": ranks, "busy": {"settle": "0s"}}


def runs(daemon, result):
    return daemon.total("nccl_probe_runs_total", result=result)


def under_way(daemon):
    # A program that torch starts while it loads is a grandchild too, for a moment.
    with suppress(psutil.NoSuchProcess):
        return any(sum(rank.cpu_times()[:2]) > 5 for rank in workers(daemon))


def test_its_own_workers_never_count_as_tenants(tmp_path, config):
    with Daemon(tmp_path, {**config, "schedule": {"interval": "1s", "budget": 1}}) as daemon:
        wait_for(lambda: len(daemon.json("/logs")) >= 3, "three sessions", timeout=300)
        assert {session["result"] for session in daemon.json("/logs")} == {"success"}
        reasons = {s.labels["reason"] for s in daemon.samples("nccl_probe_skips_total") if s.value}
        assert not reasons & {"gpu_process", "gpu_memory", "gpu_load", "source_error"}


def test_it_skips_beside_a_tenant_and_probes_after_it(tmp_path, config):
    daemon = Daemon(tmp_path, config)
    try:
        with matmul() as tenant:
            tenant.start(600)
            daemon.start()
            assert daemon.post("/api/v1/probe")["skipped"] in ("gpu_process", "gpu_memory")
            assert not daemon.total("nccl_probe_device_seconds_total")
        wait_for(lambda: runs(daemon, "success"), "a round", timeout=240)
    finally:
        daemon.close()


def test_a_tenant_that_starts_mid_session_gets_the_gpu(tmp_path, config):
    with matmul() as tenant, Daemon(tmp_path, {**config, **ENDLESS_ON_GPUS}) as daemon:
        wait_for(lambda: under_way(daemon), "a session to be under way", timeout=240)
        ranks = workers(daemon)
        assert not runs(daemon, "preempted")
        tenant.start(600)
        wait_for(lambda: runs(daemon, "preempted"), "the session to yield")
        # On a loaded machine a killed worker can take longer to free its memory than a session
        # waits. The daemon must then say so, until it has gone.
        assert daemon.total("nccl_exporter_stuck_processes") or gone(ranks)
        wait_for(lambda: gone(ranks), "the workers to end")
        assert not daemon.samples("nccl_finding")
