"""Leaves out the findings that another one accounts for."""

from collections.abc import Iterable

from nccl_exporter.model.findings import REASONS, Finding


def smallest(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Returns each finding once, and none that another one explains."""
    found = list(dict.fromkeys(findings))
    devices = {(f.device, f.reason) for f in found if f.component == "device"}
    hidden = {
        (f.component, f.device, f.peer_node, f.peer_device, reason)
        for f in found
        for reason in REASONS[f.reason].explains
    }

    def explained(f: Finding) -> bool:
        if (f.component, f.device, f.peer_node, f.peer_device, f.reason) in hidden:
            return True
        uses_device = f.component == "nic" or (f.component == "link" and f.names_node)
        return uses_device and bool(devices & {(f.device, f.reason), (f.peer_device, f.reason)})

    return tuple(finding for finding in found if not explained(finding))
