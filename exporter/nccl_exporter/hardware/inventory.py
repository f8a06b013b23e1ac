"""Which backend and devices this node probes with."""

import glob
import os
from collections.abc import Callable, Iterable, Sequence
from itertools import permutations
from pathlib import Path

from nccl_exporter.config.schema import Config
from nccl_exporter.hardware import pci, topology
from nccl_exporter.hardware.nvml import Gpu, NoLibrary, NvmlError, open_nvml
from nccl_exporter.model.hardware import Device, Inventory
from nccl_exporter.system.offload import Offload

DRIVER_FILES = ("/proc/driver/nvidia", "/dev/nvidiactl", "/dev/nvidia[0-9]*")
_bus = Offload(5.0)


async def read_inventory(config: Config) -> Inventory:
    """Never raises: what keeps the node from probing is the inventory's `problem`."""
    try:
        async with open_nvml() as nvml:
            driver_version, gpus = await nvml.hardware()
    except NvmlError as error:
        return await _without_nvml(config, error)
    if config.backend == "gloo":
        return _cpus(config, driver_version)
    if problem := await _ask_bus(lambda: _left_out(config.health.sysfs, gpus)):
        return Inventory("nccl", (), driver_version, problem=problem)
    if not gpus:
        return Inventory("nccl", (), driver_version, problem="the NVIDIA driver finds no GPU")
    visible = config.env.get("CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
    devices = tuple(
        Device(name, gpu.uuid, gpu.model, gpu.pci_bus_id, _host_link(gpu))
        for index, gpu in enumerate(gpus)
        if visible is None or _is_named(index, gpu, visible.split(","))
        for name in _names(index, config.ranks_per_gpu)
    )
    if not devices:
        problem = f"CUDA_VISIBLE_DEVICES={visible!r} names none of the {len(gpus)} GPUs"
        return Inventory("nccl", (), driver_version, problem=problem)
    wiring = topology.distances(gpus)
    distances = {
        (a.name, b.name): "same_gpu" if a.uuid == b.uuid else wiring[a.uuid, b.uuid]
        for a, b in permutations(devices, 2)
    }
    return Inventory("nccl", devices, driver_version, distances)


async def _without_nvml(config: Config, error: NvmlError) -> Inventory:
    if config.backend == "gloo":
        return _cpus(config)
    if not isinstance(error, NoLibrary):
        fallen = await _ask_bus(lambda: filter(pci.has_fallen_off, pci.gpus(config.health.sysfs)))
        culprit = f"; {fallen}" if fallen else ""
        return Inventory("nccl", problem=f"the NVIDIA driver is not usable: {error}{culprit}")
    module = os.path.join(glob.escape(config.health.sysfs), "module/nvidia")
    if traces := [path for pattern in (*DRIVER_FILES, module) for path in glob.glob(pattern)]:
        return Inventory(
            "nccl",
            problem=f"the NVIDIA driver is loaded ({traces[0]} exists), but libnvidia-ml.so.1 is "
            "not on the library path; in a container, use the NVIDIA runtime",
        )
    if config.backend == "nccl":
        return Inventory("nccl", problem="backend is nccl, but there is no NVIDIA driver")
    return _cpus(config)


def _left_out(sysfs: str, gpus: Sequence[Gpu]) -> list[Path]:
    """NVML may leave a dead GPU out, and the next would then take its name and its rail.

    Where working GPUs are missing too, this is a container that was given only some.
    """
    missing = pci.unlisted(pci.gpus(sysfs), (gpu.pci_bus_id for gpu in gpus))
    return missing if all(map(pci.has_fallen_off, missing)) else []


async def _ask_bus(find_fallen: Callable[[], Iterable[Path]]) -> str:
    """What is wrong, if anything. The kernel holds up questions to a device during its reset."""
    try:
        devices = await _bus.run(lambda: list(find_fallen()))
    except TimeoutError:
        return f"a GPU on the PCI bus gives no answer in {_bus.seconds:g} s"
    return "; ".join(f"the GPU at {device.name} has fallen off the PCI bus" for device in devices)


def _cpus(config: Config, driver_version: str = "") -> Inventory:
    devices = tuple(Device(f"cpu{rank}") for rank in range(config.cpu_ranks))
    return Inventory("gloo", devices, driver_version)


def _names(index: int, ranks: int) -> list[str]:
    return [f"gpu{index}"] if ranks == 1 else [f"gpu{index}.{rank}" for rank in range(ranks)]


def _is_named(index: int, gpu: Gpu, entries: Sequence[str]) -> bool:
    """CUDA takes an index or the start of a UUID, and stops at the first entry that is neither."""
    for entry in map(str.strip, entries):
        if entry == str(index) or (entry.startswith("GPU-") and gpu.uuid.startswith(entry)):
            return True
        if not entry.isdigit() and not entry.startswith("GPU-"):
            break
    return False


def _host_link(gpu: Gpu) -> str:
    known = gpu.pcie_generation and gpu.pcie_width
    return f"pcie{gpu.pcie_generation}x{gpu.pcie_width}" if known else ""
