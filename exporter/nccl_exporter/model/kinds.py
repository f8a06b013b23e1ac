"""The kinds of probe."""

COLLECTIVES = ("all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all")


def bus_factor(op: str, ranks: int) -> float:
    """Bus bandwidth divided by algorithm bandwidth, as nccl-tests defines it."""
    if op == "broadcast":
        return 1.0
    return (2 if op == "all_reduce" else 1) * (ranks - 1) / ranks
