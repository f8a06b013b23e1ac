"""A finding as people read it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from nccl_exporter.model.causes import ACTIONS
from nccl_exporter.model.findings import Finding
from nccl_exporter.system.printable import printable


def published(finding: Finding, clock_offset: float) -> Finding:
    """Returns it with `since` as a Unix time, and with that and the action in its evidence."""
    since = round(finding.since + clock_offset, 3)
    when = f"{datetime.fromtimestamp(since, UTC):%Y-%m-%d %H:%M} UTC"
    symptom, *rest = re.split("([.;] )", finding.evidence, maxsplit=1)
    jobs = finding.jobs
    touched = f" It touched job{'s' * (len(jobs) > 1)} {', '.join(jobs)}." if jobs else ""
    evidence = f"{symptom}, since {when}{''.join(rest)}.{touched} {ACTIONS[finding.action]}"
    return replace(finding, since=since, evidence=evidence)


def one_line(status: Mapping[str, Any]) -> str:
    """Sums up `/api/v1/status` for a drain's reason, of which `sinfo -R` shows 20 characters."""
    own = [finding for each in status["findings"] if (finding := Finding(**each)).names_node]
    if not own:
        return printable(f"{status['status']}. {status['why']}".strip())
    part = own[0].nic or own[0].device or "node"
    more = f" It has {len(own) - 1} more." if own[1:] else ""
    return printable(f"{part} {own[0].reason}: {own[0].evidence}{more}")
