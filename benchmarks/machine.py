"""The hardware and the versions that GPU figures belong to. Needs a GPU."""

import os
import platform
import sys
from pathlib import Path

import psutil

from benchmarks import gpus
from benchmarks.markdown import header, row
from nccl_exporter import __version__


def main():
    inventory = gpus.inventory()
    header("part", "what is there")
    for gpu in inventory.devices:
        row(gpu.name, ", ".join(filter(None, [gpu.model, gpu.pci_bus_id, gpu.host_link])))
    row("between GPUs", ", ".join(sorted(set(inventory.distances.values()))) or "only one GPU")
    nics = sorted(path.name for path in Path("/sys/class/infiniband").glob("*"))
    row("RDMA devices", ", ".join(nics) or "none")
    memory, shm = psutil.virtual_memory().total >> 30, psutil.disk_usage("/dev/shm").total >> 20
    row("host", f"{len(os.sched_getaffinity(0))} cores, {memory} GiB, /dev/shm of {shm} MiB")
    row("system", f"{platform.platform()}, Python {platform.python_version()}")
    row("driver", inventory.driver_version)
    row("nccl-exporter", __version__)
    settings = [f"{key}={value}" for key, value in os.environ.items() if key.startswith("NCCL_")]
    row("NCCL settings", " ".join(sorted(settings)) or "none")

    import torch

    row("torch", f"{torch.__version__}, CUDA {torch.version.cuda}")
    if not torch.cuda.is_available():
        sys.exit("This torch cannot use the GPUs.")
    row("NCCL", ".".join(map(str, torch.cuda.nccl.version())))


if __name__ == "__main__":
    main()
