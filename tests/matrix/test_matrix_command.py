import contextlib
import csv
import functools
import io
import json
import re
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from tests.support.daemon import Daemon
from tests.support.lab import Lab, true_rate
from tests.support.prometheus import Prometheus
from tests.support.tools import wait_for
from tests.support.web import busy_daemon, command

NAME = '=cmd("a"),\\\n[b]'


def matrix(url, *flags):
    result = command("matrix", url, "--format", "json", *flags)
    assert result.returncode in (0, 3), result.stderr
    return json.loads(result.stdout or "null")


def values(document):
    return np.array(document["values"], float)


class Files(SimpleHTTPRequestHandler):
    def guess_type(self, path):
        return "text/plain"


@contextlib.contextmanager
def serving(directory, files):
    (directory / "api/v1").mkdir(parents=True)
    for path, text in files.items():
        (directory / path).write_text(text)
    handler = functools.partial(Files, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.system
def test_an_exporter_and_prometheus_give_the_clusters_matrix(tmp_path):
    config = {"probes": {"p2p": {"kind": "p2p", "sizes": ["1MiB"]}}}
    with Lab(tmp_path, nodes=3, config=config, start=False) as lab:
        lab.shape(20, src="node-2", dst="node-3")
        lab.start_all()
        bandwidth = "nccl_link_bandwidth_bytes_per_second"
        wait_for(lambda: len(lab.samples(bandwidth)) >= 6, "all six directions", 240)
        for node in lab.names:
            lab[node].post("/api/v1/pause")
        with Prometheus(tmp_path, lab.targets) as prometheus:
            wait_for(lambda: len(prometheus.query(bandwidth)) >= 6, "a scrape of each node")
            measured = np.full((3, 3), np.nan)
            for sample in lab.samples("nccl_link_last_success_timestamp_seconds"):
                ends = (lab.names.index(sample.labels[end]) for end in ("src_node", "dst_node"))
                measured[*ends] = sample.value
            documents = []
            for url in (lab["node-1"].url, prometheus.url):
                before, document, after = time.time(), matrix(url), time.time()
                read_at = measured + np.array(document.pop("age_seconds"), float)
                read_at = read_at[~np.eye(3, dtype=bool)]
                assert before - 1 <= read_at.min() <= read_at.max() <= after + 1
                documents.append(document)
            direct, scraped = documents
            assert direct == scraped
            assert matrix(prometheus.url, "--node", "node-[2-3]")["labels"] == lab.names[1:]
            assert direct["labels"] == lab.names
            assert np.isnan(values(direct)).tolist() == np.eye(3, dtype=bool).tolist()
            assert values(direct)[1, 2] == np.nanmin(values(direct)) < 1.1 * true_rate(20)
            table = command("matrix", lab["node-1"].url).stdout.splitlines()
            assert f"{values(direct)[1, 2] / 1e6:.2f}" in table[4].split()[-1]
            assert re.fullmatch(r"( +\d+[sm]){2}", table[5])

            lab.kill("node-3")
            for url in (lab["node-1"].url, prometheus.url):
                wait_for(
                    lambda url=url: "no answer from" in command("matrix", url).stderr, "a note"
                )
                partial = matrix(url)
                assert partial["labels"] == lab.names
                assert np.isnan(values(partial)[:, 2]).all()
                assert values(partial)[2, 0] == values(direct)[2, 0]


@pytest.mark.system
def test_one_node_with_an_awkward_name_in_every_format(tmp_path):
    config = {"node": NAME, "backend": "gloo", "cpu_ranks": 2}
    with Daemon(tmp_path, config) as daemon, Prometheus(tmp_path, {NAME: daemon.address}) as server:
        wait_for(lambda: len(server.query("nccl_link_bandwidth_bytes_per_second")) == 2, "readings")
        document = matrix(f"{daemon.address}/metrics")
        assert document["labels"] == [f"{NAME}/cpu0", f"{NAME}/cpu1"]
        assert matrix(server.url, "--label", f"dst_node={NAME}")["values"] == document["values"]
        assert matrix(server.url, "--label", 'dst_node="} or {a="') is None

        head, *_ = csv.reader(io.StringIO(command("matrix", daemon.url, "--format=csv").stdout))
        assert head[1] == f"'{NAME}/cpu0"
        command("matrix", daemon.url, "--normalize", "--output", tmp_path / "m.npy", check=True)
        scaled = np.nan_to_num(values(document) / np.nanmax(values(document)))
        np.testing.assert_allclose(np.load(tmp_path / "m.npy"), scaled)
        command("matrix", daemon.url, "--output", tmp_path / "m.txt", check=True)
        assert '=cmd("a"),\\\\n[b]/cpu1' in (tmp_path / "m.txt").read_text()


def test_nothing_measured_is_status_3_and_no_file(tmp_path):
    with busy_daemon(tmp_path) as daemon:
        result = command("matrix", daemon.url, "--output", tmp_path / "m.csv")
    assert (result.returncode, result.stdout) == (3, "")
    assert "no link has been measured" in result.stderr
    assert not (tmp_path / "m.csv").exists()


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (None, "neither an exporter nor Prometheus"),
        ("<html>", "neither an exporter nor Prometheus"),
        ('{"links": [7]}', "not a list of links"),
    ],
)
def test_another_kind_of_server_is_named_as_such(tmp_path, answer, message):
    with serving(tmp_path, {"api/v1/matrix": answer} if answer else {}) as address:
        result = command("matrix", address)
    assert result.returncode == 1
    assert message in result.stderr


