"""Lists each finding once, however many nodes report it."""

from collections.abc import Iterable
from dataclasses import replace

from nccl_exporter.model.findings import SHARED, Finding


def culprits(findings: Iterable[Finding]) -> list[Finding]:
    """Returns the faults in nodes, then in shared parts, then in links.

    Of several reports of a shared part, the earliest stands for them all.
    """
    faults: dict[Finding, Finding] = {}
    for each in sorted(findings, key=lambda f: (not f.since, f.since, f.node)):
        faults.setdefault(replace(each, node="") if each.component in SHARED else each, each)
    return sorted(
        faults.values(),
        key=lambda f: (not f.names_node, f.component not in SHARED, f.node, f.device),
    )
