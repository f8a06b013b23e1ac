"""With the daemon down, `check` goes by the installed config."""

import subprocess

import pytest
import yaml

from tests.support.tools import EXPORTER, free_port, need, need_root

P2P = {"p2p": {"kind": "p2p", "sizes": ["64KiB"], "duration": "5ms"}}


@pytest.fixture
def check(tmp_path):
    """Runs it with an /etc of its own, in which this config is installed."""
    need_root("install a config")
    (tmp_path / "etc/nccl-exporter").mkdir(parents=True)
    (tmp_path / "work").mkdir()
    layers = f"lowerdir=/etc,upperdir={tmp_path}/etc,workdir={tmp_path}/work"
    script = f'mount -t overlay overlay -o {layers} /etc && exec "$@"'

    def run(**config):
        own = {"node": "n1", "cpu_ranks": 2, "probes": P2P, "state_dir": str(tmp_path / "state")}
        (tmp_path / "etc/nccl-exporter/config.yaml").write_text(yaml.safe_dump(own | config))
        argv = [need("unshare"), "--mount", "sh", "-c", script, "sh", EXPORTER, "check"]
        done = subprocess.run([*argv, f"--url=127.0.0.1:{free_port()}"], capture_output=True)
        assert b"by /etc/nccl-exporter/config.yaml" in done.stderr
        assert not (tmp_path / "state").exists(), "root must not come to own the daemon's state"
        return done.returncode, done.stdout.decode()

    return run


def test_it_does_not_probe_during_a_job(tmp_path, check):
    (tmp_path / "job").touch()
    assert check(backend="gloo", busy={"file": str(tmp_path / "job")}) == (
        3,
        "n1 is unknown.\nNothing was measured: busy_file (a job has the node).\n",
    )


def test_it_does_not_fall_back_to_gloo(check):
    status, text = check(backend="nccl", env={"CUDA_VISIBLE_DEVICES": ""})
    assert (status, text.splitlines()[0]) == (3, "n1 is unknown.")
    assert "Nothing was measured" in text


def test_rails_that_only_a_daemon_measures_do_not_pass(tmp_path, check):
    (tmp_path / "token").write_text("a secret of some length")
    peers = {"static": [f"127.0.0.1:{free_port()}"], "token_file": str(tmp_path / "token")}
    status, text = check(backend="gloo", peers=peers)
    assert (status, text.splitlines()[0]) == (3, "n1 is unknown.")
    assert "no good reading with a peer on any rail" in text
    assert "within the node" in text
