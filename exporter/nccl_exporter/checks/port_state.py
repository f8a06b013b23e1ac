"""Whether each RDMA port is active."""

from nccl_exporter.hardware import ports
from nccl_exporter.model.findings import CheckResult


def check(sysfs: str) -> list[CheckResult]:
    return [
        CheckResult("port_down", port.name, "" if port.active else "is down")
        for port in ports.read_ports(sysfs)
    ]
