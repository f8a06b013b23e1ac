import asyncio
import contextlib
import functools
import json
import select
import socket

import psutil
import pytest
from aiohttp import web

from nccl_exporter.config.units import Address
from nccl_exporter.model.token_bucket import TokenBucket
from nccl_exporter.outputs.web import listener, routes, server
from nccl_exporter.system.listening import bind
from tests.support.daemon import Daemon
from tests.support.tools import wait_for
from tests.support.web import TOKEN, busy_daemon, call


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with busy_daemon(tmp_path_factory.mktemp("limits")) as daemon:
        yield daemon


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def test_a_bucket_refills_at_its_rate_and_no_further_than_its_burst():
    bucket = TokenBucket(rate=2, capacity=3)
    assert [bucket.take(0) for _ in range(4)] == [True, True, True, False]
    assert [bucket.take(now) for now in (0.25, 0.5, 0.5)] == [False, True, False]
    assert sum(bucket.take(1000) for _ in range(10)) == 3


def test_a_bucket_can_be_overdrawn_and_keeps_its_debt_when_it_is_resized():
    bucket = TokenBucket(rate=2, capacity=10)
    bucket.spend(30, now=100)
    assert (bucket.left(100), bucket.left(105), bucket.take(105)) == (-20, -10, False)
    bucket.resize(rate=1, capacity=5, now=105)
    assert [bucket.left(now) for now in (105, 120, 1000)] == [-15, 0, 5]


def test_a_flood_of_one_route_is_refused_and_leaves_the_others_alone(daemon):
    answers = []

    def refused():
        answers.append(call(daemon.port, "POST", "/api/v1/resume"))
        return answers[-1].status != 200

    wait_for(refused, "a refusal", every=0)
    assert len(answers) > server.CALLS_AT_ONCE
    assert (answers[-1].status, answers[-1].headers["Retry-After"]) == (429, "1")
    assert b"the limit is 200 at once, then 20 a second" in answers[-1].body
    assert call(daemon.port, "POST", "/api/v1/probe").status == 200
    wait_for(lambda: not refused(), "the limit to lift")


def test_neither_scrapes_nor_strangers_use_up_a_limit(daemon):
    many = range(server.CALLS_AT_ONCE * 2)
    assert {call(daemon.port, "GET", "/metrics").status for _ in many} == {200}
    assert {
        call(daemon.port, "POST", "/api/v1/reset", source="127.0.0.6").status for _ in many
    } == {403}
    assert call(daemon.port, "POST", "/api/v1/reset").status == 200


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        ("Content-Length: 1000000000\r\n\r\n", b"413"),
        ("Transfer-Encoding: chunked\r\n\r\n", b"411"),
        (f"Authorization: Bearer {TOKEN}{'x' * 9000}\r\n\r\n", b"400"),
        ("".join(f"H{i}: x\r\n" for i in range(100)) + "\r\n", b"400"),
        ("\0\r\n\r\n", b"400"),
    ],
    ids=["body", "endless body", "line", "headers", "garbage"],
)
def test_an_oversized_request_is_refused_before_its_body_is_sent(daemon, rest, status):
    with connect(daemon.port) as sock:
        sock.sendall(f"POST /api/v1/probe HTTP/1.1\r\nHost: localhost\r\n{rest}".encode())
        assert sock.recv(100).split()[1] == status
    assert "Traceback" not in daemon.log()
    assert TOKEN not in daemon.log()


def test_idle_and_slow_connections_give_way_to_a_scrape_and_leave_nothing_open(daemon):
    process = psutil.Process(daemon.pid)
    before = process.num_fds()
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(daemon.port)) for _ in range(200)]
        for sock in idle[::2]:
            sock.sendall(b"GET /metrics HTTP/1.1\r\nHost: loc")
        assert call(daemon.port, "GET", "/metrics").status == 200
        idle[0].sendall(b"alhost\r\n\r\n")
        assert idle[0].recv(12) == b"HTTP/1.1 200"
        for _ in range(listener.MAX_CONNECTIONS):
            stack.enter_context(connect(daemon.port))
        assert call(daemon.port, "GET", "/metrics").status == 200
        assert idle[1].recv(1) == b""
        wait_for(lambda: process.num_fds() <= before + listener.MAX_CONNECTIONS, "the limit", 20)
    wait_for(lambda: process.num_fds() <= before, "the descriptors to be closed")


def test_callers_that_wait_for_a_round_are_limited_and_block_nothing_else(tmp_path):
    config = {"backend": "gloo", "cpu_ranks": 2, "schedule": {"timeout": "1h", "budget": 1}}
    endless = {"p2p": {"kind": "p2p", "duration": "10m"}}
    with Daemon(tmp_path, {**config, "probes": endless}) as daemon, contextlib.ExitStack() as stack:
        callers = [
            stack.enter_context(connect(daemon.port)) for _ in range(server.MAX_WAITING_CALLS + 6)
        ]
        for sock in callers:
            sock.sendall(b"POST /api/v1/probe HTTP/1.1\r\nHost: localhost\r\n\r\n")
        wait_for(lambda: len(select.select(callers, [], [], 0)[0]) == 6, "the refusals")
        assert call(daemon.port, "GET", "/metrics").status == 200
        assert call(daemon.port, "POST", "/api/v1/pause").status == 200
        statuses = sorted(sock.recv(12)[-3:] for sock in callers)
    assert statuses == [b"200"] * server.MAX_WAITING_CALLS + [b"429"] * 6


def test_deadlines_end_idle_connections_but_not_one_that_is_being_answered(monkeypatch):
    monkeypatch.setattr(listener, "FIRST_REQUEST_SECONDS", 2)
    monkeypatch.setattr(listener, "IDLE_SECONDS", 0.5)

    async def scenario():
        go_on = asyncio.Event()

        async def handler(_):
            await go_on.wait()
            return web.Response(text="late")

        port = listener.Listener(bind(Address("127.0.0.1", 0), ""), handler, lambda: None)
        patient, asking = await asyncio.open_connection("127.0.0.1", port.port)
        asking.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        silent, mute = await asyncio.open_connection("127.0.0.1", port.port)
        assert await silent.read() == b""
        go_on.set()
        assert (await patient.read()).endswith(b"late")
        asking.close()
        mute.close()
        await port.close()

    asyncio.run(asyncio.wait_for(scenario(), 60))


@pytest.mark.parametrize("count", [routes.LINKS_PER_CHUNK + 1, routes.LINKS_PER_CHUNK * 3])
def test_a_matrix_that_is_sent_in_chunks_arrives_whole(count):
    matrix = {"links": [{"src_node": f'"]}}{i}'} for i in range(count)], "nodes": ["]}"]}

    class LargeCluster(routes.Exporter):
        async def matrix(self, cluster):
            return matrix

    async def scenario():
        port = await server.start_server(LargeCluster(), Address("127.0.0.1", 0), "/metrics", None)
        ask = functools.partial(asyncio.to_thread, call, port.port, path="/api/v1/matrix")
        answers = await ask("HEAD"), await ask("GET")
        await port.close()
        return answers

    head, answer = asyncio.run(scenario())
    assert (head.status, answer.headers["Transfer-Encoding"]) == (200, "chunked")
    assert json.loads(answer.body) == matrix
