"""`nccl-exporter verify`: judge the nodes of a job."""

import argparse
import asyncio
import json
import os
import resource
import shlex
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from nccl_exporter.bench import progress
from nccl_exporter.cli import flags, launch_flags
from nccl_exporter.cli.bench import check_writable
from nccl_exporter.cli.output_file import write_output
from nccl_exporter.config.hostlist import is_name
from nccl_exporter.config.schema import LARGEST_SIZE
from nccl_exporter.config.units import format_size, parse_rate, parse_size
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
    add("--floor", type=parsed(parse_rate), metavar="RATE", help="for every rail, such as 40GB/s")
    add("--baseline", metavar="FILE", help="an earlier run's JSON, which no node may fall behind")
    flags.add_best(parser)
    launch_flags.add_launch(parser)


def run(args: argparse.Namespace) -> int:
    configure_logging("error", "logfmt")
    # Flags that contradict each other are refused before the run.
    _printed_format(args)
    _empty_old_output(args)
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
    names = args.node_name or "", args.zone or ""
    options = Options(launch, args.size, *names, args.floor, args.baseline or "", args.best)
    setup = await read_setup(options, os.environ)
    if setup.place.hello.rank == 0:
        if args.output != "-":
            check_writable(args.output)
        if (launch.backend, setup.inventory.backend) == ("auto", "gloo"):
            print("There is no NVIDIA driver, so only CPUs and TCP are tested.", file=sys.stderr)
    return await Task(setup, partial(progress.showing, streams=True), partial(_publish, args)).run()


def _empty_old_output(args: argparse.Namespace) -> None:
    """Every task does so, since the one that should write the file may never start."""
    with suppress(OSError):
        if args.output != "-" and Path(args.output).is_file():
            if args.baseline and Path(args.baseline).resolve() == Path(args.output).resolve():
                raise UsageError("--output would overwrite --baseline; name another file")
            os.truncate(args.output, 0)


def _render(verdict: Verdict, format: str) -> str:
    if format == "json":
        return json.dumps(verdict.as_json(), indent=2)
    if format == "html":
        return html.render(verdict, shlex.join(["nccl-exporter", *sys.argv[1:]]))
    text = printing.render(verdict.report, format, verdict.time)
    notes = "\n".join(map(printable, [verdict.summary(), *verdict.limits()]))
    return f"{text}\n\n{notes}" if format == "table" else text


def _printed_format(args: argparse.Namespace) -> str:
    return flags.shown_as((args.output == "-" and args.format) or "table", args.best)


def _publish(args: argparse.Namespace, verdict: Verdict) -> None:
    if (printed := _printed_format(args)) in ("exclude", "best"):
        print(_render(verdict, "table"), file=sys.stderr)
    print(_render(verdict, printed), flush=True)
    if args.output != "-":
        format = args.format or _BY_SUFFIX.get(Path(args.output).suffix.lower(), "table")
        write_output(args.output, _render(verdict, format))
