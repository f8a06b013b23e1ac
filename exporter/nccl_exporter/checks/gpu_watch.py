"""Reads the GPUs from sysfs and NVML, and remembers them, so that one that leaves is missed."""

import asyncio

from nccl_exporter.checks.counters import Counters
from nccl_exporter.checks.parts import WatchedGpu
from nccl_exporter.checks.reads import Reads
from nccl_exporter.hardware import pci
from nccl_exporter.hardware.nvml import GpuHealth, NvmlError, open_nvml
from nccl_exporter.model.checks import GpuInfo, PcieLink
from nccl_exporter.model.hardware import Inventory

#: A GPU's name, PCI address, UUID and serial, and the most NVLinks that it has had up.
KnownGpu = tuple[str, str, str, str, int]


class GpuWatch:
    def __init__(self, reads: Reads, known: list[KnownGpu]) -> None:
        self._reads = reads
        #: By PCI address.
        self.gpus = {
            each[1]: WatchedGpu(GpuInfo(*each[:4]), most_nvlinks=each[4]) for each in known
        }
        #: Only a GPU that sysfs has listed can be missed there.
        self._seen = set(self.gpus)

    def known(self) -> list[KnownGpu]:
        seen = (gpu for address, gpu in self.gpus.items() if address in self._seen)
        return [(*gpu.info[:4], gpu.most_nvlinks) for gpu in seen]

    async def read_sysfs(self, sysfs: str, inventory: Inventory) -> None:
        bus = await self._reads.get("the PCI bus", pci.gpu_addresses, sysfs)
        if bus is not None:
            self._renew_list(inventory, bus)
        await asyncio.gather(*(self._read_one(sysfs, gpu) for gpu in self.gpus.values()))

    def _renew_list(self, inventory: Inventory, bus: list[str]) -> None:
        # NVML renumbers the rest when a GPU leaves, so the old names stay until it is back.
        # A VM that is started on another host may have all of them at new addresses.
        missing = self._seen.difference(bus)
        if missing and (missing != self._seen or len(bus) < len(missing)):
            return
        listed = {
            pci.address(each.pci_bus_id): (each.name.partition(".")[0], each.uuid)
            for each in inventory.devices
            if each.pci_bus_id
        }
        if not listed and self.gpus and not missing:
            return
        before, self.gpus = self.gpus, {}
        listed = listed or {address: (f"gpu{i}", "") for i, address in enumerate(bus)}
        for address, (name, uuid) in listed.items():
            gpu = before.get(address)
            same = gpu and gpu.info.name == name and uuid in ("", gpu.info.uuid)
            self.gpus[address] = gpu if gpu and same else WatchedGpu(GpuInfo(name, address, uuid))
        self._seen = self.gpus.keys() & bus

    async def _read_one(self, sysfs: str, gpu: WatchedGpu) -> None:
        def read() -> tuple[bool | None, PcieLink]:
            return pci.is_on_bus(sysfs, address), pci.read_link(pci.directory(sysfs, address))

        address = gpu.info.pci_address
        answer = await self._reads.get(gpu.info.name, read) if address in self._seen else None
        gpu.on_bus, link = answer or (None, PcieLink())
        gpu.info = gpu.info._replace(pcie=link._replace(speed=0) if gpu.on_bus else PcieLink())

    async def read_nvml(self, now: float) -> str:
        """Returns why NVML could not be read, or "" if it could."""
        found: list[GpuHealth] = []
        lost, error = 0, ""
        try:
            async with open_nvml() as nvml:
                found, lost = await nvml.health()
        except NvmlError as failure:
            error = str(failure)
        answers = {pci.address(health.pci_bus_id): health for health in found}
        # NVML does not say which GPU it has lost, so it must account for all that are absent.
        all_lost = len(self.gpus.keys() - answers.keys()) <= lost
        for address, gpu in self.gpus.items():
            health = answers.get(address)
            # A sum over the links that are up jumps when one comes up.
            if health and gpu.health and health.nvlinks != gpu.health.nvlinks:
                gpu.counters = Counters()
            gpu.health = health
            gpu.lost = all_lost and not health
            gpu.counters.update(health.counters if health else {}, now)
            if health:
                gpu.info = gpu.info._replace(uuid=health.uuid, serial=health.serial)
                gpu.most_nvlinks = max(gpu.most_nvlinks, health.nvlinks or 0)
        return error
