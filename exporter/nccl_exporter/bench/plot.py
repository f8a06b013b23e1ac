"""Draws a sweep, a matrix or a replay's percentiles into an image file."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from nccl_exporter.bench.api import Report
from nccl_exporter.bench.render import UNITS, as_matrix, title
from nccl_exporter.config.units import format_size
from nccl_exporter.errors import UsageError
from nccl_exporter.system.printable import printable

SUFFIXES = (".png", ".svg", ".pdf")
_MOST_LABELS = 32


def check(path: str) -> None:
    """Raises UsageError if no plot can be drawn to `path`. Call it before measuring."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise UsageError(f"--plot {path}: the name must end in {', '.join(SUFFIXES)}")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise UsageError("--plot needs matplotlib: pip install 'nccl-exporter[plot]'") from None


def draw(report: Report, path: str, unit: str, normalize: bool) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure(figsize=(8, 5.5), layout="constrained")
        axes = figure.subplots()
        axes.set_title(title(report))
        if report["command"] == "matrix":
            _matrix(axes, report, unit, normalize)
        elif "steps" in report:
            _percentiles(axes, report)
        else:
            _sweep(axes, report, unit)
        try:
            figure.savefig(path, dpi=120)
        except OSError as error:
            raise UsageError(f"{path}: cannot write the plot: {error.strerror}") from None


def _matrix(axes: Any, report: Report, unit: str, normalize: bool) -> None:
    matrix = as_matrix(report, normalize)
    image = axes.imshow(matrix.values / (1 if normalize else UNITS[unit]), cmap="cividis", vmin=0)
    axes.figure.colorbar(image, label="share of the fastest" if normalize else unit)
    ticks = range(0, len(matrix.labels), -(-len(matrix.labels) // _MOST_LABELS))
    labels = [printable(matrix.labels[tick]) for tick in ticks]
    axes.set_xticks(ticks, labels, rotation=90)
    axes.set_yticks(ticks, labels)
    axes.set(xlabel="destination", ylabel="source")


def _percentiles(axes: Any, report: Report) -> None:
    for row in report["results"]:
        times = [row[f"step_p{p}_seconds"] * 1e3 for p in (50, 90, 99, 100)]
        axes.plot(["p50", "p90", "p99", "max"], times, "o-", label=row["phase"])
    axes.set(ylabel="ms per step", ylim=(0, None))
    axes.legend()


def _line_name(row: dict[str, Any]) -> str:
    if "src_device" in row:
        return f"{row['src_device']} to {row['dst_device']}"
    if "direction" in row:
        return f"{row['device']} {row['direction']}"
    return f"root {row['root']}" if "root" in row else "bus bandwidth"


def _sweep(axes: Any, report: Report, unit: str) -> None:
    lines = defaultdict(list)
    for row in report["results"]:
        rate = row.get("bus_bandwidth_bytes_per_second", row.get("bandwidth_bytes_per_second"))
        lines[printable(_line_name(row))].append((row["size_bytes"], rate / UNITS[unit]))
    for name, points in lines.items():
        axes.plot(*zip(*points, strict=True), "o-", label=name)
    sizes = sorted({row["size_bytes"] for row in report["results"]})
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, map(format_size, sizes), rotation=60)
    axes.minorticks_off()
    axes.set(xlabel="message size", ylabel=unit, ylim=(0, None))
    axes.grid(alpha=0.3)
    if len(lines) <= 16:
        axes.legend()
