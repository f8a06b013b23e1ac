"""Sizes and type names as the flags of nccl-tests give them."""

import re
from decimal import Decimal

from nccl_exporter.config.units import format_size
from nccl_exporter.errors import UsageError

TYPE_NAMES = {"half": "float16", "float": "float32", "double": "float64"}
MAX_SIZES = 32768
_DEFAULT_SIZE = 32 << 20
_SIZE = re.compile(r"([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})(e\+?[0-9]{1,2})? ?(?:([kmg])i?)?b?")


def parse_size(text: str) -> int:
    """Returns bytes, rounded down. Unlike in `--size`, 8MB is binary too."""
    if match := _SIZE.fullmatch(text.strip().lower()):
        number, exponent, unit = match.groups("")
        if size := int(Decimal(number + exponent) * 1024 ** " kmg".index(unit)):
            return size
    raise ValueError(f"{text[:60]!r} is not a size above 0; use bytes, or K, M or G, as in 128M")


def sweep(
    minbytes: int = _DEFAULT_SIZE,
    maxbytes: int = _DEFAULT_SIZE,
    stepbytes: int = 1 << 20,
    factor: int = 1,
) -> list[int]:
    """Returns the sizes of -b, -e, -i and -f. The end is among them only if a step meets it."""
    if minbytes > maxbytes:
        raise UsageError(
            f"-b {format_size(minbytes)} is above -e {format_size(maxbytes)}; the default of each "
            f"is {format_size(_DEFAULT_SIZE)}"
        )
    if factor < 1:
        raise UsageError(f"-f must be a whole number from 1, not {factor}")
    sizes = [minbytes]
    while (size := sizes[-1] * factor if factor > 1 else sizes[-1] + stepbytes) <= maxbytes:
        if len(sizes) == MAX_SIZES:
            raise UsageError(f"-b and -e give more than {MAX_SIZES} sizes; add -f 2")
        sizes.append(size)
    return sizes
