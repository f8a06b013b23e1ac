"""Holds the nodes that have passed among themselves against `--floor` and `--baseline`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import median
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from nccl_exporter.config.text import read_text
from nccl_exporter.config.units import format_size
from nccl_exporter.errors import UsageError
from nccl_exporter.model.findings import Finding
from nccl_exporter.model.rates import unit_for
from nccl_exporter.verify.messages import NodeResult
from nccl_exporter.verify.readings import MEASURES, RAILS

#: The share of its earlier reading that a device must reach. Two runs differ more than two nodes.
BASELINE_SHARE = 0.85
#: A slow all-reduce follows from these. On gloo they measure the CPU's load, and are left out.
_WITHIN = ("device_links", "host_to_device", "device_to_host")
_LARGEST_FILE = 256 << 20

Nodes = Mapping[str, NodeResult]


class _EarlierNode(BaseModel):
    status: str
    readings: dict[str, dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]]] = {}


class _EarlierRun(BaseModel):
    backend: str
    size_bytes: int | None = None
    nodes: dict[str, _EarlierNode]


@dataclass(frozen=True, slots=True)
class Baseline:
    """What the healthy nodes of an earlier run read."""

    path: str
    #: By node and measure, and then by device.
    own: Mapping[tuple[str, str], Mapping[str, float]]
    medians: Mapping[str, float]

    def of(self, node: str, measure: str, device: str) -> float:
        """Returns the device's own reading, or the median for one that had none, or else 0."""
        return self.own.get((node, measure), {}).get(device) or self.medians.get(measure, 0.0)


def read_baseline(path: str, backend: str, size: int) -> Baseline:
    """Raises UsageError unless the file is of a run with this backend and message size."""
    try:
        run = _EarlierRun.model_validate_json(read_text(path, _LARGEST_FILE))
    except ValidationError as error:
        fault = error.errors()[0]
        cause = ": ".join(filter(None, (".".join(map(str, fault["loc"])), fault["msg"])))
        raise UsageError(f"{path}: this is not the JSON of a verify run ({cause!r})") from None
    if run.backend != backend:
        raise UsageError(
            f"{path}: that run used the backend {run.backend!r}, and this one {backend}"
        )
    if run.size_bytes and run.size_bytes != size:
        raise UsageError(f"{path}: that run used --size {format_size(run.size_bytes)}; give it too")
    own = {
        (name, measure): node.readings[measure]
        for name, node in run.nodes.items()
        for measure in (*RAILS, *(*_WITHIN, "nvlink_receive", "nvlink_send") * (backend == "nccl"))
        if node.status == "healthy" and node.readings.get(measure)
    }
    if not own:
        raise UsageError(f"{path}: no healthy node of that run has a reading to compare with")
    values = defaultdict[str, list[float]](list)
    for (_, measure), readings in own.items():
        values[measure] += readings.values()
    return Baseline(path, own, {measure: median(each) for measure, each in values.items()})


class _Miss(NamedTuple):
    """A device's best reading, which is too low."""

    measure: str
    device: str
    measured: float
    expected: float
    #: Where `expected` comes from.
    source: str

    def __str__(self) -> str:
        unit = unit_for(self.expected)
        return (
            f"{self.device} reaches at best {unit.text(self.measured)} in "
            f"{MEASURES[self.measure][0].lower()}{MEASURES[self.measure][1:]}, "
            f"against {self.source} of {unit.number(self.expected)}"
        )


@dataclass(frozen=True, slots=True)
class Standards:
    #: Bytes a second, for each rail in each direction.
    floor: float | None = None
    baseline: Baseline | None = None

    def judge(self, nodes: Nodes, zones: Mapping[str, str]) -> tuple[list[Finding], dict[str, str]]:
        """Returns the findings, and why each other node that falls short has not passed.

        A rail is named only if that of a partner does not fall short too, and so is not the cause.
        """
        misses = {name: list(self._misses(name, node)) for name, node in nodes.items()}
        short = {(n, m.device) for n, each in misses.items() for m in each if m.measure in RAILS}
        findings, shared, doubts = [], [], {}
        for name, node in nodes.items():
            own = [
                miss
                for miss in misses[name]
                if miss.measure not in RAILS
                or not node.partners
                or any(p in nodes and (p, miss.device) not in short for p in node.partners)
            ]
            if own:
                findings.append(_finding(name, zones.get(name, ""), own))
            elif misses[name]:
                shared.append(_finding(name, "", misses[name]))
                doubts[name] = f"like its partners, it falls short of {misses[name][0].source}"
            elif lacking := self._not_applied(node):
                doubts[name] = f"it has no reading to hold against {lacking}"
        if len(findings) == len(nodes) > 1:
            shared, findings = findings, []
            doubts = {n: f"like all nodes, it falls short of {misses[n][0].source}" for n in nodes}
        if shared and not findings:
            evidence = f"{shared[0].evidence}; {len(shared)} of {len(nodes)} nodes fall short"
            findings = [
                replace(shared[0], component="fleet", zone="", device="", evidence=evidence)
            ]
        return findings, doubts

    def _misses(self, name: str, node: NodeResult) -> Iterator[_Miss]:
        for measure, readings in node.readings.items():
            for device, value in readings.items():
                earlier = self.baseline.of(name, measure, device) if self.baseline else 0.0
                if self.floor and measure in RAILS and value < self.floor:
                    yield _Miss(measure, device, value, self.floor, "the floor")
                elif value < BASELINE_SHARE * earlier:
                    yield _Miss(measure, device, value, earlier, "the baseline")

    def _not_applied(self, node: NodeResult) -> str:
        if self.floor and node.readings.keys().isdisjoint(RAILS):
            return "the floor"
        unrelated = self.baseline and node.readings.keys().isdisjoint(self.baseline.medians)
        return "the baseline" if unrelated else ""


def _finding(node: str, zone: str, misses: list[_Miss]) -> Finding:
    """Names the one rail or device that falls short, or else the node."""
    worst = min(misses, key=lambda miss: miss.measured / miss.expected)
    others = len({miss.device for miss in misses}) - 1
    evidence = f"{node} {worst}" + f", like {others} more of its devices" * bool(others)
    figures = Finding(node, zone, "node", "slow", measured=worst.measured, expected=worst.expected)
    if not others:
        on_rail = all(miss.measure in RAILS for miss in misses)
        figures = replace(figures, component="nic" if on_rail else "device", device=worst.device)
    return replace(figures, evidence=evidence)
