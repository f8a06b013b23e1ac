"""Every name that has been released still exists. Names may be added.

released_names.yaml has a section for each function here, with the names that it must return.
"""

import argparse
import inspect
import json
from pathlib import Path
from unittest import mock

import pytest
import rich  # noqa: F401  `serve` blocks its import from then on, and other commands need it.
import yaml

from nccl_exporter.bench import api
from nccl_exporter.cli.main import main
from nccl_exporter.config.schema import Config
from nccl_exporter.outputs.catalog import CATALOG
from nccl_exporter.outputs.web.config import WebSettings
from nccl_exporter.outputs.web.routes import Routes
from tests.support.tools import ROOT

RELEASED = yaml.safe_load(Path(__file__).with_name("released_names.yaml").read_text())


def commands(command):
    """Flags and their choices, from the parser that `main` builds; --help hides some flags."""
    first, *rest = command.split()
    parse = mock.create_autospec(argparse.ArgumentParser.parse_args, side_effect=SystemExit)
    with mock.patch("argparse.ArgumentParser.parse_args", parse), pytest.raises(SystemExit):
        main([first])
    parser = parse.call_args.args[0]
    for word in rest:
        (parser,) = [a.choices[word] for a in parser._actions if a.nargs == argparse.PARSER]
    for action in parser._actions:
        yield from action.option_strings
        for flag in action.option_strings or ["argument"]:
            yield from (f"{flag}={choice}" for choice in action.choices or ())


def keys(file):
    """The dotted keys of a file's JSON schema. A `*` stands for a name that the user chooses."""
    root = {
        "config": Config.model_json_schema,
        "web config": WebSettings.model_json_schema,
        "helm": lambda: json.loads((ROOT / "helm/nccl-exporter/values.schema.json").read_text()),
    }[file]()

    def below(schema, prefix):
        if "$ref" in schema:
            _, section, name = schema["$ref"].split("/")
            schema = root[section][name]
        for each in (*schema.get("anyOf", ()), *schema.get("allOf", ())):
            yield from below(each, prefix)
        for name, each in schema.get("properties", {}).items():
            yield prefix + name
            yield from below(each, f"{prefix}{name}.")
        if isinstance(each := schema.get("additionalProperties"), dict):
            yield from below(each, f"{prefix}*.")

    return below(root, "")


def routes(path):
    return Routes(mock.Mock(), "/metrics").table[path].methods


def metrics(name):
    return [f"type={CATALOG[name].type}", *CATALOG[name].labels]


def bench_api(name):
    """Each parameter with its position and default, or each base class of an exception."""
    thing = getattr(api, name)
    yield "exported" if name in api.__all__ else "private"
    if inspect.isclass(thing) and issubclass(thing, Exception):
        yield from (base.__name__ for base in thing.__mro__)
    elif name != "Report":
        yield "async" if inspect.iscoroutinefunction(thing) else "sync"
        for position, each in enumerate(inspect.signature(thing).parameters.values()):
            place = "keyword" if each.kind is each.KEYWORD_ONLY else position
            yield f"{place} {each.replace(annotation=each.empty)}"


@pytest.mark.parametrize("today", [commands, keys, routes, metrics, bench_api])
def test_every_released_name_still_exists(today):
    released = RELEASED[today.__name__]
    missing = {group: set(names) - set(today(group)) for group, names in released.items()}
    assert released
    assert {group: names for group, names in missing.items() if names} == {}
