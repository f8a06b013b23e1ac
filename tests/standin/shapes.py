"""How a node's GPUs and NICs are wired."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    #: Whether an NVSwitch joins the GPUs.
    nvlink: bool = True
    #: Whether one GPU can map another's memory. Without it NCCL goes through shared memory.
    peer_access: bool = True
    #: The InfiniBand NICs on each GPU's PCIe switch. With one, `gpuN` has `mlx5_N`.
    nics_per_gpu: int = 1
    gbit: int = 200
    gpus_per_switch: int = 1
    #: The GT/s and the width of every link below a switch, and of each switch's uplink.
    link: tuple[float, int] = (16, 16)
    uplink: tuple[float, int] = (16, 16)
    bridge_vendor: str = "0x10b5"


SHAPES = {
    "nvswitch": Shape(),
    "shared_switch": Shape(gpus_per_switch=2),
    "pcie": Shape(nvlink=False, peer_access=False),
    "no_rdma": Shape(nics_per_gpu=0),
    # EFA needs a plugin and its hardware, so these NICs are InfiniBand.
    "p5": Shape(nics_per_gpu=4, gbit=100, uplink=(16, 8), bridge_vendor="0x1d0f"),
}
