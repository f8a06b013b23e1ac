"""`check`: one round now, its findings, and an exit status for scripts."""

import argparse
import asyncio
import json
import sys
from typing import Any

from nccl_exporter.cli import flags
from nccl_exporter.config.units import parse_duration
from nccl_exporter.errors import EXIT_FAILED, EXIT_NOTHING_MEASURED
from nccl_exporter.system.client import Client, NoDaemon
from nccl_exporter.system.printable import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("table", "json"), default="table")
    duration = flags.parsed_by(parse_duration)
    parser.add_argument("--timeout", type=duration, default="10m", help="how long to wait (10m)")
    flags.add_config(parser)
    flags.add_client(parser)


def run(args: argparse.Namespace) -> int:
    client, timeout = Client(args), args.timeout or None
    try:
        status = client.request("POST", "/api/v1/probe", timeout)
    except NoDaemon:
        # Measuring this machine says nothing about another one.
        if client.url.hostname not in ("localhost", "127.0.0.1", "::1"):
            raise
        print("No exporter is running, so this node is measured alone.", file=sys.stderr)
        status = asyncio.run(_measure_alone(args.config_file, timeout))
    print(json.dumps(status, indent=2) if args.format == "json" else _describe(status))
    if status["findings"] or status["failed"]:
        return EXIT_FAILED
    return 0 if status["measured"] else EXIT_NOTHING_MEASURED


async def _measure_alone(config_file: str | None, timeout: float | None) -> dict[str, Any]:
    from nccl_exporter.daemon.settings import load_settings
    from nccl_exporter.daemon.standalone import measure
    from nccl_exporter.system.logs import configure_logging

    configure_logging("warning", "logfmt")
    # Without the daemon's config, its peers and probes would be dropped from its state.
    return (await measure(load_settings(config_file), timeout, store=bool(config_file))).status


def _describe(status: dict[str, Any]) -> str:
    lines = [f"{status['node']} is {status['status']}."]
    if status["failed"]:
        lines.append("A probe failed; the exporter's log has the workers' output.")
    elif not status["measured"]:
        cause = status["problem"] or status["skipped"] or "no probe fits its devices"
        lines.append(f"Nothing was measured: {cause}.")
    elif status["skipped"]:
        lines.append(f"Part of the round was skipped: {status['skipped']}.")
    # A daemon of an earlier release reports no problems.
    lines += [f"problem {name}: {detail}" for name, detail in status.get("problems", {}).items()]
    findings = status["findings"]
    lines += [f"{f['component']} {f['reason']}: {f['evidence']}" for f in findings]
    lines += [f"note: {change}" for change in status["changes"] if findings]
    if status["measured"] and not findings:
        lines.append("No findings.")
    return "\n".join(map(printable, lines))
