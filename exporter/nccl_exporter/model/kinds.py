"""The table of probe kinds. A new kind is one file under probes/ and one row here."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from nccl_exporter.model.readings import Quantity, Series


class Kind(NamedTuple):
    """What the rest of the program knows of a kind of probe, without importing torch."""

    #: The value of `kind` in the config. With dashes, it is also a command of `bench`.
    name: str
    #: Its `Prober` under probes/, as `module` or `module:Class`.
    code: str
    #: What it yields, which decides its metrics and how it is judged.
    quantity: Quantity = "collective"
    #: Its line in `bench --help`.
    help: str = "algorithm and bus bandwidth"
    scopes: tuple[Literal["node", "pair"], ...] = ("node", "pair")
    min_ranks: Literal[1, 2] = 2
    #: The daemon leaves it out on gloo.
    needs_gpu: bool = False
    #: It runs when the config names no probes.
    default: bool = False
    #: The config keys that it takes besides kind, scopes and duration.
    keys: tuple[str, ...] = ("sizes", "floor")
    #: Its own flags in `bench`. A kind that takes `sizes` also has those of a sweep.
    flags: tuple[str, ...] = ("dtype",)
    #: A collective's bus bandwidth over its algorithm bandwidth at n ranks, as in nccl-tests.
    bus_factor: Callable[[int], float] = lambda n: (n - 1) / n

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
        "p2p",
        "bandwidth",
        "stream between two ranks",
        default=True,
        keys=("sizes", "floor", "all_pairs"),
        flags=("src", "dst", "mode", "count", "duration"),
    ),
    Kind("all_reduce", "collectives:AllReduce", default=True, bus_factor=lambda n: 2 * (n - 1) / n),
    Kind(
        "broadcast",
        "collectives:Broadcast",
        help="algorithm and bus bandwidth, from every root",
        flags=("dtype", "root"),
        bus_factor=lambda n: 1.0,
    ),
    Kind("all_gather", "collectives:AllGather"),
    Kind("reduce_scatter", "collectives:ReduceScatter"),
    Kind("all_to_all", "collectives:AllToAll"),
    Kind(
        "host_copy",
        "host_copy",
        "host_copy",
        "pinned host memory to and from each GPU",
        scopes=("node",),
        min_ranks=1,
        needs_gpu=True,
        default=True,
        flags=(),
    ),
    Kind(
        "replay",
        "replay",
        "replay",
        "the communication of a training run, from a trace",
        keys=("trace",),
        flags=("trace",),
    ),
)
KINDS = {kind.name: kind for kind in _ROWS}


def bus_factor(op: str, ranks: int) -> float:
    """Returns a collective's bus factor. A state file may name one that this release lacks."""
    return KINDS.get(op, Kind(op, "")).bus_factor(ranks)
