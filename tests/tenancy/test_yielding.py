"""One real daemon among tenants."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import nvml as fake
from tests.support.daemon import Daemon
from tests.support.kubelet import devices, pod
from tests.support.lab import merge
from tests.support.nvml import GIB, FakeNvml, uuid
from tests.support.tenants import ENDLESS, arrivals, gone, workers
from tests.support.tools import EXPORTER, wait_for

BASE = {
    "backend": "gloo",
    "cpu_ranks": 2,
    "schedule": {"interval": "1h", "budget": 1},
    "probes": {"p2p": {"kind": "p2p", "sizes": ["1MiB"], "duration": "20ms"}},
    "busy": {"settle": "0s"},
}
BANDWIDTH = "nccl_link_bandwidth_bytes_per_second"


@pytest.fixture
def job(tmp_path):
    return tmp_path / "job"


@pytest.fixture
def daemon_with(tmp_path, job):
    def make(env=None, **overrides):
        config = merge(merge(BASE, {"busy": {"file": str(job)}}), overrides)
        return Daemon(tmp_path, config, env=env)

    return make


def runs(daemon, **labels):
    return daemon.total("nccl_probe_runs_total", **labels)


def skips(daemon, reason):
    return daemon.total("nccl_probe_skips_total", reason=reason)


def status(daemon):
    (current,) = [s.labels["status"] for s in daemon.samples("nccl_node_status") if s.value]
    return current


def command(daemon, name):
    argv = [EXPORTER, name, "--url", daemon.url]
    return subprocess.run(argv, capture_output=True, text=True, timeout=200)


def test_a_due_round_follows_the_settle_time_and_not_the_next_tick(daemon_with, job):
    job.touch()
    with daemon_with(busy={"settle": "4s"}) as daemon:
        wait_for(lambda: skips(daemon, "busy_file"), "a skip")
        assert daemon.total("nccl_node_busy") == 1
        assert command(daemon, "check").returncode == 3
        assert not runs(daemon)
        assert status(daemon) == "unknown"

        freed = time.monotonic()
        job.unlink()
        wait_for(lambda: workers(daemon) or runs(daemon), "a session", every=0.02)
        assert time.monotonic() - freed >= 4
        wait_for(lambda: daemon.samples(BANDWIDTH), "a result")
        assert daemon.total("nccl_node_busy") == 0


def test_a_tenant_at_any_source_ends_the_session(daemon_with, tmp_path, job, kubelet):
    nvml = FakeNvml(tmp_path)
    with daemon_with(nvml.env, busy={"kubelet_socket": kubelet.socket}, **ENDLESS) as daemon:
        for count, (reason, tenant) in enumerate(arrivals(job, kubelet, nvml).items(), 1):
            wait_for(lambda: len(workers(daemon)) == 2, "a session")
            ranks = workers(daemon)
            tenant(True)
            wait_for(lambda n=count: runs(daemon, result="preempted") == n, "the session to yield")
            assert gone(ranks)
            wait_for(lambda r=reason: skips(daemon, r), f"a skip for {reason}")
            wait_for(lambda: not daemon.children(), "the forkserver to end")
            assert runs(daemon) == count
            assert not daemon.samples("nccl_link_up")
            assert not daemon.samples("nccl_finding")
            tenant(False)


def test_a_source_that_fails_means_busy(daemon_with, kubelet):
    kubelet.stop()
    with daemon_with(busy={"kubelet_socket": kubelet.socket}) as daemon:
        wait_for(lambda: skips(daemon, "source_error"), "a skip")
        assert not runs(daemon)
        assert kubelet.socket in daemon.log()
        kubelet.start()
        wait_for(lambda: not daemon.total("nccl_node_busy"), "the node to be free")


def test_policy_probe_measures_regardless(daemon_with, job):
    job.touch()
    with daemon_with(busy={"policy": "probe"}) as daemon:
        wait_for(lambda: runs(daemon, result="success"), "a round")
        assert daemon.total("nccl_node_busy") == 1


def test_partial_gives_a_session_the_free_gpus_only(daemon_with, tmp_path, kubelet):
    nvml = FakeNvml(tmp_path)
    nvml.set(0, processes={4242: GIB})
    kubelet.set_pods(pod("train", devices(uuid(2))))
    busy = {"partial": True, "kubelet_socket": kubelet.socket}
    with daemon_with(nvml.env, backend="nccl", busy=busy) as daemon:
        # No CUDA knows these GPUs, so the session fails; what counts is where it was sent.
        sessions = wait_for(lambda: daemon.json("/logs"), "a session")
        assert sessions[-1]["devices"] == ["gpu1", "gpu3"]


def test_pause_returns_with_everything_released(daemon_with, tmp_path):
    nvml = FakeNvml(tmp_path)
    with daemon_with(nvml.env, **ENDLESS) as daemon:
        wait_for(lambda: len(workers(daemon)) == 2 and len(daemon.children()) == 4, "a session")
        children = daemon.children()
        assert daemon.post("/api/v1/pause") is not None
        assert gone(children)
        readers = nvml.pids()

        daemon.post("/-/reload")
        assert command(daemon, "check").returncode == 3
        before = skips(daemon, "paused")
        wait_for(lambda: skips(daemon, "paused") >= before + 2, "two more ticks")
        assert daemon.total("nccl_exporter_paused") == 1
        assert (daemon.children(), nvml.pids()) == ([], readers)
        assert runs(daemon) == runs(daemon, result="preempted")

        assert command(daemon, "resume").returncode == 0
        wait_for(lambda: workers(daemon), "a session")
        assert command(daemon, "pause").returncode == 0
        assert daemon.children() == []


@pytest.mark.long
def test_a_resume_that_overtakes_a_pause_leaves_the_node_watched_and_probing(daemon_with, tmp_path):
    nvml = FakeNvml(tmp_path)
    with daemon_with(nvml.env, **ENDLESS) as daemon, ThreadPoolExecutor() as pool:
        wait_for(lambda: workers(daemon), "a session")
        pausing = pool.submit(daemon.post, "/api/v1/pause")
        wait_for(lambda: daemon.json("/api/v1/status")["paused"], "the pause to begin", every=0)
        daemon.post("/api/v1/resume")
        pausing.result()
        wait_for(lambda: len(workers(daemon)) == 2, "another session")
        nvml.set(0, processes={4242: GIB})
        wait_for(lambda: skips(daemon, "gpu_process"), "the tenant to be seen")


@pytest.mark.long
def test_torch_stays_loaded_for_the_next_round_until_a_tenant_comes(daemon_with, job):
    with daemon_with(schedule={"keep_warm": "1h"}) as daemon:
        daemon.post("/api/v1/probe")
        (forkserver,) = daemon.children()
        assert daemon.post("/api/v1/probe")["measured"]
        assert daemon.children() == [forkserver]
        job.touch()
        wait_for(lambda: not daemon.children(), "the forkserver to make way")

        job.unlink()
        daemon.write_config(merge(daemon.config, {"schedule": {"keep_warm": "1s"}}))
        daemon.post("/-/reload")
        assert daemon.post("/api/v1/probe")["measured"]
        wait_for(lambda: not daemon.children(), "the forkserver to run out")


def test_the_budget_caps_the_schedule_and_the_api(daemon_with):
    # The bucket holds 3.6 ms, so one session puts it in debt for days.
    with daemon_with(schedule={"interval": "1s", "budget": 1e-6}) as daemon:
        wait_for(lambda: skips(daemon, "budget") >= 2, "skips")
        assert daemon.post("/api/v1/probe")["skipped"] == "budget"
        assert runs(daemon) == 1
        assert daemon.total("nccl_probe_device_seconds_total") > 0


@pytest.mark.long
def test_a_node_that_stays_busy_goes_from_old_results_to_unknown(daemon_with, job):
    probes = {"p2p": {**BASE["probes"]["p2p"], "floor": {"node": "1kB/s"}}}
    schedule = {"interval": "1s", "stale_after": "1h"}
    with daemon_with(probes=probes, schedule=schedule, health={"min_tolerance": 0.69}) as daemon:
        wait_for(lambda: status(daemon) == "healthy", "a verdict")
        job.touch()
        wait_for(lambda: skips(daemon, "busy_file"), "a skip")
        stamps = daemon.samples("nccl_link_last_success_timestamp_seconds")
        wait_for(lambda: skips(daemon, "busy_file") >= 3, "more skips")
        assert len(daemon.samples(BANDWIDTH)) == len(stamps) == 2
        assert daemon.samples("nccl_link_last_success_timestamp_seconds") == stamps

        daemon.write_config(merge(daemon.config, {"schedule": {"stale_after": "5s"}}))
        daemon.post("/-/reload")
        wait_for(lambda: not daemon.samples(BANDWIDTH), "the results to go stale")
        wait_for(lambda: status(daemon) == "unknown", "the status to follow")
        assert not daemon.samples("nccl_finding")


@pytest.mark.long
def test_a_confirmed_finding_outlasts_its_results_on_a_busy_node(daemon_with, job):
    probes = {"p2p": {**BASE["probes"]["p2p"], "floor": {"node": "9000GB/s"}}}
    with daemon_with(probes=probes, schedule={"interval": "1s", "stale_after": "8s"}) as daemon:
        wait_for(lambda: status(daemon) == "degraded", "a finding")
        job.touch()
        wait_for(lambda: skips(daemon, "busy_file"), "a skip")
        findings = daemon.samples("nccl_finding")
        wait_for(lambda: not daemon.samples(BANDWIDTH), "the results to go stale")
        assert daemon.samples("nccl_finding") == findings
        assert status(daemon) == "degraded"


def test_nccl_without_a_driver_stays_up_and_says_so(daemon_with):
    with daemon_with(fake.no_nvml_env(), backend="nccl") as daemon:
        assert command(daemon, "check").returncode != 0
        assert [s.value for s in daemon.samples("nccl_exporter_backend_up", backend="nccl")] == [0]
        assert "NVIDIA driver" in daemon.log()
        assert "gloo" not in daemon.get("/metrics")
        assert status(daemon) == "unknown"


def test_a_broken_driver_never_means_gloo_and_its_repair_is_noticed(daemon_with, tmp_path):
    nvml = FakeNvml(tmp_path)
    nvml.fail(nvmlInitWithFlags=fake.VERSION_MISMATCH)
    nvml.set(0, processes={4242: GIB})
    with daemon_with(nvml.env, backend="auto", schedule={"interval": "1s"}) as daemon:
        wait_for(lambda: skips(daemon, "no_devices"), "a skip")
        assert [s.value for s in daemon.samples("nccl_exporter_backend_up", backend="nccl")] == [0]
        assert "version mismatch" in daemon.log()
        assert "gloo" not in daemon.get("/metrics")

        nvml.fail()
        wait_for(lambda: skips(daemon, "gpu_process"), "the GPUs to be watched")
        assert daemon.total("nccl_exporter_backend_up") == 1
        assert len(daemon.samples("nccl_device_info")) == 4
        assert not runs(daemon)
        loaded = [region.path for region in psutil.Process(daemon.pid).memory_maps()]
        assert not [path for path in loaded if "libnvidia" in path or "libtorch" in path]


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
@pytest.mark.long
def test_nvml_that_stops_working_is_a_failed_source(daemon_with, tmp_path, backend):
    nvml = FakeNvml(tmp_path)
    nvml.set(0, processes={4242: GIB})
    with daemon_with(nvml.env, backend=backend) as daemon:
        assert daemon.post("/api/v1/probe")["skipped"] == "gpu_process"
        nvml.fail(nvmlInitWithFlags=fake.DRIVER_NOT_LOADED)
        assert daemon.post("/api/v1/probe")["skipped"] == "source_error"
        assert daemon.total("nccl_node_busy") == 1
        assert not runs(daemon)

        nvml.set(0, processes={})
        nvml.fail()
        wait_for(lambda: daemon.json("/api/v1/status")["probing"] or runs(daemon), "an early round")


def test_a_reload_does_not_make_a_busy_node_look_free(daemon_with, kubelet):
    kubelet.set_pods(pod("train", devices(uuid(0))))
    with daemon_with(busy={"kubelet_socket": kubelet.socket}) as daemon:
        wait_for(lambda: skips(daemon, "kubelet"), "a skip")
        kubelet.answering.clear()
        daemon.write_config(merge(daemon.config, {"busy": {"settle": "1s"}}))
        daemon.post("/-/reload")
        assert daemon.total("nccl_node_busy") == 1
