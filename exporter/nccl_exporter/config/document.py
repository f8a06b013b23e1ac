"""Parses YAML into plain data, and keeps the line of each key.

Every scalar but null stays text, and the schema decides what it means. So `node: 007` is not the
number 7, and `zone: no` is not false.
"""

import re
from typing import Any

import yaml

from nccl_exporter.errors import UsageError

MAX_DEPTH = 20
MAX_VALUES = 100_000
MAX_CHARACTERS = 2 << 20

Place = tuple[str | int, ...]

_TOO_DEEP = f"the nesting is deeper than the limit of {MAX_DEPTH} levels"
_TAG = "tag:yaml.org,2002:"
_KNOWN_TAGS = {_TAG + name for name in ("str", "int", "float", "bool", "null", "seq", "map")}
# Text pasted from a web page has spaces that YAML takes for letters.
_ODD_SPACE = re.compile(r"^ *(?:-|[\w.-]+: ?)?[\xa0\u2000-\u200b\u202f\u3000\ufeff]", re.MULTILINE)
# YAML allows a tab on a blank line, before a comment and after a dash, but libyaml does not.
_HARMLESS_TABS = re.compile(r"^(?:[ \t]+(?=#|$)| *-[ \t]+)", re.MULTILINE)


class _Loader(yaml.CBaseLoader):
    """libyaml's loader, in which null is the only implicit type."""


_Loader.add_implicit_resolver(_TAG + "null", re.compile(r"(?:~|null|Null|NULL|)$"), None)


def dotted(place: Place) -> str:
    """Returns a key as the docs write it: `probes.p2p.sizes[0]`."""
    text = ""
    for part in place:
        if isinstance(part, int):
            text += f"[{part}]"
        else:
            text += "." + (part if re.fullmatch(r"[\w/-]{1,60}", part) else repr(part[:60]))
    return text.removeprefix(".")


class Document:
    """A parsed file. Its UsageErrors never quote a line, which may hold a secret."""

    def __init__(self, path: str, text: str) -> None:
        self._path = path
        self._lines: dict[Place, int] = {}
        self._values = self._characters = 0
        text = _HARMLESS_TABS.sub(lambda found: found[0].replace("\t", " "), text)
        if odd := _ODD_SPACE.search(text):
            cause = f"U+{ord(odd[0][-1]):04X} is not a space in YAML; use plain spaces"
            raise self._error(text.count("\n", 0, odd.start()), cause)
        try:
            self._check_events(text)
            roots = [node for node in yaml.compose_all(text, _Loader) if node.tag != _TAG + "null"]
        except yaml.reader.ReaderError as error:
            cause = f"the character U+{error.character:04X} is not allowed"
            raise self._error(text.encode().count(b"\n", 0, error.position), cause) from None
        except yaml.MarkedYAMLError as error:
            mark: Any = error.problem_mark
            found = text[mark.index : mark.index + 1]
            cause = f"not valid YAML: {error.problem}".replace("character that", f"{found!r} that")
            if found == "\t":
                cause = "a tab is used for indentation; use spaces"
            elif found == "[" and re.search(r"[\w.-]$", text[: mark.index][-1:]):
                cause = 'inside [ ] or { }, a hostlist needs quotes, as in ["gpu-[001-128]"]'
            elif "nesting depth" in cause:
                cause = _TOO_DEEP
            elif error.context and error.context_mark:
                cause += f" ({error.context} on line {error.context_mark.line + 1})"
            raise self._error(mark.line, cause) from None
        if len(roots) > 1:
            cause = "a second YAML document begins; one is allowed"
            raise self._error(roots[1].start_mark.line, cause)
        self.data = self._value(roots[0], (), 1) if roots else {}

    def where(self, place: Place) -> str:
        """Returns `file:line` of a key, or of the nearest key above it that the file has."""
        while place and place not in self._lines:
            place = place[:-1]
        return f"{self._path}:{self._lines[place] + 1}" if place else self._path

    def _error(self, line_from_zero: int, cause: str) -> UsageError:
        return UsageError(f"{self._path}:{line_from_zero + 1}: {cause}")

    def _check_events(self, text: str) -> None:
        """Checks depth and aliases first: the composer recurses in C and names no bad alias."""
        depth, anchors = 0, set()
        for event in yaml.parse(text, _Loader):
            line = event.start_mark.line if event.start_mark else 0
            if isinstance(event, yaml.AliasEvent) and event.anchor not in anchors:
                cause = f"not valid YAML: found undefined alias {event.anchor!r:.60}"
                raise self._error(line, cause)
            anchors.add(getattr(event, "anchor", None))
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise self._error(line, _TOO_DEEP)

    def _value(self, node: yaml.Node, place: Place, depth: int) -> object:
        self._check_node(node, depth)
        self._lines.setdefault(place, node.start_mark.line)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*place, i), depth + 1) for i, item in enumerate(node.value)]
        return None if node.tag == _TAG + "null" else node.value

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, object]:
        result: dict[str, object] = {}
        seen: dict[str, int] = {}
        merged: list[yaml.Node] = []
        for key, value in node.value:
            here, line = (*place, key.value), key.start_mark.line
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(line, "a key must be text, not a list or a mapping")
            self._check_node(key, depth)
            if key.value in seen:
                cause = f"duplicate key, first on line {seen[key.value] + 1}; each is allowed once"
                raise self._error(line, f"{dotted(here)}: {cause}")
            seen[key.value] = line
            if key.value == "<<" and not key.style:
                merged = value.value if isinstance(value, yaml.SequenceNode) else [value]
            else:
                self._lines.setdefault(here, line)
                result[key.value] = self._value(value, here, depth + 1)
        for source in merged:
            defaults = self._value(source, place, depth + 1)
            if not isinstance(defaults, dict):
                raise self._error(seen["<<"], "<< takes a mapping or a list of mappings")
            result |= {name: value for name, value in defaults.items() if name not in result}
        return result

    def _check_node(self, node: yaml.Node, depth: int) -> None:
        """Counts a node each time that an alias repeats it, so a small file cannot grow huge."""
        self._values += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if depth > MAX_DEPTH or self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise self._error(
                node.start_mark.line,
                f"with its aliases expanded, the file passes a limit: {MAX_VALUES} values, "
                f"{MAX_CHARACTERS} characters or {MAX_DEPTH} levels",
            )
        if node.tag not in _KNOWN_TAGS:
            cause = f"the tag {node.tag.replace(_TAG, '!!')[:60]!r} is not allowed; quote the value"
            raise self._error(node.start_mark.line, cause)