def row(src, dst, **fields):
    ends = {"src_node": src, "src_device": "gpu0", "dst_node": dst, "dst_device": "gpu0"}
    rates = {"bandwidth_bytes_per_second": 2e9, "expected_bandwidth_bytes_per_second": 4e9}
    return {**ends, **rates, "backend": "nccl", "size_bytes": 1024, "up": True, **fields}


def test_a_row_is_aged_by_its_own_node_whatever_its_clock_says(tmp_path):
    now, failed = time.time(), {"up": False, "bandwidth_bytes_per_second": None}
    links = [
        row("n1", "n2", timestamp=now - 9000, age_seconds=30),
        row("n1", "n3", timestamp=now, age_seconds=9000),
        row("n2", "n1", timestamp=now + 9000, age_seconds=0),
        row("n2", "n3", timestamp=now - 9000, age_seconds=9000, **failed),
    ]
    answer = json.dumps({"links": links, "nodes": [], "unreachable": [], "not_asked": 0})
    with serving(tmp_path, {"api/v1/matrix": answer}) as address:
        ages = matrix(address)["age_seconds"]
        recent = command("matrix", address, "--format=csv", "--max-age=1h", "--node=n[1-4]")
    assert ages[:2] == [[None, 30, 9000], [0, None, 9000]]
    assert recent.stdout.splitlines()[1] == "n1,,2000000000.0,,"
    assert "nothing is known of n4" in recent.stderr
    assert "measured 0s to 30s ago" in recent.stderr


@pytest.mark.system
def test_prometheus_gives_a_link_that_is_down_the_age_of_its_failure(tmp_path):
    link = '{src_node="a",src_device="gpu0",dst_node="b",dst_device="gpu0",backend="nccl"}'
    samples = {
        "nccl_link_up": 0,
        "nccl_link_last_success_timestamp_seconds": time.time() - 90000,
        "nccl_link_last_failure_timestamp_seconds": time.time() - 9000,
    }
    text = "".join(f"{name}{link} {value}\n" for name, value in samples.items())
    with serving(tmp_path, {"metrics": text}) as address, Prometheus(tmp_path, [address]) as server:
        wait_for(lambda: server.query("nccl_link_up"), "a scrape")
        assert "a -> b: a link is down, 2h ago" in command("matrix", server.url).stdout


@pytest.mark.parametrize(
    "flags", [["--format=npy"], ["--size=big"], ["--max-age=old"], ["--label=a b=c"]]
)
def test_bad_flags_are_refused_before_any_call(flags):
    result = command("matrix", "127.0.0.1:1", *flags)
    assert result.returncode == 2
    assert flags[0].partition("=")[0] in result.stderr.splitlines()[-1]
