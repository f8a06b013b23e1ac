"""`nccl-exporter status [URL]`: what is wrong in the fleet, from an exporter or Prometheus."""

import argparse
import sys
import time
from functools import partial

from nccl_exporter.cli import flags
from nccl_exporter.cli.source_flags import add_source
from nccl_exporter.config.hostlist import expand, is_name
from nccl_exporter.errors import EXIT_NOTHING_MEASURED, UsageError, UserError
from nccl_exporter.fleet import from_exporter, from_prometheus, printing
from nccl_exporter.fleet.choosing import with_best
from nccl_exporter.system.client import Client
from nccl_exporter.system.printable import printable
from nccl_exporter.system.sources import read_either


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--nodes",
        type=flags.parsed_by(_names),
        action="extend",
        default=[],
        metavar="HOSTLIST",
        help="only these nodes, such as gpu-[001-128]; repeatable",
    )
    formats = "exclude prints the degraded nodes as one Slurm hostlist (%(default)s)"
    add("--format", choices=printing.FORMATS, default="table", help=formats)
    flags.add_best(parser)
    add_source(parser)


def run(args: argparse.Namespace) -> int:
    wanted, format = list(dict.fromkeys(args.nodes)), flags.shown_as(args.format, args.best)
    readers = (
        partial(from_exporter.read, wanted=wanted),
        partial(from_prometheus.read, wanted=wanted, speeds=bool(args.best)),
    )
    try:
        report = read_either(Client(args), dict(args.label), *readers, "a fleet's status")
    except UserError as error:
        # Status 1 would tell a script that a node is degraded.
        if not isinstance(error, UsageError):
            error.exit_status = EXIT_NOTHING_MEASURED
        raise
    report = with_best(report, args.best) if args.best else report
    too_few = report.best and not report.best.nodes
    if format in ("exclude", "best") and (report.not_asked or report.warnings or too_few):
        note = f"{printing.totals(report)} {printing.best(report) if too_few else ''}".strip()
        print(f"nccl-exporter: {printable(note)}", file=sys.stderr)
    print(printing.render(report, format, time.time()))
    return report.exit_status


def _names(hostlist: str) -> list[str]:
    # An unset variable must not turn into a question about the whole fleet.
    if not (names := expand(hostlist)):
        raise ValueError("the hostlist is empty")
    if odd := [name for name in names if not is_name(name)]:
        raise ValueError(f"{odd[0][:60]!r} is not a node's name")
    return names
