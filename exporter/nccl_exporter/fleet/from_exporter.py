"""Reads the fleet's report from an exporter, which asks its peers."""

from collections.abc import Iterator, Sequence
from urllib.parse import urlencode

from nccl_exporter.config.hostlist import fold
from nccl_exporter.fleet.documents import read_report
from nccl_exporter.fleet.report import FleetReport
from nccl_exporter.system.client import Client

_PATH = "/api/v1/fleet"
_ANSWER_SECONDS = 30.0
#: A request line may have 8,190 bytes.
_LONGEST_QUERY = 7000


def read(client: Client, wanted: Sequence[str]) -> FleetReport:
    paths = [f"{_PATH}?{query}" for query in _queries(wanted)] if wanted else [_PATH]
    parts = [read_report(client.request("GET", path, _ANSWER_SECONDS)) for path in paths]
    return FleetReport(
        {name: node for part in parts for name, node in part.nodes.items()},
        [finding for part in parts for finding in part.findings],
        [acceptance for part in parts for acceptance in part.acceptances],
        sum(part.not_asked for part in parts),
    )


def _queries(names: Sequence[str]) -> Iterator[str]:
    """Yields one query, or several for many names that do not fold."""
    query = urlencode({"nodes": fold(names)})
    if len(query) <= _LONGEST_QUERY:
        yield query
    else:
        yield from _queries(names[: len(names) // 2])
        yield from _queries(names[len(names) // 2 :])
