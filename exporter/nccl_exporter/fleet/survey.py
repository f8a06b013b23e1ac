"""Puts the fleet's report together from this node's status and its peers' answers."""

import ipaddress
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, replace

from nccl_exporter.config.schema import Peers
from nccl_exporter.config.units import Address
from nccl_exporter.errors import UserError
from nccl_exporter.fleet.asker import Answer, Asker
from nccl_exporter.fleet.directory import Directory
from nccl_exporter.fleet.documents import read_finding
from nccl_exporter.fleet.report import FleetReport, NodeSummary, aliases
from nccl_exporter.model.findings import SHARED, Finding
from nccl_exporter.peers.channel import ChannelError
from nccl_exporter.peers.questions import Rows, Summary, WebPort
from nccl_exporter.peers.roster import Roster
from nccl_exporter.peers.survey import MAX_SURVEYED

#: Seconds for which an address is taken to keep its name, in the search for another name.
_NAME_KEPT = 600.0
_NO_SUCH_NODE = "No peer that answers has this name."
_UNRESOLVED = "The name has not resolved to an address."
_NAMESAKES = "Two nodes have this name; give each its own."
_SILENCES = {
    "unreachable": "Its exporter does not answer on the peer port.",
    "version_differs": "It runs a release with another protocol than the node that asked.",
    "bad_token": "It has another token than the node that asked.",
}


class FleetSurvey:
    def __init__(self, token: Callable[[], bytes], roster: Roster) -> None:
        self._asker, self._roster = Asker(token), roster

    async def report(
        self, peers: Peers, own: Rows, measured: Mapping[str, float], wanted: Collection[str]
    ) -> FleetReport:
        """Reports on the `wanted` nodes, or on all. `measured` is when this node last did each."""
        directory = Directory(peers, self._roster, self._asker.last)
        addresses = directory.addresses if peers.enabled else []
        self._asker.keep_only(set(addresses))
        if wanted:
            answers = await self._find(set(wanted) - aliases(own.node), addresses, directory)
        else:
            answers = await self._asker.ask(addresses[: _room(directory)])
        told = _answered(own, answers, directory)
        nodes = dict.fromkeys(directory.unresolved, NodeSummary("unknown", _UNRESOLVED))
        findings = list(told.findings)
        for address, error in _silent(answers, directory).items():
            name, last = directory.name(address), self._asker.last.get(address)
            before = last.told if last else None
            nodes[name] = self._unknown(name, error, before, measured.get(name))
            if before and name not in told.nodes:
                # The nodes that still answer speak for the parts that they share with it.
                findings += (each for each in _findings(before) if each.component not in SHARED)
        report = replace(told, nodes={**nodes, **told.nodes}, findings=findings)
        if wanted:
            return report.among(wanted, _NO_SUCH_NODE)
        rest = [a for a in addresses if a not in answers and directory.name(a) not in report.nodes]
        return replace(report, not_asked=max(map(len, _families(rest))))

    async def address_of(self, peers: Peers, node: str) -> str:
        """Returns where a node answers. Raises UserError."""
        directory = Directory(peers, self._roster, self._asker.last)
        answers = await self._find({node}, directory.addresses, directory)
        told = {a: rows for a, rows in answers.items() if isinstance(rows, Rows)}
        found = {a: rows for a, rows in told.items() if node == rows.node} or {
            a: rows for a, rows in told.items() if node in aliases(rows.node)
        }
        if len({rows.boot for rows in found.values()}) > 1:
            raise UserError(f"{node}: {_NAMESAKES}")
        if not found:
            raise UserError(f"{node}: {_NO_SUCH_NODE}")
        return next(iter(found))

    async def _find(
        self, wanted: set[str], addresses: list[str], directory: Directory
    ) -> dict[str, Answer]:
        """Asks where the names are thought to be and, failing that, where the name is in doubt."""
        names = {address: aliases(directory.name(address)) for address in addresses}
        lately = time.monotonic() - _NAME_KEPT
        sure = {address for address, last in self._asker.last.items() if last.heard > lately}
        likely = [address for address in addresses if wanted & names[address]]
        doubtful = [address for address in addresses if address not in sure]
        wanted = wanted.difference(*map(aliases, directory.unresolved))
        unplaced = wanted.difference(*names.values())
        answers = await self._asker.ask(likely + doubtful if unplaced else likely)
        found = [aliases(each.node) for each in answers.values() if isinstance(each, Rows)]
        found += [
            names[a] for a in directory.listed & answers.keys() if not isinstance(answers[a], Rows)
        ]
        moved = wanted.difference(*found)
        return answers | await self._asker.ask([a for a in doubtful if moved and a not in answers])

    def _unknown(
        self, name: str, error: ChannelError, last: Summary | None, measured: float | None
    ) -> NodeSummary:
        contact = self._roster.contacts.get(name)
        why = _SILENCES.get(error.reason, f"Its answer cannot be read ({error}).")
        times = filter(None, [measured, last.last_success if last else None])
        zone = last.zone if last else contact.zone if contact else ""
        before = last.status if last else None
        return NodeSummary("unknown", why, max(times, default=None), zone, last_known=before)


