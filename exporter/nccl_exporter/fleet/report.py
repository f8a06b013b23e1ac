"""What `status` and `verify` say of many nodes, and its JSON."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from nccl_exporter.config.hostlist import fold, is_name
from nccl_exporter.errors import EXIT_FAILED, EXIT_NOTHING_MEASURED
from nccl_exporter.fleet.culprits import culprits
from nccl_exporter.model.findings import Finding, Status


def aliases(node: str) -> set[str]:
    """Returns the names that select a node: its own, and that without its domain."""
    return {node, node.partition(".")[0]}


@dataclass(frozen=True, slots=True)
class NodeSummary:
    status: Status
    #: A plain sentence on why the node is unknown, or is not measuring now.
    why: str = ""
    #: The Unix time of its last probe that worked.
    last_success: float | None = None
    zone: str = ""
    #: The node's own page.
    url: str | None = None
    #: The switches above its zone, the nearest first.
    above_zone: tuple[str, ...] = ()
    #: Bytes a second on its slowest rail, with the partner that it is fastest with.
    rail_bandwidth: float | None = None
    #: What a node that no longer answers last said. Its findings are from then too.
    last_known: Status | None = None
    nvlink_domain: str = ""

    @property
    def switches(self) -> tuple[str, ...]:
        return (self.zone, *self.above_zone) if self.zone else ()


class Choice(NamedTuple):
    """The answer to `--best`. It has no nodes unless it has as many as were wanted."""

    wanted: int
    nodes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class FleetReport:
    nodes: Mapping[str, NodeSummary]
    #: As the nodes publish them. `since` is a Unix time; it and `times_raised` are 0 if not known.
    findings: Sequence[Finding] = ()
    #: As in `/api/v1/status`.
    acceptances: Sequence[Mapping[str, Any]] = ()
    #: Peers past the number that an exporter asks.
    not_asked: int = 0
    #: What the source said of data that is missing from its answer.
    warnings: Sequence[str] = ()
    #: In `verify` a node is unknown because it has not passed. In a fleet it is mostly just busy.
    leaves_out_unknown: bool = False
    best: Choice | None = None

    def named(self, status: Status) -> list[str]:
        return sorted(name for name, node in self.nodes.items() if node.status == status)

    def left_out(self) -> list[str]:
        """Returns the nodes that a job should not get."""
        unfit = ("degraded", "unknown") if self.leaves_out_unknown else ("degraded",)
        nodes = self.nodes.items()
        return sorted(name for name, node in nodes if (node.last_known or node.status) in unfit)

    def culprits(self) -> list[Finding]:
        """Returns each fault once, with those that name a node first."""
        return culprits(self.findings)

    def among(self, wanted: Collection[str], why_missing: str) -> "FleetReport":
        """Returns the part about these nodes, in which a name that no node has is unknown."""
        # A short name stands for a fully qualified one, unless a node has just that name.
        short = set(wanted) - self.nodes.keys()
        chosen = {name for name in self.nodes if aliases(name) & short} | set(wanted) - short
        missing = short.difference(*map(aliases, chosen))
        return replace(
            self,
            nodes={name: self.nodes[name] for name in chosen}
            | dict.fromkeys(missing, NodeSummary("unknown", why_missing)),
            findings=[finding for finding in self.findings if finding.node in chosen],
            acceptances=[each for each in self.acceptances if each["node"] in chosen],
        )

    @property
    def exit_status(self) -> int:
        if self.best:
            return 0 if self.best.nodes else EXIT_NOTHING_MEASURED
        if self.findings or self.named("degraded"):
            return EXIT_FAILED
        in_doubt = self.named("unknown") or self.not_asked or self.warnings or not self.nodes
        return EXIT_NOTHING_MEASURED if in_doubt else 0

    def as_json(self) -> dict[str, Any]:
        return {
            "nodes": {name: asdict(self.nodes[name]) for name in sorted(self.nodes)},
            "findings": [
                asdict(f) | {"since": f.since or None, "times_raised": f.times_raised or None}
                for f in self.culprits()
            ],
            "acceptances": [dict(each) for each in self.acceptances],
            "exclude": self.left_out(),
            "exclude_hostlist": fold(filter(is_name, self.left_out())),
            "not_asked": self.not_asked,
            "warnings": list(self.warnings),
            **({"best": list(self.best.nodes)} if self.best else {}),
        }
