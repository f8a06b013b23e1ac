"""`check`: one round now, its findings, and an exit status for scripts."""

import argparse
import asyncio
import json
import sys
from typing import Any

from nccl_exporter.cli import flags
from nccl_exporter.cli.check_text import describe
from nccl_exporter.config.units import parse_duration
from nccl_exporter.errors import EXIT_FAILED, EXIT_NOTHING_MEASURED
from nccl_exporter.system.client import Client, NoDaemon


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("table", "json"), default="table")
    duration = flags.parsed_by(parse_duration)
    parser.add_argument("--timeout", type=duration, default="10m", help="how long to wait (10m)")
    parser.add_argument(
        "--repaired", action="store_true", help="first set aside the old evidence against this node"
    )
    flags.add_config(parser)
    flags.add_client(parser)


def run(args: argparse.Namespace) -> int:
    client, timeout = Client(args), args.timeout or None
    try:
        status = client.request("POST", "/api/v1/probe" + "?repaired=1" * args.repaired, timeout)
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
    print(json.dumps(status, indent=2) if args.format == "json" else describe(status))
    if status["findings"] or status["failed"]:
        return EXIT_FAILED
    return 0 if status["status"] == "healthy" else EXIT_NOTHING_MEASURED


async def _measure_alone(
    config: str | None, store: bool, timeout: float | None, repaired: bool
) -> dict[str, Any]:
    """Only a config that was asked for has its state written, which root would else come to own."""
    from nccl_exporter.daemon.settings import load_settings
    from nccl_exporter.daemon.standalone import measure
    from nccl_exporter.system.logs import configure_logging

    configure_logging("warning", "logfmt")
    return (await measure(load_settings(config), timeout, store=store, repaired=repaired)).status
