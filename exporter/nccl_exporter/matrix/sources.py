"""Reads links from an exporter, which asks its peers, or from a Prometheus server."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlencode

from nccl_exporter.model.readings import Link

#: Gets a path from the server, and returns its JSON object.
Get = Callable[[str], dict[str, Any]]

_BANDWIDTH = "nccl_link_bandwidth_bytes_per_second"
_EXPECTED = "nccl_link_expected_bandwidth_bytes_per_second"


class Reading(NamedTuple):
    link: Link
    size: int | None = None
    bandwidth: float | None = None
    expected: float | None = None
    up: bool = True


@dataclass(frozen=True)
class Survey:
    readings: list[Reading]
    #: Also those with no reading, so that a silent node keeps its row.
    nodes: frozenset[str] = frozenset()
    unreachable: tuple[str, ...] = ()
    #: Peers past the number that an exporter asks.
    not_asked: int = 0


def from_exporter(get: Get) -> Survey:
    answer = get("/api/v1/matrix?scope=cluster")
    readings = [
        Reading(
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
    return Survey(readings, nodes, silent, int(answer["not_asked"]))


def from_prometheus(get: Get, labels: dict[str, str]) -> Survey:
    """`labels` picks one cluster from a server that holds several."""

    def query(metric: str, **fixed: str) -> Iterator[tuple[dict[str, str], str]]:
        matchers = ",".join(f"{k}={_quoted(v)}" for k, v in {**fixed, **labels}.items())
        answer = get("/api/v1/query?" + urlencode({"query": f"{metric}{{{matchers}}}"}))
        return ((row["metric"], row["value"][1]) for row in answer["data"]["result"])

    expected = {(_link(m), m["size_bytes"]): _rate(value) for m, value in query(_EXPECTED)}
    readings = [
        Reading(_link(m), int(m["size_bytes"]), _rate(v), expected.get((_link(m), m["size_bytes"])))
        for m, v in query(_BANDWIDTH)
    ]
    readings += [Reading(_link(m), up=float(value) != 0) for m, value in query("nccl_link_up")]
    targets = list(query("up", job="nccl-exporter"))
    nodes = {m["node"] for m, _ in [*query("nccl_node_info"), *targets] if "node" in m}
    silent = [m.get("node") or m["instance"] for m, value in targets if float(value) == 0]
    return Survey(readings, frozenset(nodes), tuple(silent))


def _link(labels: dict[str, Any]) -> Link:
    return Link(*(str(labels[name]) for name in Link._fields))


def _rate(value: str | float | None) -> float | None:
    rate = math.nan if value is None else float(value)
    return rate if 0 < rate < math.inf else None


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
