"""`nccl-exporter matrix URL`: the pairwise bandwidth matrix, from an exporter or Prometheus."""

import argparse
import re
import sys

import numpy as np

from nccl_exporter.cli import flags
from nccl_exporter.config.units import parse_size
from nccl_exporter.errors import EXIT_NOTHING_MEASURED
from nccl_exporter.matrix import sources, writers
from nccl_exporter.matrix.assembly import BACKENDS, assemble
from nccl_exporter.system.client import DEFAULT_URL, Client
from nccl_exporter.system.printable import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add, size = parser.add_argument, flags.parsed_by(parse_size)
    server = "an exporter or a Prometheus server (%(default)s)"
    add("url", nargs="?", metavar="URL", default=DEFAULT_URL, help=server)
    add("--format", choices=writers.FORMATS, help="default: the output's extension, else table")
    add("--output", metavar="FILE", default="-", help="NAME.npy has its labels in NAME.labels.json")
    add("--normalize", action="store_true", help="divide by the fastest cell; the diagonal is 0")
    add("--by", choices=("node", "device"), help="default: node, once two nodes have a link")
    add("--node", action="append", default=[], metavar="NAME", help="only this node; repeatable")
    add("--size", type=size, help="only this message size; default: each link's largest")
    add("--backend", choices=BACKENDS, help="default: the first of these that has a link")
    add(
        "--label",
        type=_label,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="only Prometheus series with this label, such as cluster=east; repeatable",
    )
    flags.add_client(parser, url=False)


def run(args: argparse.Namespace) -> int:
    format = writers.choose_format(args.format, args.output, "table")
    links = sources.read(Client(args), dict(args.label))
    if silent := links.unreachable:
        more = f" and {len(silent) - 10} more" if len(silent) > 10 else ""
        _note(f"no answer from {', '.join(silent[:10])}{more}; the links into them are missing")
    if links.not_asked:
        _note(f"{links.not_asked} peers were not asked; give Prometheus's URL for all of them")
    matrix = assemble(links, args.by, args.size, args.backend, args.node)
    if np.isnan(matrix.values).all() and not matrix.down:
        _note("no link has been measured; is the node busy, or without a partner?")
        return EXIT_NOTHING_MEASURED
    if args.normalize:
        matrix = matrix.normalized()
    writers.write(matrix, format, args.output, on_terminal=args.output == "-")
    if format in ("csv", "npy") and (matrix.down or matrix.other_size):
        _note(
            f"cells with a link that is down: {len(matrix.down)}; cells measured at another size: "
            f"{len(matrix.other_size)}; the table and JSON formats show which"
        )
    return 0


def _note(text: str) -> None:
    print(f"nccl-exporter: {printable(text)}", file=sys.stderr)


def _label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value
