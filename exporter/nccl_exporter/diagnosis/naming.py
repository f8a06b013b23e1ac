"""Turns a verdict into the finding that a node publishes."""

from collections.abc import Sequence
from dataclasses import replace

from nccl_exporter.diagnosis.log import FAILED
from nccl_exporter.diagnosis.sentences import describe, listed, name_of, rail
from nccl_exporter.diagnosis.verdicts import Verdict
from nccl_exporter.diagnosis.ways import Site, via_of
from nccl_exporter.model.findings import Finding

_MTU = "; small messages pass and large ones do not, so check the MTU of its switch port"
#: Fewer links within a node are named one by one.
_MANY_LINKS = 3


def receiver(verdict: Verdict) -> tuple[tuple[str, str], tuple[str, str]]:
    """Returns a link's receiving end, which publishes it, and the other. Of two it is the first."""
    part = verdict.part
    first, second = (part.owner, part.device), (part.peer, part.peer_device)
    return (second, first) if verdict.symptom.receiver == "second" else (first, second)


def finding_of(verdict: Verdict, own: Site, change: str) -> Finding | None:
    """Returns None if it is another node's to publish. `change` is that of this node's software."""
    part, symptom, node = verdict.part, verdict.symptom, own.node
    found = Finding(node, own.zone, "node", symptom.reason, cause=symptom.cause)
    subject, why = node, ""
    others = [name for name in verdict.partners if name != node]
    via = via_of(part.traffic, *(site.node for site in verdict.sites))
    other = (
        "its own devices" if part.within else "its other rails" if via == "nic" else listed(others)
    )
    own_end = verdict.sites[0].node == node
    if part.within or via == "nic":
        own_end = verdict.reading.first_device == part.device
    inbound = None if symptom.receiver == "both" else (symptom.receiver == "first") == own_end
    if verdict.fabric or (part.shared and not part.owner and not part.device):
        found = replace(found, component="fleet", zone="")
        why = "other nodes are as slow"
        if verdict.fabric:
            why = "other links are as slow, and no part that they share is known"
    elif part.kind == "software":
        found = replace(found, component="fleet", zone="", cause="software_change")
        why = "no node is normal with that software" + (change and f", after its {change}")
    elif part.kind == "link":
        (here, device), (there, peer_device) = receiver(verdict)
        if here != node:
            return None
        found = replace(
            found, component="link", device=device, peer_node=there, peer_device=peer_device
        )
        subject = f"{node} {device}".strip()
        other = f"{'its' if part.within else there} {peer_device}".strip()
        inbound = None if inbound is None else True
        found = replace(found, one_way=bool(inbound))
        why = "" if part.within else "both ends are normal with others"
        if via == "nic":
            subject, other = f"{node} {rail(device)}", f"its {rail(peer_device)}"
            why = "no third rail shows which of the two is at fault"
        found = replace(
            found, action={"nic": "check_cable", "nvlink": "check_nvswitch"}.get(via, "")
        )
    elif part.kind == "domain":
        found = replace(found, component="nvlink_domain", zone=part.owner)
        why = "other nodes of its NVLink domain are as bad"
    elif part.shared:
        component = "switch" if part.device else "zone"
        found = replace(found, component=component, zone=part.owner, device=part.device)  # type: ignore[arg-type]
        subject = f"{node} {rail(part.device)}" if part.device else node
        why = "its neighbours there are as bad with others"
        if part.kind == "uplink":
            why = f"only traffic that leaves {part.owner or 'a zone'} is that bad"
    elif part.kind == "device":
        found, subject = replace(found, component="device", device=part.device), name_of(part)
        others_of = {"cuda": "any device, as CUDA fails on it", "host_copy": "host memory"}
        others_of["nvlink"] = other
        other = others_of.get(part.traffic, f"each of {verdict.slow_ways} devices of its node")
    elif part.kind == "nic":
        found, subject = replace(found, component="nic", device=part.device), name_of(part)
        why = "those partners are normal with others" * (len(others) > 1)
    elif part.traffic == "rails":
        subject = f"{node} on {verdict.slow_ways} of {own.rails} rails"
        why = "those partners are normal with others" * (len(others) > 1)
        if own.rails == 1:
            # Its only rail is the likeliest cause, and gets the remedy of a NIC.
            subject = f"{node} {rail(verdict.reading.first_device)}"
            found = replace(found, action="check_cable" * (symptom.reason != "corrupt"))
    elif part.traffic != "pair_collective":
        other = "host memory" if part.traffic == "host_copy" else other
    other += " over NVLink" * (via == "nvlink")
    if verdict.rivals:
        names = {name_of(each) for each in (part, *verdict.rivals)}
        why = f"the readings cannot tell whether {listed(names, 'or')} is at fault"
    if verdict.state == "intermittent" and symptom.reason != "corrupt":
        what = "has failed" if verdict.reading.loss >= FAILED else "has been slow"
        evidence = (
            f"{subject} {what} {verdict.episodes} times with {other}, and was normal in between"
        )
        action = found.action.replace("check_cable", "replace_cable")
        return replace(found, reason="intermittent", evidence=evidence, cause="", action=action)
    evidence = f"{subject} {describe(symptom, other, inbound)}{why and f'; {why}'}"
    evidence += _MTU * (symptom.cause == "mtu")
    return replace(found, measured=symptom.measured, expected=symptom.expected, evidence=evidence)


def join_links(findings: Sequence[Finding]) -> list[Finding]:
    """Many slow links within a node are one finding: of the device that they share, or the node."""
    links = [each for each in findings if each.component == "link" and each.names_node]
    links = [each for each in links if each.reason == links[0].reason]
    if len(links) < _MANY_LINKS:
        return list(findings)
    common = set.intersection(*({each.device, each.peer_device} for each in links))
    evidence = f"{links[0].evidence}, like {len(links) - 1} more links within the node"
    one = replace(
        links[0], component="node", device="", peer_node="", peer_device="", evidence=evidence
    )
    one = replace(one, component="device", device=common.pop()) if common else one
    return [one, *(each for each in findings if each not in links)]
