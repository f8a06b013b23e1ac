import asyncio
import os
import select
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from nccl_exporter.config.schema import Config
from nccl_exporter.errors import UserError
from nccl_exporter.hardware import nvml as nvml_client
from nccl_exporter.hardware.inventory import read_inventory
from nccl_exporter.tenancy import gpu_use, sources
from tests.support import nvml as fake
from tests.support.nvml import GIB, MIB
from tests.support.watching import in_loop, readings, session, until, watching

ALL = ("gpu0", "gpu1", "gpu2", "gpu3")
WORKERS = [101, 102, 103, 104]
MEMORY = "nvmlDeviceGetMemoryInfo_v2"


def start_workers(nvml, pids, size=GIB):
    for gpu, pid in enumerate(pids):
        nvml.set(gpu, processes={pid: size}, load=100)


@pytest.fixture
def container(monkeypatch):
    monkeypatch.setattr(gpu_use, "in_host_pid_namespace", lambda: False)


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"processes": {4242: 500 * MIB}}, "gpu_process"),
        ({"hidden": 300 * MIB}, "gpu_memory"),
        ({"load": 60}, "gpu_load"),
        ({"compute_mode": 3}, "compute_mode"),
        ({"compute_mode": 2}, "compute_mode"),
        ({"mig": 1, "faults": {MEMORY: fake.NO_PERMISSION}}, "mig"),
        ({"mps_clients": (7,), "compute_mode": 3}, "mps"),
    ],
)
@in_loop
async def test_one_taken_gpu(nvml, monkeypatch, facts, reason):
    monkeypatch.setattr(sources, "LINGER_SECONDS", 0.2)
    async with watching() as whole, watching(partial=True) as partial:
        assert whole.current.free == partial.current.free == ALL
        nvml.set(2, **facts)
        tenancy = await whole.refresh()
        assert (tenancy.free, tenancy.reason) == ((), reason)
        assert "gpu2" in tenancy.detail
        tenancy = await partial.refresh()
        assert (tenancy.free, tenancy.reason) == (("gpu0", "gpu1", "gpu3"), reason)


@in_loop
async def test_an_mps_control_daemon_takes_the_node(nvml, tmp_path):
    (tmp_path / "mps").mkdir()
    (tmp_path / "mps/control").touch()
    async with watching(partial=True) as watcher:
        assert (watcher.current.free, watcher.current.reason) == ((), "mps")


@in_loop
async def test_features_that_a_gpu_lacks_are_no_error_unless_it_shows_no_tenant(nvml):
    calls = [MEMORY, "nvmlDeviceGetMigMode", "nvmlDeviceGetUtilizationRates"]
    nvml.set(0, faults=dict.fromkeys(calls, fake.NOT_SUPPORTED))
    async with watching() as watcher:
        assert watcher.current.free == ALL
        calls.append("nvmlDeviceGetComputeRunningProcesses_v3")
        nvml.set(0, faults=dict.fromkeys(calls, fake.NOT_SUPPORTED))
        assert (await watcher.refresh()).reason == "source_error"


@in_loop
async def test_a_driver_that_reports_only_load_is_not_trusted(nvml):
    calls = [MEMORY, "nvmlDeviceGetComputeRunningProcesses_v3"]
    nvml.set(2, processes={4242: GIB}, faults=dict.fromkeys(calls, fake.FUNCTION_NOT_FOUND))
    async with watching() as watcher:
        assert watcher.current.reason == "source_error"
        assert fake.uuid(2) in watcher.current.detail


@in_loop
async def test_the_kernels_caches_on_a_numa_gpu_are_no_tenant_unless_one_may_hide(
    nvml, monkeypatch
):
    nvml.set(0, numa_node=0, hidden=20 * GIB)
    monkeypatch.setattr(gpu_use, "in_host_pid_namespace", lambda: False)
    async with watching() as watcher:
        assert watcher.current.reason == "gpu_memory"
        monkeypatch.setattr(gpu_use, "in_host_pid_namespace", lambda: True)
        assert (await watcher.refresh()).free == ALL
        async with session(watcher, workers=WORKERS) as yielded:
            start_workers(nvml, WORKERS)
            await readings(nvml)
            assert not yielded.done()
            nvml.set(0, processes={101: GIB, 7: GIB})
            assert (await yielded).reason == "gpu_process"


