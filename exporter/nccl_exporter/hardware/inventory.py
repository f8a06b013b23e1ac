"""Which backend and devices this node probes with."""

import glob
import os
from collections.abc import Iterable, Sequence
from itertools import permutations
from pathlib import Path

from nccl_exporter.config.schema import Config
from nccl_exporter.hardware import pci, ports, topology
from nccl_exporter.hardware.nccl_conf import read_conf
from nccl_exporter.hardware.nvml import Gpu, NoLibrary, NvmlError, open_nvml
from nccl_exporter.hardware.rails import nic_distances, rail_nics
from nccl_exporter.model.hardware import Device, Inventory
from nccl_exporter.system.offload import Offload

DRIVER_FILES = ("/proc/driver/nvidia", "/dev/nvidiactl", "/dev/nvidia[0-9]*")
#: The kernel holds up questions to a device during its reset.
_bus = Offload(5.0)


async def read_inventory(config: Config) -> Inventory:
    """Never raises: what keeps the node from probing is the inventory's `problem`."""
    version = ""
    try:
        try:
            async with open_nvml() as nvml:
                version, gpus = await nvml.hardware()
        except NvmlError as error:
            return await _without_nvml(config, error)
        if config.backend == "gloo":
            return _cpus(config, version)
        return await _bus.run(lambda: _with_gpus(config, version, gpus))
    except TimeoutError:
        problem = f"a GPU on the PCI bus gives no answer in {_bus.seconds:g} s"
        return Inventory("nccl", (), version, problem=problem)


def _with_gpus(config: Config, version: str, gpus: Sequence[Gpu]) -> Inventory:
    sysfs, env = config.health.sysfs, os.environ | config.env
    # NVML may leave a dead GPU out, and the next would then take its name and its rail. Where
    # working GPUs are missing too, this is a container that was given only some.
    missing = pci.gpus(sysfs, without=(gpu.pci_bus_id for gpu in gpus))
    if missing and all(map(pci.has_fallen_off, missing)):
        return Inventory("nccl", (), version, problem="; ".join(_fallen_off(missing)))
    if not gpus:
        return Inventory("nccl", (), version, problem="the NVIDIA driver finds no GPU")
    visible = env.get("CUDA_VISIBLE_DEVICES")
    chosen = {i: gpu for i, gpu in enumerate(gpus) if visible is None or _is_named(i, gpu, visible)}
    if not chosen:
        problem = f"CUDA_VISIBLE_DEVICES={visible!r} names none of the {len(gpus)} GPUs"
        return Inventory("nccl", (), version, problem=problem)
    conf = {name: value for name, (value, _) in read_conf(env).items()}
    env |= conf
    on_sockets = config.health.sockets_intended or config.ranks_per_gpu > 1
    on_sockets |= env.get("NCCL_IB_DISABLE") == "1" or env.get("NCCL_NET", "").lower() == "socket"
    on_sockets |= not ports.port_directories(sysfs)
    bus_ids = {index: gpu.pci_bus_id for index, gpu in chosen.items()}
    nics = {} if on_sockets else rail_nics(sysfs, bus_ids, env.get("NCCL_IB_HCA", ""))
    devices = tuple(
        Device(
            name,
            gpu.uuid,
            gpu.model,
            gpu.pci_bus_id,
            _host_link(gpu),
            nics.get(index, ()),
            () if on_sockets else nic_distances(sysfs, gpu.pci_bus_id),
        )
        for index, gpu in chosen.items()
        for name in _names(index, config.ranks_per_gpu)
    )
    wiring = topology.distances(gpus)
    distances = {
        (a.name, b.name): "same_gpu" if a.uuid == b.uuid else wiring[a.uuid, b.uuid]
        for a, b in permutations(devices, 2)
    }
    several = on_sockets and len(ports.physical_interfaces(sysfs)) > 1
    return Inventory("nccl", devices, version, distances, nccl_conf=conf, several_tcp_nics=several)


async def _without_nvml(config: Config, error: NvmlError) -> Inventory:
    if config.backend == "gloo":
        return _cpus(config)
    sysfs = config.health.sysfs
    if not isinstance(error, NoLibrary):
        fallen = await _bus.run(lambda: _fallen_off(filter(pci.has_fallen_off, pci.gpus(sysfs))))
        problem = "; ".join([f"the NVIDIA driver is not usable: {error}", *fallen])
        return Inventory("nccl", problem=problem)
    module = os.path.join(glob.escape(sysfs), "module/nvidia")
    if traces := [path for pattern in (*DRIVER_FILES, module) for path in glob.glob(pattern)]:
        return Inventory(
            "nccl",
            problem=f"the NVIDIA driver is loaded ({traces[0]} exists), but libnvidia-ml.so.1 is "
            "not on the library path; in a container, use the NVIDIA runtime",
        )
    if config.backend == "nccl":
        return Inventory("nccl", problem="backend is nccl, but there is no NVIDIA driver")
    return _cpus(config)


def _fallen_off(devices: Iterable[Path]) -> list[str]:
    return [f"the GPU at {device.name} has fallen off the PCI bus" for device in devices]


def _cpus(config: Config, driver_version: str = "") -> Inventory:
    devices = tuple(Device(f"cpu{rank}") for rank in range(config.cpu_ranks))
    return Inventory("gloo", devices, driver_version)


def _names(index: int, ranks: int) -> list[str]:
    return [f"gpu{index}"] if ranks == 1 else [f"gpu{index}.{rank}" for rank in range(ranks)]


def _is_named(index: int, gpu: Gpu, visible: str) -> bool:
    """CUDA takes an index or the start of a UUID, and stops at the first entry that is neither."""
    for entry in map(str.strip, visible.split(",")):
        if entry == str(index) or (entry.startswith("GPU-") and gpu.uuid.startswith(entry)):
            return True
        if not entry.isdigit() and not entry.startswith("GPU-"):
            break
    return False


def _host_link(gpu: Gpu) -> str:
    known = gpu.pcie_generation and gpu.pcie_width
    return f"pcie{gpu.pcie_generation}x{gpu.pcie_width}" if known else ""
