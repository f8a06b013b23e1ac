"""The flags of the commands that read from an exporter or from Prometheus."""

import argparse

from nccl_exporter.cli import flags
from nccl_exporter.system.client import DEFAULT_URL
from nccl_exporter.system.sources import parse_label


def add_source(parser: argparse.ArgumentParser) -> None:
    server = "any exporter, or a Prometheus server (%(default)s)"
    parser.add_argument("url", nargs="?", metavar="URL", default=DEFAULT_URL, help=server)
    parser.add_argument(
        "--label",
        type=flags.parsed_by(parse_label),
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="only Prometheus series with this label, such as cluster=east; repeatable",
    )
    flags.add_client(parser, url=False)
