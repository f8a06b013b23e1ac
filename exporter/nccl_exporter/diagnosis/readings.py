"""Turns what a session measured into one reading for each way."""

from collections.abc import Iterable, Sequence
from math import log
from typing import Literal

from nccl_exporter.diagnosis.baselines import Compared
from nccl_exporter.diagnosis.log import CORRUPT, FAILED, SEVERE, Reading, Symptom
from nccl_exporter.diagnosis.ways import COLLECTIVES, Traffic
from nccl_exporter.model.readings import Measurement, Series

#: A kind of traffic, and its devices on the first node by name and on the second.
Key = tuple[Traffic, str, str]


def key_of(series: Series) -> Key:
    quantity, _, src_node, src_device, dst_node, dst_device, *_ = series
    within = src_node == dst_node
    if quantity == "collective":
        return "node_collective" if within else "pair_collective", "", ""
    if quantity == "host_copy":
        return "host_copy", dst_device, ""
    traffic: Traffic = (
        "nvlink" if series.via == "nvlink" else "devices" if series.within else "rails"
    )
    forward = (src_node, src_device) < (dst_node, dst_device)
    return (traffic, src_device, dst_device) if forward else (traffic, dst_device, src_device)


def _receiver(slow: Iterable[Series]) -> Literal["first", "second", "both"]:
    first = {(s.dst_node, s.dst_device) < (s.src_node, s.src_device) for s in slow if s.is_link}
    return "both" if len(first) != 1 else "first" if first.pop() else "second"


def broken(key: Key, symptom: Symptom) -> Reading:
    """Returns the reading of a way that failed, or gave wrong data."""
    loss = CORRUPT if symptom.reason == "corrupt" else FAILED
    return Reading(*key, -loss, loss, 1.0, 1, symptom)


def from_wrong_data(measured: Iterable[Measurement]) -> dict[Key, Reading]:
    wrong: dict[Key, list[Measurement]] = {}
    for each in measured:
        if each.value is None:
            wrong.setdefault(key_of(each.series), []).append(each)
    readings = {}
    for key, own in wrong.items():
        receiver, first = _receiver(each.series for each in own), own[0]
        readings[key] = broken(
            key, Symptom("corrupt", receiver, probe=first.probe, op=first.series.op)
        )
    return readings


def worst_of_each_way(readings: Sequence[Reading]) -> tuple[Reading, ...]:
    """A failure on a guessed rail has no repeats, and gives way to one that a retry has traced."""
    traced = any(each.repeats and each.loss == FAILED for each in readings)
    ways: dict[Key, Reading] = {}
    for each in readings:
        if (each.repeats or not traced) and ways.get(each[:3], each).loss <= each.loss:
            ways[each[:3]] = each
    return tuple(ways.values())


def working(key: Key, repeats: int) -> Reading:
    """Returns the reading of a way that has no speed, and only works or does not."""
    return Reading(*key, 0.0, 0.0, 1.0, repeats)


def from_compared(compared: Iterable[Compared]) -> dict[Key, Reading]:
    """A way reads as its largest message does, unless another size or its latency is bad."""
    ways: dict[Key, dict[tuple[int, str, str], list[Compared]]] = {}
    for each in compared:
        series = each.reading.series
        # A broadcast's roots are like a link's directions.
        ways.setdefault(key_of(series), {}).setdefault(series[6:8] + series[:1], []).append(each)
    readings = {}
    for key, measures in ways.items():
        main, *others = (_reading(key, measures[size]) for size in sorted(measures, reverse=True))
        bad = [each for each in (main, *others) if each.symptom]
        worst = max(bad, key=_gravity, default=main)
        if worst is not main:
            worst = worst._replace(speed=main.speed + main.loss - worst.loss)
        readings[key] = worst
    return readings


def _gravity(reading: Reading) -> tuple[bool, bool]:
    deep = reading.loss > SEVERE * reading.tolerance
    return deep, bool(reading.symptom and reading.symptom.reason == "slow")


def _reading(key: Key, directions: list[Compared]) -> Reading:
    """Takes the mean of the directions, or the worst if they differ by more than noise."""
    worst = max(directions, key=lambda each: (each.under_floor, each.loss))
    tolerance = worst.tolerance()
    alike = [each for each in directions if worst.loss - each.loss < tolerance]
    loss, tolerance = sum(each.loss for each in alike) / len(alike), worst.tolerance(len(alike))
    series, value = worst.reading.series, worst.reading.value or 0.0
    latency = series.quantity == "latency"
    speed = (-1 if latency else 1) * log(value) + worst.loss - loss
    if worst.under_floor:
        tolerance = min(tolerance, max(1e-6, worst.loss) / 2)
        loss = max(loss, worst.loss)
    if loss <= tolerance:
        return Reading(*key, speed, loss, tolerance, worst.repeats)
    symptom = Symptom(
        "high_latency" if latency else "slow",
        _receiver(each.reading.series for each in directions if each.loss > loss / 2),
        value,
        worst.expected,
        worst.reading.probe,
        series.op,
        0 if worst.reading.pilot else series.size,
        worst.fell,
        worst.under_floor,
    )
    return Reading(*key, speed, min(loss, FAILED / 2), tolerance, worst.repeats, symptom)


def without_victims(readings: Iterable[Reading], impaired: bool) -> tuple[Reading, ...]:
    """Leaves out a bad collective if one of its links, or an `impaired` node, accounts for it."""
    every = list(readings)
    links = [each for each in every if each.traffic in ("rails", "devices")]
    # A collective runs at the pace of its slowest link, also where that one is slow by design.
    worst = max((each.loss for each in links if each.loss > each.tolerance / 2), default=0.0)
    covered = CORRUPT if worst >= CORRUPT else FAILED if worst or impaired else 0.0
    return tuple(
        each
        for each in every
        if not (each.traffic in COLLECTIVES and each.symptom and each.loss <= covered)
    )
