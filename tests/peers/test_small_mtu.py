"""The daemons' own connection, through a switch port that drops full-sized frames."""

import sys

import pytest

from tests.support.lab import PEER_PORT, Lab
from tests.support.processes import Process
from tests.support.tools import wait_for

CALL = """
import asyncio, sys
from nccl_exporter.config.units import Address
from nccl_exporter.peers.questions import Rows
from nccl_exporter.peers.port import PeerPort
from nccl_exporter.peers.signed_channel import SignedChannel

async def echo(channel, message):
    channel.send(message)
    await channel.upcoming()

async def main(role, host, port):
    if role == "listen":
        await PeerPort(Address(host, int(port)), lambda: [b"token"], echo, print).open()
        await asyncio.Future()
    channel = await SignedChannel.connect(f"{host}:{port}", b"token")
    message = Rows("n", ({"filler": "x" * 200},) * 100, "boot")
    channel.send(message)
    assert await channel.receive(10) == message

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.system
def test_a_long_message_passes_both_ways(tmp_path):
    with Lab(tmp_path, nodes=2, start=False) as lab:
        lab.limit_mtu("node-2")
        address = lab.address("node-2"), PEER_PORT
        listen = [*lab.prefix("node-2"), sys.executable, "-c", CALL, "listen", *address]
        listener = Process(listen, tmp_path / "log")
        try:
            call = [sys.executable, "-c", CALL, "call", *address]
            wait_for(lambda: lab.run("node-1", call).returncode == 0, "the echo")
        finally:
            listener.kill()
