"""The GPUs on the PCI bus, beside those that NVML lists. `parts` says which are at fault."""

from nccl_exporter.doctor.report import Printout
from nccl_exporter.hardware import pci
from nccl_exporter.hardware.sysfs import read
from nccl_exporter.model.hardware import Inventory


def examine(report: Printout, sysfs: str, inventory: Inventory) -> None:
    if not (gpus := pci.gpus(sysfs)):
        return
    report.section("PCI bus")
    probed = {pci.address(device.pci_bus_id) for device in inventory.devices if device.pci_bus_id}
    for gpu in gpus:
        if not pci.is_passed_through(gpu) and pci.has_fallen_off(gpu):
            report.fact(gpu.name, "does not answer")
            report.problem(f"the GPU at {gpu.name} has fallen off the PCI bus; see dmesg")
            continue
        # The speed is left out, as an idle GPU lowers it to save power.
        now, most = read(gpu / "current_link_width"), read(gpu / "max_link_width")
        facts = [f"driver {pci.driver(gpu) or 'none'}", now and f"x{now} of x{most}"]
        facts.append("not probed" if probed and gpu.name not in probed else "")
        report.fact(gpu.name, ", ".join(filter(None, facts)))
