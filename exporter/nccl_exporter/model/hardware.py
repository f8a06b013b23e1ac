"""What a node has to probe with."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Backend = Literal["nccl", "gloo", "host"]
#: Transfers between two nodes' host memory, which gloo carries and which touch no device.
HOST: Backend = "host"
#: The most switches that a node may name above it.
MOST_TIERS = 4
#: How far a NIC is from a GPU, nearest first.
NIC_DISTANCES = ("switch", "host_bridge", "same_socket", "other_socket")


@dataclass(frozen=True, slots=True)
class Device:
    """What one rank runs on. Ranks that share a GPU (`gpu0.0`, `gpu0.1`) share its UUID."""

    name: str
    uuid: str = ""
    model: str = ""
    pci_bus_id: str = ""
    #: What the device's host link is built for, such as "pcie5x16"; not what it trained at.
    host_link: str = ""
    #: The RDMA ports of the device's rail, up or down. Empty where the PCIe tree does not tell.
    nics: tuple[str, ...] = ()
    #: How far each RDMA device, such as "mlx5_0", is on the PCIe tree.
    nic_distances: tuple[tuple[str, str], ...] = ()

    def distance_to(self, ports: str) -> str:
        """The distance of the farthest of ports such as "mlx5_0:1+mlx5_1:1", or "" if unknown."""
        used = {port.partition(":")[0] for port in ports.split("+")}
        found = (distance for nic, distance in self.nic_distances if nic in used)
        return max(found, key=NIC_DISTANCES.index, default="")


@dataclass(frozen=True, slots=True)
class Inventory:
    """What this node can probe with. `problem` says why `devices` is empty, if it is."""

    backend: Backend
    devices: tuple[Device, ...] = ()
    driver_version: str = ""
    #: How two local devices are wired, by their names, such as "nvlink18" or "host_bridge".
    distances: dict[tuple[str, str], str] = field(default_factory=dict)
    problem: str = ""
    #: NCCL's variables: from the config's `env`, the environment and NCCL's own files.
    nccl_env: dict[str, str] = field(default_factory=dict)
    #: NCCL's data goes over TCP, and the node has several NICs that it could take.
    several_tcp_nics: bool = False
    #: What keeps this process from the node's RDMA ports, if it is known that something does.
    rdma_obstacle: str = ""
    #: The GPUs on the PCI bus that NVML should list and does not: the name for each address.
    unlisted: dict[str, str] = field(default_factory=dict)


class Port(NamedTuple):
    """An RDMA port, named as NCCL names it: `mlx5_0:1`."""

    name: str
    active: bool
    rate: str = ""


@dataclass(frozen=True, slots=True)
class Tenancy:
    """Which devices may be probed now. `reason` says why some may not, and is empty otherwise."""

    free: tuple[str, ...]
    reason: str = ""
    detail: str = ""
