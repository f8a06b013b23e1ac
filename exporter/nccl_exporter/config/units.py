"""Parses and formats sizes, rates, durations and addresses."""

import re
from decimal import Decimal
from typing import NamedTuple

_NUMBER = r"(\d{1,20}(?:\.\d{1,20})?|\.\d{1,20})"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(i?))?(b?)", re.ASCII)
_RATE = re.compile(rf"{_NUMBER}\s*(?:([kKMGT])(i?))?(B/s|bit/s|b/s|bps)", re.ASCII)
_DURATION_PART = re.compile(rf"{_NUMBER}\s*(ms|us|s|m|h|d|w)\s*", re.ASCII)
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_LONGEST = 3650 * 86400


def _text(value: object) -> str:
    scalar = isinstance(value, str | int | float) and not isinstance(value, bool)
    return " ".join(str(value).split()) if scalar else ""


def _shown(value: object) -> str:
    return repr(value)[:60]


def _multiplier(prefix: str | None, base: int) -> int:
    return int(base ** ("kmgt".index(prefix.lower()) + 1)) if prefix else 1


def parse_size(value: object) -> int:
    """Returns bytes. `64M`, `64Mi` and `64MiB` are binary, as in nccl-tests; `64MB` is decimal."""
    if match := _SIZE.fullmatch(_text(value).lower()):
        number, prefix, binary, unit = match.groups()
        size = Decimal(number) * _multiplier(prefix, 1000 if unit and not binary else 1024)
        if size >= 1 and size == int(size):
            return int(size)
    raise ValueError(
        f"{_shown(value)} is not a size; use a whole number of bytes above 0, "
        "such as 67108864, 64MiB, 64M (both binary) or 64MB (decimal)"
    )


def format_size(size: int) -> str:
    """Returns the shortest exact binary spelling."""
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size and size % (1 << power) == 0:
            return f"{size >> power}{unit}"
    return f"{size}B"


def parse_rate(value: object) -> float:
    """Returns bytes a second. Case matters, because `Gb/s` is an eighth of `GB/s`."""
    if (match := _RATE.fullmatch(_text(value))) and float(match[1]) > 0:
        number, prefix, binary, unit = match.groups()
        rate = float(number) * _multiplier(prefix, 1024 if binary else 1000)
        return rate if unit == "B/s" else rate / 8
    raise ValueError(f"{_shown(value)} is not a rate; use a form such as 40GB/s or 320Gbit/s")


def format_rate(rate: float) -> str:
    """Returns text that `parse_rate` reads back."""
    for power, unit in ((12, "TB/s"), (9, "GB/s"), (6, "MB/s"), (3, "kB/s")):
        if rate % 10 ** (power - 1) == 0 and rate >= 10**power:
            return f"{rate / 10**power:.1f}".removesuffix(".0") + unit
    return f"{rate:.6f}".rstrip("0").rstrip(".") + "B/s"


def parse_duration(value: object) -> float:
    """Returns seconds, from Prometheus's notation (`1h30m`) or a bare number of seconds."""
    text = _text(value)
    if re.fullmatch(_NUMBER, text, re.ASCII):
        text += "s"
    if re.fullmatch(rf"(?:{_DURATION_PART.pattern}){{1,7}}", text, re.ASCII):
        seconds = sum(float(n) * _SECONDS[unit] for n, unit in _DURATION_PART.findall(text))
        if seconds <= _LONGEST:
            return seconds
    raise ValueError(
        f"{_shown(value)} is not a duration; use a number with ms, s, m, h, d or w, "
        "such as 30s, 15m or 1h30m, of at most ten years"
    )


def format_duration(seconds: float) -> str:
    """Returns text that `parse_duration` reads back."""
    for unit in "dhm":
        if seconds and seconds % _SECONDS[unit] == 0:
            return f"{seconds // _SECONDS[unit]:.0f}{unit}"
    return f"{seconds:.6f}".rstrip("0").rstrip(".") + "s"


class Address(NamedTuple):
    """A host and a port. An empty host means every interface, on IPv4 and IPv6."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(value: object, default_port: int | None = None) -> Address:
    """Parses `host:port`, `[v6]:port` or `:port`. With a default, the port may be left out."""
    name = r"(?:[\w-]{1,63}(?:\.[\w-]{1,63}){0,15}\.?)?"
    pattern = rf"(?:\[([0-9A-Fa-f:.]{{2,45}}(?:%[\w.-]{{1,15}})?)\]|({name}))(?::(\d{{1,5}}))?"
    text = _text(value)
    if text and not text.isdigit() and (match := re.fullmatch(pattern, text, re.ASCII)):
        port = int(match[3]) if match[3] else default_port
        if port is not None and port < 65536:
            return Address(match[1] or match[2], port)
    raise ValueError(
        f"{_shown(value)} is not an address; use host:port, [IPv6 address]:port or :port"
    )
