"""A matrix in the terminal. It reads the same without colour, and without red and green."""

import math

import numpy as np
from numpy.typing import NDArray
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from nccl_exporter.config.units import format_duration, format_size
from nccl_exporter.matrix.grid import Cell, Matrix
from nccl_exporter.model.rates import LOW, SHADES, rounded, shade, unit_for
from nccl_exporter.system.printable import printable

LISTED = 10
LABEL_WIDTH = 40
#: Each shade's character and style.
_LOOKS = {
    "fine": ("o", "#ffffff on #2b5d8a"),
    "low": ("+", "#000000 on #f3dd9a"),
    "slow": ("#", "bold #000000 on #ff9d2e"),
    "down": ("X", "bold #000000 on #ffffff"),
    "none": (".", "dim"),
}
#: Where a cell is one character, its age is the digit that counts the limits that it has reached.
_AGE_LIMITS = (60, 300, 900, 3600, 4 * 3600)


def draw(matrix: Matrix, console: Console) -> None:
    """Prints numbers if they fit the width, and otherwise one character for each cell."""
    shares = matrix.shares()
    for cell in matrix.down:
        shares[cell] = -1.0
    unit, scale = _unit(matrix)
    size = matrix.size_bytes and f"{format_size(matrix.size_bytes)} messages"
    title = ", ".join(
        printable(fact)
        for fact in (unit, matrix.backend, matrix.via and f"via {matrix.via}", size)
        if fact
    )
    width = console.width
    lines = [Text(f"Bandwidth from row to column ({title})", "bold")]
    lines += _numbers(matrix, shares, scale, width) or _glyphs(matrix, shares, width)
    lines += [Text(), *_legend(matrix), *_worst(matrix, shares, unit, scale)]
    for line in lines:
        console.print(line, soft_wrap=True)


def _unit(matrix: Matrix) -> tuple[str, float]:
    if matrix.is_normalized:
        return "of the fastest", 1.0
    return unit_for(np.nanmax(matrix.values, initial=0.0))


def short_age(seconds: float) -> str:
    """Returns whole seconds, minutes, hours or days: the largest unit of which there are two."""
    if math.isnan(seconds):
        return "?"
    units = (("d", 86400), ("h", 3600), ("m", 60))
    unit, length = next((each for each in units if seconds >= 2 * each[1]), ("s", 1))
    return f"{seconds // length:.0f}{unit}"


def age_range(matrix: Matrix) -> str:
    """Returns a phrase such as `measured 12s to 3h ago`, or nothing if no cell has an age."""
    if matrix.ages is None or not (known := matrix.ages[np.isfinite(matrix.ages)]).size:
        return ""
    return f"measured {' to '.join(dict.fromkeys(map(short_age, (known.min(), known.max()))))} ago"


def _name(label: str) -> str:
    """Shortens a long name in the middle, since names differ at their start or their end."""
    name, half = printable(label), LABEL_WIDTH // 2 - 1
    return name if len(name) <= LABEL_WIDTH else f"{name[:half]}..{name[-half:]}"


def _pad(text: str, width: int) -> str:
    return " " * (width - cell_len(text)) + text


def _text(matrix: Matrix, cell: Cell, scale: float) -> str:
    value = float(matrix.values[cell]) / scale
    if math.isnan(value):
        return "down" if cell in matrix.down else "" if cell[0] == cell[1] else "."
    return rounded(value) + "*" * (cell in matrix.other_size)


def _age(matrix: Matrix, cell: Cell) -> str:
    if matrix.ages is None or (math.isnan(matrix.values[cell]) and cell not in matrix.down):
        return ""
    return short_age(matrix.ages[cell])


def _numbers(matrix: Matrix, shares: NDArray[np.float64], scale: float, room: int) -> list[Text]:
    side = range(len(matrix.labels))
    if len(side) * 6 > room:
        return []
    texts = [[_text(matrix, (i, j), scale) for j in side] for i in side]
    ages = [[_age(matrix, (i, j)) for j in side] for i in side]
    names = [_name(label) for label in matrix.labels]
    numbered = [f"{name} {_pad(f'[{i}]', 4)}" for i, name in enumerate(names)]
    for rows, heads in ((names, names), (numbered, [f"[{i}]" for i in side])):
        margin = max(map(cell_len, rows)) + 1
        width = max(cell_len(text) for row in [heads, *texts, *ages] for text in row) + 1
        if margin + (width + 1) * len(side) > room:
            continue
        lines = [Text(" " * margin + "".join(_pad(head, width) + " " for head in heads))]
        for i in side:
            line = Text(_pad(rows[i], margin - 1) + " ")
            for j in side:
                glyph, style = _LOOKS[name := shade(shares[i, j])]
                mark = " " if name in ("fine", "none") else glyph
                line.append(_pad(texts[i][j], width) + mark, style)
            lines.append(line)
            if any(ages[i]):
                under = "".join(_pad(age, width) + " " for age in ages[i])
                lines.append(Text((" " * margin + under).rstrip(), "dim"))
        if matrix.ages is not None:
            lines.append(Text("Under each cell is how long ago it was measured.", "dim"))
        return lines
    return []


