"""One self-contained page with the verdict and all that it rests on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from nccl_exporter.diagnosis.failed_checks import identity
from nccl_exporter.fleet import printing
from nccl_exporter.fleet.printing import hostlist
from nccl_exporter.matrix.grid import natural_key
from nccl_exporter.model.causes import ACTIONS
from nccl_exporter.outputs.document import date, document, header, html_text, table
from nccl_exporter.verify import charts
from nccl_exporter.verify.messages import NodeResult
from nccl_exporter.verify.verdict import Verdict


def _verdict(verdict: Verdict) -> Iterator[str]:
    report, total = verdict.report, len(verdict.report.nodes)
    degraded, unknown = report.named("degraded"), report.named("unknown")
    if degraded:
        headline = f"Leave out {hostlist(report.left_out())}"
    elif report.findings:
        headline = f"Failed: {printing.faults_between(report)}"
    elif unknown:
        headline = f"{len(unknown)} of {total} nodes could not be judged"
    else:
        headline = f"All {total} nodes passed" if total > 1 else "The node passed"
    kind = "degraded" if report.findings else "unknown" if unknown else "healthy"
    yield header(kind, headline, printing.totals(report), printing.best(report), verdict.summary())
    yield from (f'<p class="limit">{html_text(each)}</p>' for each in verdict.limits())


def _findings(verdict: Verdict) -> Iterator[str]:
    report = verdict.report
    if findings := report.culprits():
        yield "<h2>Findings</h2>"
        yield table(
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
        yield "<h2>Not passed</h2>"
        yield table(("nodes", "why"), ((hostlist(names), why) for why, names in alike.items()))


def _rules(verdict: Verdict) -> Iterator[str]:
    yield "<h2>When a node passes</h2><ul>"
    yield from (f"<li>{html_text(rule)}</li>" for rule in verdict.rules())
    yield "</ul><p>The run passes if every node does, and there is no finding between them.</p>"


def _software(nodes: Mapping[str, NodeResult]) -> Iterator[str]:
    alike = defaultdict(list)
    columns = ("driver", "NCCL", "torch", "nccl-exporter")
    for name, node in nodes.items():
        alike[node.model, *(node.versions.get(each, "") for each in columns)].append(name)
    yield "<h2>Versions</h2>"
    rows = (
        [hostlist(names) if len(alike) > 1 else "all measured", *(cell or "none" for cell in row)]
        for row, names in alike.items()
    )
    yield table(("nodes", "GPU", *columns), rows)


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
        yield f"<h3>{html_text(f'{name}, in {zone}' if zone else name)}</h3>"
        yield table(("part", "model", "found by"), rows)


def render(verdict: Verdict, command: str) -> str:
    names = sorted(verdict.report.nodes, key=natural_key)
    nodes = {name: verdict.results.nodes[name] for name in names if name in verdict.results.nodes}
    figures = charts.Figures(nodes, {name: verdict.dead_devices(name) for name in names})
    parts = [
        *_verdict(verdict),
        f'<p class="quiet">{date(verdict.time)} · <code>{html_text(command)}</code></p>',
        *_findings(verdict),
        *_rules(verdict),
        *charts.node_rows(figures, verdict.report),
        *charts.spreads(nodes),
        *charts.heat_maps(figures),
        *charts.partners(nodes),
        *_software(nodes),
        *_parts(verdict, nodes),
    ]
    return document(f"nccl-exporter verify, {date(verdict.time)}", parts)
