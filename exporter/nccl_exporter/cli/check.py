"""`check`: one round now, its findings, and an exit status for scripts."""

import argparse
import asyncio
import json
import sys
from typing import Any
from urllib.parse import urlsplit

from nccl_exporter.cli import client
from nccl_exporter.config.units import parse_duration
from nccl_exporter.errors import EXIT_FAILED, EXIT_NOTHING_MEASURED, UsageError
from nccl_exporter.system.printable import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("table", "json"), default="table")
    parser.add_argument("--timeout", default="10m", help="how long to wait (%(default)s)")
    parser.add_argument(
        "--config.file", dest="config_file", metavar="FILE", help="used if no daemon is running"
    )
    client.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    try:
        timeout = parse_duration(args.timeout) or None
    except ValueError as error:
        raise UsageError(f"--timeout: {error}") from None
    try:
        status = client.request(args, "POST", "/api/v1/probe", timeout=timeout)
    except client.NoDaemon:
        # Measuring this machine says nothing about another one.
        url = urlsplit(args.url if "://" in args.url else f"//{args.url}")
        if url.hostname not in ("localhost", "127.0.0.1", "::1"):
            raise
        print("No exporter is running, so this node is measured alone.", file=sys.stderr)
        status = asyncio.run(_measure_alone(args.config_file, timeout))
    print(json.dumps(status, indent=2) if args.format == "json" else _describe(status))
    if status["findings"] or status["failed"]:
        return EXIT_FAILED
    return 0 if status["measured"] else EXIT_NOTHING_MEASURED


async def _measure_alone(config_file: str | None, timeout: float | None) -> dict[str, Any]:
    from nccl_exporter.daemon.local_node import Node
    from nccl_exporter.daemon.round_runner import RoundResult, play_and_sum_up
    from nccl_exporter.daemon.settings import load_settings
    from nccl_exporter.outputs import api as views
    from nccl_exporter.rounds.node_session import node_session
    from nccl_exporter.rounds.retests import follow_up
    from nccl_exporter.system.logs import configure_logging

    configure_logging("warning", "logfmt")
    settings = load_settings(config_file)
    node = Node(settings)
    # Without the daemon's config, its peers and probes would be dropped from its state.
    node.state.writable &= config_file is not None

    async def play() -> None:
        await node_session(node.agent)
        await follow_up(node.agent, alone=True)

    await node.set_devices(settings)
    try:
        async with asyncio.timeout(timeout):
            result = await play_and_sum_up(node, play)
    except TimeoutError:
        result = RoundResult(measured=False, failed=True, skipped="")
    finally:
        await node.close()
    return {**views.status(node.view()), **result._asdict()}


def _describe(status: dict[str, Any]) -> str:
    lines = [f"{status['node']} is {status['status']}."]
    if status["failed"]:
        lines.append("A probe failed; the exporter's log has the workers' output.")
    elif not status["measured"]:
        cause = status["problem"] or status["skipped"] or "no probe fits its devices"
        lines.append(f"Nothing was measured: {cause}.")
    elif status["skipped"]:
        lines.append(f"Part of the round was skipped: {status['skipped']}.")
    findings = status["findings"]
    lines += [f"{f['component']} {f['reason']}: {f['evidence']}" for f in findings]
    lines += [f"note: {change}" for change in status["changes"] if findings]
    if status["measured"] and not findings:
        lines.append("No findings.")
    return "\n".join(map(printable, lines))
