"""The report's heat maps and histograms, as HTML tables and inline SVG."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import median_high
from typing import NamedTuple

from nccl_exporter.fleet.report import FleetReport
from nccl_exporter.matrix.grid import natural_key
from nccl_exporter.model.rates import SHADES, rounded, shade, unit_for
from nccl_exporter.outputs.document import html_text
from nccl_exporter.verify.messages import NodeResult
from nccl_exporter.verify.readings import MEASURES, RAILS, is_latency

Nodes = Mapping[str, NodeResult]

#: The most nodes whose maps show numbers, and which have a map of pairs.
_FEW = 24
#: Nodes in one block of a large map; and the blocks' cell size in pixels.
_BLOCK, _CELL = 64, 8
_BINS, _WIDEST = 40, 2.0
#: What stands for each shade without colour.
_SIGNS = {"fine": "", "low": "▾", "slow": "▾▾"}
_KEYS = " ".join(f'<span class="{s}">{_SIGNS[s]} {text}</span>' for s, (_, text) in SHADES.items())
_KEYS += ' <span class="down">failed</span> <span class="none">&ndash; not measured</span>'
_LEGEND = f'<p class="legend">Of the median: {_KEYS}</p>'
#: The measures in a node's row, with their headings.
_COLUMNS = {
    "rail_receive": "receives",
    "rail_send": "sends",
    "rail_latency": "latency",
    "device_links": "within",
    "host_to_device": "from host",
    "device_to_host": "to host",
}


class Figures(NamedTuple):
    nodes: Nodes
    #: For every node in order, also one with no result: the devices whose rails carry nothing.
    dead: Mapping[str, Collection[str]]

    def of(self, name: str, measure: str) -> dict[str, float]:
        """Returns a node's readings by device, with 0 for a dead rail."""
        failed = dict.fromkeys(self.dead[name] if measure in RAILS else (), 0.0)
        return failed | (self.nodes[name].readings.get(measure, {}) if name in self.nodes else {})


class _Scale:
    """A measure's values on all devices, and how to show one of them."""

    def __init__(self, values: Sequence[float], latency: bool = False) -> None:
        self.values, self.median, self._latency = sorted(values), median_high(values), latency
        self.unit, self._per = unit_for(self.median, latency)

    def number(self, value: float) -> str:
        return rounded(value / self._per)

    def text(self, value: float | None) -> str:
        return self.number(value) if value else "not measured" if value is None else "failed"

    def shade(self, value: float | None) -> str:
        """0 stands for a failure."""
        if not value:
            return "none" if value is None else "down"
        return shade(self.median / value if self._latency else value / self.median)

    def cell(self, value: float | None) -> str:
        name = self.shade(value)
        text = "&ndash;" if value is None else _SIGNS.get(name, "") + self.text(value)
        return f'<td class="{name}">{text}</td>'


def _scales(nodes: Nodes) -> Iterator[tuple[str, _Scale]]:
    for measure in MEASURES:
        if values := [v for n in nodes.values() for v in n.readings.get(measure, {}).values()]:
            yield measure, _Scale(values, is_latency(measure))


def _histogram(scale: _Scale, latency: bool) -> str:
    """A bin's height grows with the root of its count, so that one outlier stays in sight."""
    counts = Counter(min(_BINS - 1, int(v / scale.median / _WIDEST * _BINS)) for v in scale.values)
    tallest, bars = max(counts.values()), []
    for index, count in counts.items():
        middle = (index + 0.5) / _BINS * _WIDEST * scale.median
        name = "fine" if latency else scale.shade(middle)
        height = 4 + 24 * (count / tallest) ** 0.5
        place = f'x="{5 * index}" y="{28 - height:.0f}" width="4" height="{height:.0f}"'
        bars.append(f'<rect class="{name}" {place}><title>{count}</title></rect>')
    axis = f'<path d="M0 28.5H{5 * _BINS}M{2.5 * _BINS} 28v4"/>'
    return f'<svg class="spread" width="{5 * _BINS}" height="32">{"".join(bars)}{axis}</svg>'


def spreads(nodes: Nodes) -> Iterator[str]:
    if not (scales := dict(_scales(nodes))):
        return
    yield "<h2>Spread</h2><p>Each device counts once, with its best session, so that a slow partner"
    yield "does not show on it. A histogram runs from 0 to twice the median.</p>"
    yield '<div class="scroll"><table><tr><th>measure<th>unit<th class="number">lowest'
    yield '<th class="number">median<th class="number">highest<th>histogram<th>worst on</tr>'
    for measure, scale in scales.items():
        figures = (scale.values[0], scale.median, scale.values[-1])
        worst = figures[-is_latency(measure)]
        where = next(
            f"{name} {device}"
            for name, node in nodes.items()
            for device, value in node.readings.get(measure, {}).items()
            if value == worst
        )
        numbers = "".join(f'<td class="number">{scale.number(each)}' for each in figures)
        yield f"<tr><td>{MEASURES[measure]}<td>{scale.unit}{numbers}"
        yield f"<td>{_histogram(scale, is_latency(measure))}<td>{html_text(where)}</tr>"
    yield "</table></div>"


