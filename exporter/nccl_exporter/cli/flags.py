"""Flags and flag types that several commands share."""

import argparse
from collections.abc import Callable

from nccl_exporter.system.client import DEFAULT_URL


def parsed_by(parse: Callable[[str], object]) -> Callable[[str], object]:
    """Returns a flag type that shows the parser's own message; argparse would replace it."""

    def convert(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def add_config(parser: argparse.ArgumentParser, help: str = "used if no daemon is running") -> None:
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
