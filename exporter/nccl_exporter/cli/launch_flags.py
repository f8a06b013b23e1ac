"""The flags of `bench` and `verify` that say where the ranks run."""

import argparse
import dataclasses
from functools import partial
from typing import Any

from nccl_exporter.bench.options import Launch
from nccl_exporter.cli import flags
from nccl_exporter.config.units import parse_duration


def add_launch(parser: argparse.ArgumentParser) -> None:
    """Adds a flag for each field of `Launch`; `launch_of` reads them."""
    group = parser.add_argument_group("where the ranks run")
    add = partial(group.add_argument, default=argparse.SUPPRESS)
    count = partial(add, type=int, metavar="N")
    names = partial(add, type=_names, metavar="LIST")
    duration = partial(add, type=flags.parsed_by(parse_duration), metavar="TIME")
    add("--backend", choices=("auto", "nccl", "gloo"), help="auto is gloo only without a driver")
    count("--nproc", help="ranks on this node (default: one a GPU, else 2)")
    count("-g", "--ngpus", help="GPUs for each process that is started, as in nccl-tests")
    names("--devices", help="the GPUs to use, such as 0,3 or gpu0,gpu3")
    count("--ranks-per-gpu", help="above 1, NCCL runs over its sockets")
    names("--interfaces", help="for socket traffic, dealt out to ranks")
    add("--master-addr", metavar="HOST", help="rank 0's node (default: $MASTER_ADDR)")
    count("--master-port", metavar="PORT", help="default: $MASTER_PORT, else 29500")
    count("--nnodes", help="the number of nodes, when started by hand on each")
    count("--node-rank", help="this node's index among them; the master's is 0")
    count("--world-size", help="in place of --nnodes: the ranks on all nodes")
    count("--starting-rank", metavar="RANK", help="with --world-size: this node's first rank")
    count("--local_rank", "--local-rank", help="added by some launchers")
    duration("--timeout", help="for arrival and progress (default: 2m)")


def launch_of(args: argparse.Namespace) -> Launch:
    return Launch(**given(Launch, args))


def given(cls: type, args: argparse.Namespace) -> dict[str, Any]:
    """Returns the flags that were given for the fields of a dataclass."""
    return {f.name: getattr(args, f.name) for f in dataclasses.fields(cls) if f.name in args}


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())
