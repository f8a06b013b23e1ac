"""How a rate or a latency is shown to people, and when it stands out."""

from typing import NamedTuple

#: A reading under these shares of what is expected is marked as low, and as slow.
LOW, SLOW = 0.9, 0.7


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
