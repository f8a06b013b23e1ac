"""Names the part at fault when both ends of the traffic are on this node."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from nccl_exporter.diagnosis.retest import Purpose, RetestRequest
from nccl_exporter.diagnosis.sentences import symptom
from nccl_exporter.diagnosis.suspicion import SIGHTINGS, State, Suspicion
from nccl_exporter.model.findings import Finding

#: The share of a node's links, or of its rails, that makes the node itself the culprit.
MOST = 0.75
#: The `op` of a suspicion about a device on which CUDA itself fails.
CUDA = "cuda"


def _devices(link: Suspicion) -> set[str]:
    return {link.end.device, link.peer_device}


def _typical(links: list[Suspicion]) -> Suspicion:
    return sorted(links, key=lambda link: link.measured or 0)[len(links) // 2]


def _name(links: list[Suspicion], part: Finding, evidence: str) -> None:
    typical = _typical(links)
    typical.name(part, evidence)
    for link in links:
        link.finding = typical.finding


def _name_links(node: str, zone: str, devices: int, bad: list[Suspicion], unsure: set[str]) -> None:
    """The `bad` links share a reason. `unsure` are devices with links still being retested."""
    reason = bad[0].end.reason
    pairs = {(link.peer_device, link.end.device) for link in bad}
    # A failed session is retried between neighbours only, so two dead links name a device.
    tried = 2 if reason == "unreachable" else devices - 1
    if devices > 2 and len(pairs) >= MOST * devices * tried:
        what = f"{node} {symptom(_typical(bad), 'itself')}, on {len(pairs)} links within it"
        _name(bad, Finding(node, zone, "node", reason), what)
        return
    while pairs:
        directions = Counter([(src, False) for src, _ in pairs] + [(dst, True) for _, dst in pairs])
        (device, inbound), count = max(sorted(directions.items()), key=lambda item: item[1])
        if count < max(2, tried / 2):
            break
        own = [link for link in bad if device in _devices(link)]
        sample = replace(_typical(own), end=own[0].end._replace(inbound=inbound))
        what = f"{node} {device} {symptom(sample, f'each of {count} devices of its node')}"
        _name(own, Finding(node, zone, "device", reason, device), what)
        bad = [link for link in bad if device not in _devices(link)]
        pairs = {pair for pair in pairs if device not in pair}
    for link in bad:
        if link.finding or not _devices(link) & unsure:
            device, source = link.end.device, link.peer_device
            finding = Finding(node, zone, "link", reason, device, "", node, source)
            link.name(finding, f"{node} {device} {symptom(link, f'its {source}')}")


def findings(
    node: str,
    zone: str,
    devices: int,
    suspicions: list[Suspicion],
    ready: Callable[[Suspicion], bool],
) -> list[Finding]:
    """Names those that are confirmed and `ready` afresh. The others keep their finding."""
    confirmed = [each for each in suspicions if each.state is State.CONFIRMED and devices]
    steady = list(filter(ready, confirmed))
    waiting = [
        s for s in suspicions if s.state is State.SUSPECTED or (s in confirmed and s not in steady)
    ]
    unsure = {device for link in waiting if not link.end.op for device in _devices(link)}
    for reason in {each.end.reason for each in steady}:
        if links := [each for each in steady if each.end.reason == reason and not each.end.op]:
            _name_links(node, zone, devices, links, unsure)
    for each in steady:
        end = each.end
        if end.op and end.device:
            finding = Finding(node, zone, "device", end.reason, end.device)
            other = "any device, as CUDA fails on it" if end.op == CUDA else "host memory"
            each.name(finding, f"{node} {end.device} {symptom(each, other)}")
        elif end.op:
            finding = Finding(node, zone, "node", end.reason)
            each.name(finding, f"{node} {symptom(each, 'its own devices')}")
    return [each.finding for each in suspicions if each.finding]


def retests(suspicions: list[Suspicion], last_round: float) -> Iterator[RetestRequest]:
    """Node sessions leave out what cannot talk, so only that needs a recheck."""
    for each in suspicions:
        if not each.settled:
            yield RetestRequest.of(each, Purpose.CONFIRM)
        elif each.confirmed and not each.finding and len(each.bad_times) < SIGHTINGS:
            yield RetestRequest.of(each, Purpose.LASTING)
        elif each.end.reason == "unreachable" and each.round_at < last_round:
            yield RetestRequest.of(each, Purpose.RECHECK)
