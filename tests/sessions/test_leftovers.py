"""Real workers make files as NCCL does, in a directory that stands for /dev/shm."""

import os

import pytest

from nccl_exporter.sessions import leftovers
from nccl_exporter.sessions.forkserver import Forkserver
from nccl_exporter.sessions.workers import Workers
from tests.support.sessions import Rig, alive
from tests.support.tools import wait_for

PROGRAM = """
import os, signal
from nccl_exporter.sessions import leftovers
leftovers.DIRECTORY = os.environ["SHM"]

def versions():
    return {"torch": "", "nccl": ""}

def work(job, emit, listen_fd):
    for name in ("nccl-aB3xYz", "another-librarys"):
        os.open(f"{leftovers.DIRECTORY}/{name}", os.O_CREAT | os.O_RDWR)
    if job["event"]:
        emit(job["event"])
    if job["end"] == "crashes":
        os.abort()
    if job["end"] == "hangs":
        signal.pause()
"""


@pytest.fixture
def shm(tmp_path, monkeypatch):
    (shm := tmp_path / "shm").mkdir()
    monkeypatch.setattr(leftovers, "DIRECTORY", str(shm))
    return shm


@pytest.mark.parametrize(
    ("event", "end"), [("done", "exits"), ("measurement", "crashes"), ("", "hangs")]
)
def test_a_workers_files_go_and_a_tenants_stay(tmp_path, shm, event, end):
    (tmp_path / "maker.py").write_text(PROGRAM)
    with Rig() as rig:
        rig.forkserver = Forkserver({"PYTHONPATH": str(tmp_path), "SHM": str(shm)}, "maker")
        rig.run(rig.forkserver.start(60))
        workers = Workers(rig.forkserver, lambda worker, event: None)
        rig.run(workers.start("gpu0", {"rank": 0, "env": {}, "event": event, "end": end}, None))
        (shm / "nccl-tenant").touch()
        wait_for(lambda: len(os.listdir(shm)) == 3, "the files", every=0.01)
        wait_for(lambda: end == "hangs" or not alive(workers.all[0].pid), "its end", every=0.01)
        rig.run(workers.end())
    assert sorted(os.listdir(shm)) == ["another-librarys", "nccl-tenant"]


def test_a_name_that_a_tenant_has_taken_since_stays(shm):
    path = shm / "nccl-aB3xYz"
    with path.open("w"):
        held = leftovers.held_by(os.getpid())
        path.unlink()
        path.touch()
    leftovers.remove(held)
    assert list(held) == [str(path)]
    assert path.exists()
