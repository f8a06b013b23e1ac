"""Flags and flag types that several commands share."""

import argparse
import os
import re
from collections.abc import Callable

from nccl_exporter.errors import UsageError
from nccl_exporter.system.client import DEFAULT_URL

#: Where the systemd unit and the Helm chart keep the config.
INSTALLED_CONFIGS = ("/etc/nccl-exporter/config.yaml", "/etc/nccl-exporter/config/config.yaml")
_IF_NO_DAEMON = "used if no daemon is running (default: the one in /etc/nccl-exporter)"


def parsed_by(parse: Callable[[str], object]) -> Callable[[str], object]:
    """Returns a flag type that shows the parser's own message; argparse would replace it."""

    def convert(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()) or not int(text):
        raise ValueError(f"{text[:60]!r} is not a number of nodes; use a whole number above 0")
    return int(text)


def add_best(parser: argparse.ArgumentParser) -> None:
    help = "print the N nodes to use, as one hostlist; exit with 3 if there are not that many"
    parser.add_argument("--best", type=parsed_by(_count), metavar="N", help=help)


def shown_as(format: str, best: int | None) -> str:
    """Returns the format of standard output, where `--best` takes the place of the table."""
    if best and format == "exclude":
        raise UsageError("--best and --format exclude both print a hostlist; give one of them")
    return "best" if best and format == "table" else format


def config_file(args: argparse.Namespace) -> str | None:
    """Returns the config that was named, or else the one that the stopped daemon would use."""
    # Where a directory cannot be searched, reading the file says so.
    installed = (path for path in INSTALLED_CONFIGS if os.path.isdir(os.path.dirname(path)))
    present = (
        p for p in installed if os.path.lexists(p) or not os.access(os.path.dirname(p), os.X_OK)
    )
    return args.config_file or next(present, None)


def add_config(parser: argparse.ArgumentParser, help: str = _IF_NO_DAEMON) -> None:
    parser.add_argument("--config.file", dest="config_file", metavar="FILE", help=help)


def add_client(parser: argparse.ArgumentParser, url: bool = True) -> None:
    add = parser.add_argument_group("reaching the server").add_argument
    if url:
        add("--url", default=DEFAULT_URL, help="the exporter (%(default)s)")
        add("--token-file", metavar="FILE", help="the shared token; needed from another machine")
    add("--ca-file", metavar="FILE", help="trust this CA for https")
    add("--cert-file", metavar="FILE", help="a client certificate")
    add("--key-file", metavar="FILE", help="the client certificate's key")
    add("--username", metavar="NAME", help="for basic auth")
    add("--password-file", metavar="FILE", help="for basic auth")
