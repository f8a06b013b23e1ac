"""`nccl-exporter history [NODE]`: when a node's findings were raised, cleared and accepted."""

import argparse
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from nccl_exporter.cli import flags
from nccl_exporter.config.units import parse_duration
from nccl_exporter.fleet.history import ask, event_lines
from nccl_exporter.system.client import Client
from nccl_exporter.system.printable import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("node", nargs="?", default="", metavar="NODE", help="default: that of the exporter")
    add("--since", type=flags.parsed_by(_since), metavar="WHEN", help="such as 7d or 2027-01-15")
    add("--format", choices=("table", "json"), default="table")
    flags.add_client(parser)


def _since(text: str) -> datetime | timedelta:
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
        return moment.replace(tzinfo=moment.tzinfo or UTC)
    try:
        return timedelta(seconds=parse_duration(text))
    except ValueError:
        forms = "use a form such as 7d, 2027-01-15 or '2027-01-15 08:00', in UTC"
        raise ValueError(f"{text[:60]!r} is neither a duration nor a date; {forms}") from None


def run(args: argparse.Namespace) -> int:
    history, document = ask(Client(args), args.node)
    start = args.since.timestamp() if isinstance(args.since, datetime) else 0.0
    if isinstance(args.since, timedelta):
        start = history.time - args.since.total_seconds()
    if args.format == "json":
        events = [each for each in document["events"] if each["time"] >= start]
        print(json.dumps({"node": history.node, "events": events}, indent=2))
    else:
        lines = event_lines(history, [each for each in history.events if each.time >= start])
        nothing = f"{history.node} has no events{' in that time' * bool(start)}."
        print("\n".join(lines) or printable(nothing))
    return 0
