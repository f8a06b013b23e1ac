"""One node's survey of many peer ports, over real sockets, in fleets that need no daemon each."""

import asyncio
import contextlib
import time
from random import Random

import pytest

from nccl_exporter.config.schema import Peers
from nccl_exporter.config.units import Address
from nccl_exporter.fleet import asker
from nccl_exporter.fleet.survey import FleetSurvey
from nccl_exporter.peers.messages import PeerInfo
from nccl_exporter.peers.port import PeerPort
from nccl_exporter.peers.questions import PublishedFinding, Rows, Summary, WebPort
from nccl_exporter.peers.roster import Members, Roster
from tests.support.tools import free_port

TOKEN = b"token"
BY_DNS = Peers(dns="peers", token_file="token")


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(asker, "WAIT", 60)
    for limit in ("signed_channel.CONNECT_SECONDS", "port.CONNECT_SECONDS", "survey._WAIT"):
        monkeypatch.setattr(f"nccl_exporter.peers.{limit}", 60)


def node(name, status="healthy", boot="", **more):
    return Rows(name, (), boot or name, Summary(status, **more))


def reports(answers, *wanted, peers=BY_DNS, found=None, prepare=lambda roster, addresses: None):
    """Returns a report for each of `wanted`, and how often each node was asked.

    `answers` has, by host, a node's answer or None for one that is off.
    """
    number, asked = free_port(), []
    addresses = {host: str(Address(host, number)) for host in answers}
    found = {e: [addresses[h] for h in hosts] for e, hosts in (found or {"peers": answers}).items()}
    roster = Roster("", 16, Random(0), print)
    roster.members = Members(addresses.values(), found)
    prepare(roster, addresses)

    async def serve(channel, _):
        asked.append(answers[channel.local_host].node)
        channel.send(answers[channel.local_host])

    async def main():
        async with contextlib.AsyncExitStack() as stack:
            for host in filter(answers.get, answers):
                port = PeerPort(Address(host, number), lambda: [TOKEN], serve, print)
                stack.push_async_callback(port.close)
                await port.open()
            survey = FleetSurvey(lambda: TOKEN, roster)
            return [await survey.report(peers, node("me"), {"off": 5.0}, w) for w in wanted or [()]]

    return *asyncio.run(main()), asked


def states(report):
    return {name: each.status for name, each in report.nodes.items()}


def test_past_256_nodes_the_rest_are_counted_and_can_be_asked_by_name():
    answers = {f"127.0.{n // 200}.{n % 200 + 1}": node(f"n{n}") for n in range(260)}
    answers["127.0.1.60"] = node("n259", "degraded")
    whole, named, _ = reports(answers, (), ("n0", "n259", "n999"))
    assert (len(whole.nodes), whole.not_asked, whole.exit_status) == (1 + 256, 4, 3)
    assert states(named) == {"n0": "healthy", "n259": "degraded", "n999": "unknown"}
    assert named.not_asked == 0


def test_listed_names_are_asked_alone_and_stand_for_nodes_that_never_answered():
    answers = {"127.0.0.1": node("n1"), "127.0.0.2": None, "127.0.0.3": node("n3")}
    found = {f"n{host[-1]}": [host] for host in answers}
    peers = Peers(static="n[1-4]", token_file="token")
    named, asked = reports(answers, ("n1", "n2"), peers=peers, found=found)
    assert (states(named), asked) == ({"n1": "healthy", "n2": "unknown"}, ["n1"])
    whole, _ = reports(answers, peers=peers, found=found)
    assert whole.named("unknown") == ["n2", "n4"]
    assert "has not resolved" in whole.nodes["n4"].why


def test_a_node_is_found_at_its_new_address():
    def met(roster, addresses):
        roster.work_with(PeerInfo("n1", "", "boot", 1), addresses["127.0.0.1"], 0)

    report, _ = reports({"127.0.0.1": node("n2"), "127.0.0.2": node("n1")}, ["n1"], prepare=met)
    assert states(report) == {"n1": "healthy"}


def test_time_in_which_the_asking_node_cannot_run_is_not_held_against_a_peer(monkeypatch):
    connect = asyncio.open_connection

    def stall_and_connect(*args, **options):
        time.sleep(1.1)
        return connect(*args, **options)

    monkeypatch.setattr(asker, "WAIT", 1)
    monkeypatch.setattr(asyncio, "open_connection", stall_and_connect)
    report, _ = reports({"127.0.0.1": node("n1")})
    assert report.named("healthy") == ["me", "n1"]


def test_callers_share_an_answer():
    *_, asked = reports({"127.0.0.1": node("n1")}, *[()] * 50)
    assert len(asked) < 25


def test_a_partner_that_is_off_has_its_name_and_the_time_of_its_last_reading():
    def met(roster, addresses):
        roster.work_with(PeerInfo("off", "z", "boot", 1), addresses["127.0.0.1"], 0)

    report, _ = reports({"127.0.0.1": None}, prepare=met)
    off = report.nodes["off"]
    assert (off.status, off.zone, off.last_success, len(report.nodes)) == ("unknown", "z", 5.0, 2)


@pytest.mark.parametrize("second", [node("n1"), None], ids=["both work", "only IPv4 works"])
@pytest.mark.parametrize("static", [False, True])
def test_a_dual_stack_node_is_one_node(second, static):
    answers = {"127.0.0.1": node("n1"), "::1": second}
    listed = {"peers": Peers(static="x", token_file="token"), "found": {"x": answers}}
    report, _ = reports(answers, **listed if static else {})
    assert states(report) == {"me": "healthy", "n1": "healthy"}


@pytest.mark.parametrize("met_at", [None, "127.0.0.1", "::1"])
def test_a_dual_stack_node_that_is_off_is_one_node(met_at):
    def met(roster, addresses):
        if met_at:
            roster.work_with(PeerInfo("off", "", "boot", 1), addresses[met_at], 0)

    report, _ = reports({"127.0.0.1": None, "::1": None}, prepare=met)
    (name,) = report.named("unknown")
    assert name.startswith("off" if met_at else "127.0.0.1:")


def test_two_nodes_with_one_name_are_never_healthy():
    answers = {f"127.0.0.{n}": node(name, boot=str(n)) for n, name in enumerate("aab", 1)}
    answers |= {"127.0.0.4": node("b", "degraded"), "127.0.0.5": node("me", boot="other")}
    report, _ = reports(answers)
    assert states(report) == {"me": "unknown", "a": "unknown", "b": "degraded"}
    assert "Two nodes have this name" in report.nodes["a"].why


def test_a_later_release_may_tell_of_what_this_one_does_not_know():
    finding = PublishedFinding("n1", "spine", "melted", since=1e300)
    report, _ = reports({"127.0.0.1": node("n1", findings=(finding,))})
    (shown,) = report.as_json()["findings"]
    assert (shown["component"], shown["reason"], shown["since"]) == ("spine", "melted", None)


@pytest.mark.parametrize(
    ("web", "url"),
    [
        (WebPort("", 1, False), "http://n1.example:1/"),
        (WebPort("::", 1, True), "https://n1.example:1/"),
        (WebPort("fd00::1", 1, False), "http://[fd00::1]:1/"),
        (WebPort("127.0.0.1", 1, False), None),
    ],
)
def test_the_link_to_a_page(web, url):
    peers, found = Peers(static="n1.example", token_file="token"), {"n1.example": ["127.0.0.1"]}
    report, _ = reports({"127.0.0.1": node("n1", web=web)}, peers=peers, found=found)
    assert report.nodes["n1"].url == url
