"""A kubelet's and Slurm's jobs are seen with no setting."""

import asyncio
import os
import socket
import tempfile
from pathlib import Path

import pytest

from nccl_exporter.config.schema import Busy
from nccl_exporter.model.hardware import Device, Inventory
from nccl_exporter.tenancy import schedulers
from nccl_exporter.tenancy.watcher import Watcher
from tests.support.kubelet import devices, pod
from tests.support.nvml import uuid


def look(**busy):
    async def once():
        watcher = Watcher(Busy(**busy), Inventory("gloo", (Device("cpu0"),)), lambda _: None)
        return await watcher.refresh()

    return asyncio.run(once())


@pytest.fixture
def listening(tmp_path, monkeypatch):
    """Binds a socket, and shows it only to this test: other tests' daemons would see a real one."""
    table = tmp_path / "unix"
    table.touch()
    monkeypatch.setattr(schedulers, "SOCKETS", str(table))
    monkeypatch.setattr(schedulers, "KUBELET_SOCKET", str(tmp_path / "kubelet.sock"))

    def bind(path):
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
            server.bind(f"{folder}/s")
            server.listen()
            lines = Path("/proc/net/unix").read_bytes().splitlines(keepends=True)
        (line,) = (line for line in lines if folder.encode() in line)
        path.parent.mkdir(parents=True, exist_ok=True)
        table.write_bytes(table.read_bytes() + line.replace(f"{folder}/s".encode(), bytes(path)))

    return bind


def test_a_kubelet_at_its_usual_place_is_asked(kubelet, monkeypatch):
    monkeypatch.setattr(schedulers, "KUBELET_SOCKET", kubelet.socket)
    assert look().free
    kubelet.set_pods(pod("train", devices(uuid(0))))
    assert look().reason == "kubelet"
    assert look(detect=False).free


def test_a_kubelet_with_another_root_is_found_by_its_socket(kubelet, listening, tmp_path):
    kubelet.set_pods(pod("train", devices(uuid(0))))
    assert look().free
    (tmp_path / "pod-resources").symlink_to(kubelet.directory)
    listening(tmp_path / "pod-resources/2841093")
    assert look().reason == "kubelet"


def test_a_kubelet_that_cannot_be_read_frees_no_device(listening, tmp_path, monkeypatch):
    def forbidden(path):
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", forbidden)
        assert schedulers.find_kubelet() == schedulers.KUBELET_SOCKET
    (tmp_path / "kubelet.sock").touch()
    tenancy = look()
    assert (tenancy.free, tenancy.reason) == ((), "source_error")
    assert "kubelet.sock" in tenancy.detail


def test_only_a_step_of_another_slurm_job_counts(listening, tmp_path, monkeypatch):
    listening(tmp_path / "ssh/host_10.1.2.3")
    assert look().free
    listening(tmp_path / "spool dir/gpu_1_4711.4294967291")
    assert (look().reason, look().detail) == ("slurm", "Slurm job 4711 runs here")
    monkeypatch.setenv("SLURM_JOB_ID", "4711")
    assert look().free
