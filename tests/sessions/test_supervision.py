"""Whatever happens to a worker or to the forkserver costs one session and leaves no process."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from nccl_exporter.model.hardware import Inventory
from nccl_exporter.model.sessions import Probe
from nccl_exporter.sessions.forkserver import Forkserver, SessionError
from nccl_exporter.sessions.rendezvous import Rendezvous
from nccl_exporter.sessions.session import run_session
from nccl_exporter.sessions.workers import Workers
from tests.support.sessions import BACKENDS, Rig, alive, cpus, inventory_of, plan_of
from tests.support.tools import ROOT, missing, system_only, wait_for

QUICK = Probe("quick", "all_reduce", (4096,), 0.001)
#: Still running long after its first reading.
ENDLESS = {"repeats": 100_000}


@pytest.fixture(scope="module")
def rig():
    with Rig() as rig:
        yield rig


class Fault:
    """Does something to a session's workers as soon as the first reading has come."""

    def __init__(self, forkserver, act):
        self.forkserver, self.act, self.pids = forkserver, act, []

    def __call__(self, measurement):
        if not self.pids:
            self.pids = sorted(self.forkserver.worker_pids())
            self.act(self.pids)


def recovers(rig, fault, inventory):
    assert len(fault.pids) == len(inventory.devices)
    assert not any(map(alive, fault.pids))
    assert (rig.forkserver.worker_pids(), rig.forkserver.stuck()) == (frozenset(), ())
    assert rig.session(inventory, [QUICK]).result == "success"


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("victim", "sig"), [(0, signal.SIGKILL), (1, signal.SIGSEGV)])
def test_a_worker_that_dies(rig, backend, victim, sig):
    inventory = inventory_of(backend, 2)
    fault = Fault(rig.forkserver, lambda pids: os.kill(pids[victim], sig))
    outcome = rig.session(inventory, [QUICK], settings=ENDLESS, on_measurement=fault)
    assert (outcome.result, outcome.suspect_links, outcome.completed) == ("error", False, ())
    assert outcome.error.startswith(f"{inventory.devices[victim].name} died of signal {sig:d}")
    assert outcome.measurements
    recovers(rig, fault, inventory)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_worker_that_is_stopped(rig, backend):
    inventory = inventory_of(backend, 2)
    fault = Fault(rig.forkserver, lambda pids: os.kill(pids[1], signal.SIGSTOP))
    settings = {**ENDLESS, "timeout": 4.0}
    outcome = rig.session(inventory, [QUICK], settings=settings, on_measurement=fault)
    assert (outcome.result, outcome.suspect_links) == ("timeout", False)
    assert f"{inventory.devices[1].name} was stopped" in outcome.error
    assert outcome.measurements
    recovers(rig, fault, inventory)


@pytest.mark.parametrize("backend", BACKENDS)
def test_running_out_of_memory_keeps_the_earlier_probes(rig, backend):
    huge = Probe("huge", "host_copy", (1 << 46,))
    outcome = rig.session(inventory_of(backend, 2), [QUICK, huge])
    assert (outcome.result, outcome.suspect_links) == ("error", False)
    assert "memory" in outcome.error
    assert (outcome.problem, outcome.failed_devices) == ("out_of_memory", ())
    assert outcome.completed == ("quick",)


def test_abort_ends_the_session_with_its_result(rig):
    async def preempted():
        abort = asyncio.get_running_loop().create_future()
        fault = Fault(rig.forkserver, lambda _: abort.set_result("preempted"))
        plan = plan_of(cpus(2), [QUICK], **ENDLESS)
        return fault, await rig.start_session(plan, cpus(2), abort=abort, on_measurement=fault)

    fault, outcome = rig.run(preempted())
    assert (outcome.result, outcome.error, outcome.suspect_links) == ("preempted", "", False)
    recovers(rig, fault, cpus(2))


def test_cancelling_again_and_again_still_waits_for_the_workers(rig):
    async def cancelled():
        started = asyncio.Event()
        fault = Fault(rig.forkserver, lambda _: started.set())
        plan = plan_of(cpus(2), [QUICK], **ENDLESS)
        task = asyncio.create_task(rig.start_session(plan, cpus(2), on_measurement=fault))
        await started.wait()
        while task.cancel():
            await asyncio.sleep(0)
        assert task.cancelled()
        return fault

    recovers(rig, rig.run(cancelled()), cpus(2))


