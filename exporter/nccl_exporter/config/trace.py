"""Reads a trace: a CSV file with a row for each step and the columns `average` and `all_reduce`."""

import csv
import hashlib
import io
import os
import re
import stat
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from typing import NamedTuple

import webencodings

from nccl_exporter.config import numbers
from nccl_exporter.errors import UsageError

#: An embedding row is 64 float32 values.
ROW_BYTES = 256
COLUMNS = ("average", "all_reduce")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 100
_LONGEST_LINE = 1 << 20
_TOTALS = frozenset(["total", "totals", "total:", "sum", "grand total", "subtotal"])


class Step(NamedTuple):
    """Counts of rows. `average` is rounded down, which cannot change int(average / (n - 1))."""

    average: int
    all_reduce: int


class TraceSummary(NamedTuple):
    steps: int
    #: The largest value of each column.
    largest: Step
    #: The same for any two files with the same steps.
    digest: str


class _Header(NamedTuple):
    line: int
    delimiter: str
    positions: tuple[int, ...]
    width: int


def summarize(path: str) -> TraceSummary:
    """Reads the whole trace. Raises UsageError for a bad one."""
    digest, steps, average, all_reduce = hashlib.sha256(), 0, 0, 0
    for step in read_steps(path):
        digest.update(b"%d,%d\n" % step)
        steps += 1
        average, all_reduce = max(average, step.average), max(all_reduce, step.all_reduce)
    if not steps:
        raise UsageError(f"{path}: there are no steps below the header")
    return TraceSummary(steps, Step(average, all_reduce), digest.hexdigest()[:16])


def read_steps(path: str) -> Iterator[Step]:
    """Streams the steps, so a trace of any length takes the same memory."""
    header = _find_header(path)
    with closing(_cells(path, header)) as rows:
        proofs = (numbers.decimal_mark(cell) for _, cells in rows for cell in cells)
        mark = next(filter(None, proofs), None)
    for row, cells in _cells(path, header):
        values = []
        for column, text in zip(COLUMNS, cells, strict=True):
            try:
                values.append(_value(text, column, mark, header.delimiter))
            except ValueError as error:
                raise UsageError(f"{path}, row {row}, column {column}: {error}") from None
        yield Step(*values)


def _value(text: str, column: str, mark: str | None, delimiter: str) -> int:
    # Nearly every cell is this plain, and the full grammar takes several times as long.
    whole, _, fraction = text.partition(mark) if mark and column == "average" else (text, "", "")
    if len(whole) < 12 and whole.isdigit() and (whole + fraction).isdigit() and text.isascii():
        return int(whole)
    if not text:
        raise ValueError("the cell is empty; write 0 for a step with no rows")
    if mark is None and delimiter == "," and "," not in text:
        mark = "."
    shown = repr(text[:40])
    number = numbers.parse(text, mark or ".")
    if mark is None and number != numbers.parse(text, ","):
        raise ValueError(
            f"{shown} may hold a decimal mark or a thousands separator, and no other cell says "
            "which; save the file without thousands separators and with 2 or 4 decimals"
        )
    if number is None and mark and numbers.decimal_mark(text):
        raise ValueError(f"{shown} does not fit earlier cells, whose decimal mark is '{mark}'")
    if number is None:
        raise ValueError(f"{shown} is not a number from 0 to 10^12")
    if column == "all_reduce" and number != int(number):
        raise ValueError(f"{shown} is not a whole number")
    return int(number)


def _lines(path: str) -> Generator[str, None, None]:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise UsageError(f"{path}: not a regular file; every rank reads the trace by itself")
        with open(path, "rb") as raw:
            if (start := raw.peek(4)).startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
                raise UsageError(f"{path}: this is a workbook or an archive; save the sheet as CSV")
            encoding = webencodings.decode(start, "utf-8")[1].name
            # The two columns are ASCII, so a legacy code page in the others does no harm.
            with io.TextIOWrapper(raw, encoding, errors="replace", newline="") as text:
                while line := text.readline(_LONGEST_LINE):
                    if len(line) == _LONGEST_LINE:
                        raise UsageError(f"{path}: a line is longer than 1 MiB; is this CSV?")
                    yield line
    except OSError as error:
        raise UsageError(f"{path}: cannot read the trace: {error.strerror}") from None


def _name(cell: str) -> str:
    return re.sub(r"[\s_#\ufeff-]", "", cell).casefold()


def _find_header(path: str) -> _Header:
    wanted = [_name(column) for column in COLUMNS]
    lacking = " and ".join(COLUMNS)
    with closing(_lines(path)) as lines:
        for number, line in enumerate(islice(lines, _HEADER_WITHIN), 1):
            for delimiter in _DELIMITERS:
                cells = csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
                names = [_name(cell) for cell in next(cells, [])]
                absent = [c for c, name in zip(COLUMNS, wanted, strict=True) if name not in names]
                if len(absent) == 1:
                    lacking = absent[0]
                if absent:
                    continue
                for column, name in zip(COLUMNS, wanted, strict=True):
                    if names.count(name) > 1:
                        raise UsageError(f"{path}, row {number}: two columns are named {column}")
                return _Header(number, delimiter, tuple(map(names.index, wanted)), len(names))
    raise UsageError(
        f"{path}: found no header with {lacking}; a trace is a CSV file with the columns "
        "average and all_reduce"
    )


def _cells(path: str, header: _Header) -> Generator[tuple[int, list[str]], None, None]:
    """Yields the number, as a spreadsheet shows it, and the two cells of each row with any text."""
    number = header.line
    with closing(_lines(path)) as lines:
        below = islice(lines, header.line, None)
        reader = csv.reader(below, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        try:
            for number, raw in enumerate(reader, header.line + 1):
                row = [cell.strip().strip("\x1a") for cell in raw]
                if not any(row):
                    continue
                if any(row[header.width :]):
                    raise UsageError(
                        f"{path}, row {number}: there are more cells than in the header; a number "
                        f"with '{header.delimiter}' in it needs quotes"
                    )
                if row[0].casefold() in _TOTALS:
                    raise UsageError(f"{path}, row {number}: a row of totals is no step; remove it")
                yield number, [row[i] if i < len(row) else "" for i in header.positions]
        except csv.Error as error:
            raise UsageError(f"{path}, row {number + 1}: broken quotes: {error}") from None
