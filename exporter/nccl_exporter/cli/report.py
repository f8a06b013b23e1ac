"""`nccl-exporter report NODE`: a node's faults and parts in one HTML file, for a vendor."""

import argparse
from urllib.parse import quote

from nccl_exporter.cli import flags
from nccl_exporter.cli.output_file import write_output
from nccl_exporter.fleet.history import ask
from nccl_exporter.fleet.history_html import render
from nccl_exporter.system.client import Client
from nccl_exporter.system.printable import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("node", metavar="NODE")
    where = "default: report-NODE.html; - is standard output"
    parser.add_argument("--output", metavar="FILE", help=where)
    flags.add_client(parser)


def run(args: argparse.Namespace) -> int:
    history, _ = ask(Client(args), args.node)
    path = args.output or f"report-{quote(history.node, safe='', errors='replace')}.html"
    write_output(path, render(history))
    if path != "-":
        print(f"Wrote {printable(path)}.")
    return 0
