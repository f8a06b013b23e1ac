import io
import os
import subprocess

import psutil
import pytest
import yaml

from nccl_exporter.doctor import rdma
from nccl_exporter.doctor.environment import Environment
from nccl_exporter.doctor.machine import shared_memory_needed
from nccl_exporter.doctor.report import Printout
from tests.support.daemon import Daemon
from tests.support.lab import Lab
from tests.support.nvml import GIB, VERSION_MISMATCH, FakeNvml
from tests.support.tools import EXPORTER, free_port, need, need_root, wait_for
from tests.support.web import TOKEN, busy_daemon, command

GLOO = {"backend": "gloo", "cpu_ranks": 2}


@pytest.fixture
def words(tmp_path):
    """The arguments for a node without a daemon."""

    def write(config):
        file = tmp_path / "config.yaml"
        file.write_text(yaml.safe_dump({"state_dir": str(tmp_path / "state"), **config}))
        return ["doctor", f"--config.file={file}", f"--url=127.0.0.1:{free_port()}"]

    return write


def apart():
    """Hides the daemons of other tests."""
    need_root("make a process namespace")
    return [need("unshare"), "--pid", "--fork", "--kill-child", "--mount-proc"]


def alone(*words, prefix=(), env=None):
    argv = [*apart(), *prefix, EXPORTER, *map(str, words)]
    env = {**os.environ, **(env or {})}
    return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=300)


def problems(result):
    assert "== Problems" in result.stdout, result.stderr
    listed = [line for line in result.stdout.split("== Problems")[1].split("\n") if line[:1] == "-"]
    assert result.returncode == bool(listed)
    return "\n".join(listed)


