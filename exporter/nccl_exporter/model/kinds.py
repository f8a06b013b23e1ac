"""The table of probe kinds. A new kind is one module under probes/ and one row here."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from nccl_exporter.model.readings import Quantity, Series

#: The `bench` flags of every kind that times messages of a size.
SWEEP = ("size", "factor", "warmup", "trials", "iterations")


def _all_but_own_part(ranks: int) -> float:
    return (ranks - 1) / ranks


class Kind(NamedTuple):
    """What the rest of the program knows of a kind of probe, without importing torch."""

    #: The value of `kind` in the config. With dashes, it is also a command of `bench`.
    name: str
    #: The module that measures it, relative to the package probes. See `probes.kind.Prober`.
    module: str
    #: What it yields, which decides its metrics and how it is judged.
    quantity: Quantity
    #: Its line in `bench --help`.
    help: str = "algorithm and bus bandwidth"
    #: The sessions that it can run in.
    scopes: tuple[Literal["node", "pair"], ...] = ("node", "pair")
    min_ranks: int = 2
    #: The daemon leaves it out on gloo.
    needs_gpu: bool = False
    #: It runs when the config names no probes.
    default: bool = False
    #: The config keys that it takes beside kind, scopes and duration.
    keys: tuple[str, ...] = ("sizes", "floor")
    #: The fields of `Benchmark` that its `bench` command has flags for.
    flags: tuple[str, ...] = (*SWEEP, "dtype")
    #: A collective's bus bandwidth over its algorithm bandwidth, as nccl-tests defines it.
    bus_factor: Callable[[int], float] = _all_but_own_part

    @property
    def measures_links(self) -> bool:
        """Whether it yields the bandwidth and the latency of each link in `Plan.links`."""
        return self.quantity == "bandwidth"

    def yields(self, series: Series) -> bool:
        """Whether `series` can come from a probe of this kind."""
        if series.is_link:
            return self.measures_links
        named = series.quantity != "collective" or series.op == self.name
        return series.quantity == self.quantity and named


_ROWS = (
    Kind(
        "p2p",
        ".p2p",
        "bandwidth",
        "stream between two ranks",
        default=True,
        keys=("sizes", "floor", "all_pairs"),
        flags=(*SWEEP, "src", "dst", "mode", "count", "duration"),
    ),
    Kind(
        "all_reduce",
        ".collectives",
        "collective",
        default=True,
        bus_factor=lambda ranks: 2 * _all_but_own_part(ranks),
    ),
    Kind(
        "broadcast",
        ".collectives",
        "collective",
        "algorithm and bus bandwidth, from every root",
        flags=(*SWEEP, "dtype", "root"),
        bus_factor=lambda ranks: 1.0,
    ),
    Kind("all_gather", ".collectives", "collective"),
    Kind("reduce_scatter", ".collectives", "collective"),
    Kind("all_to_all", ".collectives", "collective"),
    Kind(
        "host_copy",
        ".host_copy",
        "host_copy",
        "pinned host memory to and from each GPU",
        scopes=("node",),
        min_ranks=1,
        needs_gpu=True,
        default=True,
        flags=SWEEP,
    ),
    Kind(
        "replay",
        ".replay",
        "replay",
        "the communication of a training run, from a trace",
        keys=("trace",),
        flags=("trace",),
    ),
)
KINDS = {kind.name: kind for kind in _ROWS}
COLLECTIVES = tuple(kind.name for kind in _ROWS if kind.quantity == "collective")


def bus_factor(op: str, ranks: int) -> float:
    """Returns a collective's bus factor. A state file may name one that this release lacks."""
    return (KINDS[op].bus_factor if op in KINDS else _all_but_own_part)(ranks)
