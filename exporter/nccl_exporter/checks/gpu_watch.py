"""Reads the GPUs from sysfs and NVML, and remembers them, so that one that leaves is missed."""

import asyncio
import os

from nccl_exporter.checks.gpu_present import UNLISTED
from nccl_exporter.checks.parts import WatchedGpu
from nccl_exporter.checks.reads import Reads
from nccl_exporter.hardware import gpu_access, pci
from nccl_exporter.hardware.nvml import Failure, GpuHealth, NvmlError, open_nvml
from nccl_exporter.hardware.nvml_reader import NO_PERMISSION
from nccl_exporter.model.checks import GpuInfo, PcieLink
from nccl_exporter.model.hardware import Inventory

#: GT/s. An idle GPU lowers its link to Gen1 or Gen2.
_IDLE_SPEED = 5.0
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
        self._on_bus = 0
        #: As it was when the GPUs last had all joined their fabric.
        self.nvlink_domain: str | None = None

    def known(self) -> list[KnownGpu]:
        seen = (gpu for address, gpu in self.gpus.items() if address in self._seen)
        return [(*gpu.info[:4], gpu.most_nvlinks) for gpu in seen]

    async def read_sysfs(self, sysfs: str, inventory: Inventory, virtual: bool) -> None:
        """`virtual` says that this is a virtual machine."""
        if (bus := await self._reads.get("the PCI bus", pci.gpus, sysfs)) is not None:
            self._renew_list(inventory, [device.name for device in bus])
            self._on_bus = len(bus)
        await asyncio.gather(*(self._read_one(sysfs, gpu, virtual) for gpu in self.gpus.values()))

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
        listed |= {address: (name, "") for address, name in inventory.unlisted.items()}
        for address, (name, uuid) in sorted(listed.items()):
            gpu = before.get(address)
            same = gpu and gpu.info.name == name and uuid in ("", gpu.info.uuid)
            self.gpus[address] = gpu if gpu and same else WatchedGpu(GpuInfo(name, address, uuid))
        self._seen = self.gpus.keys() & bus

    async def _read_one(self, sysfs: str, gpu: WatchedGpu, virtual: bool) -> None:
        def read() -> tuple[bool, bool | None, list[PcieLink]]:
            if pci.is_passed_through(device := pci.directory(sysfs, address)):
                return True, None, []
            on_bus = pci.is_on_bus(sysfs, address)
            return False, on_bus, pci.read_path(device, virtual) if on_bus else []

        address = gpu.info.pci_address
        answer = await self._reads.get(gpu.info.name, read) if address in self._seen else None
        gpu.passed_through, gpu.on_bus, path = answer or (gpu.passed_through, None, [])
        link, *uplinks = path or [PcieLink()]
        gpu.saves_power = 0 < link.speed <= _IDLE_SPEED and link.speed < link.max_speed
        gpu.info = gpu.info._replace(pcie=link._replace(speed=0), uplinks=tuple(uplinks))

    async def read_nvml(self, now: float) -> str:
        """Returns why NVML could not be read, or "" if it could."""
        answers: dict[str, GpuHealth] = {}
        absences, error = {}, ""
        try:
            async with open_nvml() as nvml:
                found, failures = await nvml.health()
        except NvmlError as failure:
            error = str(failure)
        else:
            answers = {pci.address(health.pci_bus_id): health for health in found}
            absences = self._absences(set(answers), failures)
        for address, gpu in self.gpus.items():
            gpu.health = health = answers.get(address)
            gpu.absence = absences.get(address)
            gpu.counters.update(health.counters if health else {}, now)
            if health:
                gpu.most_nvlinks = max(gpu.most_nvlinks, health.nvlinks or 0)
                rate = gpu.most_nvlinks * health.nvlink_speed
                gpu.info = gpu.info._replace(
                    uuid=health.uuid,
                    serial=health.serial,
                    firmware=health.firmware,
                    nvlink_rate=rate,
                )
                gpu.best_generation = max(gpu.best_generation, health.pcie_generation)
        if answers and all(health.fabric == "ready" for health in answers.values()):
            domains = {health.nvlink_domain for health in answers.values()}
            self.nvlink_domain = domains.pop() if len(domains) == 1 else ""
        return error

    def _absences(self, answered: set[str], failures: list[Failure]) -> dict[str, Failure]:
        """Says why each GPU gave no answer, unless it may only be hidden from this process."""
        faults = [failure for failure in failures if failure.code != NO_PERMISSION]
        found = {pci.address(each.pci_bus_id): each for each in faults if each.pci_bus_id}
        absent = [a for a, gpu in self.gpus.items() if not gpu.passed_through and a not in answered]
        absent = [address for address in absent if address not in found]
        # Without a handle NVML does not say which GPU has failed, so it must account for them all.
        nameless = [failure for failure in faults if not failure.pci_bus_id]
        if len(absent) <= len(nameless):
            return found | dict(zip(absent, nameless, strict=False))
        if faults == failures:
            for address in absent:
                if not gpu_access.is_hidden(address, self._on_bus, os.environ):
                    found[address] = Failure(address, UNLISTED, "")
        return found