def test_a_sound_node_gets_a_verbose_session_and_no_secret_shows(words, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    env = {"NCCL_ALGO": "Ring", "NCCL_COMMENT": TOKEN, "PROXY": "http://me:hush@proxy"}
    result = alone(*words({**GLOO, "env": env, "peers": {"token_file": str(tmp_path / "token")}}))
    assert problems(result) == ""
    for text in ("node session: success", "p2p cpu0 -> cpu1: ", "NCCL_ALGO: Ring", "/dev/shm: "):
        assert text in result.stdout
    assert TOKEN not in result.stdout
    assert "hush" not in result.stdout
    assert not (tmp_path / "state").exists()


def test_a_tenant_that_arrives_ends_the_session(words, tmp_path):
    config = {
        **GLOO,
        "probes": {"p2p": {"kind": "p2p", "duration": "10m"}},
        "schedule": {"timeout": "1h"},
        "busy": {"file": str(tmp_path / "busy"), "policy": "probe"},
    }
    with subprocess.Popen(
        [*apart(), EXPORTER, *words(config)], stdout=subprocess.PIPE, text=True
    ) as doctor:
        try:
            wait_for(lambda: len(psutil.Process(doctor.pid).children(True)) >= 4, "the workers")
            (tmp_path / "busy").touch()
            assert "node session: preempted" in doctor.communicate(timeout=120)[0]
        finally:
            doctor.kill()


def test_a_gpu_in_use_is_not_probed_whatever_the_policy(words, tmp_path):
    nvml = FakeNvml(tmp_path, gpus=2)
    nvml.set(1, processes={4242: GIB})
    result = alone(*words({"busy": {"policy": "probe", "partial": True}}), env=nvml.env)
    assert "gpu1: NVIDIA H100 80GB HBM3" in result.stdout
    assert "not run: busy (gpu_process)" in result.stdout
    assert "node session" not in result.stdout


def test_a_pause_keeps_the_driver_closed_with_and_without_the_daemon(tmp_path):
    nvml = FakeNvml(tmp_path, gpus=2)
    with busy_daemon(tmp_path, env=nvml.env) as daemon:
        daemon.post("/api/v1/pause")
        opened = nvml.pids()
        flags = ["doctor", "--url", daemon.url, "--config.file", daemon.config_file]
        assert "not run: paused" in alone(*flags, env=nvml.env).stdout
        daemon.stop()
        assert "paused: yes" in alone(*flags, env=nvml.env).stdout
    assert nvml.pids() == opened


def test_a_broken_driver_and_a_wrong_config_are_named(words, tmp_path):
    nvml = FakeNvml(tmp_path)
    nvml.fail(nvmlInitWithFlags=VERSION_MISMATCH)
    (tmp_path / "file").touch()
    config = {"interfaces": ["lo", "absent0"], "state_dir": str(tmp_path / "file/state")}
    found = problems(alone(*words(config), env=nvml.env))
    assert "no device can be probed: the NVIDIA driver is not usable" in found
    assert "interfaces: absent0 is not here" in found
    assert "state_dir: cannot write" in found


@pytest.mark.parametrize("sound", [True, False])
def test_what_rdma_needs_of_a_container(words, tmp_path, sound):
    port = tmp_path / "sys/class/infiniband/mlx5_0/ports/1"
    port.mkdir(parents=True)
    for name, text in {
        "state": "4: ACTIVE",
        "rate": "400 Gb/sec",
        "link_layer": "InfiniBand",
    }.items():
        (port / name).write_text(text + "\n")
    (tmp_path / "token").write_text(TOKEN)
    config = {
        "health": {"sysfs": str(tmp_path / "sys")},
        "env": {"NCCL_IB_DISABLE": "0" if sound else "1"},
        "peers": {"static": [f"127.0.0.1:{free_port()}"], "token_file": str(tmp_path / "token")},
    }
    script = [
        "mount -t tmpfs dev /dev; mknod /dev/null c 1 3; mkdir /dev/shm /dev/infiniband",
        f"mount -t tmpfs -o size={'1g' if sound else '64m'} shm /dev/shm; ulimit -l 64",
        'touch /dev/infiniband/uverbs0; exec "$@"'
        if sound
        else f'exec {need("setpriv")} --bounding-set -ipc_lock --inh-caps -ipc_lock "$@"',
    ]
    container = ["sh", "-ec", "; ".join(script), "sh"]
    result = alone(*words(config), "--no-session", prefix=container, env=FakeNvml(tmp_path).env)
    assert "mlx5_0:1: active, InfiniBand, 400 Gb/sec" in result.stdout, result.stderr
    for text in (
        "/dev/shm has 64 MiB",
        "memory-lock limit is",
        "no uverbs device",
        "NCCL_IB_DISABLE",
    ):
        assert (text in problems(result)) != sound
    assert "1 of 1 peer addresses: unreachable" in problems(result)


def test_shared_memory_must_hold_two_channels_for_each_link():
    for gpus in (2, 8, 16):
        assert shared_memory_needed(gpus) > gpus * (gpus - 1) * 2 * 9_637_888
    assert shared_memory_needed(4) == 1 << 30


def test_a_missing_gpu_a_lasting_mode_and_nccls_own_file_are_named(words, tmp_path):
    nvml = FakeNvml(tmp_path)
    sysfs = nvml.sysfs()
    (sysfs / "bus/pci/devices/0000:18:00.0/current_link_width").write_text("8\n")
    del nvml.gpus[3]
    nvml.set(0, compute_mode=3)
    (tmp_path / "nccl.conf").write_text("NCCL_ALGO=Tree\n# NCCL_X=1\nNCCL_PROTO=LL\n")
    env = {"NCCL_CONF_FILE": str(tmp_path / "nccl.conf"), "NCCL_ALGO": "Ring"}
    config = {"health": {"sysfs": str(sysfs)}, "env": env}
    whole = ["env", "-u", "CUDA_VISIBLE_DEVICES", "-u", "NVIDIA_VISIBLE_DEVICES"]
    result = alone(*words(config), "--no-session", prefix=whole, env=nvml.env)
    assert "0000:4e:00.0) is on the PCI bus but not in the driver" in problems(result)
    assert "never probed: gpu0 is not in the default compute mode" in problems(result)
    assert "0000:18:00.0: driver nvidia, x8 of x16" in result.stdout
    assert f"NCCL_PROTO: LL (from {tmp_path}/nccl.conf)" in result.stdout
    assert "NCCL_ALGO: Ring" in result.stdout
    assert "Tree" not in result.stdout


def test_efa_needs_its_plugin_and_not_nccls_own_verbs(tmp_path):
    for name, state in {"rdmap16s27": "4: ACTIVE", "mlx5_0": "2: INIT"}.items():
        (port := tmp_path / "class/infiniband" / name / "ports/1").mkdir(parents=True)
        (port / "state").write_text(state)
        (port / "phys_state").write_text("5: LinkUp")
        (port / "link_layer").write_text("InfiniBand" if name == "mlx5_0" else "Unknown")
    env = {"LD_LIBRARY_PATH": str(tmp_path), "NCCL_NET_PLUGIN": "ours", "NCCL_IB_DISABLE": "1"}
    for installed in (False, True):
        report = Printout(text := io.StringIO())
        rdma.examine(report, str(tmp_path), os.getpid(), Environment(os.getpid(), env), True)
        assert any("aws-ofi-nccl" in problem for problem in report.problems) != installed
        assert not any("NCCL_IB_DISABLE" in problem for problem in report.problems)
        (tmp_path / "libnccl-net-ours.so").touch()
    assert "mlx5_0:1: NOT active (INIT, LinkUp)" in text.getvalue()


def test_a_running_daemon_plays_the_round_and_a_peer_with_another_token_is_named(tmp_path):
    (tmp_path / "other").write_text(TOKEN)
    config = {"schedule": {"interval": "1h"}, "env": {"TORCH_CPP_LOG_LEVEL": "INFO"}}
    with Lab(tmp_path, nodes=3, config=config, start=False) as lab:
        lab.start("node-3", {"peers": {"token_file": str(tmp_path / "other")}})
        lab.start_all()
        for node in ("node-1", "node-2"):
            lab[node].post("/api/v1/probe")
        result = lab.run("node-1", [EXPORTER, "doctor"])
        assert "of: the daemon" in result.stdout
        assert "reached: 2 of 3 addresses" in result.stdout
        assert "1 of 3 peer addresses: bad_token" in problems(result)
        verbose = next(session for session in lab["node-1"].json("/logs") if session["log"])
        assert verbose["log"].splitlines()[-1] in result.stdout
        assert "pair session with node-2: success" in result.stdout
        assert lab.token not in result.stdout

        elsewhere = lab.run("node-1", [EXPORTER, "doctor", "--url", lab["node-2"].url])
        assert elsewhere.returncode == 2
        assert "run doctor on the node itself" in elsewhere.stderr


def test_a_busy_daemon_is_not_asked_for_a_round(tmp_path):
    with busy_daemon(tmp_path) as daemon:
        wait_for(lambda: daemon.json("/api/v1/status")["busy"], "the node to be busy")
        result = command("doctor", "--url", daemon.url)
    assert "not run: busy (busy_file)" in result.stdout
    assert problems(result) == ""


def test_no_session_runs_beside_a_daemon_on_another_port(tmp_path):
    with Daemon(tmp_path, GLOO) as daemon:
        url = f"127.0.0.1:{free_port()}"
        result = command("doctor", "--url", url, "--config.file", daemon.config_file)
    assert "node session" not in result.stdout
    assert "but not at --url" in problems(result)
