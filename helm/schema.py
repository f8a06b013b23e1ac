"""Writes the chart's values.schema.json from values.yaml and the exporter's own config model.

Run `python -m helm.schema` after changing either.
"""

import json
from pathlib import Path
from typing import Any

import yaml

from nccl_exporter.config.schema import Config

Schema = dict[str, Any]

CHART = Path(__file__).with_name("nccl-exporter")
SCHEMA_FILE = CHART / "values.schema.json"

#: Config keys that must agree with the pod's ports, mounts or permissions.
SET_BY_THE_CHART = (
    "node",
    "state_dir",
    "kubernetes",
    "peers.dns",
    "peers.listen_address",
    "peers.token_file",
    "busy.kubelet_socket",
)

_SWITCH = {"enum": [True, False, "auto"]}
_PORT = {"type": "integer", "minimum": 1, "maximum": 65535}
_INTERVAL = {"type": "string", "pattern": "^([0-9]+(ms|s|m|h))+$"}
_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
_TEXT_LIST = {"type": "array", "items": {"type": "string"}}
_PASSED_ON = {"type": "object"}
_NOT_RULES = ("$defs", "default", "description", "title")

#: Values whose default does not tell their whole type, by dotted path or by last name.
_RULES: dict[str, Schema] = {
    "image.repository": {"type": "string", "minLength": 1},
    "image.digest": {"type": "string", "pattern": "^(sha256:[0-9a-f]{64})?$"},
    "image.pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
    "log.level": {"enum": ["debug", "info", "warn", "error"]},
    "log.format": {"enum": ["logfmt", "json"]},
    "podResources.hostPath": {"type": "string", "pattern": "^/"},
    "state.hostPath": {"type": "string", "pattern": "^(/|$)"},
    # Nothing is required, since `helm upgrade --reuse-values` gives a new value no default.
    "plugin": {
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "enabled": {"type": "boolean"},
            "hostPath": {"type": "string", "pattern": "^/"},
        },
    },
    "token.key": {"type": "string", "minLength": 1},
    "ports.metrics": _PORT,
    "ports.peers": _PORT,
    "grafanaAlerts.datasourceUid": {"type": "string", "pattern": "^[A-Za-z0-9_-]{1,40}$"},
    "runbookUrl": {"type": "string", "pattern": "^[^\\s\"'\\\\#]+$"},
    "shmSize": {"type": "string", "pattern": "^([0-9.]+[KMGT]i?)?$"},
    "terminationGracePeriodSeconds": {"type": "integer", "minimum": 0},
    "interval": _INTERVAL,
    **dict.fromkeys(("extraArgs", "disabled"), _TEXT_LIST),
    **dict.fromkeys(("labels", "commonLabels", "podLabels", "alertLabels"), _TEXTS),
    **dict.fromkeys(("annotations", "podAnnotations", "nodeSelector"), _TEXTS),
    **dict.fromkeys(("resources", "affinity", "updateStrategy", "endpoint"), _PASSED_ON),
    **dict.fromkeys(("podSecurityContext", "securityContext"), _PASSED_ON),
    **dict.fromkeys(("startupProbe", "livenessProbe", "readinessProbe"), _PASSED_ON),
}


def values_schema() -> Schema:
    schema = _from_default("", yaml.safe_load((CHART / "values.yaml").read_text()))
    # Helm adds `global` to a subchart's values, and a parent chart switches it with `enabled`.
    schema["properties"] |= {
        "config": _config_schema(),
        "global": _PASSED_ON,
        "enabled": {"type": "boolean"},
    }
    return {"$schema": "http://json-schema.org/draft-07/schema#", **schema}


def _from_default(path: str, default: object) -> Schema:
    if rule := _RULES.get(path) or _RULES.get(path.rpartition(".")[2]):
        return rule
    if isinstance(default, list):
        return {"type": "array", "items": _PASSED_ON}
    if not isinstance(default, dict):
        if path.endswith(".enabled") and default == "auto":
            return _SWITCH
        return {"type": {bool: "boolean", int: "integer", str: "string"}[type(default)]}
    properties = {
        key: _from_default(f"{path}.{key}".lstrip("."), value) for key, value in default.items()
    }
    # Helm deletes a key that is set to null. The templates allow that for maps and lists that they
    # only pass on.
    required = [
        key
        for key, rule in properties.items()
        if key not in ("config", "plugin")
        and rule not in (_TEXTS, _PASSED_ON)
        and rule.get("type") != "array"
    ]
    return {
        "type": "object",
        "additionalProperties": False,
        "required": required,
        "properties": properties,
    }


def _config_schema() -> Schema:
    read = Config.model_json_schema(mode="validation")
    written = Config.model_json_schema(mode="serialization")

    def convert(rule: Schema, shown: Schema) -> Schema:
        if name := rule.get("$ref", "").rpartition("/")[2]:
            return convert(read["$defs"][name], written["$defs"][name])
        if "anyOf" in rule:
            # Every union in the config is an optional value.
            optional = convert(rule["anyOf"][0], shown["anyOf"][0])
            return optional | {"type": [*_listed(optional["type"]), "null"]}
        if rule["type"] != shown["type"]:
            # A size, rate or duration: a number once read, but written with its unit.
            return {"type": ["string", "number"]}
        kept = {key: value for key, value in rule.items() if key not in _NOT_RULES}
        for key in ("items", "additionalProperties"):
            if isinstance(rule.get(key), dict):
                kept[key] = convert(rule[key], shown[key])
        if "properties" in rule:
            kept["properties"] = {
                key: convert(inner, shown["properties"][key])
                for key, inner in rule["properties"].items()
            }
        return kept

    schema = convert(read, written)
    schema["properties"]["env"]["additionalProperties"] = {"type": ["string", "number"]}
    for path in SET_BY_THE_CHART:
        section, _, key = path.rpartition(".")
        del (schema["properties"][section] if section else schema)["properties"][key]
    return schema


def _listed(types: str | list[str]) -> list[str]:
    return [types] if isinstance(types, str) else types


def render() -> str:
    return json.dumps(values_schema(), indent=2) + "\n"


if __name__ == "__main__":
    SCHEMA_FILE.write_text(render())
