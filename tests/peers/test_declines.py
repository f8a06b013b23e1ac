"""Real daemons on loopback that must not pair, and say why on both sides."""

import psutil
import pytest

from tests.compatibility.released import released_env
from tests.support.daemon import Daemon
from tests.support.tools import free_port, wait_for

TOKEN = "the-token-of-this-test"
PROBES = {"p2p": {"kind": "p2p", "sizes": ["256KiB"], "duration": "10ms", "scopes": ["pair"]}}


def two_daemons(tmp_path, first, second, token=TOKEN, env=None):
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    for name, address, own, secret in zip(
        "ab", addresses, (first, second), (TOKEN, token), strict=True
    ):
        (tmp_path / name).write_text(secret)
        peers = {"static": addresses, "listen_address": address, "token_file": str(tmp_path / name)}
        config = {"node": name, "backend": "gloo", "cpu_ranks": 1, "probes": PROBES}
        config |= {"schedule": {"interval": "1s", "budget": 1}, "peers": peers, **own}
        yield Daemon(tmp_path, config, env=env)


def other_torch(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import torch; torch.__version__ = '2.7.0'")
    return {"env": {"PYTHONPATH": str(tmp_path)}}


@pytest.mark.parametrize(
    ("reason", "difference"),
    [
        ("bad_token", lambda _: {}),
        ("duplicate_name", lambda _: {"node": "a"}),
        ("probes_differ", lambda _: {"probes": {"p2p": {**PROBES["p2p"], "sizes": ["1MiB"]}}}),
        ("backend_differs", lambda _: {"backend": "nccl"}),
        ("version_differs", other_torch),
    ],
)
@pytest.mark.long
def test_both_sides_count_and_log_the_reason(tmp_path, reason, difference):
    token = "another-token-altogether" if reason == "bad_token" else TOKEN
    first, second = two_daemons(tmp_path, {}, difference(tmp_path), token)
    with first, second:
        for daemon in (first, second):
            wait_for(lambda d=daemon: d.total("nccl_peer_declines_total", reason=reason), reason)
            assert f"reason={reason}" in daemon.log()
            assert not daemon.samples("nccl_link_up")


def test_another_release_is_declined_and_raises_no_finding(tmp_path):
    first, second = two_daemons(tmp_path, {}, {})
    second.env = {**second.env, **released_env(tmp_path)}
    with first, second:
        declines = "nccl_peer_declines_total"
        wait_for(lambda: first.total(declines, reason="version_differs") >= 4, "four calls")
        for daemon in (first, second):
            assert daemon.samples("nccl_finding") == daemon.samples("nccl_link_up") == []
            assert "Traceback" not in daemon.log()


@pytest.mark.parametrize("backend", ["gloo", pytest.param("nccl", marks=pytest.mark.gpu)])
def test_two_daemons_pair_on_one_machine_and_never_show_the_token(tmp_path, backend):
    # On one GPU, each daemon's workers would be a tenant to the other.
    own = {"backend": backend, "ranks_per_gpu": 2, "busy": {"policy": "probe"}}
    first, second = two_daemons(tmp_path, own, own, env={"CUDA_VISIBLE_DEVICES": "0"})
    with first, second:

        def workers_surroundings():
            try:
                family = [psutil.Process(first.pid), *first.children()]
                return len(family) > 2 and str([(p.cmdline(), p.environ()) for p in family])
            except psutil.Error:
                return None

        assert TOKEN not in wait_for(workers_surroundings, "a worker", every=0.01)
        for daemon in (first, second):
            name = "nccl_link_bandwidth_bytes_per_second"
            wait_for(lambda d=daemon, name=name: d.samples(name, backend=backend), "a reading")
            pages = map(daemon.get, ("/config", "/logs", "/metrics", "/api/v1/status"))
            assert TOKEN not in "".join([daemon.log(), *pages])
