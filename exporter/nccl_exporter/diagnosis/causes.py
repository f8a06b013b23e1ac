"""Joins what probes and checks found into one finding for each part.

Each gets its start, its cause, its action, and the names that a technician finds the part by.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nccl_exporter.diagnosis.failed_checks import FailedCheck, identity
from nccl_exporter.diagnosis.sentences import rail
from nccl_exporter.model.causes import UNKNOWN, action_for
from nccl_exporter.model.checks import CheckReport
from nccl_exporter.model.findings import MOST, SHARED, Finding

#: A part that stops working is renamed, by the first of these. Any other reason that joins a
#: finding leaves its labels alone, since new labels would be a second alert.
_GRAVE = ("gpu_missing", "gpu_failed", "port_down", "nvlink_down", "corrupt", "unreachable")
#: Fewer parts than this that fail alike are named one by one, and not as their node.
_MANY = 3


@dataclass(slots=True)
class _FailingPart:
    """A part that fails checks. `finding` is what they say, and `probed` what probes add."""

    finding: Finding
    checks: list[FailedCheck]
    probed: list[Finding] = field(default_factory=list)

    def explains(self, finding: Finding, devices: int) -> bool:
        """Whether the traffic behind a probe's finding goes through this part."""
        if finding.component in SHARED or self.finding.component in SHARED:
            return finding.component == self.finding.component
        if finding.component == "node":
            # With one rail or GPU named, a node that is slow all over has another fault as well.
            mine = {device for check in self.checks for device in check.devices}
            return self.finding.component == "node" or 0 < MOST * devices <= len(mine)
        within = finding.component == "device" or finding.peer_node == finding.node
        ends = {finding.device, finding.peer_device} if within else {finding.device}
        return any(
            ("node" if within else "pair") in check.scopes
            and (check.part == "node" or ends & {*check.devices} or check.name == finding.nic)
            for check in self.checks
        )


class Joined(NamedTuple):
    """A finding, and what it was made of."""

    finding: Finding
    probed: list[Finding]
    checks: list[FailedCheck]


def join(
    node: str,
    zone: str,
    probed: Sequence[Finding],
    failed: Sequence[FailedCheck],
    report: CheckReport,
    before: Sequence[Finding],
    accepted: Collection[FailedCheck] = (),
) -> list[Joined]:
    """Returns one finding for each part. `before` is what was published until now.

    An `accepted` check raises nothing by itself, but can still be the cause of a further drop.
    """
    parts, alone = _parts(node, zone, failed, report, accepted), []
    for finding in probed:
        if part := next((p for p in parts if p.explains(finding, len(report.gpus))), None):
            part.probed.append(finding)
        else:
            alone.append(Joined(_identified(finding, report), [finding], []))
    parts = [p for p in parts if p.probed or any(check not in accepted for check in p.checks)]
    return [*(Joined(_joined(p, before), p.probed, p.checks) for p in parts), *alone]


def _parts(
    node: str,
    zone: str,
    failed: Sequence[FailedCheck],
    report: CheckReport,
    accepted: Collection[FailedCheck],
) -> list[_FailingPart]:
    """Groups the checks by their part, which is the node if most of its like fail the same way."""
    watched = {"port": len(report.nics), "gpu": len(report.gpus), "node": 1}
    alike = Counter((check.part, check.cause, check in accepted) for check in failed)
    groups: dict[tuple[str, bool], list[FailedCheck]] = {}
    for check in sorted(failed, key=lambda check: (check in accepted, _gravity(check.reason))):
        count = alike[check.part, check.cause, check in accepted]
        name = "" if count >= max(_MANY, MOST * watched[check.part]) else check.name
        name = check.domain or name
        # What was accepted of the whole node is no part of a new finding on it.
        groups.setdefault((name, not name and check in accepted), []).append(check)
    parts = []
    for (name, _), checks in groups.items():
        first = checks[0]
        finding = Finding(node, zone, "node", first.reason, cause=first.cause)
        if first.domain:
            finding = replace(finding, zone=first.domain, component="nvlink_domain")
        elif name:
            device = first.devices[0] if first.devices else ""
            finding = replace(finding, component="device", device=device)
            if first.part == "port":
                finding = replace(finding, component="nic", nic=name)
        parts.append(_FailingPart(replace(finding, evidence=f"{node} {_seen(checks)}"), checks))
    return parts


def _seen(checks: Sequence[FailedCheck]) -> str:
    """Such as "port mlx5_3:1 (0000:5e:00.0, GUID ...), which rail 3 needs, is down"."""
    first = checks[0]
    words = [f"port {first.name}" if first.part == "port" else first.name]
    words.append(first.identity and f"({first.identity})")
    subject = " ".join(filter(None, words))
    if first.part == "port" and first.devices:
        subject += f", which {rail(first.devices[0])} needs,"
    saw = ", and ".join(check.saw for check in checks if check.name == first.name)
    others = dict.fromkeys(check.name for check in checks if check.name not in (first.name, ""))
    also = f"; checks also fail on {', '.join(others)}" if others else ""
    also += ", and on other nodes of its NVLink domain" * bool(first.domain)
    return f"{subject} {saw}{also}".strip()


def _gravity(reason: str) -> int:
    return _GRAVE.index(reason) if reason in _GRAVE else len(_GRAVE)


def _joined(part: _FailingPart, before: Sequence[Finding]) -> Finding:
    checked = part.finding
    if not part.probed:
        return checked
    probed = min(part.probed, key=lambda each: (_gravity(each.reason), each not in before))
    same_part = (probed.component, probed.device) == (checked.component, checked.device)
    renamed = probed if same_part and probed in before else replace(checked, reason=probed.reason)
    labels = min((renamed, checked), key=lambda each: (_gravity(each.reason), each not in before))
    # The figures on a check's reason are read as bytes a second.
    figures = checked if probed.reason == "high_latency" != labels.reason else probed
    seen = _seen(part.checks)
    subject = "Its" if part.checks[0].name else "It"
    return replace(
        labels,
        measured=figures.measured,
        expected=figures.expected,
        evidence=f"{probed.evidence}. {subject} {seen}",
        cause=checked.cause,
    )


def _identified(finding: Finding, report: CheckReport) -> Finding:
    """Adds its NICs' or its GPU's identity to the evidence, after the part's name."""
    if finding.component == "nic" or (finding.component == "node" and finding.action):
        ports = re.split("[+,]", finding.nic) if finding.device else [n.name for n in report.nics]
        cards = {each.partition(":")[0] for each in ports}
        nics = [nic for nic in report.nics if nic.name.partition(":")[0] in cards]
        name = rail(finding.device or "0")
        known = "; ".join(f"{nic.name}, {identity(nic)}".rstrip(", ") for nic in nics)
    elif finding.component == "device":
        name, gpu = finding.device, finding.device.partition(".")[0]
        known = "".join(identity(each) for each in report.gpus if each.name == gpu)
    else:
        return finding
    start = f"{finding.node} {name}"
    evidence = finding.evidence.replace(start, f"{start} ({known})", 1)
    return replace(finding, evidence=evidence) if known else finding


def complete(found: Sequence[Finding], before: Sequence[Finding], now: float) -> list[Finding]:
    """Fills in `since`, `cause` and `action`. `before` is what this returned the last time."""
    ended = [finding for finding in before if finding not in found]
    starts = {finding: finding.since for finding in before}
    return [
        replace(
            finding,
            since=starts.get(finding) or _start(finding, ended, now),
            cause=finding.cause or UNKNOWN,
            action=(not finding.cause and finding.action) or action_for(finding),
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
