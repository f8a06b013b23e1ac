"""Reads and writes Slurm's hostlists, such as `gpu-[001-128]`.

It uses ClusterShell's `RangeSet` alone. Its `NodeSet` reads files in /etc/clustershell, and takes
set operators and groups, which Slurm would read as names.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import product

from ClusterShell.RangeSet import RangeSet

MAX_NAMES = 65536
MAX_NAME_LENGTH = 300

_NAME = re.compile(r"[\w.:-]+")
_ENTRY = re.compile(r"(?:[^\s,\[]|\[[^\[\]]*\]|\[)+")
#: Brackets with a colon in them hold an IPv6 address.
_IPV6 = re.compile(r"\[[^\[\]]*:[^\[\]]*\](:\d+)?")
_SPAN = re.compile(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?")
_NUMBERED = re.compile(r"(.*[^0-9])([0-9]{1,9})")


def expand(hostlist: str) -> list[str]:
    """Returns each name once, in order. Commas or white space part entries. Raises ValueError."""
    names: list[str] = []
    for entry in _ENTRY.findall(hostlist):
        try:
            names += [entry] if _IPV6.fullmatch(entry) else _names(entry, MAX_NAMES - len(names))
        except ValueError as error:
            raise ValueError(f"{entry[:60]!r} is not a hostlist: {error}") from None
    return list(dict.fromkeys(names))


def _names(entry: str, room: int) -> list[str]:
    pieces = re.split(r"\[([^\[\]]*)\]", entry)
    texts, brackets = pieces[::2], [_spans(piece) for piece in pieces[1::2]]
    if odd := _NAME.sub("", "".join(texts)):
        cause = "lacks its other half" if odd[0] in "[]" else "cannot be in a name"
        raise ValueError(f"{odd[0]!r} {cause}; use a form such as gpu-[001-128],login1")
    if math.prod(sum(len(span) for span, _ in spans) for spans in brackets) > room:
        raise ValueError(f"at most {MAX_NAMES} names are allowed")
    numbers = [_numbers(spans) for spans in brackets]
    if sum(map(len, texts)) + sum(max(map(len, each)) for each in numbers) > MAX_NAME_LENGTH:
        raise ValueError(f"a name may have at most {MAX_NAME_LENGTH} characters")
    pattern = "{}".join(texts)
    return [pattern.format(*chosen) for chosen in product(*numbers)]


def _spans(text: str) -> list[tuple[range, int]]:
    """Returns each range with its width, which is that of its first number, as in Slurm."""
    spans = []
    for part in text.split(","):
        if not (match := _SPAN.fullmatch(part)):
            raise ValueError(f"{part[:40]!r} is neither a number nor a range such as 001-128")
        first, last = match[1], match[2] or match[1]
        if int(first) > int(last):
            raise ValueError(f"the range {first}-{last} runs backwards")
        spans.append((range(int(first), int(last) + 1), len(first)))
    return spans


def _numbers(spans: list[tuple[range, int]]) -> list[str]:
    return [str(number).zfill(width) for span, width in spans for number in span]


def is_name(name: str) -> bool:
    """Whether a hostlist can hold this name, also unquoted in a shell."""
    return bool(_NAME.fullmatch(name)) and not name.startswith("-")


def fold(names: Iterable[str]) -> str:
    """Returns one hostlist, which is empty for no names. Raises ValueError unless all `is_name`.

    Only a number that ends a name is folded, since older Slurm takes no text after a bracket.
    """
    entries, numbered = [], defaultdict[str, RangeSet](RangeSet)
    for name in set(names):
        if not is_name(name):
            raise ValueError(f"{name[:60]!r} cannot be in a hostlist")
        if match := _NUMBERED.fullmatch(name):
            numbered[match[1]].add(match[2])
        else:
            entries.append(name)
    for prefix, numbers in numbered.items():
        entries.append(f"{prefix}[{numbers}]" if len(numbers) > 1 else f"{prefix}{numbers}")
    return ",".join(sorted(entries))
