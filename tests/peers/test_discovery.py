import asyncio
import socket

import pytest

from nccl_exporter.config.schema import Peers
from nccl_exporter.peers.discovery import RENEWED, Discovery


def peers(static):
    return Peers(static=static, token_file="token")


@pytest.mark.parametrize(
    ("static", "addresses"),
    [
        (
            ["127.0.0.[1-2]", "127.0.0.[2-3]:1"],
            "127.0.0.1:9747 127.0.0.2:9747 127.0.0.2:1 127.0.0.3:1",
        ),
        ("127.0.0.1, [::1]:2", "127.0.0.1:9747 [::1]:2"),
        (["[::1]", "[127.0.0.1]:5", " 127.0.0.2 "], "[::1]:9747 127.0.0.1:5 127.0.0.2:9747"),
    ],
)
def test_static_entries(static, addresses):
    assert asyncio.run(Discovery().members(peers(static))).addresses == tuple(addresses.split())


def test_a_long_list_is_renewed_in_turn_and_a_name_that_failed_is_tried_each_time(monkeypatch):
    asked = []

    def resolver(host, port, *_):
        asked[-1].add(host)
        if host == "typo":
            raise socket.gaierror("no such name")
        return [
            (socket.AF_INET, 0, 0, "", ("127.0.{}.{}".format(*divmod(int(host[1:]), 256)), port))
        ]

    async def look_thrice():
        discovery = Discovery()
        for _ in range(3):
            asked.append(set())
            assert (await discovery.members(peers([f"n[1-{2 * RENEWED}]", "typo"]))).count == 512

    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    asyncio.run(look_thrice())
    assert list(map(len, asked)) == [2 * RENEWED + 1, RENEWED + 1, RENEWED + 1]
    assert asked[1] | asked[2] == asked[0]
