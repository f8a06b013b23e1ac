"""`nccl-exporter verify`: judge the nodes of a job."""

import argparse
import asyncio
import json
import os
import resource
import shlex
import signal
import sys
from functools import partial
from pathlib import Path

from nccl_exporter.bench import progress
from nccl_exporter.cli import flags, launch_flags
from nccl_exporter.cli.bench import check_writable
from nccl_exporter.config.hostlist import is_name
from nccl_exporter.config.schema import LARGEST_SIZE
from nccl_exporter.config.units import format_size, parse_size
from nccl_exporter.errors import UsageError
from nccl_exporter.fleet import printing
from nccl_exporter.system.logs import configure_logging
from nccl_exporter.system.printable import printable
from nccl_exporter.tenancy import verify_mark
from nccl_exporter.verify import html
from nccl_exporter.verify.setup import Options, read_setup
from nccl_exporter.verify.task import Task
from nccl_exporter.verify.verdict import Verdict

FORMATS = (*printing.FORMATS, "html")
_BY_SUFFIX = {".json": "json", ".html": "html", ".htm": "html"}
_LONGEST_NAME = 253


def _size(text: str) -> int:
    if (size := parse_size(text)) > LARGEST_SIZE:
        raise ValueError(f"at most {format_size(LARGEST_SIZE)} is allowed")
    return size


def _zone(text: str) -> str:
    if len(text) > _LONGEST_NAME or not text.isprintable():
        raise ValueError(f"use at most {_LONGEST_NAME} printable characters")
    return text.strip()


def _node_name(text: str) -> str:
    if (name := _zone(text)) and not is_name(name):
        raise ValueError(f"{name!r} would fit no hostlist; use letters, digits and . _ : -")
    return name


def configure(parser: argparse.ArgumentParser) -> None:
    add, parsed = parser.add_argument, flags.parsed_by
    add("--size", type=parsed(_size), help="of every message (default: by probe and backend)")
    add(
        "--node-name",
        type=parsed(_node_name),
        metavar="NAME",
        help="default: Slurm's, or the host's",
    )
    add("--zone", type=parsed(_zone), metavar="NAME", help="this node's leaf switch or rack")
    add("--format", choices=FORMATS, help="default: by the suffix of --output, else table")
    add("--output", metavar="FILE", default="-", help="write there, and print the table")
    launch_flags.add_launch(parser)


def run(args: argparse.Namespace) -> int:
    configure_logging("error", "logfmt")
    # The coordinator has a connection for each node, and a group's store one for each rank.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return asyncio.run(_until_signalled(args))


async def _until_signalled(args: argparse.Namespace) -> int:
    mark, running = asyncio.create_task(verify_mark.hold()), asyncio.create_task(_run(args))
    received: list[int] = []

    def stop(number: int) -> None:
        # A second signal must not cut short the wait for the workers to go.
        if not received:
            running.cancel()
        received.append(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
    await asyncio.wait([running])
    mark.cancel()
    return 128 + received[0] if running.cancelled() else running.result()


async def _run(args: argparse.Namespace) -> int:
    launch = launch_flags.launch_of(args)
    options = Options(launch, args.size, args.node_name or "", args.zone or "")
    setup = await read_setup(options, os.environ)
    if setup.place.hello.rank == 0:
        if args.output != "-":
            check_writable(args.output)
        if (launch.backend, setup.inventory.backend) == ("auto", "gloo"):
            print("There is no NVIDIA driver, so only CPUs and TCP are tested.", file=sys.stderr)
    return await Task(setup, partial(progress.showing, streams=True), partial(_publish, args)).run()


def _render(verdict: Verdict, format: str) -> str:
    if format == "json":
        return json.dumps(verdict.as_json(), indent=2)
    if format == "html":
        return html.render(verdict, shlex.join(["nccl-exporter", *sys.argv[1:]]))
    text = printing.render(verdict.report, format, verdict.time)
    return f"{text}\n\n{printable(verdict.summary())}" if format == "table" else text


def _publish(args: argparse.Namespace, verdict: Verdict) -> None:
    format = args.format or _BY_SUFFIX.get(Path(args.output).suffix.lower(), "table")
    print(_render(verdict, format if args.output == "-" else "table"), flush=True)
    if args.output != "-":
        try:
            Path(args.output).write_text(_render(verdict, format) + "\n", encoding="utf-8")
        except OSError as error:
            raise UsageError(f"{args.output}: cannot write it: {error.strerror}") from None
