"""The GPUs on the PCI bus, beside those that NVML lists."""

from collections.abc import Mapping

from nccl_exporter.doctor.report import Report
from nccl_exporter.hardware import pci
from nccl_exporter.hardware.sysfs import read
from nccl_exporter.model.hardware import Inventory


def examine(report: Report, sysfs: str, inventory: Inventory, variables: Mapping[str, str]) -> None:
    if not (gpus := pci.gpus(sysfs)):
        return
    report.section("PCI bus")
    listed = [device.pci_bus_id for device in inventory.devices if device.pci_bus_id]
    missing = pci.gpus(sysfs, without=listed) if listed else []
    for gpu in gpus:
        if pci.has_fallen_off(gpu):
            report.fact(gpu.name, "does not answer")
            report.problem(f"the GPU at {gpu.name} has fallen off the PCI bus; see dmesg")
            continue
        # The speed is left out, as an idle GPU lowers it to save power.
        now, most = read(gpu / "current_link_width"), read(gpu / "max_link_width")
        facts = [f"driver {pci.driver(gpu) or 'none'}", now and f"x{now} of x{most}"]
        facts.append("not probed" if gpu in missing else "")
        report.fact(gpu.name, ", ".join(filter(None, facts)))
    chosen = variables.get("NVIDIA_VISIBLE_DEVICES", "all") != "all"
    if missing and not chosen and "CUDA_VISIBLE_DEVICES" not in variables:
        report.problem(
            f"NVML does not list {', '.join(gpu.name for gpu in missing)}; "
            "unless a container or a cgroup hides them, see dmesg"
        )
