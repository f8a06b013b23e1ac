"""A report as a table, JSON, CSV or a NumPy file."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from rich.table import Table
from rich.text import Text

from nccl_exporter.bench.api import Report
from nccl_exporter.bench.options import COMMANDS
from nccl_exporter.config.units import format_size
from nccl_exporter.matrix import writers
from nccl_exporter.matrix.grid import Matrix
from nccl_exporter.model.rates import rounded
from nccl_exporter.system.printable import printable

UNITS = {"GB/s": 1e9, "Gbit/s": 1e9 / 8}
Row = dict[str, Any]
_digits = partial(rounded, digits=4)


def on_terminal(output: str) -> bool:
    # Wherever the launcher's own output goes, Open MPI gives each task a terminal, and srun a pipe.
    return output == "-" and sys.stdout.isatty() and "OMPI_COMM_WORLD_RANK" not in os.environ


def as_matrix(report: Report, normalize: bool) -> Matrix:
    values = np.full((report["ranks"], report["ranks"]), np.nan)
    for row in report["results"]:
        values[row["src_rank"], row["dst_rank"]] = row["bandwidth_bytes_per_second"]
    size = report["results"][0]["size_bytes"]
    matrix = Matrix(tuple(report["devices"]), values, size, report["backend"])
    return matrix.normalized() if normalize else matrix


def write(report: Report, format: str, output: str, unit: str, normalize: bool) -> None:
    matrix = as_matrix(report, normalize) if report["command"] == "matrix" else None
    rows = report["results"]
    if format == "json":
        square = {"matrix": list(writers.cells(matrix)), "normalized": normalize} if matrix else {}
        writers.save_json(report | square, output)
    elif matrix:
        writers.write(matrix, format, output, on_terminal(output))
    elif format == "csv":
        writers.save_csv([rows[0], *(row.values() for row in rows)], output)
    else:
        with writers.console(output, on_terminal(output)) as console:
            console.print(Text(title(report), "bold"))
            console.print(_table(rows, unit))


def title(report: Report) -> str:
    facts = [report["command"], report.get("mode"), report.get("dtype")]
    if report.get("via", "auto") != "auto":
        facts.append(f"via {report['via']}")
    if "steps" in report:
        facts.append(f"{report['steps']} steps")
    facts.append(f"{report['ranks']} {report['backend']} rank{'s' * (report['ranks'] > 1)}")
    if COMMANDS[report["command"]].needs_gpu and report["backend"] == "gloo":
        facts.append("no GPU, so within host memory")
    return ", ".join(filter(None, facts))


def _size(size: int) -> str:
    """Returns the exact size if that is short, as 64MiB is, and otherwise a rounded one."""
    if len(exact := format_size(size)) <= 7:
        return exact
    return f"{_digits(size / 1e9)} GB" if size >= 1e9 else f"{_digits(size / 1e6)} MB"


def _time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{_digits(seconds * scale)} {unit}"


def _table(rows: list[Row], unit: str) -> Table:
    def rate(value: float) -> str:
        return _digits(value / UNITS[unit])

    def spread(low: str, high: str) -> Callable[[Row], str]:
        return lambda row: f"{(row[high] - row[low]) / row['seconds']:.1%}"

    def cell(key: str, show: Callable[[Any], str] = str) -> tuple[str, Callable[[Row], str]]:
        return key, lambda row: printable(show(row[key]))

    columns = {
        "phase": cell("phase"),
        "device": cell("device"),
        "direction": cell("direction"),
        "from": cell("src_device"),
        "to": cell("dst_device"),
        "root": cell("root"),
        "size": cell("size_bytes", _size),
        "messages": cell("messages"),
        "time": cell("seconds", _time),
        unit: cell("bandwidth_bytes_per_second", rate),
        f"algbw {unit}": cell("algorithm_bandwidth_bytes_per_second", rate),
        f"busbw {unit}": cell("bus_bandwidth_bytes_per_second", rate),
        "spread": ("min_seconds", spread("min_seconds", "max_seconds")),
        "over ranks": ("slowest_rank", spread("fastest_rank_seconds", "slowest_rank_seconds")),
        **{f"step p{p}": cell(f"step_p{p}_seconds", _time) for p in (50, 90, 99)},
        "step max": cell("step_p100_seconds", _time),
    }
    shown = {head: show for head, (key, show) in columns.items() if key in rows[0]}
    table = Table(box=None, pad_edge=False)
    for head in shown:
        table.add_column(head, justify="right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(show(row)) for show in shown.values()))
    return table
