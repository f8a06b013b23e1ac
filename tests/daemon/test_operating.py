"""`pause`, `check`, `history` and `report`, against real daemons."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.checks.test_daemon import daemon_on, findings
from tests.daemon.test_serving import QUICK
from tests.gallery.machine import build
from tests.standin.sysfs import write
from tests.support.daemon import Daemon
from tests.support.nvml import DRIVER, GIB
from tests.support.tools import missing, system_only, wait_for
from tests.support.web import busy_daemon, command

MARKUP = "<img src=x>"


def cells(html):
    rows = re.findall(r"<tr>(.*?)</tr>", html)
    return [re.findall(r"<t[dh]>(.*?)</t[dh]>", row) for row in rows]


def test_a_report_has_the_part_as_it_was_after_a_swap_and_a_restart_while_paused(tmp_path):
    machine = build("dgx-h100", tmp_path)
    for gpu in range(8):
        machine.nvml.set(gpu, processes={4242: GIB}, load=100, vbios="96.00.74")
    write(machine.port("mlx5_5").parents[1], {"fw_ver": "28.39.1002"})
    with daemon_on(machine, tmp_path, node="gpu-7", backend="auto") as daemon:

        def run(*words, **options):
            return command(*words, f"--url={daemon.url}", **options)

        def with_counters():
            return all(each["counters"] for each in daemon.json("/api/v1/history")["parts"][8:])

        assert run("history").stdout == "gpu-7 has no events.\n"
        wait_for(lambda: daemon.json("/api/v1/history")["parts"][3]["serial"], "NVML's answer")
        wait_for(with_counters, "a first reading of the counters")
        machine.add_errors("mlx5_5", "counters/symbol_error", 500)
        machine.nvml.set(5, nvlinks=(None, *("switch",) * 17))
        wait_for(lambda: len(daemon.json("/api/v1/history")["events"]) >= 2, "both findings")
        wait_for(lambda: ("gpu5", "", "nvlink_down", "nvlink_inactive") in findings(daemon), "one")
        # A check needs no free GPU to see its fault again.
        assert run("check").returncode == 1
        machine.nvml.set(5, nvlinks=("switch",) * 18, serial=MARKUP)
        wait_for(lambda: not findings(daemon), "the findings to clear")

        before = daemon.json("/api/v1/status")
        assert run("pause", "--reason=driver upgrade", "--for=2h").stdout.startswith(
            "Paused for 2h;"
        )
        daemon.close()
        readings = machine.nvml.pids()
        after = daemon.start().json("/api/v1/status")
        assert (after["devices"], after["backend"]) == (before["devices"], "nccl")
        assert re.search(r"Paused until .* UTC: driver upgrade\.$", after["why"])
        assert after["paused_until"] == pytest.approx(before["time"] + 7200, abs=300)
        assert machine.nvml.pids() == readings

        assert run("report", "gpu-7", cwd=tmp_path).stdout == "Wrote report-gpu-7.html.\n"
        html = (tmp_path / "report-gpu-7.html").read_text()
        rows = cells(html)
        assert ["serial", "1654321000005", *["&lt;img src=x&gt;"] * 2] in rows
        assert ["firmware", *["28.39.1002"] * 3] in rows
        assert ["symbol_error", *["500"] * 3] in rows
        assert all(text in html for text in ("96.00.74", DRIVER, "0 standing, 2 ended"))
        assert MARKUP not in html

        events = json.loads(run("history", "gpu-7", "--since=1h", "--format=json").stdout)["events"]
        assert sorted(each["event"] for each in events) == ["cleared"] * 2 + ["raised"] * 2
        assert run("history", "--since=2999-01-01").stdout == "gpu-7 has no events in that time.\n"
        for words, message in (
            (["history", "--since=monday"], "neither a duration nor a date"),
            (["report", "gpu-7", "--output=/dev/null/x"], "cannot write it"),
            (["pause", "--for=0"], "must be above 0"),
            (["pause", "--reason=a\nb"], "must be one line"),
        ):
            done = run(*words)
            assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_a_pause_ends_by_itself_unless_a_later_one_has_no_end(tmp_path):
    with busy_daemon(tmp_path) as daemon:
        daemon.post("/api/v1/pause?for=1h&reason=first")
        daemon.post("/api/v1/pause")
        status = daemon.json("/api/v1/status")
        assert (status["paused_until"], status["pause_reason"]) == (None, "")
        assert daemon.post("/api/v1/pause?for=0.2s") == {"paused": True}
        wait_for(lambda: not daemon.total("nccl_exporter_paused"), "the pause to end")


@pytest.mark.system
def test_with_a_full_disk_it_warns_and_saves_once_there_is_room(tmp_path):
    system_only("a mount namespace")
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        missing("mount namespaces are not allowed here")
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=1m none "$0" && head -c 1M /dev/zero > "$0/fill" && exec "$@"'
    prefix = ["unshare", "-rm", "sh", "-c", script, str(disk)]
    with Daemon(tmp_path, {**QUICK, "state_dir": str(disk)}, prefix=prefix) as daemon:
        for word in ("pause", "reset"):
            done = command(word, f"--url={daemon.url}")
            assert (done.returncode, "will not survive a restart" in done.stderr) == (0, True)
        inside = Path(f"/proc/{daemon.pid}/root{disk}")
        (inside / "fill").unlink()
        wait_for(lambda: daemon.total("nccl_exporter_state_ok"), "the state to be stored")
        (disk / "state.sqlite").write_bytes((inside / "state.sqlite").read_bytes())
    with Daemon(tmp_path, {**QUICK, "state_dir": str(disk)}) as daemon:
        assert daemon.total("nccl_exporter_paused") == 1
