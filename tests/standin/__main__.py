"""Runs a command on a node with stand-in GPUs, and removes the node afterwards."""

import argparse
import signal
import subprocess
import sys
import tempfile

import pytest

from tests.standin.node import SETTINGS, Node
from tests.standin.shapes import SHAPES


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.standin",
        description=__doc__,
        epilog="settings:\n" + "\n".join(f"  {name:15}{text}" for name, text in SETTINGS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--shape", choices=SHAPES, default="nvswitch")
    parser.add_argument("--gpus", type=int, choices=range(1, 9), default=2, metavar="N")
    parser.add_argument("--set", action="append", default=[], metavar="SETTING[.INDEX]=NUMBER")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    if not args.command:
        parser.error("give a command")
    with tempfile.TemporaryDirectory(prefix="nccl-standin-") as directory:
        node = Node(directory, "standin", args.shape, args.gpus)
        for assignment in args.set:
            target, _, value = assignment.partition("=")
            setting, _, index = target.partition(".")
            node.set(setting, float(value), int(index) if index else None)
        with subprocess.Popen([*node.prefix, *args.command]) as command:
            # The node must outlast the command. A terminal sends its SIGINT to both.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            for each in (signal.SIGTERM, signal.SIGHUP):
                signal.signal(each, lambda number, _: command.send_signal(number))
    return command.returncode if command.returncode >= 0 else 128 - command.returncode


if __name__ == "__main__":
    try:
        sys.exit(main())
    except pytest.skip.Exception as lack:
        sys.exit(f"standin: {lack}")
