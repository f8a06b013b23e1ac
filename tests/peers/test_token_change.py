"""The three steps that change the token, on real daemons that keep measuring."""

import json
from pathlib import Path

import pytest

from tests.support.daemon import Daemon
from tests.support.tools import free_port, wait_for
from tests.support.web import call, command

OLD, NEW = "the-old-token-of-this-test", "the-new-token-of-this-test"
STEPS = [(OLD, NEW), (NEW, OLD), (NEW,)]
PROBES = {"p2p": {"kind": "p2p", "sizes": ["64KiB"], "duration": "5ms", "scopes": ["pair"]}}


def post(daemon, path, token):
    """A call through a proxy needs the token, whoever makes it."""
    return call(daemon.port, "POST", path, {"Authorization": f"Bearer {token}", "Via": "1.1 x"})


def load(daemon, tokens):
    Path(daemon.config["peers"]["token_file"]).write_text("".join(f"{t}\n" for t in tokens))
    assert call(daemon.port, "POST", "/-/reload").status == 200


def sessions(daemon):
    return daemon.total("nccl_probe_runs_total", scope="pair", result="success")


def refusals(*daemons):
    return sum(each.total("nccl_peer_declines_total", reason="bad_token") for each in daemons)


@pytest.mark.long
def test_no_call_is_refused_at_any_step(tmp_path):
    """In any order of reloads two nodes are at most one step apart, and here each calls in each
    such state."""
    addresses = [f"127.0.0.1:{free_port()}" for _ in "ab"]

    def daemon(name, address):
        (tmp_path / name).write_text(OLD)
        peers = {"static": addresses, "listen_address": address, "token_file": str(tmp_path / name)}
        schedule = {"interval": "1h", "budget": 1, "keep_warm": "1h"}
        config = {"node": name, "backend": "gloo", "cpu_ranks": 1, "probes": PROBES}
        env = {"NCCL_COMMENT": f"{OLD} {NEW}"}
        return Daemon(tmp_path, config | {"peers": peers, "schedule": schedule, "env": env})

    with daemon("a", addresses[0]) as a, daemon("b", addresses[1]) as b:
        wait_for(lambda: sessions(a), "a first session")
        for tokens, order in zip(STEPS, [(a, b), (b, a), (a, b)], strict=True):
            for reloaded in order:
                load(reloaded, tokens)
                for caller in (a, b):
                    before = sessions(caller)
                    assert (
                        post(caller, "/api/v1/probe", OLD if OLD in tokens else NEW).status == 200
                    )
                    assert sessions(caller) > before
                for token in (OLD, NEW):
                    expected = 200 if token in tokens else 403
                    assert post(reloaded, "/api/v1/resume", token).status == expected
            if tokens == (NEW, OLD):
                shown = command("doctor", "--no-session", f"--url={a.url}").stdout
                assert "NCCL_COMMENT: <hidden> <hidden>" in shown
                assert not any(token in shown + a.log() for token in tokens)
        assert not refusals(a, b)

        # Without the steps, the same calls are refused.
        load(b, [OLD])
        assert not json.loads(post(b, "/api/v1/probe", OLD).body)["measured"]
        assert refusals(a)
        assert refusals(b)
