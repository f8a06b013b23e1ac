"""Whatever hangs around the daemon, it answers scrapes and goes on probing.

Opening a FIFO that nobody writes blocks, as a dead file server or a NIC's sick firmware does.
"""

import asyncio
import fcntl
import os
import subprocess
import sys
import time

import pytest

from nccl_exporter.config.schema import Config
from nccl_exporter.daemon.local_node import LocalNode
from nccl_exporter.daemon.settings import Settings
from nccl_exporter.state.file import StateFile
from nccl_exporter.system.log_stream import BACKLOG
from tests.daemon.test_serving import QUICK, successes
from tests.support.daemon import Daemon
from tests.support.tools import wait_for

LINES = 4 * BACKLOG
CHATTY = f"""
import sys, structlog
from nccl_exporter.system.logs import configure_logging
configure_logging("info", "logfmt")
for number in range({LINES}):
    structlog.get_logger().info("line", padding="x" * 100, number=number)
print("went on", flush=True)
sys.stdin.read()
"""


def test_a_log_that_nobody_reads_loses_counted_lines_and_stops_nothing():
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": writing}
    with subprocess.Popen([sys.executable, "-c", CHATTY], **pipes) as child, open(reading) as log:
        os.close(writing)
        os.set_blocking(child.stdout.fileno(), False)
        wait_for(child.stdout.readline, "the program to go on")
        kept = []
        while "dropped" not in (line := next(log)):
            kept.append(int(line.rpartition("=")[2]))
    assert kept == list(range(len(kept)))
    assert len(kept) + int(line.rpartition("count=")[2]) == LINES


def test_a_port_whose_state_cannot_be_read(tmp_path):
    port = tmp_path / "class/infiniband/mlx5_0/ports/1"
    port.mkdir(parents=True)
    os.mkfifo(port / "state")
    with Daemon(tmp_path, {**QUICK, "health": {"sysfs": str(tmp_path)}}) as daemon:
        wait_for(lambda: successes(daemon), "a round")
        assert "no answer from mlx5_0:1" in daemon.log()
        assert daemon.stop() == 0


def test_a_write_that_is_only_slow_is_not_repeated(tmp_path, monkeypatch):
    config = Config.model_validate({**QUICK, "state_dir": str(tmp_path)})
    monkeypatch.setattr("nccl_exporter.daemon.local_node._DISK_WAIT", 0.01)
    writes = []
    monkeypatch.setattr(StateFile, "save", lambda _, data: writes.append(data) or time.sleep(0.1))

    async def main():
        node = LocalNode(Settings(config, None, {}))
        saving = asyncio.create_task(node.keep_saving())
        node.changed(store=True)
        await asyncio.sleep(1)
        saving.cancel()

    asyncio.run(main())
    # A second one follows only if the first had not even begun when its time was up.
    assert 1 <= len(writes) <= 2


@pytest.mark.long
def test_a_disk_that_hangs_is_reported_and_caught_up_with(tmp_path):
    with Daemon(tmp_path, QUICK) as daemon:
        # After these two, no write is under way.
        daemon.post("/api/v1/probe")
        daemon.post("/api/v1/reset")
        journal = daemon.state_dir / "state.sqlite-journal"
        os.mkfifo(journal)
        assert daemon.post("/api/v1/probe")["measured"]
        assert daemon.post("/api/v1/pause")["paused"]
        assert daemon.total("nccl_exporter_state_ok") == 0
        assert "the disk gives no answer" in daemon.log()

        held = os.open(journal, os.O_RDWR)
        journal.unlink()
        os.close(held)
        wait_for(lambda: daemon.total("nccl_exporter_state_ok"), "the state to be stored again")
        daemon.close()
        assert daemon.start().total("nccl_exporter_paused") == 1
