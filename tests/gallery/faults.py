"""The ways in which a machine's parts break, each with the one finding that it must give."""

from collections.abc import Callable
from typing import NamedTuple

from tests.standin.sysfs import write
from tests.support.nvml import GPU_IS_LOST, RESET_REQUIRED, UNKNOWN


class Fault(NamedTuple):
    reason: str
    cause: str
    #: Takes the machine, and a GPU's index or a port's name.
    apply: Callable
    #: Takes the same, and says whether the part can break in this way.
    fits: Callable = lambda machine, part: True
    #: Counters must rise while they are watched, so it is applied again after the first pass.
    counts: bool = False
    #: Whether a daemon that starts after the fault can know of it.
    shows_at_start: Callable = lambda machine: True


def _fall_off(machine, gpu):
    machine.set_answering(machine.gpus[gpu], False)
    machine.nvml.set(gpu, faults={"nvmlDeviceGetHandleByIndex_v2": GPU_IS_LOST})


def _remove_gpu(machine, gpu):
    machine.remove(machine.gpus[gpu])
    machine.drop_from_nvml(gpu)


def _failing(call, code):
    return lambda machine, gpu: machine.nvml.set(gpu, faults={f"nvmlDeviceGet{call}": code})


def _set_field(field, value):
    return lambda m, gpu: m.nvml.set(gpu, fields=m.nvml.gpus[gpu].fields | {field: value})


def _count(machine, gpu, wanted, more):
    fields = machine.nvml.gpus[gpu].fields
    field = [key for key in fields if wanted(key)][-1]
    machine.nvml.set(gpu, fields=fields | {field: fields[field] + more})


def _halve(device, what):
    file = device / f"current_link_{what}"
    number, _, unit = file.read_text().strip().partition(" ")
    write(device, {file.name: f"{float(number) / 2:g} {unit}".strip()})


def _slow_under_load(machine, gpu):
    generation = machine.nvml.gpus[gpu].trained_generation
    for other in range(len(machine.gpus)):
        machine.nvml.set(other, load=100)
    machine.nvml.set(gpu, trained_generation=generation - 1)


def _halve_uplink(what):
    def apply(machine, gpu):
        for end in machine.gpus[gpu].parents[1], machine.gpus[gpu].parents[2]:
            _halve(end, what)

    return apply


def _is_first_on_a_real_switch(machine, gpu):
    switch = machine.gpus[gpu].parents[1]
    real = not machine.description.keys() & {"flat", "bridges"} and (switch / "class").exists()
    return (
        real and next(each for each in machine.gpus if switch in each.parents) == machine.gpus[gpu]
    )


def _on_nvswitch(machine, gpu):
    return "switch" in machine.nvml.gpus[gpu].nvlinks


def _lose_nvlink(machine, gpu):
    machine.nvml.set(gpu, nvlinks=(None, *machine.nvml.gpus[gpu].nvlinks[1:]))


def _never(machine):
    return False


GPU_FAULTS = {
    "falls off the bus": Fault("gpu_missing", "gpu_off_bus", _fall_off),
    "is dropped from the bus": Fault(
        "gpu_missing", "gpu_off_bus", _remove_gpu, shows_at_start=_never
    ),
    "is not started": Fault("gpu_missing", "gpu_not_in_driver", lambda m, i: m.drop_from_nvml(i)),
    "gives no handle": Fault(
        "gpu_failed", "gpu_needs_reset", _failing("HandleByIndex_v2", UNKNOWN)
    ),
    "refuses queries": Fault("gpu_failed", "gpu_needs_reset", _failing("Serial", RESET_REQUIRED)),
    "asks for a reset": Fault("gpu_failed", "gpu_needs_reset", _set_field(230, 1)),
    "asks for a reboot": Fault("gpu_failed", "gpu_needs_reboot", _set_field(230, 2)),
    "overheats": Fault(
        "gpu_throttled", "clock_slowdown", lambda m, i: m.nvml.set(i, clock_reasons=0x48)
    ),
    "trains narrow": Fault(
        *("pcie_degraded", "pcie_width", lambda m, i: _halve(m.gpus[i], "width")),
        fits=lambda m, i: int((m.gpus[i] / "current_link_width").read_text()) > 1,
    ),
    "trains slow": Fault("pcie_degraded", "pcie_speed", _slow_under_load),
    "replays": Fault(
        *("pcie_degraded", "pcie_replays", lambda m, i: _count(m, i, lambda key: key == 94, 999)),
        counts=True,
    ),
    "has a narrow uplink": Fault(
        "pcie_degraded", "pcie_width", _halve_uplink("width"), _is_first_on_a_real_switch
    ),
    "has a slow uplink": Fault(
        "pcie_degraded", "pcie_speed", _halve_uplink("speed"), _is_first_on_a_real_switch
    ),
    "loses an NVLink": Fault("nvlink_down", "nvlink_inactive", _lose_nvlink, _on_nvswitch),
    "recovers an NVLink": Fault(
        *("nvlink_errors", "nvlink_errors"),
        lambda m, i: _count(m, i, lambda key: key not in (94, 230), 1),
        fits=lambda m, i: bool(m.nvml.gpus[i].nvlinks),
        counts=True,
    ),
    "has a degraded fabric": Fault(
        *("nvlink_down", "fabric_unhealthy", lambda m, i: m.nvml.set(i, fabric_health=0x1A9)),
        fits=lambda m, i: m.nvml.gpus[i].fabric_state == 3,
    ),
}


def _remove_card(machine, port):
    device = machine.device(port)
    machine.drop_rdma_device(port)
    machine.remove(device)


def _halve_rate(machine, port):
    machine.set_port(port, int((machine.port(port) / "rate").read_text().split()[0]) // 2)


def _is_efa(machine, port):
    return "Unknown" in (machine.port(port) / "link_layer").read_text()


def _add_errors(machine, port):
    counter = "hw_counters/rx_drops" if _is_efa(machine, port) else "counters/symbol_error"
    machine.add_errors(port, counter, 1000)


def _has_a_cable(machine, port):
    return not _is_efa(machine, port)


def _has_a_majority(machine):
    return len(machine.rails) > 2


PORT_FAULTS = {
    "goes down": Fault(
        *("port_down", "no_link", lambda m, port: m.set_port(port, 0), _has_a_cable),
        shows_at_start=_has_a_majority,
    ),
    "runs at half its rate": Fault("port_rate_low", "port_rate", _halve_rate, _has_a_cable),
    "loses its RDMA device": Fault(
        *("port_down", "nic_not_in_driver", lambda m, port: m.drop_rdma_device(port)),
        shows_at_start=_has_a_majority,
    ),
    "leaves the bus": Fault("port_down", "nic_off_bus", _remove_card, shows_at_start=_never),
    "trains narrow": Fault(
        *("pcie_degraded", "pcie_width", lambda m, port: _halve(m.device(port), "width")),
        fits=lambda m, port: m.device(port).suffix == ".0",
    ),
    "has errors": Fault("port_errors", "", _add_errors, counts=True),
    "flaps": Fault(
        *("port_flapping", "link_flaps"),
        lambda m, port: m.add_errors(port, "counters/link_downed", 1),
        _has_a_cable,
        counts=True,
    ),
}
