"""Writes the dashboards and rules into the chart, which can ship only files of its own folder."""

import json
from pathlib import Path

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana import fleet, job, link, node, rules

OUTPUT = Path(__file__).resolve().parents[1] / "helm/nccl-exporter/files"


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def _yaml(document: object) -> str:
    text = yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=10_000)
    return f"# Generated from grafana/alerts.py by `python -m grafana`.\n{text}"


def _json(document: object) -> str:
    return json.dumps(document, cls=JSONEncoder, indent=2) + "\n"


def files() -> dict[str, str]:
    dashboards = {"fleet": fleet, "node": node, "link": link, "job": job}
    return {
        "prometheus-rules.yaml": _yaml(rules.for_prometheus()),
        "grafana-alerts.yaml": _yaml(rules.for_grafana()),
        **{
            f"dashboards/{name}.json": _json(module.build_dashboard())
            for name, module in dashboards.items()
        },
    }


if __name__ == "__main__":
    for name, text in files().items():
        (OUTPUT / name).parent.mkdir(parents=True, exist_ok=True)
        (OUTPUT / name).write_text(text)