@pytest.mark.parametrize("fault", [fake.GPU_IS_LOST, fake.NO_PERMISSION, "crash", "hang"])
@in_loop
async def test_a_failing_call_means_busy_until_it_works_again(nvml, monkeypatch, fault):
    async with watching(partial=True) as watcher:
        nvml.set(1, faults={MEMORY: fault})
        with monkeypatch.context() as patch:
            patch.setattr(nvml_client, "FIRST_ANSWER_SECONDS", 1 if fault == "hang" else 60)
            tenancy = await watcher.refresh()
        assert (tenancy.free, tenancy.reason) == ((), "source_error")
        assert not any(map(psutil.pid_exists, nvml.pids()))
        nvml.set(1, faults={})
        assert (await watcher.refresh()).free == ALL


@contextmanager
def unreapable(pid):
    """While a tracer neglects a process, its parent cannot see it end, not even after SIGKILL."""
    program = "import ctypes, sys; print(ctypes.CDLL(None).ptrace(0x4206, int(sys.argv[1]), 0, 0))"
    argv = [sys.executable, "-uc", f"{program}; sys.stdin.read()", str(pid)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tracer:
        assert tracer.stdout.readline() == b"0\n", "PTRACE_SEIZE was refused"
        yield


@in_loop
async def test_no_reader_is_piled_on_one_that_will_not_end(nvml, monkeypatch):
    monkeypatch.setattr(nvml_client, "EXIT_SECONDS", 0.2)
    async with watching() as watcher:
        nvml.set(0, faults={MEMORY: "hang"})
        asking = asyncio.create_task(watcher.refresh())
        (pid,) = await until(lambda: nvml.pids("hang"))
        nvml.set(0, faults={})
        with unreapable(pid):
            with pytest.raises(UserError, match=f"process {pid} is stuck"):
                await watcher.suspend()
            await asking
            watcher.resume()
            assert (await watcher.refresh()).reason == "source_error"
            assert "stuck" in (await read_inventory(Config())).problem
            assert watcher.stuck() == (pid,)
            assert nvml.pids()[-1] == pid
        await until(lambda: not watcher.stuck())
        assert (await watcher.refresh()).free == ALL


@in_loop
async def test_a_hung_reader_dies_with_its_parent(nvml):
    nvml.fail(nvmlInitWithFlags="hang")
    program = (
        "import asyncio, nccl_exporter.config.schema as s, nccl_exporter.hardware.inventory as i;"
        "asyncio.run(i.read_inventory(s.Config()))"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as parent:
        reader = os.pidfd_open((await until(lambda: nvml.pids("hang")))[0])
        parent.send_signal(signal.SIGKILL)
    assert select.select([reader], [], [], 60)[0]
    os.close(reader)


@in_loop
async def test_idle_watching_sees_a_tenant_come_and_go(nvml, monkeypatch):
    monkeypatch.setattr(sources, "NVML_SELDOM", 0.2)
    async with watching() as watcher:
        nvml.set(3, processes={4242: GIB})
        await until(lambda: not watcher.current.free)
        nvml.set(3, processes={})
        await until(lambda: watcher.current.free)
        assert [tenancy.reason for tenancy in watcher.changes] == ["", "gpu_process", ""]


@in_loop
async def test_nvml_rests_during_a_job_and_is_asked_before_the_node_is_free(nvml, tmp_path):
    (job := tmp_path / "job").touch()
    nvml.set(0, processes={4242: GIB})
    async with watching(file=str(job)) as watcher:
        await watcher.refresh()
        assert len(nvml.pids()) == 1  # For the inventory.
        job.unlink()
        await until(lambda: len(watcher.changes) == 2)
        nvml.set(0, processes={})
        await until(lambda: watcher.current.free)
        assert [tenancy.reason for tenancy in watcher.changes] == ["busy_file", "gpu_process", ""]


@in_loop
async def test_suspend_ends_a_reading_and_starts_no_other(nvml):
    async with watching() as watcher:
        async with session(watcher):
            await readings(nvml, 1)
            await watcher.suspend()
            assert not any(map(psutil.pid_exists, nvml.pids()))
        before = nvml.pids()
        nvml.set(0, processes={4242: GIB})
        await watcher.refresh()
        assert nvml.pids() == before
        watcher.resume()
        await until(lambda: watcher.current.reason == "gpu_process")


@in_loop
async def test_gloo_yields_to_a_gpu_tenant_but_not_to_a_mode(nvml):
    nvml.set(0, compute_mode=3)
    inventory = await read_inventory(Config(backend="gloo"))
    async with watching(inventory, partial=True) as watcher, session(watcher) as yielded:
        await readings(nvml)
        assert not yielded.done()
        nvml.set(1, processes={4242: GIB})
        assert (await yielded).free == ()


@pytest.mark.parametrize(
    ("listed", "tenant", "reason"),
    [
        pytest.param(WORKERS, {"processes": {102: GIB, 7: GIB}}, "gpu_process", id="same PIDs"),
        pytest.param(
            [9001, 9002, 9003, 9004],
            {"processes": {9002: GIB, 7: GIB}},
            "gpu_process",
            id="host PIDs",
        ),
        pytest.param(
            [9001, 9002, 101, 9004],
            {"processes": {9002: GIB, 7: GIB}},
            "gpu_process",
            id="a host PID equals one of ours",
        ),
        pytest.param(WORKERS, {"hidden": 500 * MIB}, "gpu_memory", id="others hidden"),
    ],
)
@in_loop
async def test_our_workers_are_no_tenants_but_one_beside_them_is(
    nvml, container, listed, tenant, reason
):
    async with watching() as watcher, session(watcher, workers=WORKERS) as yielded:
        await readings(nvml, 1)
        nvml.set(0, hidden=600 * MIB)  # A context that is being made has no owner yet.
        await readings(nvml)
        nvml.set(0, hidden=20 * MIB)
        start_workers(nvml, listed)
        await readings(nvml)
        assert (await watcher.refresh()).free == ALL
        assert len(watcher.changes) == 1
        nvml.set(1, **tenant)
        assert (await yielded).reason == reason


@in_loop
async def test_workers_listed_without_their_memory_are_no_tenants(nvml, container):
    async with watching() as watcher, session(watcher, workers=WORKERS) as yielded:
        start_workers(nvml, WORKERS, size=0)
        nvml.set(0, hidden=GIB)
        await readings(nvml)
        assert not yielded.done()


@in_loop
async def test_with_host_pids_a_tenant_is_seen_before_our_workers_are(nvml, monkeypatch):
    monkeypatch.setattr(gpu_use, "in_host_pid_namespace", lambda: True)
    async with watching() as watcher, session(watcher, workers=WORKERS) as yielded:
        nvml.set(0, processes={7: GIB})
        assert (await yielded).reason == "gpu_process"


@in_loop
async def test_what_our_workers_leave_behind_is_no_tenant(nvml, monkeypatch):
    monkeypatch.setattr(sources, "LINGER_SECONDS", 60)
    workers = set(WORKERS)
    async with watching() as watcher:
        async with session(watcher, workers=workers):
            start_workers(nvml, WORKERS)
            await readings(nvml, 1)
            workers.clear()
            await readings(nvml)
        asking = asyncio.create_task(watcher.refresh())
        for left in ({"processes": {}, "hidden": GIB}, {"hidden": 0}, {"load": 0}):
            await readings(nvml, 1)
            for gpu in range(4):
                nvml.set(gpu, **left)
        assert (await asking).free == ALL
        assert len(watcher.changes) == 1


@pytest.mark.parametrize("partial", [False, True])
@in_loop
async def test_a_tenant_on_a_gpu_outside_the_session(nvml, container, partial):
    async with (
        watching(partial=partial) as watcher,
        session(watcher, ALL[:2], WORKERS[:2]) as yielded,
    ):
        start_workers(nvml, [9001, 9002])
        nvml.set(3, processes={7: GIB})
        await until(lambda: watcher.current.reason)
        if partial:
            await readings(nvml)
            assert (watcher.current.free, yielded.done()) == (ALL[:3], False)
            nvml.set(0, processes={9001: GIB, 8: GIB})
        assert "gpu0" not in (await yielded).free


@in_loop
async def test_a_call_that_hangs_during_a_session_ends_it(nvml, monkeypatch):
    monkeypatch.setattr(nvml_client, "ANSWER_SECONDS", 1)
    async with watching() as watcher, session(watcher) as yielded:
        await readings(nvml, 1)
        nvml.set(0, faults={MEMORY: "hang"})
        assert (await yielded).reason == "source_error"


@in_loop
async def test_policy_probe_reports_a_tenant_and_carries_on(nvml):
    async with watching(policy="probe") as watcher, session(watcher) as yielded:
        nvml.set(0, processes={7: GIB})
        await until(lambda: not watcher.current.free)
        await readings(nvml, 1)
        assert not yielded.done()


@in_loop
async def test_a_session_is_still_watched_after_idle_watching_has_ended(nvml):
    async with watching() as watcher:
        yielded = asyncio.create_task(watcher.wait_for_tenant(ALL, frozenset))
        await readings(nvml, 1)
    nvml.set(0, processes={7: GIB})
    await until(yielded.done)
    assert yielded.result().reason == "gpu_process"
    await watcher.suspend()
