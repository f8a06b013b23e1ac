"""`nccl-exporter matrix URL`: the pairwise bandwidth matrix, from an exporter or Prometheus."""

import argparse
import sys
from collections.abc import Sequence

import numpy as np

from nccl_exporter.cli import flags
from nccl_exporter.cli.source_flags import add_source
from nccl_exporter.config.units import format_duration, parse_duration, parse_size
from nccl_exporter.errors import EXIT_NOTHING_MEASURED
from nccl_exporter.matrix import sources, writers
from nccl_exporter.matrix.assembly import BACKENDS, assemble, pick_nodes
from nccl_exporter.matrix.grid import natural_key
from nccl_exporter.matrix.heatmap import age_range
from nccl_exporter.system.client import Client
from nccl_exporter.system.printable import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add, size = parser.add_argument, flags.parsed_by(parse_size)
    add("--format", choices=writers.FORMATS, help="default: the output's extension, else table")
    add("--output", metavar="FILE", default="-", help="NAME.npy has its labels in NAME.labels.json")
    add("--normalize", action="store_true", help="divide by the fastest cell; the diagonal is 0")
    add("--by", choices=("node", "device"), help="default: node, once two nodes have a link")
    add(
        "--node",
        action="append",
        default=[],
        metavar="HOSTLIST",
        help="only these nodes, such as gpu-7 or gpu-[001-128]; repeatable",
    )
    add(
        "--max-age",
        type=flags.parsed_by(parse_duration),
        metavar="DURATION",
        help="leave out links that were last measured longer ago, such as 10m",
    )
    add("--size", type=size, help="only this message size; default: each link's largest")
    add("--backend", choices=BACKENDS, help="default: the first of these that has a link")
    add(
        "--via",
        choices=("nvlink", "nic"),
        default="",
        help="NVLink between nodes, or each node's rails with each other; default: the usual links",
    )
    add_source(parser)


def run(args: argparse.Namespace) -> int:
    format = writers.choose_format(args.format, args.output, "table")
    links = sources.read(Client(args), dict(args.label))
    if silent := links.unreachable:
        _note(f"no answer from {_some(silent)}; the links into them are missing")
    for warning in links.warnings:
        _note(f"Prometheus warns that links may be missing: {warning}")
    if links.not_asked:
        _note(f"{links.not_asked} peers were not asked; give Prometheus's URL for all of them")
    nodes = pick_nodes(links, args.node)
    matrix = assemble(links, args.by, args.size, args.backend, nodes, args.max_age, args.via)
    if not args.via and any(reading.link.via == "nvlink" for reading in links.readings):
        _note("these are the rails; --via nvlink shows NVLink between nodes")
    if absent := sorted(nodes - links.names(), key=natural_key):
        _note(f"nothing is known of {_some(absent)}; their cells are empty")
    if np.isnan(matrix.values).all() and not matrix.down:
        when = "" if args.max_age is None else f" in the last {format_duration(args.max_age)}"
        _note(f"no link has been measured{when}; is the node busy, or without a partner?")
        return EXIT_NOTHING_MEASURED
    if args.normalize:
        matrix = matrix.normalized()
    writers.write(matrix, format, args.output, on_terminal=args.output == "-")
    if format == "csv" and (ages := age_range(matrix)):
        _note(f"the cells were {ages}; the other formats have the age of each")
    if format in ("csv", "npy") and (matrix.down or matrix.other_size):
        _note(
            f"cells with a link that is down: {len(matrix.down)}; cells measured at another size: "
            f"{len(matrix.other_size)}; the table and JSON formats show which"
        )
    return 0


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def _note(text: str) -> None:
    print(f"nccl-exporter: {printable(text)}", file=sys.stderr)