def _glyphs(matrix: Matrix, shares: NDArray[np.float64], room: int) -> list[Text]:
    """Draws a character for each cell, or for the worst of a square if the terminal is narrow."""
    names = [_name(label) for label in matrix.labels]
    margin = max(map(cell_len, names))
    step = math.ceil(len(names) / max(room - margin - 1, 10))
    starts = np.arange(0, len(names), step)
    worst = np.fmin.reduceat(np.fmin.reduceat(shares, starts, axis=0), starts, axis=1)
    note = "Columns are ordered like rows."
    if step > 1:
        note += f" Each character is the worst of {step} x {step} cells."
    lines = [Text(note, "dim")]
    for name, row in zip(names[::step], worst.tolist(), strict=True):
        lines.append(Text.assemble(_pad(name, margin), " ", *(_LOOKS[shade(s)] for s in row)))
    if matrix.ages is None:
        return lines
    lines += [Text(), Text("How long ago each of those was measured", "bold")]
    digits = _age_digits(matrix.ages, shares, worst, step)
    for name, text in zip(names[::step], digits, strict=True):
        lines.append(Text(f"{_pad(name, margin)} {text}"))
    keys = [f"{i} under {format_duration(limit)}" for i, limit in enumerate(_AGE_LIMITS)]
    return [*lines, Text("  ".join([*keys, f"{len(keys)} older"]), "dim")]


def _age_digits(
    ages: NDArray[np.float64], shares: NDArray[np.float64], worst: NDArray[np.float64], step: int
) -> list[str]:
    """Returns rows of digits, each for the age of the cell that is the worst of its square."""
    rows, columns = np.nonzero(~np.isnan(shares))
    drawn = shares[rows, columns] == worst[rows // step, columns // step]
    rows, columns = rows[drawn], columns[drawn]
    oldest = np.full_like(worst, np.nan)
    np.fmax.at(oldest, (rows // step, columns // step), ages[rows, columns])
    digits = np.digitize(oldest, _AGE_LIMITS).astype(str)
    marks = np.select([np.isnan(worst), np.isnan(oldest)], [".", "?"], digits)
    return ["".join(row) for row in marks]


def _legend(matrix: Matrix) -> list[Text]:
    meanings = [*(meaning for _, meaning in SHADES.values()), "a link is down", "not measured"]
    both = zip(_LOOKS.values(), meanings, strict=True)
    keys = Text("  ").join(Text.assemble(look, " ", meaning) for look, meaning in both)
    reference = "the median cell"
    if matrix.expected is not None:
        reference = f"the expected value or, lacking one, of {reference}"
    lines = [keys, Text(f"Shares are of {reference}.", "dim")]
    if matrix.other_size:
        lines.append(Text("* measured at another message size", "dim"))
    return lines


def _worst(matrix: Matrix, shares: NDArray[np.float64], unit: str, scale: float) -> list[Text]:
    poor = sorted(np.argwhere(shares < LOW).tolist(), key=lambda c: shares[*c])
    lines = [Text(), Text("Slowest", "bold")] if poor else []
    for i, j in poor[:LISTED]:
        state = f"{_text(matrix, (i, j), scale)} {unit} ({shares[i, j] * 100:.3g} %)"
        if (i, j) in matrix.down:
            state = "a link is down"
        if age := _age(matrix, (i, j)):
            state += ", age unknown" if age == "?" else f", {age} ago"
        src, dst = printable(matrix.labels[i]), printable(matrix.labels[j])
        lines.append(Text(f"  {src} -> {dst}: {state}"))
    if len(poor) > LISTED:
        lines.append(Text(f"  and {len(poor) - LISTED} more"))
    return lines
