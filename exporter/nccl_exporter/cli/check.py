"""`check`: one round now, its findings, and an exit status for scripts."""

import argparse
import asyncio
import json
import sys
import time
from math import inf
from typing import Any

from nccl_exporter.cli import flags
from nccl_exporter.cli.check_text import describe
from nccl_exporter.config.units import parse_duration
from nccl_exporter.errors import EXIT_FAILED, EXIT_NOTHING_MEASURED
from nccl_exporter.system.client import Client, NoDaemon

#: With `--wait`: seconds between two looks at the fleet, and the most between two rounds.
_POLL, _RETRY = 2.0, 120.0


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("table", "json"), default="table")
    duration = flags.parsed_by(parse_duration)
    parser.add_argument("--timeout", type=duration, default="10m", help="how long to wait (10m)")
    parser.add_argument(
        "--repaired", action="store_true", help="first set aside the old evidence against this node"
    )
    parser.add_argument(
        "--wait", action="store_true", help="if too little is free, wait for it until --timeout"
    )
    flags.add_config(parser)
    flags.add_client(parser)


def run(args: argparse.Namespace) -> int:
    client, deadline = Client(args), time.monotonic() + (args.timeout or inf)
    before = _obstacles(client) if args.wait else {}
    status = _round(client, args, args.repaired)
    while args.wait and _exit_status(status) == EXIT_NOTHING_MEASURED:
        print(f"Waiting: {status['why'] or 'no peer was free.'}", file=sys.stderr)
        retry = min(time.monotonic() + _RETRY, deadline)
        time.sleep(_POLL)
        while (now := _obstacles(client)) == before and time.monotonic() < retry:
            time.sleep(_POLL)
        if time.monotonic() >= deadline:
            break
        before, status = now, _round(client, args, repaired=False)
    print(json.dumps(status, indent=2) if args.format == "json" else describe(status))
    return _exit_status(status)


def _exit_status(status: dict[str, Any]) -> int:
    if status["failed"] or any(each["retested"] for each in status["findings"]):
        return EXIT_FAILED
    return 0 if status["status"] == "healthy" and not status["findings"] else EXIT_NOTHING_MEASURED


def _obstacles(client: Client) -> dict[str, str]:
    """Returns what keeps each node from measuring. Until that changes, a round would be wasted."""
    try:
        nodes = client.request("GET", "/api/v1/fleet")["nodes"]
    except NoDaemon:
        return {}
    return {name: node["why"] for name, node in nodes.items()}


def _round(client: Client, args: argparse.Namespace, repaired: bool) -> dict[str, Any]:
    timeout = args.timeout or None
    try:
        status = client.request("POST", "/api/v1/probe" + "?repaired=1" * repaired, timeout)
    except NoDaemon:
        # Measuring this machine says nothing about another one.
        if client.url.hostname not in ("localhost", "127.0.0.1", "::1"):
            raise
        config = flags.config_file(args)
        by = f"by {config}" if config else "with the default settings"
        print(f"No exporter is running, so this node is measured alone, {by}.", file=sys.stderr)
        status = asyncio.run(_measure_alone(config, bool(args.config_file), timeout, args.repaired))
    whole = status["measured"] and not status["unverified"]
    if status["status"] == "healthy" and (status["failed"] or not whole):
        status["status"] = "unknown"
    return status


async def _measure_alone(
    config: str | None, store: bool, timeout: float | None, repaired: bool
) -> dict[str, Any]:
    """Only a config that was asked for has its state written, which root would else come to own."""
    from nccl_exporter.daemon.settings import load_settings
    from nccl_exporter.daemon.standalone import measure
    from nccl_exporter.system.logs import configure_logging

    configure_logging("warning", "logfmt")
    return (await measure(load_settings(config), timeout, store=store, repaired=repaired)).status
