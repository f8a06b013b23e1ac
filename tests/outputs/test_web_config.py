import base64
import contextlib
import socket
import ssl
from pathlib import Path

import bcrypt
import pytest
import trustme
import yaml

from nccl_exporter.errors import UsageError
from nccl_exporter.outputs.web.config import load_web_config
from tests.support.tools import wait_for
from tests.support.web import busy_daemon, call, command

BAD = sorted(Path(__file__).with_name("bad").glob("*.yaml"))
TLS = {"cert_file": "cert.pem", "key_file": "key.pem"}
MUTUAL = {**TLS, "client_ca_file": "ca.pem", "client_auth_type": "RequireAndVerifyClientCert"}


def hashed(password):
    """With the prefix that htpasswd writes."""
    return bcrypt.hashpw(password.encode()[:72], bcrypt.gensalt(4)).decode().replace("$2b$", "$2y$")


def basic(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def issue(directory):
    """Writes a new authority's files the way the kubelet updates a Secret: by a symlink swap."""
    authority = trustme.CA()
    server = authority.issue_cert("127.0.0.1")
    version = directory / f"..{len(list(directory.iterdir()))}"
    version.mkdir()
    blobs = {
        "ca.pem": authority.cert_pem,
        "cert.pem": server.cert_chain_pems[0],
        "key.pem": server.private_key_pem,
    }
    for name, blob in blobs.items():
        blob.write_to_path(version / name)
        if not (directory / name).is_symlink():
            (directory / name).symlink_to(f"..data/{name}")
    (directory / "..new").symlink_to(version.name)
    (directory / "..new").replace(directory / "..data")
    return authority


def trusting(authority, certificate=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    if certificate:
        certificate.configure_cert(context)
    return context


def scrape(daemon, tls=None, headers=None):
    """The status, or None if the connection was refused or broken."""
    with contextlib.suppress(OSError):
        return call(daemon.port, "GET", "/metrics", headers, tls=tls).status


@pytest.fixture
def serve(tmp_path):
    def listening(daemon):
        with socket.socket() as sock:
            return sock.connect_ex(("127.0.0.1", daemon.port)) == 0

    def start(**settings):
        (tmp_path / "web.yaml").write_text(yaml.safe_dump(settings))
        daemon = busy_daemon(tmp_path, flags=[f"--web.config.file={tmp_path / 'web.yaml'}"])
        stack.callback(daemon.close)
        daemon.start(wait=False).process.wait_until(lambda: listening(daemon), "it listened")
        return daemon

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.parametrize("file", BAD, ids=lambda file: file.stem)
def test_a_bad_file_gets_the_message_that_its_first_line_expects(file):
    with pytest.raises(UsageError) as error:
        load_web_config(str(file))
    assert str(error.value).startswith(str(file) + file.read_text().split("\n")[0][2:])
    assert "secret-password" not in str(error.value)


def test_tls_is_served_beside_stalled_handshakes_and_plain_http_is_not(tmp_path, serve):
    client = trusting(issue(tmp_path))
    daemon = serve(tls_server_config=TLS)
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", daemon.port)))
            stalled.sendall(b"\x16\x03\x01")
        assert scrape(daemon, client) == 200
        assert scrape(daemon) is None
        assert daemon.stop() == 0
    assert "Traceback" not in daemon.log()


def test_renewed_files_are_picked_up_and_broken_ones_leave_the_last_good(tmp_path, serve):
    old = issue(tmp_path)
    daemon = serve(tls_server_config=MUTUAL)
    assert scrape(daemon, trusting(old, old.issue_cert("p"))) == 200
    new = issue(tmp_path)
    client = trusting(new, new.issue_cert("p"))
    assert scrape(daemon, client) == 200
    assert scrape(daemon, trusting(new, old.issue_cert("p"))) is None

    (tmp_path / "key.pem").write_text("half written")
    assert scrape(daemon, client) == scrape(daemon, client) == 200
    assert daemon.log().count("the last good one stays") == 1
    newest = issue(tmp_path)
    wait_for(lambda: scrape(daemon, trusting(newest, newest.issue_cert("p"))), "the renewal")


def test_a_client_needs_a_certificate_with_an_allowed_name(tmp_path, serve):
    authority = issue(tmp_path)
    daemon = serve(tls_server_config={**MUTUAL, "client_allowed_sans": ["prom.example", "fd00::a"]})
    for name, status in {"prom.example": 200, "fd00::a": 200, "other.example": 403}.items():
        assert scrape(daemon, trusting(authority, authority.issue_cert(name))) == status
    assert scrape(daemon, trusting(authority)) is None


def test_inline_keys_versions_and_ciphers(tmp_path, serve):
    client = trusting(issue(tmp_path))
    inline = {name: (tmp_path / f"{name}.pem").read_text() for name in ("cert", "key")}
    suites = ["TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"]
    daemon = serve(tls_server_config={**inline, "max_version": "TLS12", "cipher_suites": suites})
    plain = socket.create_connection(("127.0.0.1", daemon.port))
    with client.wrap_socket(plain, server_hostname="127.0.0.1") as sock:
        assert sock.cipher()[:2] == ("ECDHE-ECDSA-CHACHA20-POLY1305", "TLSv1.2")
    (tmp_path / "web.yaml").write_text(
        yaml.safe_dump({"tls_server_config": {**TLS, "min_version": "TLS13"}})
    )
    assert scrape(daemon, client) == 200
    client.maximum_version = ssl.TLSVersion.TLSv1_2
    assert scrape(daemon, client) is None


def test_basic_auth_covers_every_path_and_follows_the_file(tmp_path, serve):
    long = "pä:ss" * 30
    daemon = serve(basic_auth_users={"prom": hashed("first"), "other": hashed(long)})
    assert scrape(daemon, headers=basic("prom", "first")) == 200
    assert scrape(daemon, headers=basic("other", long)) == 200
    wrong = [
        basic("prom", long),
        basic("nobody", "first"),
        basic("nobody", long),
        {"Authorization": "Basic \xff"},
    ]
    assert [scrape(daemon, headers=headers) for headers in wrong] == [401] * 4
    for method, path in [("GET", "/"), ("GET", "/-/ready"), ("POST", "/api/v1/pause")]:
        answer = call(daemon.port, method, path)
        assert (answer.status, answer.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    stranger = call(
        daemon.port, "POST", "/api/v1/pause", basic("prom", "first"), source="127.0.0.6"
    )
    assert stranger.status == 403

    (tmp_path / "web.yaml").write_text(f"basic_auth_users:\n  prom: {hashed('second')}\n")
    assert scrape(daemon, headers=basic("prom", "first")) == 401
    assert scrape(daemon, headers=basic("prom", "second")) == 200
    (tmp_path / "web.yaml").write_text("")
    assert scrape(daemon) == 401


def test_guessing_is_limited_and_does_not_lock_out_a_known_caller(serve):
    daemon = serve(basic_auth_users={"prom": hashed("right")})
    assert scrape(daemon, headers=basic("prom", "right")) == 200
    wait_for(lambda: scrape(daemon, headers=basic("prom", "wrong")) == 429, "a refusal", every=0)
    assert scrape(daemon, headers=basic("prom", "right")) == 200


def test_headers_and_the_rate_limit(serve):
    daemon = serve(
        http_server_config={"http2": False, "headers": {"X-Frame-Options": "deny"}},
        rate_limit={"interval": "1h", "burst": 2},
    )
    answers = [call(daemon.port, "GET", "/metrics") for _ in range(3)]
    assert [answer.status for answer in answers] == [200, 200, 429]
    assert answers[0].headers["X-Frame-Options"] == "deny"


def test_commands_pass_tls_and_basic_auth_and_name_the_flag_that_is_missing(tmp_path, serve):
    client = issue(tmp_path).issue_cert("operator")
    client.private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    (tmp_path / "password").write_text("secret\r\n")
    daemon = serve(tls_server_config=MUTUAL, basic_auth_users={"op": hashed("secret")})
    words = ["pause", "--url", f"https://{daemon.address}", "--token-file", tmp_path / "token"]
    for flags in (
        ["--ca-file", tmp_path / "ca.pem"],
        ["--cert-file", tmp_path / "client.pem"],
        ["--username", "op", "--password-file", tmp_path / "password"],
    ):
        result = command(*words)
        assert result.returncode == 1
        assert flags[0] in result.stderr
        words += flags
    assert command(*words).returncode == 0
