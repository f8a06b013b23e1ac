"""Where the GPUs and the RDMA ports sit on the PCIe tree, as NCCL sees it."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from nccl_exporter.hardware import pci, ports
from nccl_exporter.hardware.nccl_env import selects
from nccl_exporter.hardware.sysfs import read
from nccl_exporter.model.checks import Nic

_DEFAULT_TOPOLOGY = "/var/run/nvidia-topologyd/virtualTopology.xml"
_NETWORK_CLASS = "0x02"
#: No InfiniBand adapter has more ports. The bridge to a Blackwell board's NVSwitches has four.
_MOST_FUNCTIONS = 2


class Place(NamedTuple):
    """A device's place on the tree."""

    #: Nearest first.
    bridges: tuple[str, ...] = ()
    #: The bytes a second that its own link is built for, or 0.
    rate: float = 0.0


class Layout(NamedTuple):
    #: By the GPU's index.
    gpus: Mapping[int, Place]
    #: The ports that NCCL may use. One whose function has no RDMA device goes by its address.
    ports: Mapping[Nic, Place]
    #: How many network cards are on the bus, with or without RDMA.
    cards: int


def read_layout(sysfs: str, bus_ids: Mapping[int, str], env: Mapping[str, str]) -> Layout:
    """`env` has NCCL's variables. No port's state or counter is read."""
    given = _read_topology(env.get("NCCL_TOPO_FILE") or _DEFAULT_TOPOLOGY)

    def place(address: str) -> Place:
        device = pci.directory(sysfs, address)
        bridges = given.get(device.name) or tuple(each.name for each in pci.bridges(device))
        return Place(bridges, pci.read_path(device, virtual=False)[0].rate)

    listed = [
        ports.describe(sysfs, name, port)
        for name, port in ports.port_directories(sysfs).items()
        if not pci.is_virtual(port.parents[1] / "device")
    ]
    functions, hca = pci.of_class(sysfs, _NETWORK_CLASS), env.get("NCCL_IB_HCA", "")
    adapters = [nic for nic in listed if not _manages_nvlink(sysfs, nic, listed)]
    managing = {pci.slot(nic.pci_address) for nic in listed if nic not in adapters}
    # EFA's plugin takes the place of NCCL's own transport, and does not read the variable.
    usable = [nic for nic in adapters if nic.link_layer == ports.EFA]
    # A setting that matches nothing must not hide that the node has RDMA.
    usable = usable or [nic for nic in adapters if selects(hca, nic.name)] or adapters
    usable = [*usable, *_without_device(sysfs, functions, listed, usable)]
    return Layout(
        {index: place(bus_id) for index, bus_id in bus_ids.items()},
        {nic: place(nic.pci_address) if nic.pci_address else Place() for nic in usable},
        len({pci.slot(function.name) for function in functions} - managing),
    )


def _read_topology(file: str) -> dict[str, tuple[str, ...]]:
    """The bridges above each device by NCCL's topology file, which takes the place of sysfs."""
    found: dict[str, tuple[str, ...]] = {}
    with suppress(OSError, ElementTree.ParseError):
        for bridge in ElementTree.parse(file).iter("pci"):
            address = bridge.get("busid", "").lower()
            for below in bridge.findall("pci"):
                # NCCL lists a switch once, and not its ports: the device stands in for its own.
                own = below.get("busid", "").lower()
                found[own] = (own, address, *found.get(address, ())[1:])
    return found


def _manages_nvlink(sysfs: str, nic: Nic, listed: list[Nic]) -> bool:
    """Whether the port's card only manages NVSwitches. Reading its counters floods dmesg."""
    if nic.link_layer != "InfiniBand" or not nic.pci_address:
        return False
    card = {e.pci_address for e in listed if pci.slot(e.pci_address) == pci.slot(nic.pci_address)}
    # Only root can read `vpd`.
    marked = any("SW_MNG" in read(pci.directory(sysfs, function) / "vpd") for function in card)
    return marked or len(card) > _MOST_FUNCTIONS or nic.name.startswith("smi")


def _without_device(
    sysfs: str, functions: list[Path], listed: list[Nic], usable: list[Nic]
) -> list[Nic]:
    """The functions on the bus that have no RDMA device, although their like has one."""

    def kind(function: Path) -> tuple[str, ...]:
        return function.suffix, *(read(function / key) for key in ("vendor", "device", "class"))

    # The board's ID is the RDMA device's, so such a function counts as its chip's usual board.
    models = Counter(nic.model for nic in usable)
    cards = sorted((nic for nic in usable if nic.pci_address), key=lambda nic: models[nic.model])
    like = {kind(pci.directory(sysfs, nic.pci_address)): nic for nic in cards}
    return [
        Nic(function.name, (), function.name, model.link_layer, model=model.model)
        for function in functions
        if not ports.has_device(function.name, listed) and (model := like.get(kind(function)))
    ]


def nic_distances(sysfs: str, bus_id: str) -> tuple[tuple[str, str], ...]:
    """One of `NIC_DISTANCES` for each RDMA device whose distance from the GPU the tree shows."""
    gpu = pci.directory(sysfs, bus_id)
    devices = {port.parents[1] for port in ports.port_directories(sysfs).values()}
    return tuple(
        (device.name, distance)
        for device in sorted(devices)
        if not pci.is_virtual(device / "device")
        if (distance := _distance(gpu, device / "device"))
    )


def _distance(gpu: Path, nic: Path) -> str:
    ours, theirs = pci.bridges(gpu), pci.bridges(nic)
    # A virtual machine may put every device on a root bus, whatever the real tree is.
    if not (ours and theirs):
        return ""
    if ours[-1] == theirs[-1]:
        return "switch"
    if ours[-1].parent == theirs[-1].parent:
        return "host_bridge"
    return "same_socket" if read(gpu / "numa_node") == read(nic / "numa_node") else "other_socket"
