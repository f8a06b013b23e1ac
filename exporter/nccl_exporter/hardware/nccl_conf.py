"""NCCL's own configuration files, and its way to list devices."""

import re
from collections.abc import Mapping
from pathlib import Path

from nccl_exporter.hardware.sysfs import read


def read_conf(env: Mapping[str, str], root: str = "") -> dict[str, tuple[str, str]]:
    """The value and the file of each variable that NCCL's files set and `env` does not."""
    own = env.get("NCCL_CONF_FILE") or f"{env.get('HOME', '')}/.nccl.conf"
    return {
        name: (value, file)
        for file in ("/etc/nccl.conf", own)
        for name, value in re.findall(r"^(\w+)=(.*)", read(Path(f"{root}/{file}")), re.MULTILINE)
        if name not in env
    }


def selects(listing: str, name: str) -> bool:
    """Whether a value of NCCL_IB_HCA or NCCL_SOCKET_IFNAME takes in that port or interface."""
    device, _, port = name.partition(":")
    body = listing.removeprefix("^")
    entries = [f"{entry}:".split(":")[:2] for entry in body.removeprefix("=").split(",") if entry]
    matches = (
        device == given if body.startswith("=") else device.startswith(given)
        for given, given_port in entries
        if given_port == port or not (given_port and port)
    )
    return (not entries or any(matches)) != listing.startswith("^")
