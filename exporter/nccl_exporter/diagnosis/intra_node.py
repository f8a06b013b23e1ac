"""Names the part at fault when both ends of the traffic are on this node."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from nccl_exporter.diagnosis.sentences import symptom
from nccl_exporter.diagnosis.suspicion import CLEARING, RetestRequest, Suspicion
from nccl_exporter.model.findings import Finding

#: The share of a node's links, or of its rails, that makes the node itself the culprit.
MOST = 0.75


def _is_link(case: Suspicion) -> bool:
    return not case.lane.op


def _ends(case: Suspicion) -> set[str]:
    return {case.lane.device, case.peer_device}


def _typical(cases: list[Suspicion]) -> Suspicion:
    return sorted(cases, key=lambda case: case.measured or 0)[len(cases) // 2]


def _name(cases: list[Suspicion], finding: Finding, evidence: str) -> None:
    typical = _typical(cases)
    named = replace(
        finding, measured=typical.measured, expected=typical.expected, evidence=evidence
    )
    for case in cases:
        case.finding = named


def _name_links(
    node: str, zone: str, devices: int, cases: list[Suspicion], unsure: set[str]
) -> None:
    """`cases` share a reason. `unsure` are the devices with links that are still being tested."""
    reason = cases[0].lane.reason
    links = {(case.peer_device, case.lane.device) for case in cases}
    # A failed session is retried between neighbours only, so two dead links convict a device.
    tried = 2 if reason == "unreachable" else devices - 1
    if devices > 2 and len(links) >= MOST * devices * tried:
        what = f"{node} {symptom(_typical(cases), 'itself')}, on {len(links)} links within it"
        _name(cases, Finding(node, zone, "node", reason), what)
        return
    while links:
        directions = Counter([(src, False) for src, _ in links] + [(dst, True) for _, dst in links])
        (device, inbound), count = max(sorted(directions.items()), key=lambda item: item[1])
        if count < max(2, tried / 2):
            break
        own = [case for case in cases if device in _ends(case)]
        sample = replace(_typical(own), lane=own[0].lane._replace(inbound=inbound))
        what = f"{node} {device} {symptom(sample, f'each of {count} devices of its node')}"
        _name(own, Finding(node, zone, "device", reason, device), what)
        cases = [case for case in cases if device not in _ends(case)]
        links = {link for link in links if device not in link}
    for case in cases:
        if case.finding or not _ends(case) & unsure:
            device, source = case.lane.device, case.peer_device
            finding = Finding(node, zone, "link", reason, device, "", node, source)
            _name([case], finding, f"{node} {device} {symptom(case, f'its {source}')}")


def findings(node: str, zone: str, devices: int, cases: list[Suspicion]) -> list[Finding]:
    """Attributes the settled cases afresh; a recovering case keeps the finding that it had."""
    steady = [case for case in cases if case.confirmed and case.settled]
    unsure = {
        end
        for case in cases
        if _is_link(case) and not case.confirmed and not case.settled
        for end in _ends(case)
    }
    for reason in {case.lane.reason for case in steady}:
        links = [case for case in steady if _is_link(case) and case.lane.reason == reason]
        if links:
            _name_links(node, zone, devices, links, unsure)
    for case in steady:
        lane = case.lane
        if lane.op and lane.device:
            finding = Finding(node, zone, "device", lane.reason, lane.device)
            _name([case], finding, f"{node} {lane.device} {symptom(case, 'host memory')}")
        elif lane.op:
            finding = Finding(node, zone, "node", lane.reason)
            _name([case], finding, f"{node} {symptom(case, 'its own devices')}")
    return [case.finding for case in cases if case.finding]


def errands(cases: list[Suspicion], recent: float) -> Iterator[RetestRequest]:
    for case in cases:
        devices = frozenset(_ends(case) - {""} if case.lane.device else ())
        probes = frozenset([case.probe])
        if case.lane.reason != "unreachable":
            if not case.settled:
                purpose = "confirm" if devices else "confirm collective"
                yield RetestRequest(purpose, (), devices, probes, CLEARING)
        # Devices that cannot talk are tested apart, or one pair would hide the others.
        elif not case.settled:
            yield RetestRequest(f"confirm {sorted(devices)}", (), devices, probes, CLEARING)
        elif case.last_bad < recent:
            yield RetestRequest(f"recheck {sorted(devices)}", (), devices, probes, 1)
