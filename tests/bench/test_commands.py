"""Each bench command, through the installed script or the Python API."""

import contextlib
import csv
import io
import json
import os
import pty
import socket
from datetime import UTC, datetime, timedelta
from itertools import permutations

import numpy as np
import pytest

from nccl_exporter.bench import api, plot, render
from nccl_exporter.cli.main import main
from tests.support.bench import bench, finish, report_of, start
from tests.support.sessions import BACKENDS, inventory_of

QUICK = ("--trials", 2, "--iterations", 2)


@pytest.fixture(params=BACKENDS)
def ranks(request):
    """The flags for three ranks on a backend."""
    inventory_of(request.param, 3)
    if request.param == "gloo":
        return ("--nproc", 3)
    return ("--backend", "nccl", "--ranks-per-gpu", 3, "--nproc", 3)


def test_all_reduce_sweep(ranks, tmp_path):
    sweep = ("--size", "4KiB..100KB", "--factor", 8, "--dtype", "bfloat16")
    done = bench("all-reduce", *sweep, *QUICK, *ranks, "--plot", tmp_path / "sweep.png")
    rows = report_of(done)["results"]
    assert done.stderr == ""
    assert [row["size_bytes"] for row in rows] == [4096, 32768, 100_000]
    for row in rows:
        rate = row["algorithm_bandwidth_bytes_per_second"]
        assert rate == pytest.approx(row["size_bytes"] / row["seconds"])
        assert row["bus_bandwidth_bytes_per_second"] == pytest.approx(rate * 4 / 3)
        assert row["min_seconds"] <= row["seconds"] <= row["max_seconds"]
        assert row["fastest_rank_seconds"] <= row["slowest_rank_seconds"] <= row["seconds"]
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.long
def test_a_burn_in_typed_as_for_nccl_tests_says_when_and_where_it_ran(ranks):
    before = datetime.now(UTC).replace(microsecond=0)
    flags = ("-b", "64K", "-e", "200K", "-f", 2, "-n", 3, "-w", 1, "-d", "half")
    report = report_of(bench("all-reduce", *flags, "--duration", "1s", *ranks))
    assert before <= datetime.fromisoformat(report["date"]) <= datetime.now(UTC) - timedelta(0, 2)
    assert [each["device"] for each in report["hardware"]] == report["devices"]
    for each in report["hardware"]:
        assert (each["node"], each["interface"]) == (socket.gethostname(), "lo")
        assert each["uuid"].startswith("GPU-") == (report["backend"] == "nccl")
    assert report["dtype"] == "float16"
    assert [row["size_bytes"] for row in report["results"]] == [64 << 10, 128 << 10]
    for row in report["results"]:
        assert row["messages"] % 3 == 0 < row["messages"]
        assert row["min_seconds"] - 1e-9 <= row["seconds"] <= row["max_seconds"] + 1e-9
        assert 0 < row["fastest_rank_seconds"] <= row["slowest_rank_seconds"] <= row["seconds"]


@pytest.mark.long
def test_broadcast_runs_from_every_root_with_fewer_repeats_for_more_bytes(ranks):
    done = bench("broadcast", "--size", "4K,64M", "--trials", 1, "--format", "csv", *ranks)
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert [(row["root"], row["size_bytes"]) for row in rows] == [
        (root, size) for root in "012" for size in ("4096", str(64 << 20))
    ]
    small, large = (max(int(row["iterations"]) for row in rows[i::2]) for i in (0, 1))
    assert small > large


def test_matrix(ranks, tmp_path):
    files = ("--output", tmp_path / "m.npy", "--plot", tmp_path / "m.svg")
    done = bench("matrix", "--size", "64K", "--normalize", *QUICK, *ranks, *files)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    values = np.load(tmp_path / "m.npy")
    assert (values.max(), list(values.diagonal())) == (1, [0, 0, 0])
    assert all(values[cell] > 0 for cell in permutations(range(3), 2))
    labels = json.loads((tmp_path / "m.labels.json").read_text())["labels"]
    assert all(label in (tmp_path / "m.svg").read_text() for label in labels)


@pytest.mark.long
def test_p2p_streams_both_ways_between_ranks_other_than_the_one_that_prints(ranks):
    stream = ("--src", 2, "--dst", 1, "--mode", "both-ways", "--count", 150, "--size", "8K")
    rows = report_of(bench("p2p", *stream, *ranks))["results"]
    assert [(r["src_rank"], r["dst_rank"], r["messages"]) for r in rows] == [
        (2, 1, 150),
        (1, 2, 150),
    ]


@pytest.mark.long
def test_a_terminal_gets_a_progress_bar_with_the_rate_and_then_a_table():
    ours, theirs = pty.openpty()
    words = ("p2p", "--duration", "2s", "--size", "64K", "--unit", "Gbit/s")
    process = start(*words, stdout=theirs, stderr=theirs, env={"TERM": "xterm", "COLUMNS": "120"})
    os.close(theirs)
    screen = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while data := terminal.read(4096):
            screen += data
    assert finish(process).returncode == 0
    bar, _, table = screen.decode().partition("p2p, one-way, 2 gloo ranks")
    assert "━" in bar
    assert "64KiB at" in bar
    assert all(word in table for word in ("messages", "Gbit/s", "cpu1"))


