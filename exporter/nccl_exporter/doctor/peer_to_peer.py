"""What sends the traffic between two PCIe devices through the CPU: ACS and the IOMMU."""

import platform
import struct
from contextlib import suppress
from pathlib import Path

from nccl_exporter.doctor.report import Printout
from nccl_exporter.hardware import pci
from nccl_exporter.hardware.sysfs import RDMA_DEVICES, find, read

_ACS, _ACS_CONTROL = 0x000D, 6
#: P2P Request Redirect and P2P Completion Redirect.
_REDIRECTS = 0x4 | 0x8
_FIRST_EXTENDED = 0x100


def examine(report: Printout, sysfs: str) -> None:
    gpus = [gpu for gpu in pci.gpus(sysfs) if not pci.is_passed_through(gpu)]
    # Virtual machines and Grace need both.
    if not gpus or platform.machine() != "x86_64" or pci.in_virtual_machine(sysfs):
        return
    ports = {port for gpu in gpus for port in _switch_ports(gpu)}
    for nic in find(Path(sysfs, RDMA_DEVICES), "*/device"):
        if ports.intersection(above := _switch_ports(nic)):
            ports.update(above)
    controls = {port.name: _acs_control(port) for port in sorted(ports)}
    redirecting = [name for name, bits in controls.items() if (bits or 0) & _REDIRECTS]
    if None in controls.values():
        report.fact("ACS", "not known, as only root can read it")
    if redirecting:
        report.problem(
            f"ACS redirects peer-to-peer traffic on the switch ports {', '.join(redirecting)}; "
            "turn ACS off in the BIOS, or with setpci -s PORT ECAP_ACS+6.w=0"
        )
    if translated := [gpu.name for gpu in gpus if read(gpu / "iommu_group/type").startswith("DMA")]:
        report.problem(
            f"the IOMMU translates the addresses of {', '.join(translated)}, which slows or breaks "
            "GPUDirect; boot with iommu=pt, or turn the IOMMU off"
        )


def _switch_ports(card: Path) -> list[Path]:
    """Returns the bridges above a card, less the root port, which leads to the CPU anyhow."""
    return [path for path in card.resolve().parents if (path / "vendor").exists()][:-1]


def _acs_control(port: Path) -> int | None:
    """Returns the ACS control register, 0 if the port has none, or None if it cannot be read."""
    with suppress(OSError, struct.error):
        config, offset, seen = (port / "config").read_bytes(), _FIRST_EXTENDED, set()
        while offset >= _FIRST_EXTENDED and offset not in seen:
            capability, following = struct.unpack_from("<HH", config, offset)
            if capability == _ACS:
                return int(struct.unpack_from("<H", config, offset + _ACS_CONTROL)[0])
            seen.add(offset)
            offset = following >> 4 & ~3
        return 0
    return None
