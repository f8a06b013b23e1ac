"""The daemon exits where only a restart helps, and clears away what a killed one has left."""

import mmap
import os

import pytest

from tests.support.daemon import Daemon
from tests.support.nvml import UNKNOWN, FakeNvml
from tests.support.tools import need, need_root, wait_for

pytestmark = pytest.mark.system

CONFIG = {"backend": "nccl", "schedule": {"budget": 0}, "watch": {"interval": "200ms"}}


@pytest.fixture
def container(tmp_path):
    """A daemon whose /dev is `tmp_path / "dev"`, and which is held to the modes of its files."""
    need_root("give the daemon a /dev of its own")
    (dev := tmp_path / "dev").mkdir()
    (dev / "shm").mkdir()
    for name in ("nvidiactl", "null", "urandom"):
        (dev / name).touch()
    script = """
        for name in null urandom; do mount --bind /dev/$name "$0/$name"; done
        mount --rbind "$0" /dev
        exec setpriv --bounding-set=-dac_override "$@"
    """
    nvml = FakeNvml(tmp_path, gpus=1)
    prefix = (need("unshare"), "--mount", "sh", "-ec", script, dev)
    return Daemon(tmp_path, CONFIG, env=nvml.env, prefix=prefix), nvml, dev


def outlasts_failed_readings(daemon):
    """Every reload reads NVML, and the daemon looks at the result once a second."""
    began = os.times().elapsed
    wait_for(lambda: daemon.post("/-/reload") and os.times().elapsed > began + 2, "2 s", every=0.5)
    return daemon.running and daemon.total("nccl_exporter_backend_up") == 0


def test_it_exits_once_when_its_gpus_are_taken_and_not_when_the_driver_fails(container):
    daemon, nvml, dev = container
    with daemon:
        wait_for(lambda: daemon.samples("nccl_device_info"), "the GPU")
        nvml.fail(nvmlInitWithFlags=UNKNOWN)
        assert outlasts_failed_readings(daemon)

        (dev / "nvidiactl").chmod(0)
        assert daemon.process.popen.wait(90) == 1
        assert "only a new container gets the GPUs back" in daemon.log()

        assert outlasts_failed_readings(daemon.start())
        assert "opening /dev/nvidiactl is forbidden" in daemon.log()


def test_it_starts_by_removing_the_files_of_nccl_that_nobody_uses(container):
    daemon, _, dev = container
    names = ["nccl-killed", "nccl-opened", "nccl-mapped", "nccl-theirs", "other-library"]
    for name in names:
        (dev / "shm" / name).write_bytes(b"data")
    (dev / "shm/nccl-making").touch()
    os.chown(dev / "shm/nccl-theirs", 1000, 1000)
    with (dev / "shm/nccl-mapped").open("r+b") as file:
        mapped = mmap.mmap(file.fileno(), 0)
    # Python's mapping keeps a descriptor of its own, which older NCCL releases do not.
    for fd in os.listdir("/proc/self/fd"):
        if os.path.realpath(f"/proc/self/fd/{fd}").endswith("nccl-mapped"):
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), int(fd), inheritable=False)
    with mapped, (dev / "shm/nccl-opened").open(), daemon:
        assert set(os.listdir(dev / "shm")) == {*names[1:], "nccl-making"}