def test_replay_counts_bytes_as_the_trace_defines_them(ranks, tmp_path):
    (tmp_path / "t.csv").write_text("average,all_reduce\n101.9,7\n0,0\n1.5,1000\n" + "4,0\n" * 40)
    report = report_of(bench("replay", "--trace", tmp_path / "t.csv", *ranks))
    assert (report["steps"], report["all_reduce_bytes"]) == (43, 1007 * 64 * 4)
    assert report["exchange_bytes"] == (50 + 40 * 2) * 2 * 2 * 64 * 4
    reduces, exchanges = report["results"]
    assert 0 == reduces["step_p50_seconds"] < reduces["step_p100_seconds"]
    assert 0 < exchanges["step_p50_seconds"] < report["exchange_seconds"]
    plot.draw(report, str(tmp_path / "steps.pdf"), "GB/s", False)
    render.write(report, "table", str(tmp_path / "table"), "GB/s", False)
    assert "43 steps" in (tmp_path / "table").read_text()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("benchmark", "nproc", "rows"),
    [
        (api.Benchmark("host-copy", size="1M"), 1, 2),
        (api.Benchmark("p2p", size=1 << 20, src=0, dst=0), 1, 1),
        (api.Benchmark("p2p", mode="ping-pong"), 2, 1),
    ],
    ids=["host-copy", "send to self", "ping-pong"],
)
@pytest.mark.long
def test_python_api(backend, benchmark, nproc, rows):
    inventory_of(backend, nproc)
    launch = api.Launch(backend, nproc, ranks_per_gpu=nproc if backend == "nccl" else 1)
    report = api.run(benchmark, launch)
    assert (report["backend"], report["ranks"], len(report["results"])) == (backend, nproc, rows)
    assert all(row["bandwidth_bytes_per_second"] > 0 for row in report["results"])


def test_a_size_beyond_memory_is_refused():
    done = bench("all-to-all", "--size", "1K,8TiB")
    assert (done.returncode, done.stdout) == (2, "")
    assert "does not fit" in done.stderr
    assert "35,184.37 GB" in done.stderr


def test_the_table_converts_units_and_names_stay_text(tmp_path):
    row = {"size_bytes": 4096, "seconds": 2e-6, "bandwidth_bytes_per_second": 2.5e9}
    row |= {"src_device": "=cmd/gpu0", "dst_device": "[red]\x1b$x$/gpu0"}
    report = {"command": "p2p", "backend": "nccl", "ranks": 2, "results": [row]}
    for format in ("table", "csv"):
        render.write(report, format, str(tmp_path / format), "Gbit/s", False)
    assert r"[red]\x1b$x$/gpu0  4KiB  2.000 us   20.00" in (tmp_path / "table").read_text()
    assert "2500000000.0,'=cmd/gpu0" in (tmp_path / "csv").read_text()
    plot.draw(report, str(tmp_path / "p.svg"), "GB/s", False)
    assert r"\x1b$x$/gpu0" in (tmp_path / "p.svg").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("all-reduce --nproc 1", "needs at least two ranks, and there is one; use --nproc 2"),
        ("matrix --nproc 0", "--nproc must be a whole number from 1"),
        ("p2p --dst 2", "--dst is 2, but the ranks are 0 to 1"),
        ("p2p --src 1 --mode ping-pong", "needs --src and --dst to differ"),
        ("p2p --count 5 --duration 1s", "not both"),
        ("broadcast --size 2G..4K", "from small to large"),
        ("broadcast --size lots", "'lots' is not a size"),
        ("broadcast --root 7", "--root is 7"),
        ("matrix --size 1K,2K", "a matrix has one --size"),
        ("matrix --format npy", "--output FILE"),
        ("matrix --output /nonexistent/m.csv", "/nonexistent/m.csv: cannot write"),
        ("matrix --plot m.docx", "must end in .png"),
        ("matrix --devices 0,0", "a device twice"),
        ("matrix --devices gpu0,gpu1", "there is no 'gpu0'"),
        ("matrix --interfaces nope0", "there is no 'nope0'"),
        ("matrix --world-size 4", "go together"),
        ("matrix --nnodes 2 --node-rank 2", "needs --nnodes above 2"),
        ("matrix --nnodes 2 --world-size 4 --starting-rank 0", "give --nnodes and --node-rank, or"),
        ("matrix --world-size 4 --starting-rank 0", "--master-addr"),
        ("matrix --world-size 4 --starting-rank 3 --nproc 2", "do not fit --world-size 4"),
        ("replay --trace /nonexistent.csv", "/nonexistent.csv: cannot read the trace"),
    ],
)
def test_bad_usage_is_exit_2_with_the_cause(words, message, capsys):
    assert main(["bench", *words.split(), "--backend", "gloo"]) == 2
    assert message in capsys.readouterr().err
