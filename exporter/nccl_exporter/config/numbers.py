"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import functools
import re
from decimal import Decimal

_OTHER = {".": ",", ",": "."}
_SPACES = " '\u2019\u00a0\u202f\u2009"
_LARGEST = 10**12


@functools.cache
def _grammar(mark: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_OTHER[mark]}{_SPACES}]\d{{3}})+"
    return re.compile(
        rf"\+?(?=[{mark}]?\d)(?P<whole>{grouped}|\d{{0,30}})(?:[{mark}](?P<fraction>\d{{0,40}}))?"
        r"(?P<exponent>[eE][+-]?\d{1,3})?",
        re.ASCII,
    )


def parse(text: str, mark: str) -> Decimal | None:
    """Reads `text` with this decimal mark. Returns None unless it is a number from 0 to 10^12."""
    if not (found := _grammar(mark).fullmatch(text)):
        return None
    whole = re.sub(r"\D", "", found["whole"])
    number = Decimal(f"0{whole}.{found['fraction'] or 0}{found['exponent'] or ''}")
    return number if number <= _LARGEST else None


def decimal_mark(text: str) -> str | None:
    """Returns the only decimal mark that fits, as for 1.5 and 1,234,567, or None, as for 1,234."""
    if text.isdigit():
        return None
    marks = [mark for mark in _OTHER if parse(text, mark) is not None]
    return marks[0] if len(marks) == 1 else None
