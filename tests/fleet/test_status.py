"""`status`, against real daemons, a real Prometheus and real Slurm."""

import json
import urllib.error

import pytest

from nccl_exporter.config.hostlist import expand
from tests.support.lab import Lab
from tests.support.prometheus import Prometheus
from tests.support.slurm import Slurm
from tests.support.tools import free_port, wait_for
from tests.support.web import command


def status(url, *words, until=lambda report: True):
    """A loaded machine may make a peer miss a survey, so it asks until the report is as wanted."""
    last = []

    def ask():
        result = command("status", url, "--format=json", *words)
        last[:] = [result]
        return result.stdout and until(json.loads(result.stdout))

    wait_for(ask, lambda: last)
    return last[0].returncode, json.loads(last[0].stdout)


def states(report):
    return {name: node["status"] for name, node in report["nodes"].items()}


def whys(report):
    return " ".join(node["why"] for node in report["nodes"].values())


@pytest.fixture(scope="module")
def prometheus(fleet, tmp_path_factory):
    """Only `dead` and `frozen` have a `node` label on their targets."""
    targets = [(name * (name in ("dead", "frozen")), each.url) for name, each in fleet.items()]
    server = Prometheus(
        tmp_path_factory.mktemp("status"), [url for name, url in targets if not name]
    )
    groups = json.loads((file := server.directory / "targets.json").read_text())
    groups += [{"targets": [url[7:]], "labels": {"node": name}} for name, url in targets if name]
    file.write_text(json.dumps(groups))
    with server:
        wait_for(lambda: len(server.query("up")) == len(fleet), "a scrape of each target")
        yield server


@pytest.mark.long
def test_an_exporter_answers_for_its_peers_and_starts_no_probe(fleet):
    def all_answered(report):
        told = ("another token", "a job has the node")
        return report["exclude"] and all(text in whys(report) for text in told)

    runs = fleet["gpu-01"].total("nccl_probe_runs_total")
    code, report = status(fleet["gpu-01"].url, until=all_answered)
    nodes = report["nodes"]
    assert (code, report["exclude"], report["not_asked"]) == (1, ["gpu-02"], 0)
    assert [name for name in nodes if nodes[name]["status"] == "healthy"] == ["gpu-01"]
    assert "does not answer" in nodes["dead"]["why"] == nodes["frozen"]["why"]
    assert nodes["gpu-02"]["url"] == fleet["gpu-02"].url + "/"
    # Those that never told their names go by their addresses.
    assert [name.partition(":")[0] for name in nodes][:2] == ["127.0.0.6", "127.0.0.7"]
    assert len(nodes) == 7
    own = fleet["gpu-02"].json("/api/v1/status")["findings"]
    assert report["findings"][0].keys() == own[0].keys()
    assert report["findings"][0]["evidence"] in [finding["evidence"] for finding in own]
    assert fleet["gpu-01"].total("nccl_probe_runs_total") == runs


@pytest.mark.system
def test_prometheus_tells_the_same(fleet, prometheus):
    def all_scraped(report):
        return whys(report).count("cannot scrape") == 2

    code, report = status(prometheus.url, until=all_scraped)
    assert code == 1
    unknown = dict.fromkeys(fleet, "unknown")
    assert states(report) == unknown | {"gpu-01": "healthy", "gpu-02": "degraded"}
    assert "cannot scrape" in report["nodes"]["dead"]["why"] == report["nodes"]["frozen"]["why"]
    assert report["nodes"]["busy.example"]["why"] == "A job has the node."
    _, direct = status(fleet["gpu-02"].url, "--nodes=gpu-02")
    assert report["nodes"]["gpu-02"] == direct["nodes"]["gpu-02"] | {"url": None}
    unsaid = {"evidence": "", "times_raised": None}
    assert [f | unsaid for f in report["findings"]] == [f | unsaid for f in direct["findings"]]


