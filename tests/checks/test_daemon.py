"""A real daemon on a made-up DGX H100, which a tenant holds throughout."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.gallery.machine import build
from tests.standin.sysfs import write
from tests.support.daemon import Daemon
from tests.support.nvml import GIB
from tests.support.tools import EXPORTER, free_port, wait_for

#: The part, the reason and the cause of each fault that `set_faults` makes.
FAULTS = {
    ("gpu0", "mlx5_0:1", "port_down", "no_link"),
    ("gpu1", "mlx5_3:1", "port_rate_low", "port_rate"),
    ("gpu2", "mlx5_4:1", "port_flapping", "link_flaps"),
    ("gpu3", "mlx5_5:1", "port_errors", "physical_errors"),
    ("gpu4", "mlx5_6:1", "pcie_degraded", "pcie_width"),
    ("gpu2", "", "pcie_degraded", "pcie_speed"),
    ("gpu3", "", "pcie_degraded", "pcie_replays"),
    ("gpu5", "", "nvlink_down", "nvlink_inactive"),
    ("gpu6", "", "nvlink_errors", "nvlink_errors"),
    ("gpu7", "", "gpu_missing", "gpu_off_bus"),
}


def set_faults(machine, on):
    machine.set_port("mlx5_0", 0 if on else 400)
    machine.set_port("mlx5_3", 100 if on else 400)
    machine.add_errors("mlx5_4", "counters/link_downed", on)
    machine.add_errors("mlx5_5", "counters/symbol_error", 500 * on)
    write(machine.device("mlx5_6"), {"current_link_width": 8 if on else 16})
    machine.nvml.set(2, trained_generation=3 if on else 5)
    machine.nvml.set(3, fields={94: 500})
    machine.nvml.set(5, nvlinks=(None if on else "switch", *("switch",) * 17))
    machine.nvml.set(6, fields={(162, 0): 1})
    machine.set_answering(machine.gpus[7], not on)


def findings(daemon):
    found = daemon.json("/api/v1/status")["findings"]
    return {(each["device"], each["nic"], each["reason"], each["cause"]) for each in found}


@pytest.fixture
def machine(tmp_path):
    machine = build("dgx-h100", tmp_path)
    for gpu in range(8):
        machine.nvml.set(gpu, processes={4242: GIB}, load=100)
    return machine


def daemon_on(machine, tmp_path, **config):
    config = {"health": {"sysfs": str(machine.sysfs)}, "watch": {"interval": "0.3s"}, **config}
    return Daemon(tmp_path, config, env=machine.nvml.env)


def after_readings(machine, count=3):
    before = len(machine.nvml.pids())
    wait_for(lambda: len(machine.nvml.pids()) > before + count, "more readings of NVML")


def test_each_signal_is_named_beside_a_tenant_and_cleared_after_healing(machine, tmp_path):
    with daemon_on(machine, tmp_path) as daemon:
        wait_for(lambda: daemon.total("nccl_node_busy"), "the tenant to be seen")
        after_readings(machine)
        assert findings(daemon) == set()

        set_faults(machine, True)
        seen = set()
        wait_for(lambda: seen.update(findings(daemon)) or seen >= FAULTS, "every finding")
        assert seen == FAULTS
        set_faults(machine, False)
        wait_for(lambda: not findings(daemon), "the findings to clear")

        machine.nvml.set(0, fabric_state=2)
        fabric = {("", "", "nvlink_down", "fabric_not_ready")}
        wait_for(lambda: findings(daemon) == fabric, "the fabric's finding")

        # A pause ends a reading that hangs, and what NVML showed stands while sysfs is still read.
        machine.nvml.fail(nvmlInitWithFlags="hang")
        wait_for(lambda: machine.nvml.pids("hang"), "a reading to hang")
        machine.nvml.fail()
        daemon.post("/api/v1/pause")
        readings = machine.nvml.pids()
        assert not daemon.children()
        machine.set_port("mlx5_0", 0)
        wait_for(lambda: findings(daemon) > fabric, "a finding during the pause")
        assert machine.nvml.pids() == readings
        assert daemon.total("nccl_probe_runs_total") == 0


@pytest.mark.long
def test_a_missing_gpu_outlasts_a_restart_with_a_slow_sysfs_until_a_reset(machine, tmp_path):
    with daemon_on(machine, tmp_path) as daemon:
        after_readings(machine)
        machine.remove(machine.gpus[7])
        del machine.nvml.gpus[7]
        machine.nvml.fail()
        [before] = wait_for(lambda: daemon.json("/api/v1/status")["findings"], "the finding")
        assert daemon.stop() == 0
        (machine.port("mlx5_3") / "state").unlink()
        os.mkfifo(machine.port("mlx5_3") / "state")
        daemon.start()
        after_readings(machine)
        wait_for(lambda: "no answer from" in daemon.log(), "the slow port to be logged")
        [after] = daemon.json("/api/v1/status")["findings"]
        assert (after["reason"], after["device"]) == ("gpu_missing", "gpu7")
        assert "serial 1654321000007" in after["evidence"]
        assert after["since"] == pytest.approx(before["since"], abs=1)
        daemon.post("/api/v1/reset")
        wait_for(lambda: not findings(daemon), "the finding to end")


def test_a_budget_of_zero_runs_the_checks_alone(machine, tmp_path):
    """Its peer measures on gloo, as this node would if it had a budget."""
    (token := tmp_path / "token").write_text("a-secret-that-is-long-enough")
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]

    def config(index, budget):
        peers = {"static": addresses, "listen_address": addresses[index], "token_file": str(token)}
        return {
            "node": f"node-{index}",
            "backend": "gloo",
            "peers": peers,
            "probes": {"p2p": {"kind": "p2p", "scopes": ["pair"]}},
            "schedule": {"budget": budget, "keep_warm": "1h"},
        }

    for gpu in range(8):
        machine.nvml.set(gpu, processes={}, load=0)
    with (
        daemon_on(machine, tmp_path, **config(0, 0)) as daemon,
        Daemon(tmp_path, config(1, 1)) as peer,
    ):
        assert not peer.post("/api/v1/probe")["measured"]
        assert peer.total("nccl_peer_declines_total", reason="budget", role="caller")
        assert not peer.json("/api/v1/status")["problems"]
        status = daemon.post("/api/v1/probe")
        assert (status["status"], status["skipped"]) == ("unknown", "checks_only")
        # A forkserver would have been kept warm.
        assert all("nvml_reader" in command for command in commands_of(daemon.children()))
        assert "torch" not in Path(f"/proc/{daemon.pid}/maps").read_text()
        machine.set_port("mlx5_3", 0)
        wait_for(lambda: daemon.json("/api/v1/status")["status"] == "degraded", "the finding")

    daemon.write_config({**config(0, 0), "probes": None, "health": daemon.config["health"]})
    check = [EXPORTER, "check", "--format=json", f"--config.file={daemon.config_file}"]
    alone = subprocess.run([*check, f"--url={daemon.url}"], capture_output=True, check=False)
    status = json.loads(alone.stdout)
    assert (alone.returncode, status["measured"], status["skipped"]) == (1, False, "checks_only")


def commands_of(processes):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if command := " ".join(process.cmdline()):
                yield command


@pytest.mark.long
def test_an_accepted_check_stays_quiet_until_it_gets_worse(machine, tmp_path):
    def accept(*flags):
        argv = [EXPORTER, "accept", "n1", f"--url={daemon.url}", *flags]
        return subprocess.run(argv, capture_output=True, text=True)

    narrow = ("gpu4", "mlx5_6:1", "pcie_degraded", "pcie_width")
    down = ("gpu0", "mlx5_0:1", "port_down", "no_link")
    with daemon_on(machine, tmp_path, node="n1.example") as daemon:
        after_readings(machine)
        machine.set_port("mlx5_0", 0)
        write(machine.device("mlx5_6"), {"current_link_width": 8})
        wait_for(lambda: findings(daemon) == {narrow, down}, "both findings")
        assert "nic gpu4 mlx5_6:1 (--device mlx5_6:1)" in accept().stderr
        assert accept("--device=mlx5_6", "--reason=" + "x" * 501).returncode == 2
        assert accept("--device=mlx5_6", "--reason=an x8 slot").returncode == 0
        daemon.stop()
        daemon.start()
        after_readings(machine)
        assert findings(daemon) == {down}
        assert daemon.samples("nccl_acceptance_timestamp_seconds", component="nic", device="gpu4")

        write(machine.device("mlx5_6"), {"current_link_width": 4})
        wait_for(lambda: findings(daemon) == {narrow, down}, "the further drop")
        assert accept("--device=gpu4").returncode == 0
        assert findings(daemon) == {down}
        assert accept("--undo").returncode == 0
        assert findings(daemon) == {narrow, down}
