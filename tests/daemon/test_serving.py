"""The daemon on one node, as a user and a real Prometheus see it."""

import contextlib
import json
import signal
import socket
import subprocess
import urllib.error

import psutil
import pytest
import yaml

from tests.support.daemon import Daemon
from tests.support.prometheus import Prometheus
from tests.support.tools import EXPORTER, ROOT, free_port, need, wait_for

BANDWIDTH = "nccl_link_bandwidth_bytes_per_second"
QUICK = {
    "node": "n1",
    "backend": "gloo",
    "cpu_ranks": 2,
    "schedule": {"interval": "1h", "budget": 1},
    "probes": {"p2p": {"kind": "p2p", "sizes": ["1MiB"], "duration": "10ms"}},
}


def successes(daemon, probe="p2p"):
    return daemon.total("nccl_probe_runs_total", probe=probe, result="success")


def run(*words, **options):
    return subprocess.run([EXPORTER, *map(str, words)], capture_output=True, text=True, **options)


@pytest.mark.system
def test_prometheus_gets_the_matrix_and_every_kind_of_probe(tmp_path):
    kinds = ["p2p", "all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all"]
    probes = {kind: {"kind": kind, "sizes": ["768KiB"], "duration": "10ms"} for kind in kinds}
    probes["ours"] = {"kind": "replay", "trace": str(ROOT / "examples/embedding-trace.csv")}
    node = 'odd "name"\n\\ <b>'
    config = {**QUICK, "node": node, "cpu_ranks": 3, "probes": probes}
    with Daemon(tmp_path, config) as daemon, Prometheus(tmp_path, [daemon.address]) as prometheus:
        matrix = wait_for(lambda: prometheus.query(f"{BANDWIDTH} > 0"), "the matrix")
        pairs = {(row["metric"]["src_device"], row["metric"]["dst_device"]) for row in matrix}
        assert pairs == {(f"cpu{i}", f"cpu{j}") for i in range(3) for j in range(3) if i != j}
        assert {(row["metric"]["dst_node"], row["metric"]["backend"]) for row in matrix} == {
            (node, "gloo")
        }
        factors = prometheus.query(
            "nccl_collective_bus_bandwidth_bytes_per_second"
            " / nccl_collective_algorithm_bandwidth_bytes_per_second"
        )
        found = {
            (r["metric"]["op"], r["metric"].get("root")): float(r["value"][1]) for r in factors
        }
        assert found == pytest.approx(
            {
                ("all_reduce", None): 4 / 3,
                **{(op, None): 2 / 3 for op in kinds[3:]},
                **{("broadcast", f"cpu{i}"): 1 for i in range(3)},
            }
        )
        assert len(prometheus.query('nccl_replay_duration_seconds{probe="ours"} > 0')) == 2
        assert len(prometheus.query("nccl_link_latency_seconds > 0")) == 6

        text = daemon.get("/metrics")
        check = [need("promtool"), "check", "metrics"]
        linted = subprocess.run(check, input=text, capture_output=True, text=True)
        assert (linted.returncode, linted.stdout + linted.stderr) == (0, "")
        series = [line.rpartition(" ")[0] for line in text.splitlines() if line[0] != "#"]
        assert len(series) == len(set(series))


@pytest.mark.system
def test_rounds_go_on_across_jumps_of_the_wall_clock(tmp_path, faketime):
    config = {**QUICK, **faketime.config, "schedule": {"interval": "1s", "budget": 1}}
    flags = ["--log.format=json"]
    with Daemon(tmp_path, config, env=faketime.env("+0"), flags=flags) as daemon:
        for offset in ("+0", "-5h", "+30d"):
            faketime.set(offset)
            before = successes(daemon)
            wait_for(lambda n=before: successes(daemon) >= n + 2, f"two rounds at {offset}")
            assert len(daemon.samples(BANDWIDTH)) == 2
        events = [json.loads(line)["event"] for line in daemon.log().splitlines()]
        assert events.count("the wall clock jumped") == 2
        assert events.count("session") >= 6


def test_between_rounds_the_daemon_is_alone_and_has_not_loaded_torch(tmp_path):
    with Daemon(tmp_path, QUICK) as daemon:
        wait_for(lambda: successes(daemon) and not daemon.children(), "an idle daemon")
        mapped = {region.path for region in psutil.Process(daemon.pid).memory_maps()}
        assert not [path for path in mapped if "torch" in path or "numpy" in path]
        for _ in range(20):
            daemon.get("/metrics")
        assert successes(daemon) == 1, "a scrape never starts a probe"


def test_stale_results_leave_and_the_node_becomes_unknown(tmp_path):
    with Daemon(tmp_path, {**QUICK, "schedule": {"stale_after": "4s"}}) as daemon:
        wait_for(lambda: successes(daemon), "a round")
        wait_for(lambda: not daemon.samples(BANDWIDTH), "the values to expire")
        assert daemon.total("nccl_node_status", status="unknown") == 1
        assert daemon.samples("nccl_probe_last_success_timestamp_seconds")


