"""What the passive checks saw, and the parts that they looked at."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

PartKind = Literal["port", "gpu", "node"]
Verdict = Literal["good", "bad", "unknown"]
CheckCause = Literal[
    "",
    "no_link",
    "port_disabled",
    "no_subnet_manager",
    "nic_off_bus",
    "nic_not_in_driver",
    "port_rate",
    "link_flaps",
    "physical_errors",
    "transport_errors",
    "pcie_width",
    "pcie_speed",
    "pcie_replays",
    "nvlink_inactive",
    "nvlink_errors",
    "fabric_not_ready",
    "fabric_unhealthy",
    "gpu_off_bus",
    "gpu_not_in_driver",
    "gpu_needs_reset",
    "gpu_needs_reboot",
    "clock_slowdown",
]


class CheckResult(NamedTuple):
    """One check's verdict on one part. Several checks may share a reason."""

    reason: str
    part: PartKind
    #: A `Nic.name`, a `GpuInfo.name`, or "" for the node.
    name: str
    verdict: Verdict
    #: Set if the verdict is bad, or is unknown and was bad before.
    cause: CheckCause = ""
    #: A phrase that follows the part's name: what is wrong ("is down"), or why it is unknown.
    saw: str = ""


class PcieLink(NamedTuple):
    """A PCIe link, and the best that both of its ends can do. 0 is not known."""

    width: int = 0
    #: GT/s. It is 0 for a GPU's own link, which slows down when idle.
    speed: float = 0.0
    max_width: int = 0
    max_speed: float = 0.0
    #: False where a VM hides or makes up the upper end, so that the best is only the card's.
    slot_known: bool = True
    #: Its lower end, less the function's number: all functions of a card share one link.
    slot: str = ""

    @property
    def rate(self) -> float:
        """The bytes a second that it is built for, less the line code's share."""
        code = 8 / 10 if self.max_speed < 8 else 128 / 130 if self.max_speed < 64 else 242 / 256
        return self.max_speed * 1e9 * self.max_width / 8 * code

    @property
    def trained_low(self) -> bool:
        below = 0 < self.width < self.max_width or 0 < self.speed < self.max_speed
        return self.slot_known and below


class Nic(NamedTuple):
    """A watched RDMA port, named as NCCL names it: `mlx5_0:1`."""

    name: str
    #: The `GpuInfo.name` of each GPU whose rail it is. Empty where the PCIe tree does not tell.
    gpus: tuple[str, ...] = ()
    pci_address: str = ""
    #: "InfiniBand", "Ethernet" (RoCE) or "EFA".
    link_layer: str = ""
    #: "GUID 9c63:c003:00a1:b2c0" or "MAC 9c:63:c0:a1:b2:c0".
    address: str = ""
    #: The negotiated rate in Gb/s, or 0 if the port is not active.
    gigabits: float = 0.0
    pcie: PcieLink = PcieLink()
    model: str = ""
    #: The links from its PCIe switch up to the root, as far as they are known.
    uplinks: tuple[PcieLink, ...] = ()
    firmware: str = ""
    #: The system image GUID, which all ports and virtual functions of one card share.
    card_guid: str = ""


class GpuInfo(NamedTuple):
    """A watched GPU. `name` is its device's, less the rank of `gpu0.1`."""

    name: str
    pci_address: str = ""
    uuid: str = ""
    serial: str = ""
    pcie: PcieLink = PcieLink()
    #: As in `Nic`.
    uplinks: tuple[PcieLink, ...] = ()
    #: The version of its VBIOS.
    firmware: str = ""
    #: The bytes a second that its NVLinks are rated for together, one way, or 0 if not known.
    nvlink_rate: float = 0.0


class CheckReport(NamedTuple):
    """The latest pass of the checks."""

    results: tuple[CheckResult, ...] = ()
    nics: tuple[Nic, ...] = ()
    gpus: tuple[GpuInfo, ...] = ()
    #: False until the first pass has answered.
    ran: bool = True
    #: The entries of `watch.ports` that name no port of this node.
    unknown_ports: tuple[str, ...] = ()
    #: The NVLink domain that all GPUs are in, as "CLUSTER-UUID.CLIQUE". None until it is known.
    nvlink_domain: str | None = None


@dataclass(frozen=True)
class CheckMemory:
    """What the checks keep across a restart. `state.schema.StoredChecks` explains the fields."""

    ports: dict[str, tuple[str, float]] = field(default_factory=dict)
    gpus: list[tuple[str, str, str, str, int]] = field(default_factory=list)
    faults: list[tuple[str, str, str, str]] = field(default_factory=list)
