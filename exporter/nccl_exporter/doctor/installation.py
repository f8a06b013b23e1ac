"""Versions, devices, the config and the peers."""

import asyncio
import os
import platform
from collections import Counter
from importlib import metadata
from pathlib import Path

from nccl_exporter import __version__
from nccl_exporter.config.schema import Config
from nccl_exporter.doctor.report import Printout
from nccl_exporter.errors import UsageError
from nccl_exporter.model.hardware import Inventory
from nccl_exporter.peers.survey import reach_peers

PEERS_LISTED = 10


def versions(report: Printout) -> None:
    report.section("Versions")
    report.fact("nccl-exporter", __version__)
    report.fact("Python", platform.python_version())
    report.fact("system", platform.platform())
    found = {package.name: package.version for package in metadata.distributions()}
    for name in sorted(filter(None, found)):
        if name == "torch" or name.startswith(("nvidia-nccl", "nvidia-ml", "nvidia-cuda-runtime")):
            report.fact(name, found[name])


def devices(report: Printout, inventory: Inventory) -> None:
    report.section("Devices")
    report.fact("backend", inventory.backend)
    report.fact("driver", inventory.driver_version or "none")
    for device in inventory.devices:
        facts = (device.model, device.pci_bus_id, device.host_link, device.uuid)
        report.fact(device.name, ", ".join(filter(None, facts)) or "a CPU rank")
    for wiring, count in Counter(inventory.distances.values()).items():
        report.fact(f"links by {wiring}", count)
    if inventory.problem:
        report.problem(f"no device can be probed: {inventory.problem}")


def state_directory(report: Printout, config: Config) -> None:
    directory = Path(config.state_dir).absolute()
    nearest = next(path for path in (directory, *directory.parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        report.problem(f"state_dir: cannot write in {nearest}, so a restart loses the baselines")


def peers(report: Printout, config: Config, daemon_runs: bool) -> None:
    report.section("Peers")
    if not config.peers.enabled:
        report.fact("configured", "none, so links between nodes are not measured")
        return
    try:
        answers = asyncio.run(reach_peers(config))
    except UsageError as error:
        report.problem(f"peers.token_file: {error}")
        return
    failures = {address: cause for address, cause in answers.items() if cause != "ok"}
    report.fact("reached", f"{len(answers) - len(failures)} of {len(answers)} addresses")
    report.lines(f"{address}: {cause}" for address, cause in list(failures.items())[:PEERS_LISTED])
    if not answers:
        report.problem("no name under peers.static or peers.dns resolves")
    for reason, count in Counter(cause.partition(":")[0] for cause in failures.values()).items():
        # The list may include this node, which cannot answer without its daemon.
        if daemon_runs or reason != "unreachable" or count > 1 or count == len(answers):
            report.problem(f"{count} of {len(answers)} peer addresses: {reason}; see Peers above")
