"""Of a node's users, only root and the daemon's own may change its state without the token."""

import json
import os
import signal
import socket
import struct
import subprocess

import pytest
import trustme
import yaml

from nccl_exporter.outputs.web.caller import UnknownUserError, uid_of_peer
from tests.support.daemon import Daemon
from tests.support.tools import EXPORTER, free_port, need, need_root, wait_for
from tests.support.web import TOKEN, busy_daemon

pytestmark = pytest.mark.system

ROOT, OWNER, NOBODY = 0, 54321, 65534
CHANGES = ["/-/reload", "/api/v1/pause", "/api/v1/resume", "/api/v1/reset"]


@pytest.fixture(scope="module", autouse=True)
def is_root():
    need_root("act as other users")


def as_user(uid):
    """It keeps one capability, to reach a checkout and test files that are root's alone."""
    files = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    return [need("setpriv"), f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *files]


def post(prefix, url, *flags):
    """Returns the status and the error."""
    curl = [need("curl"), "-qsSg", "--noproxy", "*", "-X", "POST", "-w", "%{http_code}", *flags]
    text = subprocess.run([*prefix, *curl, url], capture_output=True, text=True, check=True).stdout
    return int(text[-3:]), json.loads(text[:-3]).get("error", "")


def socket_of(uid):
    os.seteuid(uid)
    try:
        return socket.socket()
    finally:
        os.seteuid(ROOT)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    port, directory = free_port(), tmp_path_factory.mktemp("users")
    options = {"prefix": as_user(OWNER), "flags": ["--log.level=debug"]}
    with busy_daemon(directory, port=port, listen=f":{port}", **options) as daemon:
        yield daemon


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]", "[::ffff:127.0.0.1]", "127.0.0.2"])
@pytest.mark.parametrize("path", CHANGES)
def test_who_may_change_state(daemon, host, path):
    url = f"http://{host}:{daemon.port}{path}"
    status, error = post(as_user(NOBODY), url)
    assert status == 403
    assert f"the caller is UID {NOBODY}, and neither root nor" in error
    assert not daemon.json("/api/v1/status")["paused"]
    assert post(as_user(NOBODY), url, "-H", f"Authorization: Bearer {TOKEN}")[0] == 200
    assert [post(as_user(uid), url)[0] for uid in (ROOT, OWNER)] == [200, 200]
    daemon.post("/api/v1/resume")


@pytest.mark.parametrize("query", ["", "?verbose=1"])
def test_any_local_user_may_ask_for_a_round(daemon, query):
    assert post(as_user(NOBODY), f"{daemon.url}/api/v1/probe{query}")[0] == 200


def test_a_round_for_another_user_keeps_to_the_settling_time_and_the_reserve(tmp_path):
    (mark := tmp_path / "job").touch()
    config = {
        "backend": "gloo",
        "cpu_ranks": 2,
        "probes": {"p2p": {"kind": "p2p", "sizes": ["64KiB"], "duration": "1ms"}},
        "busy": {"file": str(mark), "settle": "1h"},
        # It holds less than one session, and gains next to nothing.
        "schedule": {"interval": "1h", "budget": 1e-7},
    }

    def ask(uid):
        argv = [need("curl"), "-qsS", "--noproxy", "*", "-X", "POST", f"{daemon.url}/api/v1/probe"]
        answer = json.loads(subprocess.check_output([*as_user(uid), *argv]))
        return answer["measured"], answer["skipped"]

    with Daemon(tmp_path, config) as daemon:
        wait_for(lambda: daemon.total("nccl_probe_rounds_total"), "the first round")
        mark.unlink()
        assert ask(NOBODY) == (False, "settling")
        assert ask(ROOT) == (True, "")
        rounds = daemon.total("nccl_probe_rounds_total")
        assert ask(NOBODY) == (False, "paced")
        assert daemon.total("nccl_probe_rounds_total") == rounds


def test_the_command_says_what_to_do(daemon):
    argv = [*as_user(NOBODY), EXPORTER, "pause", "--url", daemon.url]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 1
    assert "--token-file" in done.stderr


def test_root_of_a_users_own_namespace_is_that_user(daemon):
    inside = [*as_user(NOBODY), need("unshare"), "--map-root-user"]
    assert f"UID {NOBODY}" in post(inside, f"{daemon.url}/api/v1/pause")[1]


def test_a_call_that_is_read_after_its_caller_has_gone_is_refused(daemon):
    refused = daemon.log().count("request refused")
    daemon.process.popen.send_signal(signal.SIGSTOP)
    try:
        with socket_of(NOBODY) as caller:
            caller.connect(("127.0.0.1", daemon.port))
            caller.sendall(b"POST /api/v1/pause HTTP/1.1\r\nHost: localhost\r\n\r\n")
    finally:
        daemon.process.popen.send_signal(signal.SIGCONT)
    wait_for(lambda: daemon.log().count("request refused") > refused, "the refusal")
    assert not daemon.json("/api/v1/status")["paused"]


@pytest.fixture
def connection():
    """A socket of nobody's, and the end that root has accepted."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket_of(NOBODY) as caller:
        caller.bind(("127.0.0.1", free_port()))
        caller.connect(server.getsockname())
        with server.accept()[0] as accepted:
            yield caller, accepted


def test_a_socket_has_its_owner_until_it_is_closed(connection):
    caller, accepted = connection
    caller.shutdown(socket.SHUT_WR)
    assert accepted.recv(1) == b""
    assert uid_of_peer(accepted) == NOBODY
    caller.close()
    with pytest.raises(UnknownUserError, match="closed its socket"):
        uid_of_peer(accepted)


@pytest.mark.parametrize("successor", ["connects", "listens"])
def test_a_later_socket_on_the_callers_port_is_not_the_caller(connection, successor):
    caller, accepted = connection
    source, target = caller.getsockname(), caller.getpeername()

    class ResetMeanwhile(socket.socket):
        def getsockname(self):
            caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            caller.close()
            with pytest.raises(ConnectionResetError):
                self.recv(1)
            roots.bind(source)
            roots.connect(target) if successor == "connects" else roots.listen()
            return target

    raced, roots = ResetMeanwhile(fileno=accepted.detach()), socket.socket()
    with raced, roots, pytest.raises(UnknownUserError, match="not connected"):
        uid_of_peer(raced)


def test_with_tls_and_in_a_user_namespace_where_all_strangers_show_as_the_daemons_user(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    tls = {"tls_server_config": {"cert_file": "pem", "key_file": "pem"}}
    (tmp_path / "web.yaml").write_text(yaml.safe_dump(tls))
    flags = [f"--web.config.file={tmp_path / 'web.yaml'}"]
    for shown_as, allowed in [(1000, 200), (NOBODY, 403)]:
        prefix = [need("unshare"), f"--map-user={shown_as}"]
        daemon = busy_daemon(tmp_path, flags=flags, prefix=prefix)
        url = f"https://{daemon.address}/api/v1/pause"
        trust = ("--cacert", tmp_path / "ca.pem", "--retry", "60", "--retry-connrefused")
        try:
            daemon.start(wait=False)
            assert post(as_user(OWNER), url, *trust, "--retry-delay", "1")[0] == 403
            assert post([], url, *trust)[0] == allowed
        finally:
            daemon.close()
