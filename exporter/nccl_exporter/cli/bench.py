"""`nccl-exporter bench`: measure by hand."""

import argparse
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from nccl_exporter.bench import api, launchers, nccl_tests, plot, progress, render
from nccl_exporter.bench.options import COMMANDS, DTYPES, MODES, VIAS, Benchmark, flag
from nccl_exporter.cli import flags
from nccl_exporter.cli.launch_flags import add_launch, given, launch_of
from nccl_exporter.config.units import parse_duration
from nccl_exporter.errors import UsageError
from nccl_exporter.matrix import writers
from nccl_exporter.system.printable import printable

_duration = flags.parsed_by(parse_duration)


def _dtype(name: str) -> str:
    return nccl_tests.TYPE_NAMES.get(name, name)


_SHORT = {"dtype": ["-d", "--datatype"], "root": ["-r"]}
_OWN_FLAGS: dict[str, dict[str, Any]] = {
    "trace": {"required": True, "metavar": "FILE", "help": "CSV with average and all_reduce"},
    "dtype": {
        "type": _dtype,
        "choices": DTYPES,
        "metavar": "TYPE",
        "help": "%(choices)s (default: first); also half, float, double",
    },
    "root": {"type": int, "metavar": "RANK", "help": "only this root (default: each in turn)"},
    "src": {"type": int, "metavar": "RANK", "help": "the sender (default: 0)"},
    "dst": {"type": int, "metavar": "RANK", "help": "the receiver (default: 1)"},
    "mode": {"choices": MODES, "help": "ping-pong sends 8 bytes unless --size is given"},
    "count": {"type": int, "metavar": "N", "help": "stream this many messages"},
    "duration": {"type": _duration, "metavar": "TIME", "help": "run each size this long: 30s, 1h"},
}


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, kind in COMMANDS.items():
        command = commands.add_parser(
            name,
            aliases=[name.replace("-", "_")] if "-" in name else [],
            help=kind.help,
            description=kind.help,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        _add_measurement(command.add_argument_group("what to measure").add_argument, name)
        if "sizes" in kind.keys:
            _add_nccl_tests(command.add_argument_group("as in nccl-tests").add_argument, name)
        add_launch(command)
        _add_output(command.add_argument_group("output").add_argument, name)


def _add_measurement(add: Any, command: str) -> None:
    kind = COMMANDS[command]
    add("--via", choices=VIAS, help="the path within an NVLink domain (default: NCCL chooses)")
    if "sizes" in kind.keys:
        sweeps = "" if command == "matrix" else ", a list, or a sweep such as 4KiB..2GiB"
        add("--size", help=f"a size{sweeps} (default: 64MiB on NCCL, 4MiB on gloo)")
        if sweeps:
            add("--factor", type=int, metavar="N", help="the step of a sweep (default: 2)")
        add("--warmup", type=int, metavar="N", help="operations after the checked one (default: 2)")
        add("--trials", type=int, metavar="N", help="the median of these is reported (default: 5)")
        add("--iterations", type=int, metavar="N", help="operations a trial (default: for 50 ms)")
    for name in kind.flags:
        add(flag(name), *_SHORT.get(name, ()), **_OWN_FLAGS[name])


def _add_nccl_tests(add: Any, command: str) -> None:
    size = partial(add, type=flags.parsed_by(nccl_tests.parse_size), metavar="SIZE")
    count = partial(add, type=int, metavar="N")
    size("-b", "--minbytes", help="the first size (default: 32M)")
    size("-e", "--maxbytes", help="no size is larger (default: 32M)")
    size("-i", "--stepbytes", help="added at each step, without -f (default: 1M)")
    count("-f", "--stepfactor", dest="factor", help="multiplies the size at each step")
    count("-n", "--iters", dest="iterations", help="the same as --iterations")
    count("-w", "--warmup_iters", dest="warmup", help="the same as --warmup")
    add("-c", "--check", choices=("0", "1"), help="no effect: the data is always checked")
    add("-t", "--nthreads", choices=("1",), help="no effect: each rank is a process")
    if "dtype" in COMMANDS[command].flags:
        add("-o", "--op", choices=("sum",), help="no effect: a reduction is always a sum")


def _add_output(add: Any, command: str) -> None:
    formats = ("table", "json", "csv", *(["npy"] if command == "matrix" else []))
    add(
        "--format",
        choices=formats,
        default=None,
        help="default: table on a terminal, else json; srun and mpirun hide a terminal",
    )
    add("--output", metavar="FILE", default="-", help="its suffix picks the default format")
    add("--plot", metavar="FILE", default=None, help="also draw a .png, .svg or .pdf")
    add("--verbose", action="store_true", default=False, help="show the workers' output at the end")
    if command == "matrix":
        add("--normalize", action="store_true", help="scale to 0..1, with a zero diagonal")
    elif "sizes" in COMMANDS[command].keys:
        add("--unit", choices=list(render.UNITS), help="for the table and the plot (default: GB/s)")


def check_writable(path: str) -> None:
    file = Path(path)
    target = file if file.exists() else file.parent
    if file.is_dir() or not file.parent.is_dir() or not os.access(target, os.W_OK):
        raise UsageError(f"{path}: cannot write there; name a file in a writable directory")


def _benchmark(args: argparse.Namespace) -> Benchmark:
    fields = given(Benchmark, args)
    if ends := {
        key: getattr(args, key) for key in ("minbytes", "maxbytes", "stepbytes") if key in args
    }:
        if "size" in fields:
            raise UsageError("give --size, or -b and -e, not both")
        sizes = nccl_tests.sweep(**ends, factor=fields.pop("factor", 1))
        fields["size"] = ",".join(map(str, sizes))
    return Benchmark(**fields)


def _show_output(text: str) -> None:
    if text:
        print(printable(text, keep="\n"), file=sys.stderr)


def run(args: argparse.Namespace) -> int:
    args.command = args.command.replace("_", "-")
    benchmark, launch = _benchmark(args), launch_of(args)
    default = "table" if render.on_terminal(args.output) else "json"
    format = writers.choose_format(args.format, args.output, default)
    if format == "npy" and args.command != "matrix":
        raise UsageError("the npy format is for `bench matrix` with --output FILE")
    launched = launchers.read(launch, os.environ)
    if not (launched.rank if launched else launch.starting_rank):
        if args.plot:
            plot.check(args.plot)
        for path in {args.output, args.plot} - {None, "-"}:
            check_writable(path)
    with progress.showing(streams=bool(benchmark.count or benchmark.duration)) as show:
        report = api.run(benchmark, launch, show, _show_output if args.verbose else None)
    if report:
        unit, normalize = getattr(args, "unit", "GB/s"), "normalize" in args
        render.write(report, format, args.output, unit, normalize)
        if args.plot:
            plot.draw(report, args.plot, unit, normalize)
    return 0
