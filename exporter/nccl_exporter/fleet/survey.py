"""Puts the fleet's report together from this node's status and its peers' answers."""

import ipaddress
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, replace

from nccl_exporter.config.schema import Peers
from nccl_exporter.config.units import Address
from nccl_exporter.fleet.asker import Answer, Asker
from nccl_exporter.fleet.directory import Directory, entry_name
from nccl_exporter.fleet.documents import read_finding
from nccl_exporter.fleet.report import NodeSummary, Report, aliases
from nccl_exporter.peers.channel import ChannelError
from nccl_exporter.peers.messages import Rows, Summary, WebPort
from nccl_exporter.peers.roster import Roster
from nccl_exporter.peers.survey import MAX_SURVEYED

#: Seconds for which an address is taken to keep its name, in the search for another name.
_NAME_KEPT = 600.0
_NO_SUCH_NODE = "No peer that answers has this name."
_UNRESOLVED = "The name does not resolve to an address."
_EARLIER_RELEASE = "It runs release 0.1.0, which does not tell its peers its status."
_NAMESAKES = "Two nodes have this name; give each its own."
_SILENCES = {
    "unreachable": "Its exporter does not answer on the peer port.",
    "bad_token": "It has another token than the node that asked.",
}


class FleetSurvey:
    def __init__(self, token: Callable[[], bytes], roster: Roster) -> None:
        self._asker, self._roster = Asker(token), roster

    async def report(
        self, peers: Peers, own: Rows, measured: Mapping[str, float], wanted: Collection[str]
    ) -> Report:
        """Reports on the `wanted` nodes, or on all. `measured` is when this node last did each."""
        directory = Directory(peers, self._roster, self._asker.last)
        addresses = directory.addresses if peers.enabled else []
        self._asker.keep_only(set(addresses))
        if wanted:
            answers = await self._find(set(wanted) - aliases(own.node), addresses, directory)
        else:
            answers = await self._asker.ask(addresses[: _room(addresses)])
        told = _answered(own, answers, directory)
        nodes = {entry_name(e): NodeSummary("unknown", _UNRESOLVED) for e in directory.unresolved}
        for address, error in _silent(answers, directory).items():
            name = directory.name(address)
            nodes[name] = self._unknown(address, error, name, measured.get(name))
        report = replace(told, nodes={**nodes, **told.nodes})
        if wanted:
            return report.among(wanted, _NO_SUCH_NODE)
        rest = [a for a in addresses if a not in answers and directory.name(a) not in report.nodes]
        return replace(report, not_asked=max(map(len, _families(rest))))

    async def _find(
        self, wanted: set[str], addresses: list[str], directory: Directory
    ) -> dict[str, Answer]:
        """Asks where the names are thought to be, and then wherever the name is in doubt."""
        answers = await self._asker.ask(
            [a for a in addresses if wanted & aliases(directory.name(a))]
        )
        for address, answer in answers.items():
            if isinstance(answer, Rows):
                wanted = wanted - aliases(answer.node)
            elif address in directory.listed:
                wanted = wanted - aliases(directory.name(address))
        lately = time.monotonic() - _NAME_KEPT
        sure = {address for address, last in self._asker.last.items() if last.heard > lately}
        doubtful = [a for a in addresses if wanted and a not in sure and a not in answers]
        return answers | await self._asker.ask(doubtful)

    def _unknown(
        self, address: str, error: ChannelError, name: str, measured: float | None
    ) -> NodeSummary:
        last, contact = self._asker.last.get(address), self._roster.contacts.get(name)
        why = _SILENCES.get(error.reason, f"Its answer cannot be read ({error}).")
        times = filter(None, [measured, last.last_success if last else None])
        zone = last.zone if last else contact.zone if contact else ""
        return NodeSummary("unknown", why, max(times, default=None), zone)


def _families(addresses: Collection[str]) -> tuple[list[str], list[str]]:
    return [a for a in addresses if a[0] != "["], [a for a in addresses if a[0] == "["]


def _room(addresses: list[str]) -> int:
    """Returns how many to ask. A dual-stack node is listed once in each family."""
    return MAX_SURVEYED + min(MAX_SURVEYED, *map(len, _families(addresses)))


def _silent(answers: Mapping[str, Answer], directory: Directory) -> dict[str, ChannelError]:
    """Returns the addresses without an answer, except those of nodes that gave one elsewhere."""
    entries = directory.entries
    heard = {address for address, answer in answers.items() if isinstance(answer, Rows)}
    heard_entries = {entries[address] for address in heard if address in entries}
    # DNS does not tell which two addresses are one node's, so the family with more answers counts.
    families = _families(directory.listed - entries.keys())
    ranks = [(len(heard.intersection(family)), len(family), family) for family in families]
    worse, better = (family for *_, family in sorted(ranks))
    spare = set(worse if len(worse) <= len(better) else ())
    return {
        address: answer
        for address, answer in answers.items()
        if isinstance(answer, ChannelError)
        and address not in spare
        and entries.get(address) not in heard_entries
    }


def _answered(own: Rows, answers: Mapping[str, Answer], directory: Directory) -> Report:
    """Returns the report of the nodes that answered, this one included."""
    processes = {(own.node, own.boot): (own, "")}
    for address, answer in answers.items():
        if isinstance(answer, Rows):
            processes[answer.node, answer.boot] = answer, directory.host(address)
    nodes: dict[str, NodeSummary] = {}
    for rows, host in processes.values():
        node = _summary(rows.status, host)
        if other := nodes.get(rows.node):
            degraded = "degraded" in (node.status, other.status)
            node = replace(other, status="degraded" if degraded else "unknown", why=_NAMESAKES)
        nodes[rows.node] = node
    told = [rows.status for rows, _ in processes.values() if rows.status]
    findings = [read_finding(asdict(each)) for status in told for each in status.findings]
    acceptances = [asdict(each) for status in told for each in status.acceptances]
    return Report(nodes, findings, acceptances)


def _summary(told: Summary | None, host: str) -> NodeSummary:
    if told is None:
        return NodeSummary("unknown", _EARLIER_RELEASE)
    url = _page(told.web, host) if told.web else None
    return NodeSummary(told.status, told.why, told.last_success, told.zone, url)


def _page(web: WebPort, host: str) -> str | None:
    """Returns the URL of a node's page, unless only that machine can open it."""
    if web.host not in ("", "0.0.0.0", "::"):
        if _is_loopback(web.host) and host and not _is_loopback(host):
            return None
        host = web.host
    return f"http{'s' * web.tls}://{Address(host, web.port)}/" if host else None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
