"""A matrix as JSON, CSV or a NumPy file. A pair that was not measured is null, empty or NaN."""

import csv
import io
import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nccl_exporter.errors import UsageError
from nccl_exporter.matrix.grid import Matrix
from nccl_exporter.system.printable import printable


def csv_safe(text: str) -> str:
    """Text that a spreadsheet will not run as a formula, nor a terminal as an escape."""
    text = printable(text, keep="\n")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write(matrix: Matrix, format: str, output: str | None) -> None:
    """To stdout if there is no output. `NAME.npy` gets its axis labels in `NAME.labels.json`."""
    if format == "json":
        save(json.dumps({**_description(matrix), "values": list(_rows(matrix))}) + "\n", output)
    elif format == "csv":
        save(_csv(matrix), output)
    elif output in (None, "-"):
        raise UsageError("--format npy needs --output FILE")
    else:
        buffer = io.BytesIO()
        np.save(buffer, matrix.values, allow_pickle=False)
        _save_bytes(buffer.getvalue(), str(output))
        labels = f"{str(output).removesuffix('.npy')}.labels.json"
        save(json.dumps(_description(matrix)) + "\n", labels)


def save(text: str, output: str | None) -> None:
    if output in (None, "-"):
        sys.stdout.write(text)
    else:
        _save_bytes(text.encode(), str(output))


def _save_bytes(content: bytes, path: str) -> None:
    try:
        Path(path).write_bytes(content)
    except OSError as error:
        raise UsageError(f"{path}: cannot write the file: {error.strerror}") from None


def _description(matrix: Matrix) -> dict[str, Any]:
    return {
        "labels": matrix.labels,
        "rows": "source",
        "columns": "destination",
        "unit": "share_of_fastest" if matrix.is_normalized else "bytes_per_second",
        "size_bytes": matrix.size_bytes,
        "backend": matrix.backend or None,
        "down": sorted(matrix.down),
        "other_size": sorted(matrix.other_size),
    }


def _rows(matrix: Matrix) -> Iterator[list[float | None]]:
    for row in matrix.values:
        yield [value if math.isfinite(value) else None for value in row.tolist()]


def _csv(matrix: Matrix) -> str:
    labels = [csv_safe(label) for label in matrix.labels]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["source", *labels])
    writer.writerows([label, *row] for label, row in zip(labels, _rows(matrix), strict=True))
    return text.getvalue()