def _families(addresses: Collection[str]) -> tuple[list[str], list[str]]:
    return [a for a in addresses if a[0] != "["], [a for a in addresses if a[0] == "["]


def _room(directory: Directory) -> int:
    """Returns how many to ask. A node may have an address in each family, and one unlisted."""
    second_family = min(MAX_SURVEYED, *map(len, _families(directory.listed)))
    return MAX_SURVEYED + second_family + len(directory.addresses) - len(directory.listed)


def _silent(answers: Mapping[str, Answer], directory: Directory) -> dict[str, ChannelError]:
    """Returns the addresses without an answer, except those of nodes that gave one elsewhere."""
    entries, listed = directory.entries, directory.listed
    errors = {a: each for a, each in answers.items() if isinstance(each, ChannelError)}
    heard = {a: each.node for a, each in answers.items() if isinstance(each, Rows)}
    heard_entries = {entries[address] for address in heard if address in entries}
    # DNS does not tell which two addresses are one node's. So those without a name count in one
    # family only, and only while the names do not account for all its nodes.
    names = {a: heard.get(a) or directory.name(a) for a in listed - entries.keys()}
    nameless = {address for address, name in names.items() if name == address}
    family = max(_families(names), key=lambda each: (len(each), len(set(each) - nameless)))
    spare = nameless.difference(family if len(set(names.values()) - nameless) < len(family) else ())
    return {
        address: error
        for address, error in errors.items()
        if entries.get(address) not in heard_entries and address not in spare
    }


def _answered(own: Rows, answers: Mapping[str, Answer], directory: Directory) -> FleetReport:
    """Returns the report of the nodes that answered, this one included."""
    processes = {(own.node, own.boot): (own, "")}
    # A node with an address in each family is linked to by the one in IPv4.
    for address, answer in sorted(answers.items(), key=lambda each: each[0][0] != "["):
        if isinstance(answer, Rows):
            processes[answer.node, answer.boot] = answer, directory.host(address)
    nodes: dict[str, NodeSummary] = {}
    for rows, host in processes.values():
        if not rows.status:
            continue
        node = _summary(rows.status, host)
        if other := nodes.get(rows.node):
            degraded = "degraded" in (node.status, other.status)
            node = replace(other, status="degraded" if degraded else "unknown", why=_NAMESAKES)
        nodes[rows.node] = node
    told = [rows.status for rows, _ in processes.values() if rows.status]
    findings = [each for status in told for each in _findings(status)]
    acceptances = [asdict(each) for status in told for each in status.acceptances]
    return FleetReport(nodes, findings, acceptances)


def _findings(told: Summary) -> list[Finding]:
    return [read_finding(asdict(each)) for each in told.findings]


def _summary(told: Summary, host: str) -> NodeSummary:
    url = _page(told.web, host) if told.web else None
    facts = told.status, told.why, told.last_success, told.zone
    return NodeSummary(
        *facts, url, told.above_zone, told.rail_bandwidth, nvlink_domain=told.nvlink_domain
    )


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
