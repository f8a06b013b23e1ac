"""Which RDMA ports NCCL would use. Only these are watched."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nccl_exporter.hardware import pci, ports
from nccl_exporter.hardware.nccl_conf import selects
from nccl_exporter.hardware.rails import rail_nics
from nccl_exporter.hardware.sysfs import read
from nccl_exporter.model.checks import Nic


class PortChoice(NamedTuple):
    """All that decides which ports are chosen, besides the PCIe tree."""

    sysfs: str
    #: The name and the PCI address of each GPU.
    gpus: tuple[tuple[str, str], ...]
    #: NCCL_IB_HCA, or None if no port is to be chosen by the tree.
    hca: str | None
    #: Ports or whole devices that the config lists, or that probes have used.
    named: frozenset[str]


def choose(choice: PortChoice, directories: Mapping[str, Path]) -> list[Nic]:
    """The ports that are watched if they have a cable. No port's state or counter is read."""
    nics = {name: ports.describe(choice.sysfs, name, path) for name, path in directories.items()}
    hca = choice.hca or ""
    # A setting that matches nothing must not hide that the node has RDMA.
    hca = hca if any(selects(hca, name) for name in nics) else ""
    gpus = {int(name.removeprefix("gpu")): address for name, address in choice.gpus}
    rails = rail_nics(choice.sysfs, gpus, hca)
    chosen = {name for rail in rails.values() for name in rail} or _commonest(
        directories, nics, hca
    )
    return [
        nic._replace(gpus=tuple(f"gpu{index}" for index, rail in rails.items() if name in rail))
        for name, nic in nics.items()
        if choice.named & {name, name.partition(":")[0]}
        or (choice.hca is not None and name in chosen and not _manages_nvlink(choice.sysfs, nic))
    ]


def _commonest(directories: Mapping[str, Path], nics: Mapping[str, Nic], hca: str) -> set[str]:
    """Where the tree shows no rails, as in many VMs, the commonest kind of NIC is for NCCL."""
    kinds = {
        name: (nic.model, nic.link_layer)
        for name, nic in nics.items()
        if selects(hca, name) or nic.link_layer == ports.EFA
        if not os.path.lexists(directories[name].parents[1] / "device/physfn")
    }
    counts = Counter(kinds.values())
    return {name for name, kind in kinds.items() if counts[kind] == max(counts.values())}


def _manages_nvlink(sysfs: str, nic: Nic) -> bool:
    """Whether the port is there to manage switches, as the ConnectX-7 on a B200 board is."""
    if nic.link_layer != "InfiniBand" or not nic.pci_address:
        return False
    vpd = pci.directory(sysfs, nic.pci_address) / "vpd"
    return nic.name.startswith("smi") or "SW_MNG" in read(vpd)


def cabled(nics: Sequence[Nic], linked: Collection[str], named: Collection[str]) -> list[Nic]:
    """Leaves out the ports that seem to have no cable. `linked` have had a link at some time.

    A rail without one has lost its cable if most rails have theirs. Otherwise it never had any.
    """
    rails: dict[object, list[Nic]] = {}
    for nic in nics:
        rails.setdefault(nic.gpus or nic.pci_address[:-2] or nic.name, []).append(nic)
    dead = [rail for rail in rails.values() if not any(nic.name in linked for nic in rail)]
    faulty = [rail[0] for rail in dead] if 2 * len(dead) < len(rails) else []
    cards = Counter(nic.name.partition(":")[0] for nic in nics)
    certain = {*linked, *named, *(f"{name}:1" for name in named if cards[name] == 1)}
    return [nic for nic in nics if nic.name in certain or nic in faulty]
