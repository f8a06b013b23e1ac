"""`nccl-exporter matrix URL`: the pairwise bandwidth matrix, from an exporter or Prometheus."""

import argparse
import io
import re
import sys
from functools import partial

import numpy as np

from nccl_exporter.cli import client
from nccl_exporter.config.units import parse_size
from nccl_exporter.errors import EXIT_NOTHING_MEASURED, UsageError, UserError
from nccl_exporter.matrix import sources, writers
from nccl_exporter.matrix.assembly import BACKENDS, assemble
from nccl_exporter.matrix.grid import Matrix
from nccl_exporter.system.printable import printable

FORMATS = ("table", "json", "csv", "npy")
ANSWER_SECONDS = 120.0
SAVED_TABLE_WIDTH = 200


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "url",
        nargs="?",
        metavar="URL",
        default=client.DEFAULT_URL,
        help="an exporter or a Prometheus server (%(default)s)",
    )
    add("--format", choices=FORMATS, help="default: the output's extension, else table")
    add("--output", metavar="FILE", help="NAME.npy gets its axis labels in NAME.labels.json")
    add("--normalize", action="store_true", help="divide by the fastest cell; the diagonal is 0")
    add("--by", choices=("node", "device"), help="default: node, once two nodes have a link")
    add("--node", action="append", default=[], metavar="NAME", help="only this node; repeatable")
    add("--size", type=_size, help="only this message size; default: each link's largest")
    add("--backend", choices=BACKENDS, help="default: the first of these that has a link")
    add(
        "--label",
        type=_label,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="only Prometheus series with this label, such as cluster=east; repeatable",
    )
    client.add_flags(parser, url=False)


def run(args: argparse.Namespace) -> int:
    extension = (args.output or "").rpartition(".")[2].lower()
    format = args.format or (extension if extension in FORMATS else "table")
    if format == "npy" and args.output in (None, "-"):
        raise UsageError("--format npy needs --output FILE")
    survey = _survey(args)
    if silent := survey.unreachable:
        more = f" and {len(silent) - 10} more" if len(silent) > 10 else ""
        _note(f"no answer from {', '.join(silent[:10])}{more}; the links into them are missing")
    if survey.not_asked:
        _note(f"{survey.not_asked} peers were not asked; give Prometheus's URL for all of them")
    matrix = assemble(survey, args.by, args.size, args.backend, args.node)
    if np.isnan(matrix.values).all() and not matrix.down:
        _note("no link has been measured; is the node busy, or without a partner?")
        return EXIT_NOTHING_MEASURED
    if args.normalize:
        matrix = matrix.normalized()
    if format == "table":
        _table(matrix, args.output)
    else:
        writers.write(matrix, format, args.output)
    if format in ("csv", "npy") and (matrix.down or matrix.other_size):
        _note(
            f"cells with a link that is down: {len(matrix.down)}; cells measured at another size: "
            f"{len(matrix.other_size)}; the table and JSON formats show which"
        )
    return 0


def _survey(args: argparse.Namespace) -> sources.Survey:
    get = partial(client.request, args, "GET", timeout=ANSWER_SECONDS)
    try:
        if not args.label:
            try:
                return sources.from_exporter(get)
            except client.Refused as refusal:
                if refusal.status not in (200, 404):
                    raise
        return sources.from_prometheus(get, dict(args.label))
    except client.Refused as refusal:
        if refusal.status not in (200, 404):
            raise
        what = (
            "not the Prometheus that --label needs"
            if args.label
            else "neither an exporter nor Prometheus"
        )
        raise UserError(f"this is {what}: {refusal}") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = printable(f"{type(error).__name__}: {error}")[:200]
        raise UserError(f"the server's answer is not a list of links ({cause})") from None


def _table(matrix: Matrix, output: str | None) -> None:
    from rich.console import Console

    from nccl_exporter.matrix.heatmap import draw

    if output in (None, "-"):
        draw(matrix, Console())
    else:
        text = io.StringIO()
        draw(matrix, Console(file=text, width=SAVED_TABLE_WIDTH, color_system=None))
        writers.save(text.getvalue(), output)


def _note(text: str) -> None:
    print(f"nccl-exporter: {printable(text)}", file=sys.stderr)


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value
