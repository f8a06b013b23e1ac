import contextlib
import signal

import pytest

from tests.support.daemon import Daemon
from tests.support.tools import free_port, wait_for
from tests.support.web import TOKEN

PROBE = {"kind": "p2p", "sizes": ["64KiB"], "duration": "5ms", "scopes": ["node"]}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Real daemons on loopback, one in each condition. `never` is listed and never started."""
    tmp_path = tmp_path_factory.mktemp("fleet")
    (tmp_path / "token").write_text(TOKEN)
    (tmp_path / "other").write_text(TOKEN[::-1])
    busy = {"busy": {"file": str(tmp_path / "token")}}
    own = {
        # No reading is bad but for the floor, however loaded the machine is.
        "gpu-01": {"health": {"min_tolerance": 0.69}},
        "gpu-02": {"probes": {"p2p": {**PROBE, "floor": {"node": "9TB/s"}}}},
        **dict.fromkeys(["busy.example", "dead", "frozen", "stranger", "never"], busy),
    }
    port = free_port()
    daemons = {}
    for number, (name, config) in enumerate(own.items(), 1):
        peers = {
            "static": [f"127.0.0.[1-{len(own)}]:{port}"],
            "listen_address": f"127.0.0.{number}:{port}",
            "token_file": str(tmp_path / ("other" if name == "stranger" else "token")),
        }
        base = {"node": name, "zone": "z", "backend": "gloo", "cpu_ranks": 2, "peers": peers}
        base |= {"probes": {"p2p": PROBE}, "schedule": {"interval": "1h", "budget": 1}}
        daemons[name] = Daemon(tmp_path, base | config)
    del daemons["never"]
    with contextlib.ExitStack() as stack:
        for daemon in daemons.values():
            stack.callback(daemon.start(wait=False).close)
        for daemon in daemons.values():
            daemon.wait_ready()

        def settled():
            nodes = daemons["gpu-01"].json("/api/v1/fleet")["nodes"]
            states = [nodes.get(name, {}).get("status") for name in ("gpu-01", "gpu-02")]
            return states == ["healthy", "degraded"] and {"dead", "frozen"} <= nodes.keys()

        wait_for(settled, "one healthy node and one degraded", 300, every=0.5)
        # Its retests would go on changing its findings.
        daemons["gpu-02"].post("/api/v1/pause")
        daemons["dead"].close()
        daemons["frozen"].process.popen.send_signal(signal.SIGSTOP)

        def noticed():
            nodes = daemons["gpu-01"].json("/api/v1/fleet")["nodes"]
            return not (nodes["dead"]["url"] or nodes["frozen"]["url"]) and nodes["gpu-02"]["why"]

        wait_for(noticed, "the shared answers to run out")
        yield daemons
