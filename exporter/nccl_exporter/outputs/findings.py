"""A finding as people read it."""

import re
from dataclasses import replace
from datetime import UTC, datetime

from nccl_exporter.model.causes import ACTIONS
from nccl_exporter.model.findings import Finding


def published(finding: Finding, clock_offset: float) -> Finding:
    """Returns it with `since` as a Unix time, and with that and the action in its evidence."""
    since = round(finding.since + clock_offset, 3)
    when = f"{datetime.fromtimestamp(since, UTC):%Y-%m-%d %H:%M} UTC"
    symptom, *rest = re.split("([.;] )", finding.evidence, maxsplit=1)
    evidence = f"{symptom}, since {when}{''.join(rest)}. {ACTIONS[finding.action]}"
    return replace(finding, since=since, evidence=evidence)
