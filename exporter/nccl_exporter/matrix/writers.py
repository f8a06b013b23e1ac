"""Writes tables, JSON, CSV and NumPy files. A cell that was not measured is null, empty or NaN."""

import contextlib
import csv
import io
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.console import Console

from nccl_exporter.errors import UsageError
from nccl_exporter.matrix import heatmap
from nccl_exporter.matrix.grid import Matrix
from nccl_exporter.system.printable import printable

FORMATS = ("table", "json", "csv", "npy")


def csv_safe(text: str) -> str:
    """Returns text that a spreadsheet will not run as a formula, nor a terminal as an escape."""
    text = printable(text, keep="\n")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def choose_format(given: str | None, output: str, default: str) -> str:
    """Returns the format that was given, or else the one of the output's suffix."""
    suffix = Path(output).suffix[1:].lower().replace("txt", "table")
    format = given or (suffix if suffix in FORMATS else default)
    if format == "npy" and output == "-":
        raise UsageError("--format npy needs --output FILE")
    return format


def write(matrix: Matrix, format: str, output: str, on_terminal: bool = False) -> None:
    """Writes to a file, or to stdout for `-`. `NAME.npy` has its labels in `NAME.labels.json`."""
    if format == "table":
        with console(output, on_terminal) as screen:
            heatmap.draw(matrix, screen)
    elif format == "json":
        squares = {"values": matrix.values, **_companions(matrix)}
        rest = {name: list(_rows(square)) for name, square in squares.items()}
        save_json({**_description(matrix), **rest}, output)
    elif format == "csv":
        rows = ([label, *row] for label, row in zip(matrix.labels, cells(matrix), strict=True))
        save_csv(chain([["source", *matrix.labels]], rows), output)
    else:
        stem = output.removesuffix(".npy")
        beside = {f"{stem}.{name}.npy": square for name, square in _companions(matrix).items()}
        for path, square in {output: matrix.values, **beside}.items():
            np.save(buffer := io.BytesIO(), square, allow_pickle=False)
            _save(buffer.getvalue(), path)
        save_json(_description(matrix), f"{stem}.labels.json")


def cells(matrix: Matrix) -> Iterator[list[float | None]]:
    return _rows(matrix.values)


def _rows(square: NDArray[np.float64]) -> Iterator[list[float | None]]:
    return (np.where(np.isfinite(row), row, np.array(None)).tolist() for row in square)


def save_json(document: object, output: str) -> None:
    _save(json.dumps(document) + "\n", output)


def save_csv(rows: Iterable[Iterable[object]], output: str) -> None:
    safe = ([csv_safe(v) if isinstance(v, str) else v for v in row] for row in rows)
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(safe)
    _save(text.getvalue(), output)


@contextlib.contextmanager
def console(output: str, on_terminal: bool) -> Iterator[Console]:
    text = io.StringIO()
    yield Console() if on_terminal else Console(file=text, width=200, color_system=None)
    _save(text.getvalue(), output)


def _save(content: str | bytes, output: str) -> None:
    if output == "-":
        print(content, end="")
        return
    try:
        Path(output).write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise UsageError(f"{output}: cannot write the file: {error.strerror}") from None


def _companions(matrix: Matrix) -> dict[str, NDArray[np.float64]]:
    """Returns what else is known of each cell, by its name in the files."""
    squares = {"expected": matrix.expected, "age_seconds": matrix.ages}
    return {name: square for name, square in squares.items() if square is not None}


def _description(matrix: Matrix) -> dict[str, Any]:
    return {
        "labels": matrix.labels,
        "rows": "source",
        "columns": "destination",
        "unit": "share_of_fastest" if matrix.is_normalized else "bytes_per_second",
        "size_bytes": matrix.size_bytes,
        "backend": matrix.backend or None,
        "via": matrix.via,
        "down": sorted(matrix.down),
        "other_size": sorted(matrix.other_size),
    }
