"""One self-contained page with the verdict and all that it rests on. It has no script."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from importlib.resources import files

from nccl_exporter.config.hostlist import fold, is_name
from nccl_exporter.diagnosis.failed_checks import identity
from nccl_exporter.fleet import printing
from nccl_exporter.matrix.grid import natural_key
from nccl_exporter.model.causes import ACTIONS
from nccl_exporter.verify import charts
from nccl_exporter.verify.charts import html_text
from nccl_exporter.verify.messages import NodeResult
from nccl_exporter.verify.verdict import Verdict

#: More nodes than this have their parts listed only on a click, unless they are degraded.
_OPEN_NODES = 8


def _table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """The cells are plain text."""
    heading = "".join(f"<th>{html_text(cell)}</th>" for cell in head)
    body = "".join(
        "<tr>" + "".join(f"<td>{html_text(cell)}</td>" for cell in row) + "</tr>\n" for row in rows
    )
    return f'<div class="scroll"><table><tr>{heading}</tr>\n{body}</table></div>'


def _hostlist(names: Iterable[str]) -> str:
    names = list(names)
    return fold(names) if all(map(is_name, names)) else ", ".join(names)


def _verdict(verdict: Verdict) -> Iterator[str]:
    report, total = verdict.report, len(verdict.report.nodes)
    degraded, unknown = report.named("degraded"), report.named("unknown")
    kind, headline = "healthy", f"All {total} nodes passed" if total > 1 else "The node passed"
    if degraded:
        kind, headline = "degraded", f"Leave out {_hostlist(degraded)}"
    elif unknown:
        kind, headline = "unknown", f"{len(unknown)} of {total} nodes could not be judged"
    elif report.findings:
        kind, headline = "unknown", f"{headline}, but a part between them did not"
    counts = (
        f"{len(report.named('healthy'))} healthy, {len(degraded)} degraded, {len(unknown)} unknown."
    )
    yield f'<header class="{kind}"><h1>{html_text(headline)}</h1>'
    yield f"<p>{counts} {html_text(verdict.summary())}</p></header>"


def _findings(verdict: Verdict) -> Iterator[str]:
    report = verdict.report
    if findings := report.culprits():
        yield "<h2>Findings</h2>"
        yield _table(
            ("part", "fault", "what was seen", "cause", "action"),
            (
                (printing.part(f), f.reason, printing.seen(f), f.cause, ACTIONS[f.action])
                for f in findings
            ),
        )
    alike = defaultdict(list)
    for name in report.named("unknown"):
        alike[report.nodes[name].why].append(name)
    if alike:
        yield "<h2>Not judged</h2>"
        yield _table(("nodes", "why"), ((_hostlist(names), why) for why, names in alike.items()))


def _software(nodes: Mapping[str, NodeResult]) -> Iterator[str]:
    alike = defaultdict(list)
    columns = ("driver", "NCCL", "torch", "nccl-exporter")
    for name, node in nodes.items():
        alike[node.model, *(node.versions.get(each, "") for each in columns)].append(name)
    yield "<h2>Versions</h2>"
    rows = ([_hostlist(names), *(cell or "none" for cell in row)] for row, names in alike.items())
    yield _table(("nodes", "GPU", *columns), rows)


def _parts(verdict: Verdict, nodes: Mapping[str, NodeResult]) -> Iterator[str]:
    having = {name: node for name, node in nodes.items() if node.gpus or node.nics}
    if having:
        yield "<h2>Serials and addresses</h2>"
    degraded = set(verdict.report.named("degraded"))
    for name in sorted(having, key=lambda name: name not in degraded):
        node, zone = having[name], verdict.report.nodes[name].zone
        rows = [(gpu.name, node.model, identity(gpu)) for gpu in node.gpus]
        rows += [
            (nic.name, f"{nic.model} {nic.link_layer}, {nic.gigabits:g} Gb/s", identity(nic))
            for nic in node.nics
        ]
        shown = " open" if name in degraded or len(having) <= _OPEN_NODES else ""
        title = html_text(f"{name}, in {zone}" if zone else name)
        yield f"<details{shown}><summary>{title}</summary>"
        yield f"{_table(('part', 'model', 'found by'), rows)}</details>"


def render(verdict: Verdict, command: str) -> str:
    names = sorted(verdict.report.nodes, key=natural_key)
    nodes = {name: verdict.results.nodes[name] for name in names if name in verdict.results.nodes}
    date = f"{datetime.fromtimestamp(verdict.time, UTC):%Y-%m-%d %H:%M:%S} UTC"
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>nccl-exporter verify, {date}</title>",
        f"<style>{files(__package__).joinpath('report.css').read_text()}</style>",
        *_verdict(verdict),
        f'<p class="quiet">{date} · <code>{html_text(command)}</code></p>',
        *_findings(verdict),
        *charts.spreads(nodes),
        *charts.heat_maps(nodes, {name: verdict.report.nodes[name].status for name in names}),
        *charts.partners(nodes),
        *_software(nodes),
        *_parts(verdict, nodes),
        "</html>",
    ]
    return "\n".join(parts)
