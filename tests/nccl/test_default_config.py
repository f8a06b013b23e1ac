"""Daemons with the default config, on real NCCL: healthy, out of the way, and of use."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.standin.defaults import REAL_SHAPES, default_fleet, tenant_on
from tests.standin.fleet import RATES, Named
from tests.support.tenants import gone, workers
from tests.support.tools import wait_for

EXPECTED = "nccl_link_expected_bandwidth_bytes_per_second"


@pytest.mark.parametrize("shape", REAL_SHAPES)
def test_they_become_healthy_yield_to_a_job_and_name_a_slow_nic(tmp_path, shape):
    slow = Named("node-2", "nic", "slow", "gpu1")
    # The stand-in's rates sag with the CPU's load. `benchmarks.yielding` keeps this default too.
    fleet = default_fleet(tmp_path, shape, nodes=3, min_tolerance=0.5)
    with fleet, fleet.blaming_only(slow):
        daemon, hardware = fleet["node-2"], fleet.hardware["node-2"]
        fleet.run_until(lambda: fleet.is_sound() and len(fleet.rail_samples(EXPECTED)) == 12)

        with ThreadPoolExecutor() as pool:
            answer = pool.submit(daemon.post, "/api/v1/probe")
            wait_for(hardware.kernels_running, "traffic", every=0.005)
            ranks = workers(daemon)
            with tenant_on(hardware):
                wait_for(lambda: gone(ranks), "the workers to end")
                answer.result()
        assert daemon.total("nccl_probe_runs_total", result="preempted")

        hardware.set("nic_rate", RATES["nic_rate"] / 8, index=hardware.shape.nics_per_gpu)
        fleet.run_until(lambda: fleet.findings() == {slow})
        assert [node for node, status in fleet.statuses().items() if status == "degraded"] == [
            "node-2"
        ]