@pytest.mark.parametrize(
    ("sig", "result"), [(signal.SIGKILL, "error"), (signal.SIGSTOP, "timeout")]
)
@pytest.mark.long
def test_a_forkserver_that_is_killed_or_stopped_is_replaced(rig, sig, result):
    fault = Fault(rig.forkserver, lambda pids: psutil.Process(pids[0]).parent().send_signal(sig))
    settings = {**ENDLESS, "timeout": 4.0}
    assert rig.session(cpus(2), [QUICK], settings=settings, on_measurement=fault).result == result
    recovers(rig, fault, cpus(2))


def test_a_hung_worker_ends_itself_while_its_supervisor_is_frozen(rig):
    async def frozen():
        plan = plan_of(cpus(1), [QUICK], nodes="ab", init_timeout=2.0, timeout=0.1)
        await rig.forkserver.start(300)
        session = asyncio.create_task(rig.start_session(plan, cpus(1)))
        while not rig.forkserver.worker_pids():
            assert not session.done()
            await asyncio.sleep(0)
        (pid,) = rig.forkserver.worker_pids()
        # This blocks the loop, so no deadline is kept.
        wait_for(lambda: not alive(pid), "the worker to end itself")
        return await session

    assert not rig.run(frozen()).suspect_links
    assert rig.session(cpus(2), [QUICK]).result == "success"


def test_a_partner_that_never_comes_is_no_fault_of_the_links(rig):
    plan = plan_of(cpus(1), [QUICK], nodes="ab", init_timeout=1.0)
    rig.run(rig.forkserver.start(300))
    outcome = rig.run(rig.start_session(plan, cpus(1)))
    assert (outcome.result, outcome.suspect_links, outcome.init_seconds) == ("timeout", False, None)
    assert "not all ranks arrived" in outcome.error


@pytest.mark.parametrize("exists", [False, True])
def test_an_unusable_interface_is_named_and_is_a_problem(rig, monkeypatch, exists):
    if exists:
        # It is gone by the time that the worker looks.
        monkeypatch.setattr(psutil, "net_if_addrs", (psutil.net_if_addrs() | {"nope0": []}).copy)
    plan = plan_of(cpus(1), [QUICK], nodes="ab")

    async def both():
        abort = asyncio.get_running_loop().create_future()
        with Rendezvous.listen("127.0.0.1") as here:
            there = Rendezvous.remote(here.host, here.port)
            first = asyncio.create_task(
                run_session(rig.forkserver, plan, "a", cpus(1), here, abort=abort)
            )
            outcome = await run_session(
                rig.partner, plan, "b", cpus(1), there, interfaces=["nope0"]
            )
            abort.set_result("error")
            return await first, outcome

    first, second = rig.run(both())
    assert first.result == second.result == "error"
    assert "nope0" in second.error
    assert (second.problem, second.suspect_links, first.problem) == ("no_interface", False, "")
    assert ("cpu0: Traceback" in second.log) == exists
    assert exists or not first.suspect_links


def test_a_node_session_ignores_a_configured_interface(rig, monkeypatch):
    monkeypatch.setattr(rig.forkserver, "env", {"GLOO_SOCKET_IFNAME": "nope0"})
    assert rig.session(cpus(2), [QUICK]).result == "success"


def test_workers_listen_on_loopback_alone_and_only_during_the_session(rig):
    listening = set()

    def look(pids):
        for pid in pids:
            assert os.getpgid(pid) == pid
            connections = psutil.Process(pid).net_connections()
            listening.update(c.laddr for c in connections if c.status == psutil.CONN_LISTEN)
        os.kill(pids[0], signal.SIGKILL)

    rig.session(cpus(2), [QUICK], settings=ENDLESS, on_measurement=Fault(rig.forkserver, look))
    assert {address.ip for address in listening} == {"127.0.0.1"}
    for address in listening:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)


def test_ranks_meet_over_ipv6(rig):
    outcomes = rig.pair(cpus(1), plan_of(cpus(1), [QUICK], nodes="ab"), host="::1")
    assert [outcome.result for outcome in outcomes] == ["success", "success"]


def test_sessions_leak_no_descriptor_and_no_zombie(rig):
    rig.session(cpus(2), [QUICK])
    before = psutil.Process().num_fds()
    fault = Fault(rig.forkserver, lambda _: None)
    rig.session(cpus(2), [QUICK], settings={"repeats": 2}, on_measurement=fault)
    assert psutil.Process().num_fds() <= before
    assert not any(map(psutil.pid_exists, fault.pids))


