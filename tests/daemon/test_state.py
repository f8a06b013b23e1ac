"""The state file survives restarts and kills, and its troubles never stop the probing."""

import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from nccl_exporter.state.file import VERSION, StateFile, read_document
from nccl_exporter.state.schema import FORMAT, StoredState
from nccl_exporter.state.translation import restore, store
from tests.daemon.test_serving import BANDWIDTH, QUICK, successes
from tests.simulation.cluster import Cluster
from tests.simulation.faults import Fault
from tests.support.daemon import Daemon
from tests.support.tools import ROOT, missing, system_only, wait_for

DOCUMENT = FORMAT.dump_json(StoredState(1.0, 2.0))
FIXTURES = ROOT / "tests/daemon/states"


def test_results_and_a_pause_survive_a_restart(tmp_path):
    with Daemon(tmp_path, QUICK) as daemon:
        wait_for(lambda: successes(daemon), "a round")
        daemon.post("/api/v1/pause")
        before = daemon.samples(BANDWIDTH)
        stamps = daemon.total("nccl_link_last_success_timestamp_seconds")
        daemon.close()
        daemon.start()
        wait_for(lambda: daemon.total("nccl_probe_skips_total", reason="paused"), "a skip")
        assert daemon.samples(BANDWIDTH) == before != []
        again = daemon.total("nccl_link_last_success_timestamp_seconds")
        assert again == pytest.approx(stamps, abs=1)


def test_all_that_an_agent_knows_comes_back(tmp_path):
    cluster = Cluster(6, devices=4, zone_size=3)
    cluster.run(5)
    cluster.faults += [Fault("nic", "node-1", "gpu2"), Fault("device", "node-1", "gpu0")]
    cluster.run(3)
    old, new = cluster.nodes["node-1"].agent, Cluster(6, 4, 3).nodes["node-1"].agent
    document = store(old, StoredState(1, 2))
    StateFile(tmp_path, "node-1").save(document)

    restore(new, StateFile(tmp_path, "node-1").load())
    assert store(new, StoredState(1, 2)) == document
    new.update_findings()
    assert {f.component for f in new.diagnosis.findings} == {"nic", "device"}
    assert [f.evidence for f in new.diagnosis.findings] == [
        f.evidence for f in old.diagnosis.findings
    ]
    assert StateFile(tmp_path, "another name").load() is None


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_document_of_each_format_opens_whole(version):
    snapshot = read_document((FIXTURES / f"{version}.json").read_bytes())
    agent = Cluster(4, devices=3).nodes["node-1"].agent
    restore(agent, snapshot)
    agent.update_findings()
    assert {(f.component, f.device) for f in agent.diagnosis.findings} == {
        ("nic", "gpu2"),
        ("device", "gpu0"),
    }
    assert len(agent.roster.partners()) == 3
    assert agent.results.values
    assert agent.diagnosis.baselines.levels()


def test_a_kill_during_a_write_loses_nothing_that_was_stored(tmp_path):
    writer = f"""
import itertools, os
from nccl_exporter.state.schema import FORMAT, StoredState
from nccl_exporter.state.file import StateFile
state = StateFile({str(tmp_path)!r}, "n")
padding = {{"padding": os.urandom(200_000).hex()}}
for count in itertools.count(1):
    state.save(FORMAT.dump_json(StoredState(count, 0, nics=padding)))
    print(count, flush=True)
"""
    rng = random.Random(0)
    for _ in range(5):
        with subprocess.Popen([sys.executable, "-c", writer], stdout=subprocess.PIPE) as process:
            first = process.stdout.readline()
            time.sleep(rng.uniform(0, 0.1))
            process.kill()
            stored = int((first + process.stdout.read()).split()[-1])
        assert StateFile(tmp_path, "n").load().steady in (stored, stored + 1)
    assert not list(tmp_path.glob("*damaged*"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"not a database" * 100,
        lambda data: data[:5000],
        lambda data: data[:8160] + bytes(32) + data[8192:],
    ],
    ids=["overwritten", "cut short", "flipped"],
)
def test_a_damaged_file_is_set_aside(tmp_path, damage):
    state = StateFile(tmp_path, "n")
    state.save(DOCUMENT)
    damaged = damage(state.path.read_bytes())
    state.path.write_bytes(damaged)
    assert state.load() is None
    assert [path.read_bytes() for path in tmp_path.glob("*.damaged-*")] == [damaged]
    state.save(DOCUMENT)
    assert state.load().wall == 2


def test_a_file_from_a_newer_version_is_left_untouched(tmp_path):
    state = StateFile(tmp_path, "n")
    with closing(sqlite3.connect(state.path)) as db:
        db.executescript(f"CREATE TABLE future (x); PRAGMA user_version = {VERSION + 1}")
    before = state.path.read_bytes()
    assert state.load() is None
    state.save(DOCUMENT)
    assert "newer" in state.problem
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_rows_of_old_node_names_are_bounded(tmp_path):
    for index in range(20):
        StateFile(tmp_path, f"name-{index}").save(DOCUMENT)
    assert StateFile(tmp_path, "name-0").load() is None
    assert StateFile(tmp_path, "name-19").load()


@pytest.mark.parametrize("options", ["ro", "size=4k"], ids=["read-only", "full"])
@pytest.mark.system
def test_probing_goes_on_when_the_disk_cannot_be_written(tmp_path, options):
    system_only("a mount namespace")
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        missing("mount namespaces are not allowed here")
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {options} none "$0" && exec "$@"']
    with Daemon(tmp_path, {**QUICK, "state_dir": str(disk)}, prefix=[*mount, str(disk)]) as daemon:
        wait_for(lambda: daemon.total("nccl_exporter_state_ok") == 0, "the disk to be reported")
        assert daemon.post("/api/v1/probe")["measured"]
        assert daemon.log().count("state is not stored") == 1
