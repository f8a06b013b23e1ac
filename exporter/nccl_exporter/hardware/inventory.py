"""Which backend and devices this node probes with."""

import glob
import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import permutations
from pathlib import Path

from nccl_exporter.config.schema import Config
from nccl_exporter.hardware import gpu_access, pci, ports, topology
from nccl_exporter.hardware.layout import nic_distances, read_layout
from nccl_exporter.hardware.nccl_env import rdma_turned_off, read_env
from nccl_exporter.hardware.nvml import Gpu, Hardware, NoLibrary, NvmlError, open_nvml
from nccl_exporter.hardware.rails import find_rails
from nccl_exporter.model.hardware import Device, Inventory
from nccl_exporter.system.offload import Offload

DRIVER_FILES = ("/proc/driver/nvidia", "/dev/nvidiactl", gpu_access.DEVICE_FILES)
#: The kernel holds up questions to a device during its reset.
_bus = Offload(5.0)


async def read_inventory(config: Config) -> Inventory:
    """Never raises: what keeps the node from probing is the inventory's `problem`."""
    env = read_env(config.env)
    return replace(await _read_devices(config, env), nccl_env=env)


async def _read_devices(config: Config, env: dict[str, str]) -> Inventory:
    version = ""
    try:
        try:
            async with open_nvml() as nvml:
                hardware = await nvml.hardware()
        except NvmlError as error:
            return await _without_nvml(config, error)
        version = hardware.driver_version
        if config.backend == "gloo":
            return _cpus(config, version)
        return await _bus.run(lambda: _with_gpus(config, hardware, env))
    except TimeoutError:
        problem = f"a GPU on the PCI bus gives no answer in {_bus.seconds:g} s"
        return Inventory("nccl", (), version, problem=problem)


def _with_gpus(config: Config, hardware: Hardware, env: dict[str, str]) -> Inventory:
    sysfs, (version, gpus, denied) = config.health.sysfs, hardware
    listed = {pci.address(gpu.pci_bus_id): gpu for gpu in gpus}
    on_bus = {device.name: device for device in pci.gpus(sysfs)}
    unlisted = {
        address: device
        for address, device in on_bus.items()
        if address not in listed and not denied
        if not gpu_access.is_hidden(address, len(on_bus), os.environ)
    }
    # A GPU that NVML leaves out keeps its number, or the next would take its name and its rail.
    numbers = {address: number for number, address in enumerate(sorted(listed | unlisted))}
    empty = Inventory("nccl", (), version, unlisted={a: f"gpu{numbers[a]}" for a in unlisted})
    if fallen := _fallen_off(unlisted.values()):
        return replace(empty, problem="; ".join(fallen))
    if not gpus:
        return replace(empty, problem="the NVIDIA driver finds no GPU")
    visible = (os.environ | config.env).get("CUDA_VISIBLE_DEVICES")
    chosen = {
        numbers[address]: gpu
        for index, (address, gpu) in enumerate(listed.items())
        if visible is None or _is_named(index, gpu, visible)
    }
    if not chosen:
        problem = f"CUDA_VISIBLE_DEVICES={visible!r} names none of the {len(gpus)} GPUs"
        return replace(empty, problem=problem)
    obstacle = rdma_turned_off(env)
    on_sockets = config.health.sockets_intended or config.ranks_per_gpu > 1
    on_sockets |= bool(obstacle) or not ports.port_directories(sysfs)
    if not (obstacle or ports.can_open_devices()):
        obstacle = f"it can open no {ports.DEVICE_FILES}"
    nics = {} if on_sockets else _rails(sysfs, chosen, env)
    devices = tuple(
        Device(
            name,
            gpu.uuid,
            gpu.model,
            gpu.pci_bus_id,
            _host_link(gpu),
            nics.get(number, ()),
            () if on_sockets else nic_distances(sysfs, gpu.pci_bus_id),
        )
        for number, gpu in chosen.items()
        for name in _names(number, config.ranks_per_gpu)
    )
    wiring = topology.distances(gpus)
    return replace(
        empty,
        devices=devices,
        distances={
            (a.name, b.name): "same_gpu" if a.uuid == b.uuid else wiring[a.uuid, b.uuid]
            for a, b in permutations(devices, 2)
        },
        several_tcp_nics=on_sockets and len(ports.physical_interfaces(sysfs)) > 1,
        rdma_obstacle=obstacle,
    )


def _rails(sysfs: str, gpus: dict[int, Gpu], env: dict[str, str]) -> dict[int, tuple[str, ...]]:
    layout = read_layout(sysfs, {number: gpu.pci_bus_id for number, gpu in gpus.items()}, env)
    statuses = {nic.name: ports.read_status(sysfs, nic.name) for nic in layout.ports}
    linked = {name: each.gigabits for name, each in statuses.items() if each and each.has_link}
    return find_rails(layout, linked).of_gpu


async def _without_nvml(config: Config, error: NvmlError) -> Inventory:
    if config.backend == "gloo":
        return _cpus(config)
    sysfs = config.health.sysfs
    if not isinstance(error, NoLibrary):
        fallen = await _bus.run(lambda: _fallen_off(pci.gpus(sysfs)))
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
    fallen = (d for d in devices if not pci.is_passed_through(d) and pci.has_fallen_off(d))
    return [f"the GPU at {device.name} has fallen off the PCI bus" for device in fallen]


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
