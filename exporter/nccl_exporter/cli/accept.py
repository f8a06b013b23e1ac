"""`accept`: declares one part of a node to be as intended, or takes that back."""

import argparse
import sys
from urllib.parse import urlencode

from nccl_exporter.cli import flags
from nccl_exporter.config.hostlist import expand
from nccl_exporter.errors import EXIT_FAILED, EXIT_USAGE, UsageError
from nccl_exporter.system.client import Client, Refused
from nccl_exporter.system.printable import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("nodes", metavar="NODE", type=flags.parsed_by(expand), help="a name, or a hostlist")
    add("--device", default="", help="a GPU or a NIC; needed if several parts have findings")
    add("--peer", default="", metavar="NODE", help="the other end of a link")
    add("--reason", default="", metavar="TEXT", help="why it is intended")
    add("--undo", action="store_true", help="judge the part like any other again")
    flags.add_client(parser)


def run(args: argparse.Namespace) -> int:
    if not args.nodes:
        raise UsageError("NODE is empty")
    client, worst = Client(args), 0
    query = {
        "device": args.device,
        "peer": args.peer,
        "reason": args.reason,
        "undo": int(args.undo),
    }
    for node in args.nodes:
        path = "/api/v1/accept?" + urlencode({"node": node, **query}, errors="replace")
        try:
            print(printable(client.request("POST", path, timeout=60)["message"]))
        except Refused as refusal:
            # Any other answer is about the caller or the server, and holds for all the nodes.
            if refusal.status not in (400, 500):
                raise
            print(
                f"nccl-exporter: {str(refusal).partition(f'{refusal.status}: ')[2]}",
                file=sys.stderr,
            )
            worst = max(worst, EXIT_USAGE if refusal.status == 400 else EXIT_FAILED)
    return worst
