"""Picks the command, and turns errors into a message and an exit status."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from nccl_exporter import __version__
from nccl_exporter.errors import UserError

#: Each command has a module here with `configure(parser)` and `run(args) -> int`. Only the chosen
#: one is imported, which keeps the daemon small.
COMMANDS = {
    "serve": "run the exporter (the default)",
    "status": "say what is wrong in the fleet, with no probe",
    "job": "say why a job is slow or stuck, and what was found on its nodes",
    "check": "ask for one round now, wait, and print the findings",
    "history": "print when a node's findings were raised, cleared and accepted",
    "report": "write a node's faults and parts to one HTML file, for a vendor",
    "matrix": "draw or save the pairwise bandwidth matrix",
    "verify": "inside a job: say whether its nodes are good, and which to leave out",
    "bench": "measure by hand",
    "pause": "stop probing, and wait until the GPUs are released",
    "resume": "allow probing again",
    "reset": "forget the baselines after an intended change",
    "accept": "declare a finding intended, and judge that part from its present level",
    "install-plugin": "put the profiler plugin in a directory, for jobs to load",
    "doctor": "gather facts for a bug report, and say what is misconfigured",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # Launchers put --local_rank before the script's own arguments.
    if len(words) > 2 and words[0].startswith(("--local_rank=", "--local-rank=")):
        words.append(words.pop(0))
    named = bool(words) and not words[0].startswith("-")
    command = words.pop(0) if named else "serve"
    listing = "\n".join(f"  {name:16}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog=f"nccl-exporter {command}" if named and command in COMMANDS else "nccl-exporter",
        description=COMMANDS.get(command) if named else "Prometheus exporter for NCCL links.",
        epilog=None if named else f"commands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    if command not in COMMANDS:
        parser.error(f"unknown command {command!r}; choose from {', '.join(COMMANDS)}")
    parser.add_argument("--version", action="version", version=f"nccl-exporter {__version__}")
    name = "control" if command in ("pause", "resume", "reset") else command.replace("-", "_")
    module = importlib.import_module(f"nccl_exporter.cli.{name}")
    parser.set_defaults(command=command)
    module.configure(parser)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A node's name must not crash a command in an ASCII locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = int(module.run(parser.parse_args(words)))
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has all that it wants, as with `| head`. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except UserError as error:
        print(f"nccl-exporter: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
