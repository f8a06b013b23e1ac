"""The peer port, over real sockets."""

import asyncio
import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from nccl_exporter.config.schema import Peers
from nccl_exporter.config.units import Address
from nccl_exporter.diagnosis.telling import Told
from nccl_exporter.peers import signed_channel
from nccl_exporter.peers.channel import ChannelError, Message
from nccl_exporter.peers.discovery import Discovery
from nccl_exporter.peers.port import MAX_UNPROVEN, PeerPort
from nccl_exporter.peers.questions import Rows, Survey
from nccl_exporter.peers.signed_channel import GREETING, SignedChannel, decode
from nccl_exporter.peers.survey import survey
from tests.simulation.cluster import Cluster
from tests.simulation.faults import Fault

TOKEN = b"the token of this test"


def with_port(scenario, host="127.0.0.1"):
    """Runs `scenario(address)` against a port, and returns what the port served and refused."""
    served, refused = [], []

    async def serve(channel, first):
        served.append(first)
        channel.send(Rows("there", (), "boot"))
        served.append(await channel.receive(30))

    async def main():
        port = PeerPort(Address(host, 0), lambda: [TOKEN], serve, lambda _, e: refused.append(e))
        await port.open()
        try:
            await scenario(Address(host, port.port))
        finally:
            await port.close()

    asyncio.run(main())
    return served, [error.reason for error in refused]


async def send_raw(address, data):
    reader, writer = await asyncio.open_connection(*address)
    writer.write(data)
    await reader.read()
    writer.close()


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_signed_call_is_served(host):
    async def scenario(address):
        assert await survey([str(address)], TOKEN) == {str(address): Rows("there", (), "boot")}

    assert with_port(scenario, host) == ([Survey()], [])


def test_both_sides_learn_of_a_wrong_token():
    async def scenario(address):
        (answer,) = (await survey([str(address)], b"another token")).values()
        assert answer.reason == "bad_token"

    assert with_port(scenario) == ([], ["bad_token"])


def test_a_recorded_call_is_refused_on_a_new_line_and_on_its_own():
    async def scenario(address):
        reader, writer = await asyncio.open_connection(*address)
        recorded, write = [], writer.write
        writer.write = lambda data: (recorded.append(data), write(data))
        channel = SignedChannel(reader, writer, calling=True)
        await channel.greet(TOKEN)
        channel.send(Survey())
        assert await channel.receive(30) == Rows("there", (), "boot")
        write(recorded[-1])
        await reader.read()
        channel.close()
        await send_raw(address, b"".join(recorded))

    assert with_port(scenario) == ([Survey()], ["bad_token", "bad_token"])


@pytest.mark.parametrize(
    "data",
    [b"GET / HTTP/1.1\r\nHost: somewhere.example\r\n\r\n", GREETING + bytes(16) + b"\xff" * 36],
    ids=["HTTP", "a frame over the limit"],
)
def test_nonsense_is_refused(data):
    assert with_port(lambda address: send_raw(address, data)) == ([], ["bad_message"])


def test_a_release_with_another_protocol_is_told_from_nonsense():
    greeting = b"nccl-exporter/1\n" + bytes(16)
    assert with_port(lambda address: send_raw(address, greeting)) == ([], ["version_differs"])


def test_idle_connections_give_way_to_a_real_call(monkeypatch):
    monkeypatch.setattr(signed_channel, "CONNECT_SECONDS", 120)

    async def scenario(address):
        idle = [await asyncio.open_connection(*address) for _ in range(MAX_UNPROVEN + 72)]
        assert await survey([str(address)], TOKEN) == {str(address): Rows("there", (), "boot")}
        await asyncio.wait_for(asyncio.gather(*(reader.read() for reader, _ in idle[:72])), 60)
        for _, writer in idle:
            writer.close()

    assert with_port(scenario)[0] == [Survey()]


FIELDS = "type info node zone boot port preference partners inside outside evidence levels links"
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(FIELDS.split()), inner),
    max_leaves=12,
)
TYPES = st.sampled_from(["offer", "reply", "start", "report", "news", "survey", "rows", "other"])
BODIES = st.builds(
    lambda kind, rest: json.dumps({**rest, "type": kind}).encode(),
    TYPES,
    st.dictionaries(st.sampled_from(FIELDS.split()), JSON),
)


@given(BODIES | st.binary() | st.just(b"[" * 100_000))
def test_any_body_is_a_message_or_a_short_refusal(body):
    try:
        outcome = decode(body)
    except ChannelError as error:
        outcome = error
    assert isinstance(outcome, Message) or len(str(outcome)) <= 200


def test_evidence_crosses_the_wire_whole_between_clocks_that_differ():
    cluster, wire = Cluster(4, devices=2), TypeAdapter(Told)
    cluster.faults.append(Fault("nic", "node-1", "gpu1", factor=0.5))
    cluster.run(4)
    own = cluster.nodes["node-1"].agent.diagnosis.tell("node-2")
    heard = wire.validate_json(wire.dump_json(own.shifted(-cluster.loop.now))).shifted(7000)
    assert [each.session for each in heard.entries] == [each.session for each in own.entries] != []
    ((named,), (told,)) = own.verdicts, heard.verdicts
    assert 7000 - told.last == pytest.approx(cluster.loop.now - named.last)
    assert told[:4] == named[:4]


@pytest.mark.parametrize(("keep", "kept"), [(3600, True), (0, False)])
def test_a_failed_lookup_keeps_the_last_good_list_for_a_while(monkeypatch, keep, kept):
    peers = Peers(dns="localhost", static=["127.0.0.9:1"], token_file="token")

    def fail(*arguments):
        raise socket.gaierror("no such name")

    async def look_twice():
        discovery = Discovery(keep)
        first = await discovery.members(peers)
        monkeypatch.setattr(socket, "getaddrinfo", fail)
        return first.listed, (await discovery.members(peers)).listed

    first, second = asyncio.run(look_twice())
    assert {"127.0.0.1:9747", "127.0.0.9:1"} <= first
    assert second == (first if kept else {"127.0.0.9:1"})
