"""Reads links from an exporter, which asks its peers, or from a Prometheus server."""

import json
import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlencode

from nccl_exporter.errors import UserError
from nccl_exporter.model.readings import Link
from nccl_exporter.system.client import Client, Refused
from nccl_exporter.system.printable import printable

_ANSWER_SECONDS = 120.0
_BANDWIDTH = "nccl_link_bandwidth_bytes_per_second"
_EXPECTED = "nccl_link_expected_bandwidth_bytes_per_second"


class LinkReading(NamedTuple):
    link: Link
    size: int | None = None
    bandwidth: float | None = None
    expected: float | None = None
    up: bool = True


class ClusterLinks(NamedTuple):
    readings: list[LinkReading]
    #: Also those with no reading, so that a silent node keeps its row.
    nodes: frozenset[str] = frozenset()
    unreachable: tuple[str, ...] = ()
    #: Peers past the number that an exporter asks.
    not_asked: int = 0


def read(client: Client, labels: dict[str, str]) -> ClusterLinks:
    """Asks the server as an exporter, and failing that as Prometheus, which alone has `labels`."""
    for ask in ([] if labels else [_from_exporter]) + [partial(_from_prometheus, labels=labels)]:
        try:
            return ask(client)
        except Refused as refusal:
            if refusal.status not in (200, 404):
                raise
            cause = str(refusal)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = printable(f"{type(error).__name__}: {error}")[:200]
            raise UserError(f"the server's answer is not a list of links ({cause})") from None
    if labels:
        raise UserError(f"this is not the Prometheus that --label needs: {cause}")
    raise UserError(f"this is neither an exporter nor Prometheus: {cause}")


def _from_exporter(client: Client) -> ClusterLinks:
    answer = client.request("GET", "/api/v1/matrix?scope=cluster", _ANSWER_SECONDS)
    readings = [
        LinkReading(
            _link(row),
            None if row["size_bytes"] is None else int(row["size_bytes"]),
            _rate(row["bandwidth_bytes_per_second"]),
            _rate(row["expected_bandwidth_bytes_per_second"]),
            row["up"] is None or bool(row["up"]),
        )
        for row in answer["links"]
    ]
    nodes = frozenset(map(str, answer["nodes"]))
    silent = tuple(map(str, answer["unreachable"]))
    return ClusterLinks(readings, nodes, silent, int(answer["not_asked"]))


def _from_prometheus(client: Client, labels: dict[str, str]) -> ClusterLinks:
    """`labels` picks one cluster from a server that holds several."""

    def query(metric: str, **fixed: str) -> Iterator[tuple[dict[str, str], str]]:
        # PromQL reads the escapes of a JSON string.
        matchers = ",".join(
            f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in {**fixed, **labels}.items()
        )
        path = "/api/v1/query?" + urlencode({"query": f"{metric}{{{matchers}}}"})
        answer = client.request("GET", path, _ANSWER_SECONDS)
        return ((row["metric"], row["value"][1]) for row in answer["data"]["result"])

    expected = {(_link(m), int(m["size_bytes"])): _rate(value) for m, value in query(_EXPECTED)}
    measured = [((_link(m), int(m["size_bytes"])), _rate(value)) for m, value in query(_BANDWIDTH)]
    readings = [LinkReading(*key, rate, expected.get(key)) for key, rate in measured]
    readings += [LinkReading(_link(m), up=float(value) != 0) for m, value in query("nccl_link_up")]
    targets = list(query("up", job="nccl-exporter"))
    nodes = {m["node"] for m, _ in [*query("nccl_node_info"), *targets] if "node" in m}
    silent = [m.get("node") or m["instance"] for m, value in targets if float(value) == 0]
    return ClusterLinks(readings, frozenset(nodes), tuple(silent))


def _link(labels: dict[str, Any]) -> Link:
    return Link(*(str(labels[name]) for name in Link._fields))


def _rate(value: str | float | None) -> float | None:
    rate = math.nan if value is None else float(value)
    return rate if 0 < rate < math.inf else None
