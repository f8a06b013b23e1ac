"""NCCL's variables that keep it from the hardware, or that name what is not there."""

from collections.abc import Mapping
from pathlib import Path

import psutil

from nccl_exporter.config.schema import Config
from nccl_exporter.doctor import rdma
from nccl_exporter.doctor.report import Printout
from nccl_exporter.hardware.nccl_env import is_on, selects
from nccl_exporter.hardware.ports import NATIVE_LAYERS, port_directories, read_ports
from nccl_exporter.hardware.sysfs import read

_UNSET = "unset it, or set health.sockets_intended"


def examine(report: Printout, config: Config, variables: Mapping[str, str], gpus: int) -> None:
    listing = variables.get("NCCL_SOCKET_IFNAME", "")
    if not config.interfaces and not any(selects(listing, name) for name in psutil.net_if_addrs()):
        report.problem(
            f"NCCL_SOCKET_IFNAME={listing} matches no interface; name one of those listed above"
        )
    if gpus > 1 and is_on(variables, "NCCL_P2P_DISABLE"):
        report.problem("NCCL_P2P_DISABLE=1 keeps the GPUs from NVLink and PCIe P2P; unset it")
    sysfs = config.health.sysfs
    layers = rdma.active_layers(sysfs)
    if config.health.sockets_intended or not layers:
        return
    if variables.get("NCCL_NET", "").lower() == "socket":
        report.problem(f"NCCL_NET={variables['NCCL_NET']} turns off RDMA; {_UNSET}")
    if layers <= NATIVE_LAYERS:
        _verbs(report, sysfs, variables)


def _verbs(report: Printout, sysfs: str, variables: Mapping[str, str]) -> None:
    """Examines what only NCCL's own InfiniBand and RoCE transport reads."""
    if is_on(variables, "NCCL_IB_DISABLE"):
        report.problem(f"NCCL_IB_DISABLE=1 turns off InfiniBand and RoCE; {_UNSET}")
    if variables.get("NCCL_DMABUF_ENABLE") == "0" and not rdma.has_peer_memory(sysfs):
        report.problem(
            "nvidia_peermem is not loaded and NCCL_DMABUF_ENABLE=0, so there is no GPUDirect RDMA; "
            "load the module, or unset the variable"
        )
    hca, active = variables.get("NCCL_IB_HCA", ""), [p.name for p in read_ports(sysfs) if p.active]
    chosen = [name for name in active if selects(hca, name)]
    if not chosen:
        report.problem(
            f"NCCL_IB_HCA={hca} matches no active port; unset it, or use {', '.join(active)}"
        )
    index, folders = variables.get("NCCL_IB_GID_INDEX", ""), port_directories(sysfs)
    if empty := [name for name in chosen if name in folders and _lacks_gid(folders[name], index)]:
        report.problem(
            f"NCCL_IB_GID_INDEX={index} names an empty GID on {', '.join(empty)}; "
            "unset it, so that NCCL chooses, or take an index from show_gids"
        )


def _lacks_gid(port: Path, index: str) -> bool:
    on_roce = read(port / "link_layer") == "Ethernet" and (port / "gids").exists()
    return on_roce and index.isdigit() and not read(port / "gids" / index).strip("0:")
