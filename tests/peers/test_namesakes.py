"""Two nodes with one name are reported while both live, and no longer."""

import asyncio
import shutil
from random import Random

import pytest

from nccl_exporter.config.units import Address
from nccl_exporter.peers.messages import PeerInfo
from nccl_exporter.peers.namesakes import is_namesake
from nccl_exporter.peers.port import PeerPort
from nccl_exporter.peers.questions import Rows
from nccl_exporter.peers.roster import Roster
from nccl_exporter.peers.signed_channel import SignedChannel
from tests.support.daemon import Daemon
from tests.support.tools import free_port, wait_for
from tests.support.web import TOKEN

PROBES = {"p2p": {"kind": "p2p", "sizes": ["64KiB"], "duration": "5ms", "scopes": ["pair"]}}


def refusals(daemon):
    return daemon.total("nccl_peer_declines_total", reason="duplicate_name")


def sessions(daemon):
    return daemon.total("nccl_probe_runs_total", scope="pair", result="success")


@pytest.mark.long
def test_a_node_is_measured_again_once_its_clone_is_off(tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    port = free_port()

    def daemon(name, own, *others):
        peers = {"listen_address": f"127.0.0.{own}:{port}", "token_file": str(tmp_path / "token")}
        peers["static"] = [f"127.0.0.{other}:{port}" for other in others]
        schedule = {"interval": "1h", "budget": 1, "keep_warm": "1h"}
        config = {"node": name, "backend": "gloo", "cpu_ranks": 1, "probes": PROBES}
        return Daemon(tmp_path, config | {"peers": peers, "schedule": schedule})

    clone = daemon("a", 2, 3)
    with daemon("a", 1, 3) as real, daemon("b", 3, 1, 2) as neighbour:
        wait_for(lambda: sessions(real), "a first session")
        real.post("/api/v1/reset")
        shutil.copytree(real.state_dir, clone.state_dir)
        with clone:
            for each in (clone, real, neighbour):
                each.post("/api/v1/probe")
            assert refusals(neighbour)
            while_both = refusals(clone), refusals(real), sessions(clone)
        before = refusals(neighbour), sessions(real)
        for each in (real, neighbour):
            each.post("/api/v1/probe")
        assert refusals(neighbour) == before[0]
        assert sessions(real) > before[1]
        assert while_both[0], "the clone knows why it is refused"
        assert while_both[1:] == (0, 0), "the node that was there first keeps the name"


@pytest.mark.parametrize(
    ("there", "expected"),
    [
        pytest.param(Rows("a", (), "first"), True, id="the first still runs"),
        pytest.param(Rows("a", (), "third"), True, id="the first has restarted"),
        pytest.param(None, False, id="the first is off"),
        pytest.param(Rows("z", (), "first"), False, id="its address is another's"),
        pytest.param(Rows("a", (), "second"), False, id="one node with two interfaces"),
    ],
)
def test_a_new_boot_is_a_namesake_only_while_another_answers(there, expected):
    async def serve(channel, _):
        channel.send(there)

    def connect(address):
        return SignedChannel.connect(address, b"token")

    async def main():
        port = PeerPort(Address("127.0.0.1", free_port()), lambda: [b"token"], serve, print)
        await (port.open() if there else port.close())
        roster = Roster("", 16, Random(0), print)
        roster.work_with(PeerInfo("a", "", "first", 1), f"127.0.0.1:{port.port}", 0)
        try:
            return await is_namesake(roster, connect, PeerInfo("a", "", "second", 1), "127.0.0.2:1")
        finally:
            await port.close()

    assert asyncio.run(main()) == expected
