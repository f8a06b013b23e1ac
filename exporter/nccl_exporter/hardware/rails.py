"""Which RDMA ports belong to each GPU, and how far the others are, by the PCIe tree alone."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

from nccl_exporter.hardware import pci
from nccl_exporter.hardware.nccl_conf import selects
from nccl_exporter.hardware.ports import NATIVE_LAYERS, nic_model, port_directories
from nccl_exporter.hardware.sysfs import read

_PCI_DEVICE = re.compile(r".*/\w{4,}:\w\w:\w\w\.\d")


def rail_nics(sysfs: str, bus_ids: Mapping[int, str], hca: str) -> dict[int, tuple[str, ...]]:
    """The ports of each GPU, by its index. `hca` is NCCL_IB_HCA.

    A GPU is left out if it shares no switch with a NIC, or one with fewer NICs than GPUs.
    """
    # NCCL fuses the ports of one adapter, which are all the functions below one bridge.
    adapters: defaultdict[str, list[str]] = defaultdict(list)
    for name, port in port_directories(sysfs).items():
        device = port.parents[1] / "device"
        selected = selects(hca, name) or read(port / "link_layer") not in NATIVE_LAYERS
        # Virtual functions come and go with tenants.
        if selected and not os.path.lexists(device / "physfn"):
            adapters[os.path.dirname(os.path.realpath(device))].append(name)
    nearest = {i: _nearest(pci.directory(sysfs, bus), adapters) for i, bus in bus_ids.items()}
    model = {adapter: nic_model(sysfs, ports[0]) for adapter, ports in adapters.items()}
    usage = Counter(model[adapter] for near in nearest.values() for adapter in near)
    rails = {}
    for index, near in nearest.items():
        # A NIC of a rarer model, beside the one that most GPUs have, is for storage.
        most = max((usage[model[adapter]] for adapter in near), default=0)
        nics = [adapters[adapter] for adapter in near if usage[model[adapter]] == most]
        if len(nics) >= (gpus := list(nearest.values()).count(near)):
            rails[index] = tuple(port for n in _share(index, gpus, len(nics)) for port in nics[n])
    return rails


def _nearest(gpu: Path, adapters: Mapping[str, object]) -> list[str]:
    """The adapters below the GPU's nearest bridge that has any, in bus order."""
    bridges = _bridges(Path(os.path.realpath(gpu)))
    below = (sorted(a for a in adapters if a.startswith(bridge)) for bridge in bridges)
    return next(filter(None, below), [])


def _share(index: int, gpus: int, nics: int) -> list[int]:
    """Which of a switch's NICs the GPU of that index takes, as in ncclTopoGetLocalNet."""
    first = index % gpus
    if nics.bit_count() == 1:
        first = int(f"{first:0{nics.bit_length() - 1}b}"[::-1], 2)
    return sorted(n % nics for n in range(first, first + -(-nics // gpus)))


def nic_distances(sysfs: str, bus_id: str) -> tuple[tuple[str, str], ...]:
    """One of `NIC_DISTANCES` for each RDMA device whose distance from the GPU the tree shows."""
    gpu = Path(os.path.realpath(pci.directory(sysfs, bus_id)))
    devices = {port.parents[1] for port in port_directories(sysfs).values()}
    return tuple(
        (device.name, distance)
        for device in sorted(devices)
        if not os.path.lexists(device / "device/physfn")
        if (distance := _distance(gpu, Path(os.path.realpath(device / "device"))))
    )


def _distance(gpu: Path, nic: Path) -> str:
    ours, theirs = _bridges(gpu), _bridges(nic)
    # A virtual machine may put every device on a root bus, whatever the real tree is.
    if not (ours and theirs):
        return ""
    if ours[-1] == theirs[-1]:
        return "switch"
    if os.path.dirname(ours[-1]) == os.path.dirname(theirs[-1]):
        return "host_bridge"
    return "same_socket" if read(gpu / "numa_node") == read(nic / "numa_node") else "other_socket"


def _bridges(device: Path) -> list[str]:
    """The bridges above a device, nearest first."""
    return list(filter(_PCI_DEVICE.fullmatch, map(str, device.parents)))
