"""Two real daemons on loopback, each on a made-up DGX H100 with a kubelet."""

import contextlib
from types import SimpleNamespace

import pytest

from tests.gallery.machine import build
from tests.support.daemon import Daemon
from tests.support.kubelet import Kubelet
from tests.support.tools import free_port
from tests.support.web import TOKEN


@pytest.fixture
def nodes(tmp_path):
    """Each has `daemon`, which is not started, `machine`, `kubelet` and `directory`."""
    (tmp_path / "token").write_text(TOKEN)
    port, nodes = free_port(), []
    with contextlib.ExitStack() as stack:
        for number in (1, 2):
            (home := tmp_path / f"gpu-{number}").mkdir()
            (directory := home / "profiles").mkdir()
            machine, kubelet = build("dgx-h100", home), stack.enter_context(Kubelet())
            config = {
                "node": home.name,
                "schedule": {"budget": 0},
                "health": {"sysfs": str(machine.sysfs)},
                "watch": {"interval": "2s"},
                "busy": {"kubelet_socket": kubelet.socket},
                "jobs": {"directory": str(directory)},
                "peers": {
                    "static": [f"127.0.0.[1-2]:{port}"],
                    "listen_address": f"127.0.0.{number}:{port}",
                    "token_file": str(tmp_path / "token"),
                },
            }
            daemon = Daemon(home, config, env=machine.nvml.env)
            stack.push(daemon)
            parts = {"machine": machine, "kubelet": kubelet, "directory": directory}
            nodes.append(SimpleNamespace(daemon=daemon, **parts))
        yield nodes