def test_nccl_without_a_usable_gpu_is_an_error_and_never_gloo(rig):
    inventory = Inventory("nccl", cpus(2).devices)
    outcome = rig.session(inventory, [QUICK])
    assert (outcome.result, outcome.measurements, outcome.suspect_links) == ("error", (), False)
    assert "cannot use NCCL" in outcome.error
    assert outcome.problem == "workers_fail"


def test_workers_die_with_the_daemon_and_the_daemon_has_no_torch():
    script = """
import os, signal, sys
from nccl_exporter.model.sessions import Probe
from tests.support.sessions import Rig, cpus, psutil

def die(_):
    children = psutil.Process().children(recursive=True)
    for child in children:
        child.suspend()
    print("torch" in sys.modules, *(child.pid for child in children), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

with Rig() as rig:
    probes = [Probe("quick", "all_reduce", (4096,))]
    rig.session(cpus(2), probes, settings={"repeats": 100000}, on_measurement=die)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    has_torch, *pids = done.stdout.split()
    assert (has_torch, len(pids)) == ("False", 3), done.stderr
    wait_for(lambda: not any(alive(int(pid)) for pid in pids), "the forkserver and workers to die")


def test_a_forkserver_that_cannot_import_torch_says_why(rig, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('libcudnn.so.9: no such file')")
    forkserver = Forkserver({"PYTHONPATH": str(tmp_path)})
    with pytest.raises(SessionError, match=r"ImportError: libcudnn\.so\.9"):
        rig.run(forkserver.start(300))
    with Rendezvous.listen("127.0.0.1") as here:
        outcome = rig.run(run_session(forkserver, plan_of(cpus(2), [QUICK]), "a", cpus(2), here))
    assert outcome.problem == "workers_fail"


@pytest.fixture
def printer(rig, tmp_path):
    """A forkserver whose workers print as a C library does, and then wait."""
    (tmp_path / "printer.py").write_text("""
import ctypes, signal
def versions():
    return {"torch": "", "nccl": ""}
def work(job, emit, listen_fd):
    for number in range(job["lines"]):
        ctypes.CDLL(None).printf(b"line %d %s\\n", number, b"\\xff" * 20_000)
    emit("done")
    signal.pause()
""")
    forkserver = Forkserver({"PYTHONPATH": str(tmp_path)}, "printer")
    rig.run(forkserver.start(60))
    yield forkserver
    rig.run(forkserver.close())


async def start_printing(forkserver, lines):
    workers = Workers(forkserver, lambda worker, event: None)
    await workers.start("gpu0", {"rank": 0, "env": {}, "lines": lines}, None)
    assert await workers.watch(lambda: float("inf"))
    return workers


def test_output_is_bounded_and_its_last_line_survives_sigkill(rig, printer):
    workers = rig.run(start_printing(printer, 500))
    rig.run(workers.end())
    assert "gpu0: line 499 " in workers.output()
    assert len(workers.output()) < 20_000


@pytest.fixture
def freezer(tmp_path):
    """A cgroup v1 freezer holds even SIGKILL back, as a stuck driver does."""
    mount = ["mount", "-t", "cgroup", "-o", "freezer", "freezer", tmp_path / "freezer"]
    system_only("a cgroup")
    (tmp_path / "freezer").mkdir()
    if (done := subprocess.run(mount, capture_output=True, text=True)).returncode:
        missing(f"cannot mount a cgroup v1 freezer: {done.stderr}")
    group = Path(tmp_path, "freezer", f"nccl-exporter-test-{os.getpid()}")
    group.mkdir()
    yield group
    (group / "freezer.state").write_text("THAWED")
    wait_for(lambda: not (group / "cgroup.procs").read_text(), "the cgroup to empty")
    group.rmdir()
    subprocess.run(["umount", tmp_path / "freezer"], check=True)


@pytest.mark.system
def test_no_worker_is_piled_on_one_that_sigkill_cannot_end(rig, freezer, printer):
    workers = rig.run(start_printing(printer, 0))
    pid = workers.all[0].pid
    (freezer / "cgroup.procs").write_text(str(pid))
    (freezer / "freezer.state").write_text("FROZEN")
    wait_for(lambda: (freezer / "freezer.state").read_text() == "FROZEN\n", "the freeze")
    rig.run(workers.end())
    assert printer.stuck() == (pid,)
    with Rendezvous.listen("127.0.0.1") as here:
        outcome = rig.run(run_session(printer, plan_of(cpus(2), [QUICK]), "a", cpus(2), here))
    assert outcome.result == "error"
    assert f"SIGKILL did not end process {pid}" in outcome.error
    (freezer / "freezer.state").write_text("THAWED")
    wait_for(lambda: not printer.stuck(), "the worker to go")
