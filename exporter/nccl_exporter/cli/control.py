"""`pause`, `resume` and `reset`, each of which is one call to the exporter."""

import argparse

from nccl_exporter.cli import flags
from nccl_exporter.system.client import Client

configure = flags.add_client

_DONE = {
    "pause": "Paused; the GPUs are released. `nccl-exporter resume` allows probing again.",
    "resume": "Resumed.",
    "reset": "Baselines forgotten: {!r}. The next rounds learn new ones.",
}


def run(args: argparse.Namespace) -> int:
    answer = Client(args).request("POST", f"/api/v1/{args.command}", timeout=60)
    print(_DONE[args.command].format(answer.get("forgotten")))
    return 0
