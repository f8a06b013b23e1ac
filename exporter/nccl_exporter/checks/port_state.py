"""Whether each RDMA port is active."""

from nccl_exporter.hardware import ports
from nccl_exporter.model.checks import CheckResult


def check(sysfs: str) -> list[CheckResult]:
    return [
        CheckResult("port_down", "port", port.name, "good")
        if port.active
        else CheckResult("port_down", "port", port.name, "bad", "no_link", "is down")
        for port in ports.read_ports(sysfs)
    ]
