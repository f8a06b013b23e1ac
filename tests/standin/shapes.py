"""How a node's GPUs and NICs are wired."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    #: Whether an NVSwitch joins the GPUs.
    nvlink: bool = True
    #: Whether one GPU can map another's memory. Without it NCCL goes through shared memory.
    peer_access: bool = True
    #: Whether each GPU has an InfiniBand NIC on its PCIe switch. `gpuN` has `mlx5_N`.
    rdma: bool = True
    gpus_per_switch: int = 1


SHAPES = {
    "nvswitch": Shape(),
    "shared_switch": Shape(gpus_per_switch=2),
    "pcie": Shape(nvlink=False, peer_access=False),
    "no_rdma": Shape(rdma=False),
}
