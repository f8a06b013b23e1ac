"""`nccl-exporter doctor`: facts for a bug report, and what is misconfigured."""

import argparse
import asyncio
import contextlib
import os
import socket
import sys
from typing import Any

from nccl_exporter.cli import flags
from nccl_exporter.config.schema import Config
from nccl_exporter.config.token import read_tokens
from nccl_exporter.daemon.settings import Settings, load_settings
from nccl_exporter.doctor import alone, installation, machine, parts, running
from nccl_exporter.doctor.report import Printout
from nccl_exporter.errors import EXIT_FAILED, UsageError, UserError
from nccl_exporter.hardware.inventory import read_inventory
from nccl_exporter.model.hardware import Device, Inventory
from nccl_exporter.state.file import StateFile
from nccl_exporter.system.client import Client, NoDaemon
from nccl_exporter.system.logs import configure_logging


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_config(parser)
    parser.add_argument("--no-session", action="store_true", help="measure nothing")
    flags.add_client(parser)


def run(args: argparse.Namespace) -> int:
    configure_logging("warning", "logfmt")
    client = Client(args)
    _require_local(client.url.hostname)
    settings = load_settings(args.config_file) if args.config_file else None
    # Any other error ends the command: a daemon may be there, and in a session.
    try:
        status = client.request("GET", "/api/v1/status")
    except NoDaemon:
        status = None
    report = Printout(sys.stdout)
    if status is None:
        args.config_file = flags.config_file(args)
        _without_daemon(report, args, settings or load_settings(args.config_file))
    else:
        _with_daemon(report, client, status, not args.no_session)
    report.conclude()
    return EXIT_FAILED if report.problems else 0


def _require_local(host: str | None) -> None:
    """Raises UsageError unless `host` has an address that can be bound, and so is this machine."""
    with contextlib.suppress(OSError, UnicodeError):
        for family, kind, _, _, address in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM):
            with contextlib.suppress(OSError), socket.socket(family, kind) as sock:
                sock.bind(address)
                return
    raise UsageError(f"--url: {host} is not this machine; run doctor on the node itself")


def _begin(report: Printout, config: Config) -> None:
    if config.peers.token_file:
        with contextlib.suppress(UsageError):
            # One token may be part of the other.
            for token in sorted(read_tokens(config.peers.token_file), key=len, reverse=True):
                report.hide(token.decode())
    installation.versions(report)
    report.section("Config")
    report.lines(Settings(config, (), {}).text().splitlines())


def _with_daemon(report: Printout, client: Client, status: dict[str, Any], session: bool) -> None:
    config = running.config_of(client)
    _begin(report, config)
    running.describe(report, status)
    devices = tuple(Device(**device) for device in status["devices"])
    inventory = Inventory(
        status["backend"], devices, status["driver_version"], problem=status["problem"]
    )
    installation.devices(report, inventory)
    machine.examine(report, config, inventory, running.process_of(client))
    parts.examine(report, config, inventory, status["paused"], status["findings"])
    installation.peers(report, config, daemon_runs=True)
    if session:
        report.section("Session")
        try:
            running.verbose_round(report, client)
            status = client.request("GET", "/api/v1/status")
        except UserError as error:
            report.problem(f"the daemon did not run a round: {error}")
    running.problems(report, status, "the daemon's log says which")


def _without_daemon(report: Printout, args: argparse.Namespace, settings: Settings) -> None:
    config = settings.config
    _begin(report, config)
    if pid := running.stray_daemon():
        report.problem(f"a daemon runs as process {pid}, but not at --url; give its address")
        return
    report.section("Daemon")
    report.fact("running", "no")
    report.fact("config file", args.config_file or "none, so the defaults; see --config.file")
    installation.state_directory(report, config)
    stored = StateFile(config.state_dir, config.node).load()
    # A pause promises that nothing opens the driver, and it outlasts the daemon.
    paused = stored is not None and stored.paused
    inventory = Inventory("gloo" if config.backend == "gloo" else "nccl")
    if paused:
        report.fact("paused", "yes, so the devices are not read")
    else:
        inventory = asyncio.run(read_inventory(config))
        installation.devices(report, inventory)
    machine.examine(report, config, inventory, os.getpid())
    installation.peers(report, config, daemon_runs=False)
    findings = [] if paused else alone.examine(report, settings, probe=not args.no_session)
    parts.examine(report, config, inventory, paused, findings)
