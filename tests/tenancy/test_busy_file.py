import os
import threading

from nccl_exporter.tenancy import busy_file
from tests.support.watching import CPUS, in_loop, until, watching


@in_loop
async def test_a_file_comes_and_goes(tmp_path):
    path = tmp_path / "not yet made" / "busy"
    async with watching(CPUS, file=str(path)) as watcher:
        path.parent.mkdir()
        path.touch()
        await until(lambda: not watcher.current.free)
        path.unlink()
        await until(lambda: watcher.current.free)
        assert [tenancy.reason for tenancy in watcher.changes] == ["", "busy_file", ""]


@in_loop
async def test_a_directory_is_busy_while_it_holds_anything(tmp_path):
    jobs = [tmp_path / "17", tmp_path / os.fsdecode(b"\xff")]
    async with watching(CPUS, file=str(tmp_path)) as watcher:
        assert watcher.current.free
        for job in jobs:
            job.touch()
        for job in jobs:
            tenancy = await watcher.refresh()
            assert tenancy.reason == "busy_file"
            assert tenancy.detail.encode().startswith(bytes(tmp_path))
            job.unlink()
        assert (await watcher.refresh()).free


@in_loop
async def test_a_path_that_cannot_be_read_means_busy(tmp_path):
    (loop := tmp_path / "loop").symlink_to(loop)
    async with watching(CPUS, file=str(loop)) as watcher:
        assert (watcher.current.free, watcher.current.reason) == ((), "source_error")
        assert str(loop) in watcher.current.detail


@in_loop
async def test_a_file_system_that_hangs_means_busy_and_holds_one_thread(tmp_path, monkeypatch):
    mounted, callers, scandir = threading.Event(), [], os.scandir

    def hanging(path):
        callers.append(path)
        mounted.wait()
        return scandir(path)

    monkeypatch.setattr(os, "scandir", hanging)
    monkeypatch.setattr(busy_file, "ANSWER_SECONDS", 0.2)
    async with watching(CPUS, file=str(tmp_path)) as watcher:
        await until(lambda: callers)
        for _ in range(3):
            assert (await watcher.refresh()).reason == "source_error"
        assert len(callers) == 1
        mounted.set()
        await until(lambda: watcher.current.free)
