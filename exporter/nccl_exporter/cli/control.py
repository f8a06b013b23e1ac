"""`pause`, `resume` and `reset`, each of which is one call to the exporter."""

import argparse
import sys
from urllib.parse import urlencode

from nccl_exporter.cli import flags
from nccl_exporter.config.units import format_duration, parse_duration
from nccl_exporter.errors import EXIT_USAGE
from nccl_exporter.system.client import Client, Refused
from nccl_exporter.system.printable import printable

_DONE = {
    "pause": "Paused{length}; the GPUs are released. `nccl-exporter resume` allows probing again.",
    "resume": "Resumed.",
    "reset": "Baselines forgotten: {forgotten!r}. The next rounds learn new ones.",
}


def configure(parser: argparse.ArgumentParser) -> None:
    if parser.get_default("command") == "pause":
        add, length = parser.add_argument, flags.parsed_by(_length)
        add("--reason", metavar="TEXT", help="shown by status and on the page")
        add("--for", dest="length", type=length, metavar="DURATION", help="then resume by itself")
    flags.add_client(parser)


def _length(text: str) -> str:
    return format_duration(parse_duration(text))


def run(args: argparse.Namespace) -> int:
    length = getattr(args, "length", None)
    given = {"reason": getattr(args, "reason", None), "for": length}
    query = urlencode({name: text for name, text in given.items() if text}, errors="replace")
    path = f"/api/v1/{args.command}{query and '?'}{query}"
    try:
        answer = Client(args).request("POST", path, timeout=60)
    except Refused as refusal:
        if refusal.status == 400:
            refusal.exit_status = EXIT_USAGE
        raise
    facts = {"length": f" for {length}" if length else "", "forgotten": answer.get("forgotten")}
    print(_DONE[args.command].format(**facts))
    if warning := answer.get("warning"):
        print(f"nccl-exporter: warning: {printable(str(warning))}", file=sys.stderr)
    return 0
