"""A square of bandwidths with named axes."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

Cell = tuple[int, int]


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sorts `node-2` before `node-10`."""
    parts = re.split(r"([0-9]{1,30})", text)
    return [int(part) if i % 2 else part.casefold() for i, part in enumerate(parts)], text


@dataclass(frozen=True, eq=False)
class Matrix:
    """Bytes a second. A row is a source, a column is a destination, and NaN is not measured."""

    labels: tuple[str, ...]
    values: NDArray[np.float64]
    size_bytes: int | None = None
    backend: str = ""
    #: What each cell is judged by, where the exporter has a reference for it.
    expected: NDArray[np.float64] | None = None
    #: Cells with a link whose last attempt failed. The other links may still give a value.
    down: frozenset[Cell] = frozenset()
    #: Cells measured at another size, as a link is that is too slow for one full message.
    other_size: frozenset[Cell] = frozenset()
    is_normalized: bool = False
    #: Seconds since each cell was measured, or its link failed. None if all were measured just now.
    ages: NDArray[np.float64] | None = None
    via: str = ""

    def normalized(self) -> Self:
        """Returns the cells divided by the fastest, with 0 on the diagonal and nowhere else."""
        values = self.values.copy()
        np.fill_diagonal(values, 0.0)
        peak = np.nanmax(values, initial=0.0) or 1.0
        expected = None if self.expected is None else self.expected / peak
        return replace(self, values=values / peak, expected=expected, is_normalized=True)

    def shares(self) -> NDArray[np.float64]:
        """Returns each cell over its expected value or, lacking one, over the median cell."""
        values = self.values.copy()
        np.fill_diagonal(values, np.nan)
        measured = values[values > 0]
        reference = np.median(measured) if measured.size else np.nan
        if self.expected is None:
            return values / reference
        return values / np.where(self.expected > 0, self.expected, reference)