def node_rows(figures: Figures, report: FleetReport) -> Iterator[str]:
    scales = {measure: scale for measure, scale in _scales(figures.nodes) if measure in _COLUMNS}
    head = "".join(f"<th>{_COLUMNS[each]}, {scale.unit}</th>" for each, scale in scales.items())
    yield f"<h2>Nodes</h2><p>Each figure is that of the node's worst device.</p>{_LEGEND}"
    yield '<div class="scroll"><table class="map nodes">'
    yield f"<thead><tr><th>node</th><th>status</th><th>zone</th>{head}</tr></thead>"
    for name in figures.dead:
        node, cells = report.nodes[name], []
        for measure, scale in scales.items():
            worst = max if is_latency(measure) else min
            cells.append(scale.cell(worst(figures.of(name, measure).values(), default=None)))
        facts = f'<th class="{node.status}">{node.status}</th><th>{html_text(node.zone)}</th>'
        yield f"<tr><th>{html_text(name)}</th>{facts}{''.join(cells)}</tr>"
    yield "</table></div>"


def heat_maps(figures: Figures) -> Iterator[str]:
    scales = [(m, scale) for m, scale in _scales(figures.nodes) if not is_latency(m)]
    if scales:
        yield f'<h2>Heat maps</h2>{_LEGEND}<div class="maps">'
        for measure, scale in scales:
            rows = {name: figures.of(name, measure) for name in figures.dead}
            devices = sorted({device for row in rows.values() for device in row}, key=natural_key)
            title = f"{MEASURES[measure]}, in {scale.unit}"
            if len(rows) <= _FEW:
                yield _numbers(title, rows, devices, scale)
            else:
                yield f'<figure class="wide"><figcaption>{title}</figcaption>'
                yield from _blocks(rows, devices, scale)
                yield f"{_worst(rows, scale)}</figure>"
        yield "</div>"


def _numbers(
    title: str, rows: Mapping[str, Mapping[str, float]], columns: Sequence[str], scale: _Scale
) -> str:
    head = "".join(f"<th>{html_text(column or 'all')}</th>" for column in columns)
    body = "".join(
        f"<tr><th>{html_text(name)}</th>{''.join(scale.cell(row.get(c)) for c in columns)}</tr>\n"
        for name, row in rows.items()
    )
    table = f'<div class="scroll"><table class="map"><tr><th></th>{head}</tr>\n{body}</table></div>'
    return f"<figure><figcaption>{title}</figcaption>{table}</figure>"


def _blocks(
    rows: Mapping[str, Mapping[str, float]], devices: Sequence[str], scale: _Scale
) -> Iterator[str]:
    """A column for each node and a row for each device. Only cells that stand out are drawn."""
    names, height = list(rows), _CELL * len(devices)
    for start in range(0, len(names), _BLOCK):
        block = names[start : start + _BLOCK]
        width = _CELL * len(block)
        cells = [f'<rect class="fine" width="{width}" height="{height}"/>']
        for x, name in enumerate(block):
            for y, device in enumerate(devices):
                value = rows[name].get(device)
                if (look := scale.shade(value)) != "fine":
                    place = f'x="{x * _CELL}" y="{y * _CELL}" width="{_CELL}" height="{_CELL}"'
                    tip = f"<title>{html_text(f'{name} {device}')}: {scale.text(value)}</title>"
                    cells.append(f'<rect class="{look}" {place}>{tip}</rect>')
        lines = "".join(f"M{x} 0V{height}" for x in range(0, width, _CELL))
        lines += "".join(f"M0 {y}H{width}" for y in range(0, height, _CELL))
        yield f'<div class="block"><small>{html_text(block[0])} to {html_text(block[-1])}</small>'
        yield f'<svg viewBox="0 0 {width} {height}" width="{width}">'
        yield f'{"".join(cells)}<path d="{lines}"/></svg></div>'


def _worst(rows: Mapping[str, Mapping[str, float]], scale: _Scale) -> str:
    """Names the slow cells, since paper and phones show no tooltip."""
    slow = sorted(
        (value, f"{name} {device}".strip())
        for name, row in rows.items()
        for device, value in row.items()
        if scale.shade(value) != "fine"
    )
    named = ", ".join(f"{html_text(where)} ({scale.text(value)})" for value, where in slow[:10])
    more = f", and {len(slow) - 10} more" if len(slow) > 10 else ""
    lowest = f" Lowest: {named}{more}." if slow else ""
    return f'<p class="quiet">A column is a node. Median: {scale.number(scale.median)}.{lowest}</p>'


def partners(nodes: Nodes) -> Iterator[str]:
    """The columns go by number, since names would not fit across a page."""
    if len(nodes) <= _FEW and (scale := dict(_scales(nodes)).get("rail_receive")):
        title = f"The slowest rail in each pair's last session, from column to row, in {scale.unit}"
        numbers = {name: str(number) for number, name in enumerate(nodes, 1)}
        rows = {
            f"{name} ({numbers[name]})": {numbers.get(p, ""): v for p, v in node.partners.items()}
            for name, node in nodes.items()
        }
        yield f'<div class="pairs">{_numbers(title, rows, [*numbers.values()], scale)}</div>'
