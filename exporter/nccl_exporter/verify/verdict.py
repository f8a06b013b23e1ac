"""Puts what the nodes and the coordinator found into one report."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from nccl_exporter.diagnosis.causes import complete
from nccl_exporter.fleet.report import FleetReport, NodeSummary
from nccl_exporter.model.findings import Finding, Status
from nccl_exporter.outputs.findings import published
from nccl_exporter.verify.coordinator import Results
from nccl_exporter.verify.steps import Loss


@dataclass(frozen=True, slots=True)
class Verdict:
    report: FleetReport
    results: Results
    #: The Unix time of its end.
    time: float
    seconds: float
    steps: int

    def summary(self) -> str:
        """Says how it was measured, and what the last all-reduce gave."""
        how = f" with {self.results.backend}" if self.results.backend else ""
        text = f"Took {self.seconds:.0f} s and {self.steps} steps{how}."
        if trials := self.results.all_reduce.trials:
            worst = str(min(trials, key=lambda trial: trial.measured or 0))
            among = f"; it is the slowest of {len(trials)} at once" if len(trials) > 1 else ""
            text += f" {worst[0].upper()}{worst[1:]}{among}."
        return text

    def as_json(self) -> dict[str, Any]:
        document = self.report.as_json()
        for name, node in self.results.nodes.items():
            document["nodes"][name] |= {"readings": node.readings, "versions": node.versions}
        trials = [
            {
                "nodes": len(trial.nodes),
                "size_bytes": trial.size or None,
                "bus_bandwidth_bytes_per_second": trial.measured,
                "predicted_bytes_per_second": trial.predicted,
            }
            for trial in self.results.all_reduce.trials
        ]
        facts = {"backend": self.results.backend, "time": self.time, "seconds": self.seconds}
        return document | facts | {"steps": self.steps, "all_reduce": trials}


def make_report(results: Results, losses: Mapping[str, Loss], now: float) -> FleetReport:
    """`losses` has every node that never joined, or did not stay to the end."""
    findings = [finding for node in results.nodes.values() for finding in node.findings]
    # A coordinator that is cut off loses everyone, through no fault of theirs.
    trusted = sum(loss.at_fault for loss in losses.values()) <= len(results.nodes)
    silent = [
        Finding(name, results.zones.get(name, ""), "node", "unreachable", evidence=f"{name} {why}")
        for name, (why, at_fault) in losses.items()
        if at_fault and trusted
    ]
    findings += complete([*results.all_reduce.findings, *silent], (), 0.0)
    named = {finding.node for finding in findings if finding.names_node}
    doubts = {name: node.why for name, node in results.nodes.items()}
    for more in (results.all_reduce.doubts, results.doubts):
        doubts |= {name: doubts.get(name) or why for name, why in more.items()}
    doubts |= {name: f"it {loss.why}" for name, loss in losses.items()}
    able = [name for name, node in results.nodes.items() if node.partners]
    if len(doubts) > 1:
        for name in results.nodes.keys() - able:
            doubts[name] = doubts[name] or "it had no other node to measure its rails with"
    nodes = {}
    for name, why in doubts.items():
        status: Status = "degraded" if name in named else "unknown" if why else "healthy"
        measured = name in results.nodes and results.nodes[name].readings
        why = why[:1].upper() + why[1:] if status == "unknown" else ""
        nodes[name] = NodeSummary(
            status, why, now if measured else None, results.zones.get(name, "")
        )
    return FleetReport(nodes, [published(replace(each, since=0.0), now) for each in findings])
