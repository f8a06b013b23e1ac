"""NCCL's variables, from every place that NCCL takes them, and its way to read their values."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from nccl_exporter.hardware.sysfs import read


def read_env(chosen: Mapping[str, str]) -> dict[str, str]:
    """NCCL's variables as a worker finds them. `chosen` is the config's `env`."""
    env = {**os.environ, **chosen}
    env |= {name: value for name, (value, _) in read_conf(env).items()}
    return {name: value for name, value in env.items() if name.startswith("NCCL_")}


def read_conf(env: Mapping[str, str], root: str = "") -> dict[str, tuple[str, str]]:
    """The value and the file of each variable that NCCL's files set and `env` does not.

    NCCL never overwrites a variable, so the first line that sets one counts.
    """
    found: dict[str, tuple[str, str]] = {}
    for file in env.get("NCCL_CONF_FILE") or f"{env.get('HOME', '')}/.nccl.conf", "/etc/nccl.conf":
        for name, value in re.findall(r"(?m)^(\w+)=([^\r\n]*)", read(Path(f"{root}/{file}"))):
            if name not in env:
                found.setdefault(name, (value, file))
    return found


def is_on(env: Mapping[str, str], name: str) -> bool:
    """Whether a switch such as NCCL_IB_DISABLE is set. NCCL takes any number but 0 for that."""
    return bool(re.match(r"\s*[+-]?(0*[1-9]|0x0*[1-9a-f])", env.get(name, ""), re.IGNORECASE))


def rdma_turned_off(env: Mapping[str, str]) -> str:
    """Returns the setting that sends NCCL's traffic over sockets, or ""."""
    if env.get("NCCL_NET", "").lower() == "socket":
        return f"NCCL_NET={env['NCCL_NET']}"
    return f"NCCL_IB_DISABLE={env['NCCL_IB_DISABLE']}" if is_on(env, "NCCL_IB_DISABLE") else ""


def nvlink_turned_off(env: Mapping[str, str]) -> str:
    """Returns the setting that keeps NCCL from NVLink between nodes, or ""."""
    off = [
        n for n in ("NCCL_MNNVL_ENABLE", "NCCL_CUMEM_ENABLE") if env.get(n) and not is_on(env, n)
    ]
    off += ["NCCL_P2P_DISABLE"] * is_on(env, "NCCL_P2P_DISABLE")
    return f"{off[0]}={env[off[0]]}" if off else ""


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
