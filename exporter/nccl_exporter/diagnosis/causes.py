"""Gives each finding its start, its cause and its action."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from nccl_exporter.model.causes import UNKNOWN, action_for
from nccl_exporter.model.findings import Finding


def complete(found: Sequence[Finding], before: Sequence[Finding], now: float) -> list[Finding]:
    """Fills in `since`, `cause` and `action`. `before` is what this returned the last time."""
    ended = [finding for finding in before if finding not in found]
    starts = {finding: finding.since for finding in before}
    return [
        replace(
            finding,
            since=starts.get(finding) or _start(finding, ended, now),
            cause=finding.cause or UNKNOWN,
            action=action_for(finding),
        )
        for finding in found
    ]


def _start(finding: Finding, ended: Iterable[Finding], now: float) -> float:
    """A finding that takes the place of others on the same part is as old as the oldest."""
    return min((each.since for each in ended if _overlap(each, finding)), default=now)


def _overlap(a: Finding, b: Finding) -> bool:
    """Whether two findings may be names for one fault, as a link's and then its NIC's are."""
    if a.peer_node and b.peer_node and (a.peer_node, a.peer_device) != (b.peer_node, b.peer_device):
        return False
    return a.device == b.device or not (a.device and b.device)
