"""Sums up a node's readings, for the report and for predicting the last all-reduce."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import median

from nccl_exporter.model.readings import Series
from nccl_exporter.model.sessions import Outcome, Plan
from nccl_exporter.peers.messages import SessionReport
from nccl_exporter.verify.messages import PairReading

#: What each measure is called in the report. All but the latencies are in bytes a second.
MEASURES = {
    "rail_receive": "Receiving on a rail",
    "rail_send": "Sending on a rail",
    "rail_latency": "Latency of a rail",
    "nvlink_receive": "Receiving from another node over NVLink",
    "nvlink_send": "Sending to another node over NVLink",
    "pair_all_reduce": "All-reduce with one other node, bus bandwidth",
    "device_links": "Between the devices of a node",
    "device_latency": "Latency within a node",
    "node_all_reduce": "All-reduce within a node, bus bandwidth",
    "host_to_device": "Copying from the host to a GPU",
    "device_to_host": "Copying from a GPU to the host",
}
RAILS = ("rail_receive", "rail_send")


def is_latency(measure: str) -> bool:
    return measure.endswith("latency")


@dataclass(slots=True)
class PairSession:
    peer: str
    plan: Plan
    outcome: Outcome
    #: Without the readings that took another path than the plan's.
    counted: Outcome
    #: None until the partner's report has come, and if it never does.
    theirs: SessionReport | None = None


def _values(outcome: Outcome) -> dict[Series, float]:
    """Returns the median of each series' readings."""
    values = defaultdict(list)
    for each in outcome.measurements:
        if each.value and (each.stands_in or not each.pilot):
            values[each.series].append(each.value)
    return {series: median(each) for series, each in values.items()}


def _places(node: str, series: Series) -> Iterator[tuple[str, str]]:
    """Yields each measure and device that a series counts for."""
    within, latency = series.within, series.quantity == "latency"
    if series.quantity == "host_copy":
        yield series.op, series.dst_device
    elif series.quantity == "collective":
        yield "node_all_reduce" if within else "pair_all_reduce", ""
    elif within:
        for device in (series.src_device, series.dst_device):
            yield "device_latency" if latency else "device_links", device
    elif not latency:
        path = "nvlink" if series.via == "nvlink" else "rail"
        if series.dst_node == node:
            yield f"{path}_receive", series.dst_device
        if series.src_node == node:
            yield f"{path}_send", series.src_device
    elif series.via != "nvlink":
        yield "rail_latency", series.dst_device


def by_measure(node: str, outcomes: Iterable[Outcome]) -> dict[str, dict[str, float]]:
    """Returns each device's best session, so that a slow partner does not show on this node."""
    best: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for outcome in outcomes:
        session = defaultdict(list)
        for series, value in _values(outcome).items():
            for place in _places(node, series):
                session[place].append(value)
        for (measure, device), values in session.items():
            value, better = median(values), min if is_latency(measure) else max
            best[measure][device] = better(value, best[measure].get(device, value))
    return {measure: dict(sorted(best[measure].items())) for measure in sorted(best)}


def _inbound(node: str, outcome: Outcome, quantity: str = "bandwidth") -> dict[str, float]:
    values = _values(outcome).items()
    return {s.dst_device: v for s, v in values if (s.quantity, s.dst_node) == (quantity, node)}


def by_session(node: str, sessions: Mapping[int, PairSession]) -> tuple[PairReading, ...]:
    """`sessions` is by step. One whose partner was lost in it is left out."""
    return tuple(
        PairReading(
            *(each.peer, step, each.counted.result, tuple(each.plan.devices_of(node))),
            _inbound(node, each.counted),
            _inbound(node, each.counted, "latency"),
            each.plan.via,
        )
        for step, each in sessions.items()
        if each.theirs
    )


def all_reduce_rate(node: str, outcome: Outcome) -> tuple[float | None, int]:
    """Returns the bus bandwidth and its size.

    On two nodes NCCL's tree can give a figure above what the rails carry, so they cap it.
    """
    for series, value in _values(outcome).items():
        if series.quantity == "collective":
            return min(value, sum(_inbound(node, outcome).values()) or value), series.size
    # Over NVLink, an all-reduce's bus bandwidth is about what one GPU receives.
    rates = [value for s, value in _values(outcome).items() if s.via and s.quantity == "bandwidth"]
    return median(rates) if rates else None, 0
