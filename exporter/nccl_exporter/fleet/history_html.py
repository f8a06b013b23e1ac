"""A node's history as one page for a vendor."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nccl_exporter.fleet import printing
from nccl_exporter.fleet.history import Episode, NodeHistory, reading
from nccl_exporter.model.causes import ACTIONS
from nccl_exporter.model.history import PartRecord
from nccl_exporter.model.rates import unit_for
from nccl_exporter.outputs.document import date, document, header, html_text, table

_UNKNOWN = "not known"


def render(history: NodeHistory) -> str:
    episodes, standing = history.episodes(), len(history.findings)
    counts = f"Findings: {standing} standing, {len(episodes) - standing} ended."
    status = f"Its status is {history.status}."
    parts = [
        header(history.status, f"Report on {history.node}", counts, status),
        f'<p class="quiet">{date(history.time)}</p>',
        *(part for episode in episodes for part in _episode(history, episode)),
        "<h2>Versions</h2>",
        table(history.versions, [[each or _UNKNOWN for each in history.versions.values()]]),
        *(f"<p>{html_text(change)}</p>" for change in history.changes),
        *_inventory(history.parts),
    ]
    return document(f"nccl-exporter report on {history.node}, {date(history.time)}", parts)


def _episode(history: NodeHistory, episode: Episode) -> Iterator[str]:
    finding, start, end = episode
    unit = unit_for(finding.expected or 0, latency=finding.reason == "high_latency")
    # What is expected of a part is what it and its like read before the fault.
    normal = "rated for" if finding.reason == "below_nameplate" else "normal before"
    facts = {
        "raised": date(finding.since or start),
        "seen": printing.seen(finding),
        "cause": finding.cause,
        "action": ACTIONS.get(finding.action, finding.action),
        normal: unit.text(finding.expected) if finding.expected else "",
        "during the fault": unit.text(finding.measured) if finding.measured else "",
    }
    if end:
        after = reading(end.finding) or "not measured" * bool(finding.measured)
        facts[end.kind] = date(end.time)
        facts |= {"reason given": end.note} if end.kind == "accepted" else {"after": after}
    title = f"{printing.part(finding)}: {finding.reason}{'' if end else ', standing'}"
    yield f"<h2>{html_text(title)}</h2>"
    yield table((), ((name, text) for name, text in facts.items() if text))
    moments = {start: "when raised", **({end.time: f"when {end.kind}"} if end else {})}
    records = [(moments[each.time], each) for each in history.earlier_parts if each.time in moments]
    by_name = defaultdict[str, dict[str, PartRecord]](dict)
    for moment, part in [*records, *(("now", each) for each in history.parts)]:
        if part.is_named_by(finding):
            by_name[part.name][moment] = part
    yield from map(_over_time, by_name, by_name.values())


def _identity(part: PartRecord) -> dict[str, str]:
    facts = {
        "model": part.model,
        **({"serial": part.serial} if part.kind == "gpu" else {}),
        "UUID" if part.kind == "gpu" else "GUID or MAC": part.id,
        "PCI address": part.pci_address,
        "firmware": part.firmware,
        "link": part.link,
    }
    return {name: text or _UNKNOWN for name, text in facts.items()}


def _over_time(name: str, columns: dict[str, PartRecord]) -> str:
    """A GPU has several counters for each NVLink, so those that are 0 throughout share a row."""
    records = columns.values()
    counters = dict.fromkeys(counter for each in records for counter in each.counters)
    risen = [counter for counter in counters if any(each.counters.get(counter) for each in records)]
    facts = [_identity(each) for each in records]
    rows = [[fact, *(each.get(fact, "") for each in facts)] for fact in facts[0]]
    rows += [[c, *(str(each.counters.get(c, _UNKNOWN)) for each in records)] for c in risen]
    at_zero = ", ".join(dict.fromkeys(c.split()[0] for c in counters if c not in risen))
    note = f"Other counters, all at 0: {at_zero}." if at_zero else ""
    note = note if counters else "It has no error counter that can be read."
    return f'{table((name, *columns), rows)}<p class="quiet">{html_text(note)}</p>'


def _inventory(parts: Sequence[PartRecord]) -> Iterator[str]:
    for kind, title in (("gpu", "GPUs"), ("port", "RDMA ports")):
        if alike := [each for each in parts if each.kind == kind]:
            rows = ([each.name, *_identity(each).values()] for each in alike)
            yield f"<h2>{title}</h2>{table(('', *_identity(alike[0])), rows)}"
    if not parts:
        yield "<p>The node has no GPU and no RDMA port that the exporter watches.</p>"
