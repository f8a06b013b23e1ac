"""Checks a YAML file against a schema, and names each error's file, line, key and cause."""

import difflib
from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from nccl_exporter.config.document import Document, Place, dotted
from nccl_exporter.config.text import read_text
from nccl_exporter.errors import UsageError

MAX_FAULTS_SHOWN = 10

Schema = TypeVar("Schema", bound=BaseModel)

# Only numbers, switches and choices are quoted back; other values may be secrets.
_CAUSES = {
    "literal_error": "{shown} is not allowed; use {expected}",
    "int_parsing": "{shown} is not a whole number",
    "int_parsing_size": "{shown} is too large",
    "float_parsing": "{shown} is not a number; use a form such as 0.02",
    "bool_parsing": "{shown} is not allowed; use true or false",
    "greater_than": "{shown} is not allowed; it must be above {gt:g}",
    "greater_than_equal": "{shown} is not allowed; it must be at least {ge:g}",
    "less_than": "{shown} is not allowed; it must be below {lt:g}",
    "less_than_equal": "{shown} is not allowed; it must be at most {le:g}",
    "int_type": "must be a whole number, not {shape}",
    "float_type": "must be a number, not {shape}",
    "bool_type": "must be true or false, not {shape}",
    "string_type": "must be text, not {shape}",
    "string_unicode": "the text holds half of a surrogate pair; remove it",
    "string_too_short": "must not be empty",
    "string_too_long": "is too long; at most {max_length} characters are allowed",
    "tuple_type": "must be a list, as in [a, b], not {shape}",
    "dict_type": "must be a mapping, as in {{name: value}}, not {shape}",
    "too_short": "is too short; at least {min_length} must be given",
    "too_long": "is too long; at most {max_length} are allowed",
    "value_error": "{error}",
}


def load_file(path: str, schema: type[Schema]) -> Schema:
    """Raises UsageError, with one line for each fault."""
    document = Document(path, read_text(path))
    try:
        return schema.model_validate(document.data)
    except ValidationError as error:
        faults = _root_causes(error)
    lines = [
        f"{document.where(fault['loc'])}: {describe(fault, schema)}"
        for fault in faults[:MAX_FAULTS_SHOWN]
    ]
    if len(faults) > MAX_FAULTS_SHOWN:
        lines.append(f"and {len(faults) - MAX_FAULTS_SHOWN} more")
    raise UsageError("\n".join(lines))


def describe(fault: Mapping[str, Any], schema: type[BaseModel]) -> str:
    """Returns one of pydantic's errors as `key: cause`."""
    place: Place = tuple(part for part in fault["loc"] if part != "[key]")
    cause = _cause(fault, place, schema)
    return f"{dotted(place)}: {cause}" if place else cause


def _root_causes(error: ValidationError) -> list[Any]:
    """Drops the complaint that a list is too short once its bad items are taken out."""
    faults = error.errors()
    parents = {fault["loc"][:-1] for fault in faults}
    return [f for f in faults if f["type"] != "too_short" or f["loc"] not in parents]


def _cause(fault: Mapping[str, Any], place: Place, schema: type[BaseModel]) -> str:
    kind, value = fault["type"], fault["input"]
    shape = {dict: "a mapping", list: "a list", type(None): "empty"}.get(type(value), "one value")
    if kind == "extra_forbidden":
        keys = list(_section(schema, place[:-1]).model_fields)
        near = difflib.get_close_matches(str(place[-1])[:60].lower(), keys, 1)
        hint = f" (did you mean {near[0]}?)" if near else ""
        return f"unknown key{hint}; allowed: {', '.join(keys)}"
    if kind == "model_type":
        keys = list(_section(schema, place).model_fields)
        return f"must be a mapping of `key: value`, not {shape}; allowed: {', '.join(keys)}"
    if kind == "missing":
        choices = get_args(_section(schema, place[:-1]).model_fields[str(place[-1])].annotation)
        return "is required" + (f"; allowed: {', '.join(map(str, choices))}" if choices else "")
    if kind in _CAUSES:
        shown = shape if isinstance(value, dict | list) else repr(value)[:60]
        return _CAUSES[kind].format(shown=shown, shape=shape, **fault.get("ctx", {}))
    return str(fault["msg"])


def _section(schema: type[BaseModel], place: Place) -> type[BaseModel]:
    """Returns the model at `place`, following models' fields and mappings' values."""
    kind: Any = schema
    for part in place:
        is_model = isinstance(kind, type) and issubclass(kind, BaseModel)
        kind = kind.model_fields[part].annotation if is_model else get_args(kind)[-1]
    section: type[BaseModel] = kind
    return section
