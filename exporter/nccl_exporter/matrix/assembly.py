"""Turns links into a matrix, by node or by device."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Literal

import numpy as np

from nccl_exporter.config.hostlist import expand
from nccl_exporter.config.units import format_size
from nccl_exporter.errors import UsageError
from nccl_exporter.matrix.grid import Cell, Matrix, natural_key
from nccl_exporter.matrix.sources import ClusterLinks, LinkReading
from nccl_exporter.model.readings import Endpoint, Link, Via

#: 200 MB of values.
MAX_SIDE = 5000

#: In order of preference. `host` is what a busy node measures under `busy.policy: host`.
BACKENDS = ("nccl", "gloo", "host")

Axis = Literal["node", "device"]


def pick_nodes(links: ClusterLinks, hostlists: Iterable[str]) -> set[str]:
    """Returns the nodes that `--node` names. A node's own name is never read as a hostlist."""
    known, picked = links.names(), set()
    # Slurm's names have no domain.
    qualified = defaultdict[str, set[str]](set)
    for name in known:
        qualified[name.partition(".")[0]].add(name)
    for text in hostlists:
        try:
            names = {text} if text in known else set(expand(text))
        except ValueError as error:
            raise UsageError(f"--node: {error}") from None
        names = (names & known).union(*(qualified.get(name, {name}) for name in names - known))
        if not names & known:
            first = ", ".join(map(repr, sorted(known, key=natural_key)[:10]))
            raise UsageError(f"--node: there is no node {text[:200]!r}; the first are {first}")
        picked |= names
    return picked


def assemble(
    links: ClusterLinks,
    by: Axis | None = None,
    size: int | None = None,
    backend: str | None = None,
    only: Collection[str] = (),
    max_age: float | None = None,
    via: Via = "",
) -> Matrix:
    """Returns the matrix. A cell between two nodes is their slowest rail, which limits a job.

    Backends and paths are never mixed: TCP or NVLink says nothing about the rails.
    """
    nodes = set(only) or links.names()
    readings = [r for r in links.readings if {r.link.src_node, r.link.dst_node} <= nodes]
    readings = [r for r in readings if r.link.via == via]
    present = {reading.link.backend for reading in readings}
    backend = backend or next((name for name in BACKENDS if name in present), "")
    readings = [r for r in readings if r.link.backend == backend]
    by = by or ("node" if any(r.link.src_node != r.link.dst_node for r in readings) else "device")
    if by == "node":
        readings = [r for r in readings if r.link.src_node != r.link.dst_node]
    axis = _axis(readings, nodes, by)
    if max_age is not None:
        readings = [r for r in readings if r.age is not None and r.age <= max_age]
    return replace(_fill(readings, axis, by, size, backend), via=via)


def _fill(
    readings: list[LinkReading], axis: list[Endpoint], by: Axis, size: int | None, backend: str
) -> Matrix:
    index = {end: i for i, end in enumerate(axis)}

    def cell(link: Link) -> Cell:
        src, dst = _ends(link, by)
        return index[src], index[dst]

    chosen = _one_size_each(readings, size)
    if chosen and not size:
        size = max(statistics.multimode(reading.size or 0 for reading in chosen))
    fastest_first = sorted(chosen, key=lambda reading: -(reading.bandwidth or 0))
    slowest = {cell(reading.link): reading for reading in fastest_first}
    values, expected, ages = np.full((3, len(axis), len(axis)), np.nan)
    for place, reading in slowest.items():
        values[place], expected[place] = reading.bandwidth, reading.expected or np.nan
        ages[place] = reading.age
    down = [reading for reading in readings if not reading.up]
    for reading in down:
        # A cell is as old as the oldest thing that it shows.
        if reading.age is not None:
            ages[cell(reading.link)] = np.fmax(ages[cell(reading.link)], reading.age)
    return Matrix(
        tuple(f"{node}/{device}" if device else node for node, device in axis),
        values,
        size,
        backend,
        expected,
        down=frozenset(cell(reading.link) for reading in down),
        other_size=frozenset(place for place, reading in slowest.items() if reading.size != size),
        ages=ages,
    )


def _ends(link: Link, by: Axis) -> tuple[Endpoint, Endpoint]:
    if by == "node":
        return Endpoint(link.src_node, ""), Endpoint(link.dst_node, "")
    return Endpoint(link.src_node, link.src_device), Endpoint(link.dst_node, link.dst_device)


def _axis(readings: list[LinkReading], nodes: set[str], by: Axis) -> list[Endpoint]:
    ends = {end for reading in readings for end in _ends(reading.link, by)}
    ends |= {Endpoint(node, "") for node in nodes - {end.node for end in ends}}
    if len(ends) > MAX_SIDE:
        raise UsageError(
            f"the matrix would have {len(ends)} rows, and the limit is {MAX_SIDE}; "
            "use --by node, or pick nodes with --node"
        )
    return sorted(ends, key=lambda end: (natural_key(end.node), natural_key(end.device)))


def _one_size_each(readings: list[LinkReading], size: int | None) -> Collection[LinkReading]:
    """Picks `size`, or else each link's largest, since a very slow link has only a small one."""
    measured = [reading for reading in readings if reading.bandwidth and reading.size]
    sizes = {reading.size or 0 for reading in measured}
    if size and sizes and size not in sizes:
        there = ", ".join(map(format_size, sorted(sizes)))
        raise UsageError(f"--size: nothing was measured at {format_size(size)}; there is {there}")
    wanted = [reading for reading in measured if size in (None, reading.size)]
    return {r.link: r for r in sorted(wanted, key=lambda reading: reading.size or 0)}.values()
