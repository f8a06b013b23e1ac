"""Puts what the nodes and the coordinator found into one report."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from nccl_exporter.diagnosis.causes import complete
from nccl_exporter.diagnosis.ways import Site
from nccl_exporter.fleet.report import FleetReport, NodeSummary
from nccl_exporter.model.findings import Finding, Status
from nccl_exporter.model.rates import rate_text
from nccl_exporter.outputs.findings import published
from nccl_exporter.verify.coordinator import Results
from nccl_exporter.verify.readings import RAILS
from nccl_exporter.verify.standards import BASELINE_SHARE, Standards
from nccl_exporter.verify.steps import Loss

_NO_STANDARDS = Standards()


@dataclass(frozen=True, slots=True)
class Verdict:
    report: FleetReport
    results: Results
    #: The Unix time of its end.
    time: float
    seconds: float
    steps: int
    #: That of the messages on a rail.
    size: int = 0
    standards: Standards = _NO_STANDARDS

    def summary(self) -> str:
        """Says how it was measured, and what the last all-reduce gave."""
        how = f" with {self.results.backend}" if self.results.backend else ""
        text = f"Took {self.seconds:.0f} s and {self.steps} steps{how}."
        for result, over in (
            (self.results.all_reduce, ""),
            (self.results.over_nvlink, "over NVLink, "),
        ):
            if trials := result.trials:
                worst = f"{over}{min(trials, key=lambda trial: trial.measured or 0)}"
                among = f"; it is the slowest of {len(trials)} at once" if len(trials) > 1 else ""
                text += f" {worst[0].upper()}{worst[1:]}{among}."
        return text

    def rules(self) -> Iterator[str]:
        """Yields what a node had to do to pass."""
        yield "It passes the passive checks, and each of its transfers arrives whole."
        yield "None of its devices or rails stays over 10 % slower than those of similar nodes."
        if any(node.has_nameplate for node in self.results.nodes.values()):
            yield "Each rail that has a nameplate reaches 60 % of it."
        if floor := self.standards.floor:
            yield f"Each rail sends and receives at least {rate_text(floor)}."
        if baseline := self.standards.baseline:
            yield f"It reaches {BASELINE_SHARE * 100:.0f} % of the bandwidths in {baseline.path}."
        if self.results.all_reduce.trials:
            yield "It does not hold an all-reduce to under half of what the pairs predict."

    def limits(self) -> Iterator[str]:
        """Yields what this run does not show."""
        nodes = self.results.nodes.values()
        if self.results.backend != "nccl":
            how = ": the traffic ran between CPUs, over TCP" * bool(self.results.backend)
            yield f"No GPU was tested{how}."
        for via, what in (("nvlink", "NVLink between nodes"), ("nic", "Traffic from rail to rail")):
            if whys := [node.not_measured[via] for node in nodes if via in node.not_measured]:
                yield f"{what} was not measured on {len(whys)} of {len(nodes)} nodes: {whys[0]}."
        paired = [node for node in nodes if node.pairs]
        unrated = sum(not node.has_nameplate for node in paired)
        if not paired:
            yield "Nothing was measured between nodes."
        elif unrated and self.standards == _NO_STANDARDS:
            which = "The nodes" if unrated == len(paired) else f"{unrated} of the nodes"
            yield (
                f"{which} were only compared with each other, as their rails have no nameplate, "
                "so all may be slow alike. Give --floor or --baseline to rule that out."
            )

    def dead_devices(self, node: str) -> set[str]:
        """Returns the devices that have no reading because their rails carry nothing."""
        result = self.results.nodes.get(node)
        tried = {d for pair in (result.pairs if result else ()) for d in pair.devices}
        return {
            device
            for each in self.report.findings
            if each.reason in ("unreachable", "corrupt") and node in (each.node, each.peer_node)
            for device in ([each.device] if each.device else tried)
        }

    def as_json(self) -> dict[str, Any]:
        document, nodes = self.report.as_json(), self.results.nodes
        for name, node in nodes.items():
            document["nodes"][name] |= {"readings": node.readings, "versions": node.versions}
        pairs = [
            {
                "src_node": each.peer,
                "dst_node": name,
                "via": each.via,
                "step": each.step,
                "result": each.result,
                "devices": each.devices,
                "bandwidth_bytes_per_second": each.bandwidths,
                "latency_seconds": each.latencies,
            }
            for name, node in nodes.items()
            for each in node.pairs
        ]
        trials = [
            {
                "nodes": len(trial.nodes),
                "via": via,
                "size_bytes": trial.size or None,
                "bus_bandwidth_bytes_per_second": trial.measured,
                "predicted_bytes_per_second": trial.predicted,
            }
            for via, result in (("", self.results.all_reduce), ("nvlink", self.results.over_nvlink))
            for trial in result.trials
        ]
        return document | {
            "backend": self.results.backend,
            "size_bytes": self.size or None,
            "time": self.time,
            "seconds": self.seconds,
            "steps": self.steps,
            "rules": list(self.rules()),
            "limits": list(self.limits()),
            "pairs": pairs,
            "all_reduce": trials,
        }


def make_report(
    results: Results, losses: Mapping[str, Loss], now: float, standards: Standards = _NO_STANDARDS
) -> FleetReport:
    """`losses` has every node that never joined, or did not stay to the end."""
    findings = [finding for node in results.nodes.values() for finding in node.findings]
    # A coordinator that is cut off loses everyone, through no fault of theirs.
    trusted = sum(loss.at_fault for loss in losses.values()) <= len(results.nodes)
    silent = [
        Finding(name, results.zones.get(name, ""), "node", "unreachable", evidence=f"{name} {why}")
        for name, (why, at_fault) in losses.items()
        if at_fault and trusted
    ]
    findings += complete(
        [*results.all_reduce.findings, *results.over_nvlink.findings, *silent], (), 0.0
    )
    doubts, named = _doubts(results, losses), {each.node for each in findings if each.names_node}
    passed = {n: node for n, node in results.nodes.items() if not doubts[n] and n not in named}
    short, more_doubts = standards.judge(passed, results.zones)
    findings += complete(short, (), 0.0)
    named |= {each.node for each in short if each.names_node}
    nodes = {}
    for name, why in (doubts | more_doubts).items():
        status: Status = "degraded" if name in named else "unknown" if why else "healthy"
        readings = results.nodes[name].readings if name in results.nodes else {}
        rails = [value for measure in RAILS for value in readings.get(measure, {}).values()]
        site = results.sites.get(name, Site(name))
        nodes[name] = NodeSummary(
            status,
            why[:1].upper() + why[1:] if status == "unknown" else "",
            now if readings else None,
            results.zones.get(name, ""),
            above_zone=site.switches[1:],
            nvlink_domain=site.domain,
            rail_bandwidth=min(rails, default=None),
        )
    shown = [published(replace(each, since=0.0), now) for each in findings]
    return FleetReport(nodes, shown, leaves_out_unknown=True)


def _doubts(results: Results, losses: Mapping[str, Loss]) -> dict[str, str]:
    """Returns for every node why it cannot be called healthy, or ""."""
    doubts = {name: node.why for name, node in results.nodes.items()}
    for more in (results.all_reduce.doubts, results.over_nvlink.doubts, results.doubts):
        doubts |= {name: doubts.get(name) or why for name, why in more.items()}
    doubts |= {name: f"it {loss.why}" for name, loss in losses.items()}
    for name, node in results.nodes.items():
        if len(doubts) > 1 and not node.pairs:
            doubts[name] = doubts[name] or "it had no other node to measure its rails with"
    return doubts
