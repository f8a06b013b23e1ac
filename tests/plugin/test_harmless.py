"""Whatever happens to the plugin's directory or file, the job goes on, and prints nothing."""

import os
import resource
import shutil
import signal
import subprocess
import time

import psutil
import pytest

from nccl_exporter.jobs import directory
from nccl_exporter.jobs.file_format import FILE_BYTES
from tests.plugin.caller import ADDRESS, THREAD, Caller
from tests.plugin.support import build_directory
from tests.support.tools import ROOT, need, need_root, wait_for

each_build = pytest.mark.parametrize("sanitizer", [None, ADDRESS, THREAD])
#: The thread sanitizer itself forbids a fork, and a change to another thread's descriptor.
each_build_but_thread = pytest.mark.parametrize("sanitizer", [None, ADDRESS])


def work(job, seconds=0):
    """Returns the context of a communicator that has sent for that long."""
    context = job.init()
    job.send(context, command="paced", last=seconds)
    job.send(context)
    job.call("join")
    return context


@each_build
def test_it_writes_again_after_its_directory_or_file_was_missing_or_cut(tmp_path, sanitizer):
    with Caller(tmp_path / "late", sanitizer) as job:
        work(job, 1)
        job.directory.mkdir()
        steps = job.snapshot().gpus[0].steps
        [file] = job.directory.iterdir()
        os.truncate(file, 0)
        assert job.snapshot().gpus[0].steps == steps > 0
        shutil.rmtree(job.directory)
        job.directory.mkdir(exist_ok=True)
        assert job.snapshot().gpus[0].steps == steps
    assert list(job.directory.iterdir()) == []


@each_build
def test_a_limit_on_file_size_raises_no_signal(tmp_path, sanitizer):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    with Caller(tmp_path, sanitizer, preexec_fn=limit) as job:
        work(job, 1)
    assert list(tmp_path.iterdir()) == []


@each_build_but_thread
def test_it_never_writes_to_a_file_that_took_its_descriptor(tmp_path, sanitizer):
    with Caller(tmp_path, sanitizer, cwd=tmp_path) as job:
        work(job)
        job.snapshot()
        job.call("replace_descriptors")
        job.snapshot()
    assert [(file.name, file.stat().st_size) for file in tmp_path.iterdir()] == [("own", 0)]


@each_build_but_thread
def test_a_forked_child_counts_nothing_and_keeps_no_dead_job_alive(tmp_path, sanitizer):
    with Caller(tmp_path, sanitizer) as job:
        context = work(job)
        job.snapshot()
        assert job.call("fork", context, False) == 0
        assert len(os.listdir(tmp_path)) == 1
        job.call("fork", context, True)
        [snapshot] = directory.read(tmp_path).snapshots
        assert [communicator.collectives for communicator in snapshot.communicators] == [0]
        job.kill()
        assert len(os.listdir(tmp_path)) == 1
        assert directory.read(tmp_path) == directory.Contents()
        assert os.listdir(tmp_path) == []


def test_a_stopped_process_keeps_its_file_and_its_time(tmp_path):
    with Caller(tmp_path) as job:
        work(job)
        written_at = job.snapshot().written_at
        job.process.send_signal(signal.SIGSTOP)
        os.waitpid(job.process.pid, os.WUNTRACED)
        stopped_at = time.time()
        time.sleep(1.5)
        [snapshot] = directory.read(tmp_path).snapshots
        job.process.send_signal(signal.SIGCONT)
    assert written_at <= snapshot.written_at < stopped_at


@pytest.mark.parametrize("name", ["/dev/null", "x" * 5000])
@each_build
def test_a_directory_that_cannot_exist_changes_nothing(name, sanitizer):
    with Caller(name, sanitizer) as job:
        work(job)


@pytest.mark.system
@pytest.mark.parametrize("options", ["ro", "size=64k", "nr_inodes=1"])
def test_a_full_or_read_only_directory_changes_nothing(tmp_path, options):
    need_root("mount")
    mount = f'mount -t tmpfs -o {options} full "$NCCL_EXPORTER_JOBS_DIR" && exec "$@"'
    with Caller(tmp_path, prefix=[need("unshare"), "--mount", "sh", "-c", mount, "-"]) as job:
        work(job, 1)
        wait_for(lambda: not os.listdir(f"/proc/{job.process.pid}/root{tmp_path}"), "no file")


@pytest.mark.system
def test_the_manuals_directory_keeps_users_apart_and_a_plain_user_can_clean_it():
    need_root("mount")
    daemon, path = 60000, build_directory() / "shared"
    line = (
        (ROOT / "contrib/systemd/fstab").read_text().replace("uid=nccl-exporter", f"uid={daemon}")
    )
    fstab = build_directory() / "fstab"
    fstab.write_text(line.replace("/run/nccl-exporter/profiles", str(path)))

    def as_user(uid):
        return [need("setpriv"), f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]

    def read_as_daemon():
        os.seteuid(daemon)
        try:
            return sorted(snapshot.uid for snapshot in directory.read(path).snapshots)
        finally:
            os.seteuid(0)

    in_container = [need("unshare"), "--pid", "--fork", "--kill-child", *as_user(60002)]
    subprocess.run([need("mount"), f"--fstab={fstab}", path], check=True)
    try:
        with (
            Caller(path, prefix=as_user(60001), umask=0o077) as first,
            Caller(path, prefix=in_container) as second,
        ):
            work(first)
            work(second)
            wait_for(lambda: read_as_daemon() == [60001, 60002], "both files")
            assert subprocess.run([*as_user(60001), "ls", path], capture_output=True).returncode
            assert {file.stat().st_size for file in path.iterdir()} == {FILE_BYTES}
            [contained] = psutil.Process(second.process.pid).children()
            contained.kill()
            second.kill()
            wait_for(lambda: read_as_daemon() == [60001], "the killed job to go")
            assert len(os.listdir(path)) == 1
        assert os.listdir(path) == []
    finally:
        subprocess.run([need("umount"), path], check=True)