@pytest.mark.system
def test_an_answer_with_data_missing_is_not_taken_for_the_whole(fleet, tmp_path):
    server = Prometheus(tmp_path, [fleet["gpu-01"].url])
    store = {"url": f"http://127.0.0.1:{free_port()}/read", "read_recent": True}
    server.config["remote_read"] = [store]
    with server:
        code, report = status(server.url, until=lambda r: states(r) == {"gpu-01": "healthy"})
        table, best = (command("status", server.url, *words) for words in ([], ["--best=1"]))
        matrix = command("matrix", server.url)
    assert (code, table.returncode, best.returncode, best.stdout) == (3, 3, 3, "\n")
    for text in (report["warnings"][0], table.stdout.splitlines()[0], best.stderr, matrix.stderr):
        assert "remote_read" in text
    assert "No findings" not in table.stdout


@pytest.mark.parametrize("source", ["exporter", "prometheus"])
@pytest.mark.system
def test_nodes_narrows_it_and_a_name_that_nobody_has_is_unknown(fleet, prometheus, source):
    url = prometheus.url if source == "prometheus" else fleet["busy.example"].url
    code, report = status(url, "--nodes=gpu-01", until=lambda r: "healthy" in states(r).values())
    assert (code, states(report), report["findings"]) == (0, {"gpu-01": "healthy"}, [])
    wait_for(lambda: command("status", url, "--best=1").stdout == "gpu-01\n", "the best node")
    too_many = command("status", url, "--best=2")
    assert (too_many.returncode, too_many.stdout) == (3, "\n")
    assert "Fewer than 2 nodes" in too_many.stderr
    code, report = status(url, "--nodes=busy", "--nodes=gpu-[1,03]")
    assert code == 3
    assert states(report) == dict.fromkeys(["busy.example", "gpu-03", "gpu-1"], "unknown")
    assert "this name" in report["nodes"]["gpu-1"]["why"]


def test_more_names_than_fit_in_one_request(fleet):
    names = [f"ip-10-0-0-{n}.eu-west-1.compute.internal" for n in range(250)]
    _, report = status(fleet["gpu-02"].url, "--nodes", ",".join([*names, "gpu-02"]))
    assert states(report) == dict.fromkeys(names, "unknown") | {"gpu-02": "degraded"}


@pytest.mark.system
def test_sbatch_leaves_out_a_degraded_node_and_runs_when_there_is_none(fleet, tmp_path_factory):
    # The path of a Unix socket in it may have 107 bytes.
    tmp_path = tmp_path_factory.mktemp("s")

    def exclude(node):
        return command("status", fleet[node].url, "--nodes", node, "--format=exclude").stdout

    assert (exclude("gpu-01"), exclude("gpu-02")) == ("\n", "gpu-02\n")
    names = {"gpu-02": "node-1", "gpu-01": "node-2"}
    with (
        Lab(tmp_path, nodes=2, start=False) as lab,
        Slurm(tmp_path, lab, "node-1", "/bin/true", "/bin/true", names=names) as slurm,
    ):

        def nodes_of_job(hostlist, count):
            ran = tmp_path / f"ran-{count}"
            slurm.submit(f"echo $SLURM_JOB_NODELIST > {ran}", f"-N{count}", f"--exclude={hostlist}")
            return wait_for(lambda: ran.exists() and ran.read_text().strip(), "the job to run")

        assert nodes_of_job(exclude("gpu-02").strip(), 1) == "gpu-01"
        assert sorted(expand(nodes_of_job(exclude("gpu-01").strip(), 2))) == ["gpu-01", "gpu-02"]


def test_no_answer_is_unknown_and_bad_input_is_named(fleet):
    for words, code, text in (
        ([f"127.0.0.1:{free_port()}"], 3, "nothing listens"),
        ([fleet["gpu-01"].url, "--label=a=b"], 3, "not the Prometheus that --label needs"),
        ([fleet["gpu-01"].url, "--nodes="], 2, "the hostlist is empty"),
        ([fleet["gpu-01"].url, "--best=0"], 2, "a whole number above 0"),
        ([fleet["gpu-01"].url, "--best=1"], 2, "give one of them"),
        ([fleet["gpu-01"].url, "--nodes=n[0-99999999]"], 2, "at most 65536"),
    ):
        result = command("status", "--format=exclude", *words)
        assert (result.returncode, result.stdout) == (code, ""), result.stderr
        assert text in result.stderr
    with pytest.raises(urllib.error.HTTPError, match="400"):
        fleet["gpu-01"].get("/api/v1/fleet?nodes=n[4-1]")