def test_a_reload_is_all_or_nothing(tmp_path):
    with Daemon(tmp_path, QUICK) as daemon, socket.create_server(("127.0.0.1", 0)) as taken:
        wait_for(lambda: successes(daemon), "a round")
        token = tmp_path / "token"
        token.write_text("a-secret-of-some-length")
        port = f"127.0.0.1:{taken.getsockname()[1]}"
        refusals = {
            "schedule.intervall": {"schedule": {"intervall": "1s"}},
            "needs a restart": {"node": "other"},
            "in use": {
                "peers": {"static": [port], "listen_address": port, "token_file": str(token)}
            },
        }
        for cause, change in refusals.items():
            daemon.write_config({**QUICK, "zone": "new", **change})
            with pytest.raises(urllib.error.HTTPError, match=cause):
                daemon.post("/-/reload")
            assert daemon.samples("nccl_node_info", zone="")
            assert daemon.total("nccl_exporter_config_last_reload_successful") == 0

        probes = {"other": {"kind": "p2p", "sizes": ["2MiB"], "duration": "10ms"}}
        env = {"HF_TOKEN": "hush", "NCCL_IB_HCA": "mlx5"}
        daemon.write_config({**QUICK, "zone": "new", "probes": probes, "env": env})
        daemon.process.popen.send_signal(signal.SIGHUP)
        wait_for(lambda: successes(daemon, "other"), "a round with the new probes")
        assert {s.labels["size_bytes"] for s in daemon.samples(BANDWIDTH)} == {str(2 << 20)}
        assert daemon.samples("nccl_node_info", zone="new")
        shown = yaml.safe_load(daemon.get("/config"))
        assert shown["env"] == {"HF_TOKEN": "<hidden>", "NCCL_IB_HCA": "mlx5"}


def test_a_reload_while_torch_loads_is_no_failure(tmp_path):
    with Daemon(tmp_path, QUICK) as daemon:

        def template():
            with contextlib.suppress(psutil.NoSuchProcess):
                return [child for child in daemon.children() if child.name() == "nccl-forkserver"]

        wait_for(template, "the template", every=0.01)[0].suspend()
        daemon.write_config({**QUICK, "env": {"ANY": "change"}})
        daemon.post("/-/reload")
        wait_for(lambda: successes(daemon), "a round")
        assert not daemon.total("nccl_probe_runs_total", result="error")


def test_a_port_in_use_is_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        config = tmp_path / "config.yaml"
        config.write_text(yaml.safe_dump({**QUICK, "state_dir": str(tmp_path)}))
        done = run(f"--config.file={config}", f"--web.listen-address={address}", timeout=120)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert address in line
    assert "in use" in line


def test_the_config_check_reads_the_files_that_the_config_names(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("peers: {dns: peers, token_file: /no/such/token}")
    done = run("--config.check", f"--config.file={config}")
    assert done.returncode == 2
    assert "/no/such/token" in done.stderr
    assert run("--config.check").returncode == 0


@pytest.mark.long
def test_check_measures_by_itself_when_no_daemon_runs(tmp_path):
    config, busy = tmp_path / "config.yaml", tmp_path / "busy"
    settings = {**QUICK, "state_dir": str(tmp_path), "busy": {"file": str(busy)}}
    check = ["check", f"--url=127.0.0.1:{free_port()}", f"--config.file={config}"]

    config.write_text(yaml.safe_dump(settings))
    done = run(*check)
    assert (done.returncode, done.stdout.splitlines()[:2]) == (
        0,
        ["n1 is healthy.", "No findings."],
    )
    assert "within the node  p2p, worst of 2" in done.stdout

    busy.touch()
    done = run(*check)
    assert done.returncode == 3
    assert "Nothing was measured: busy_file" in done.stdout

    busy.unlink()
    settings["probes"] = {"p2p": {**QUICK["probes"]["p2p"], "floor": {"node": "5TB/s"}}}
    config.write_text(yaml.safe_dump(settings))
    done = run(*check)
    assert done.returncode == 1
    assert "link slow: n1 cpu0 sends and receives" in done.stdout


@pytest.mark.long
def test_a_finding_names_a_change_before_it_and_a_reset_clears_it(tmp_path):
    floor = {"p2p": {**QUICK["probes"]["p2p"], "floor": {"node": "5TB/s"}}}
    with Daemon(tmp_path, QUICK) as daemon:
        wait_for(lambda: successes(daemon), "a round")
        daemon.write_config({**QUICK, "cpu_ranks": 3, "probes": floor})
        daemon.post("/-/reload")
        wait_for(lambda: daemon.samples("nccl_finding", component="node"), "a finding")
        (line,) = [line for line in daemon.log().splitlines() if "event=finding " in line]
        assert 'after="devices changed from 2 to 3' in line
        assert daemon.total("nccl_finding_expected") == 5e12
        assert run("reset", f"--url={daemon.url}").returncode == 0
        assert not daemon.samples("nccl_finding")
