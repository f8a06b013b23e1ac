"""Whether an RDMA port is active."""

from collections.abc import Sequence

from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedPort


def check(port: WatchedPort, _: Sequence[WatchedPort]) -> Signal:
    if not (status := port.status):
        return UNKNOWN
    if status.active:
        return GOOD
    if status.missing == "nic_off_bus":
        return Signal("bad", "nic_off_bus", "has left the PCI bus")
    if status.missing:
        return Signal("bad", "nic_not_in_driver", "is on the PCI bus but has no RDMA device")
    if status.waits_for_manager:
        return Signal("bad", "no_subnet_manager", f"has a link, but stays in {status.state}")
    # On Ethernet, a port without a cable reads as disabled too.
    if status.physical == "Disabled" and port.info.link_layer == "InfiniBand":
        return Signal("bad", "port_disabled", "is disabled")
    return Signal("bad", "no_link", "is down")
