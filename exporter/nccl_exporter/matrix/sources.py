"""Reads links from an exporter, which asks its peers, or from a Prometheus server."""

import math
from typing import Any, NamedTuple

from nccl_exporter.model.readings import Link
from nccl_exporter.system.client import Client
from nccl_exporter.system.sources import ANSWER_SECONDS, JOB, Prometheus, read_either

_BANDWIDTH = "nccl_link_bandwidth_bytes_per_second"
_EXPECTED = "nccl_link_expected_bandwidth_bytes_per_second"
_SUCCEEDED = "nccl_link_last_success_timestamp_seconds"
_FAILED = "nccl_link_last_failure_timestamp_seconds"


class LinkReading(NamedTuple):
    link: Link
    size: int | None = None
    bandwidth: float | None = None
    expected: float | None = None
    up: bool = True
    #: Seconds since the link was measured or, if it is down, since it failed.
    age: float | None = None


class ClusterLinks(NamedTuple):
    readings: list[LinkReading]
    #: Also those with no reading, so that a silent node keeps its row.
    nodes: frozenset[str] = frozenset()
    unreachable: tuple[str, ...] = ()
    #: Peers past the number that an exporter asks.
    not_asked: int = 0
    #: What Prometheus says is missing from its answers.
    warnings: tuple[str, ...] = ()

    def names(self) -> set[str]:
        ends = (name for r in self.readings for name in (r.link.src_node, r.link.dst_node))
        return {*self.nodes, *ends}


def read(client: Client, labels: dict[str, str]) -> ClusterLinks:
    return read_either(client, labels, _from_exporter, _from_prometheus, "a list of links")


def _from_exporter(client: Client) -> ClusterLinks:
    answer = client.request("GET", "/api/v1/matrix?scope=cluster", ANSWER_SECONDS)
    readings = [
        LinkReading(
            _link(row),
            None if row["size_bytes"] is None else int(row["size_bytes"]),
            _rate(row["bandwidth_bytes_per_second"]),
            _rate(row["expected_bandwidth_bytes_per_second"]),
            row["up"] is None or bool(row["up"]),
            None if row["age_seconds"] is None else _age(float(row["age_seconds"])),
        )
        for row in answer["links"]
    ]
    nodes = frozenset(map(str, answer["nodes"]))
    silent = tuple(map(str, answer["unreachable"]))
    return ClusterLinks(readings, nodes, silent, int(answer["not_asked"]))


def _from_prometheus(server: Prometheus) -> ClusterLinks:
    query = server.series

    def ages(metric: str) -> dict[Link, float | None]:
        return {
            _link(m): _age(age) for m, age in server.query(f"time() - {server.selector(metric)}")
        }

    # Ages are read first, so that a scrape between two queries cannot make an old value look new.
    succeeded, failed = ages(_SUCCEEDED), ages(_FAILED)
    expected = {(_link(m), int(m["size_bytes"])): _rate(value) for m, value in query(_EXPECTED)}
    measured = [((_link(m), int(m["size_bytes"])), _rate(value)) for m, value in query(_BANDWIDTH)]
    readings = [
        LinkReading(link, size, rate, expected.get((link, size)), age=succeeded.get(link))
        for (link, size), rate in measured
    ]
    states = [(_link(m), value != 0) for m, value in query("nccl_link_up")]
    readings += [LinkReading(link, up=up, age=failed.get(link)) for link, up in states]
    targets = query("up", job=JOB)
    nodes = {m["node"] for m, _ in [*query("nccl_node_info"), *targets] if "node" in m}
    silent = [m.get("node") or m["instance"] for m, value in targets if value == 0]
    return ClusterLinks(readings, frozenset(nodes), tuple(silent), warnings=(*server.warnings,))


def _link(labels: dict[str, Any]) -> Link:
    """Prometheus leaves out a label that is empty, as `via` mostly is."""
    return Link._make(str(({"via": ""} | labels)[name]) for name in Link._fields)


def _age(seconds: float) -> float | None:
    """A clock that runs ahead of the reader's gives an age of 0, and never a negative one."""
    return max(0.0, round(seconds, 1)) if math.isfinite(seconds) else None


def _rate(value: str | float | None) -> float | None:
    rate = math.nan if value is None else float(value)
    return rate if 0 < rate < math.inf else None
