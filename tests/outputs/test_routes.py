import gzip
import json
import socket

import psutil
import pytest

from tests.support.tools import free_port, wait_for
from tests.support.web import TOKEN, busy_daemon, call, command

GUARDED = ["/-/reload", "/api/v1/probe", "/api/v1/pause", "/api/v1/resume", "/api/v1/reset"]
STRANGERS = {
    "another address": {"source": "127.0.0.6"},
    "a form on another site": {"headers": {"Origin": "https://site.example"}},
    "a sandboxed page": {"headers": {"Origin": "null"}},
    "a fetch from a page": {"headers": {"Sec-Fetch-Site": "same-origin"}},
    "a rebound name": {"headers": {"Host": "site.example:9746"}},
    "a name that starts like ours": {"headers": {"Host": "localhost.site.example"}},
    "a proxy": {"headers": {"X-Forwarded-For": "192.0.2.1"}},
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    port = free_port()
    with busy_daemon(
        tmp_path_factory.mktemp("web"), {"node": "a"}, port=port, listen=f":{port}"
    ) as daemon:
        yield daemon


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
@pytest.mark.parametrize(
    ("path", "kind", "content"),
    [
        ("/", "text/html", b'href="./metrics"'),
        ("/metrics", "text/plain; version=0.0.4", b"nccl_node_info{"),
        ("/-/healthy", "text/plain", b"healthy"),
        ("/-/ready", "text/plain", b"ready"),
        ("/config", "text/plain", b"cpu_ranks: 2"),
        ("/logs", "application/json", b"[]"),
        ("/api/v1/status", "application/json", b'"node": "a"'),
        ("/api/v1/matrix", "application/json", b'"links": []'),
    ],
)
def test_reading_routes_answer_on_both_ip_versions(daemon, host, path, kind, content):
    answer = call(daemon.port, "GET", path, host=host)
    assert answer.status == 200
    assert answer.headers["Content-Type"].startswith(kind)
    assert content in answer.body
    assert TOKEN.encode() not in answer.body


@pytest.mark.parametrize(
    ("offer", "compressed"),
    [("gzip", True), ("br, GZIP;q=0.5", True), ("gzip;q=0", False), ("identity", False)],
)
def test_a_scrape_is_compressed_on_request(daemon, offer, compressed):
    answer = call(daemon.port, "GET", "/metrics", {"Accept-Encoding": offer})
    assert (answer.headers["Content-Encoding"] == "gzip") == compressed
    assert b"nccl_node_info{" in (gzip.decompress(answer.body) if compressed else answer.body)


def test_pause_and_resume_show_in_a_compressed_scrape(daemon):
    for word, value in [("pause", b"1"), ("resume", b"0")]:
        assert command(word, "--url", daemon.url).returncode == 0
        answer = call(daemon.port, "GET", "/metrics", {"Accept-Encoding": "gzip"})
        assert b'nccl_exporter_paused{node="a"} ' + value in gzip.decompress(answer.body)


@pytest.mark.parametrize(
    ("method", "path", "status", "message"),
    [
        ("GET", "/nothing", 404, "there are /, "),
        ("GET", "/page/../../model.py", 404, "no such path"),
        ("GET", "/api/v1/matrix?scope=all", 400, "scope must be node or cluster"),
        ("POST", "/metrics", 405, "takes GET"),
        *[("GET", path, 405, "takes POST") for path in GUARDED],
    ],
)
def test_a_wrong_call_is_told_why(daemon, method, path, status, message):
    answer = call(daemon.port, method, path)
    assert answer.status == status
    assert message in json.loads(answer.body)["error"]


@pytest.mark.parametrize("path", GUARDED)
@pytest.mark.parametrize("stranger", STRANGERS)
def test_strangers_need_the_token(daemon, stranger, path):
    def post(authorization):
        options = STRANGERS[stranger]
        headers = {**options.get("headers", {}), "Authorization": authorization}
        return call(daemon.port, "POST", path, headers, source=options.get("source")).status

    wrong = ["", "Bearer ", f"Bearer {TOKEN[:-1]}", "Bearer \xff", TOKEN]
    assert [post(authorization) for authorization in wrong] == [403] * len(wrong)
    assert not daemon.json("/api/v1/status")["paused"]
    assert post(f"Bearer {TOKEN}") == 200
    daemon.post("/api/v1/resume")
    assert TOKEN not in daemon.log()


@pytest.mark.parametrize("name", ["localhost:9746", "[::1]:9746", socket.gethostname()])
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_local_program_needs_no_token(daemon, host, name):
    assert call(daemon.port, "POST", "/api/v1/resume", {"Host": name}, host=host).status == 200


def test_without_a_configured_token_an_empty_one_opens_nothing(tmp_path):
    with busy_daemon(tmp_path, {"peers": {}}) as daemon:
        headers = {"Authorization": "Bearer "}
        answer = call(daemon.port, "POST", "/api/v1/pause", headers, source="127.0.0.6")
    assert answer.status == 403
    assert b"no peers.token_file is configured" in answer.body


def test_a_refused_reload_gives_the_file_and_the_line(daemon):
    good = daemon.config_file.read_text()
    daemon.config_file.write_text("zone: a\ncolour: red\n")
    answer = call(daemon.port, "PUT", "/-/reload")
    daemon.config_file.write_text(good)
    assert answer.status == 400
    assert f"{daemon.config_file}:2: colour: unknown key" in json.loads(answer.body)["error"]


def test_metrics_can_move_to_another_path(tmp_path):
    with busy_daemon(tmp_path, flags=["--web.telemetry-path=/x/m"]) as daemon:
        assert "nccl_node_info" in daemon.get("/x/m")
        assert 'href="./x/m"' in daemon.get("/")
        assert call(daemon.port, "GET", "/metrics").status == 404


@pytest.mark.parametrize("path", ["metrics", "/logs", '/"><b>'])
def test_a_bad_telemetry_path_is_a_usage_error(tmp_path, path):
    config = busy_daemon(tmp_path).config_file
    result = command(
        f"--config.file={config}",
        "--web.listen-address=127.0.0.1:0",
        f"--web.telemetry-path={path}",
    )
    assert result.returncode == 2
    assert "--web.telemetry-path" in result.stderr


def test_a_port_in_use_is_one_line(daemon, tmp_path):
    config = busy_daemon(tmp_path).config_file
    result = command(f"--config.file={config}", f"--web.listen-address={daemon.address}")
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert f"cannot listen on {daemon.address}: Address already in use" in line


@pytest.mark.parametrize("word", ["pause", "resume", "reset", "matrix"])
def test_commands_say_when_nothing_listens(word):
    url = f"http://127.0.0.1:{free_port()}"
    result = command(word, *([url] if word == "matrix" else ["--url", url]))
    assert result.returncode == 1
    assert result.stderr == f"nccl-exporter: nothing listens at {url}; is the exporter running?\n"


@pytest.mark.parametrize(
    "url", ["ftp://localhost", "http://", "localhost:port", "http://[::1", "a b"]
)
def test_a_bad_url_is_a_usage_error(url):
    result = command("pause", "--url", url)
    assert result.returncode == 2
    assert "is not a server's URL" in result.stderr


def test_a_token_swapped_by_symlink_applies_at_the_reload(tmp_path):
    def status(token):
        headers = {"Authorization": f"Bearer {token}"}
        return call(daemon.port, "POST", "/api/v1/resume", headers, source="127.0.0.6").status

    def swap(token):
        (tmp_path / token).mkdir()
        (tmp_path / token / "token").write_text(token + "\n")
        (tmp_path / "..new").symlink_to(token)
        (tmp_path / "..new").replace(tmp_path / "..data")

    old, new = "a" * 16, "b" * 16
    swap(old)
    (tmp_path / "secret").symlink_to("..data/token")
    with busy_daemon(tmp_path, {"peers": {"token_file": str(tmp_path / "secret")}}) as daemon:
        swap(new)
        assert (status(old), status(new)) == (200, 403)
        daemon.post("/-/reload")
        assert (status(old), status(new)) == (403, 200)


def test_a_config_swapped_by_symlink_applies_at_the_reload(tmp_path):
    def swap(zone):
        (tmp_path / zone).mkdir()
        (tmp_path / zone / "config").write_text(f"{text}zone: {zone}\n")
        (tmp_path / "..new").symlink_to(zone)
        (tmp_path / "..new").replace(tmp_path / "..data")

    daemon = busy_daemon(tmp_path)
    text = daemon.config_file.read_text()
    daemon.config_file.unlink()
    daemon.config_file.symlink_to(tmp_path / "..data/config")
    swap("old")
    with daemon:
        swap("new")
        assert daemon.json("/api/v1/status")["zone"] == "old"
        daemon.post("/-/reload")
        assert daemon.json("/api/v1/status")["zone"] == "new"


def test_the_token_is_in_no_process_list_or_environment(tmp_path):
    endless = {"p2p": {"kind": "p2p", "duration": "10m"}}
    with busy_daemon(
        tmp_path, {"busy": {}, "probes": endless, "schedule": {"timeout": "1h"}}
    ) as daemon:
        wait_for(lambda: len(daemon.children()) >= 3, "the workers")
        for process in [psutil.Process(daemon.pid), *daemon.children()]:
            assert TOKEN not in repr((process.cmdline(), process.environ()))
