"""How a rate or a latency is shown to people, and when it stands out."""

import math
from typing import NamedTuple

#: A reading under this share of what is expected stands out.
LOW = 0.9
#: Each shade of a heat map: the least share that has it, and its legend.
SHADES = {"fine": (LOW, "90 % or more"), "low": (0.7, "70 to 90 %"), "slow": (0.0, "under 70 %")}


def shade(share: float) -> str:
    """A negative share stands for a link that is down, and NaN for one that was not measured."""
    found = (name for name, (least, _) in SHADES.items() if share >= least)
    return next(found, "down" if share < 0 else "none")


def rounded(value: float, digits: int = 3) -> str:
    """For columns. Keeps significant digits, so that a very slow link does not round to zero."""
    return f"{value:.{max(0, digits - 1 - math.floor(math.log10(value)))}f}" if value else "0"


class Unit(NamedTuple):
    name: str
    scale: float

    def number(self, value: float) -> str:
        """Three digits, with no exponent."""
        return f"{float(f'{value / self.scale:.3g}'):g}"

    def text(self, value: float) -> str:
        return f"{self.number(value)} {self.name}"


def unit_for(value: float, latency: bool = False) -> Unit:
    """The unit that suits bytes a second or, with `latency`, seconds."""
    if latency:
        return Unit("ms", 1e-3) if value >= 1e-3 else Unit("µs", 1e-6)
    return Unit("GB/s", 1e9) if value >= 999.5e6 else Unit("MB/s", 1e6)


def rate_text(rate: float) -> str:
    return unit_for(rate).text(rate)


def against(measured: float, expected: float, reason: str) -> str:
    """A finding's figures, such as "11.9 GB/s, expected 46.8"."""
    unit = unit_for(expected, latency=reason == "high_latency")
    return f"{unit.text(measured)}, expected {unit.number(expected)}"
