"""Whether an RDMA port runs as fast as it has before, and as the others of its model do."""

from collections.abc import Sequence
from statistics import median_high

from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedPort


def check(port: WatchedPort, ports: Sequence[WatchedPort]) -> Signal:
    nic = port.info
    if not port.status or not nic.gigabits:
        return UNKNOWN
    if down := port.status.bonded_down:
        return Signal("bad", "no_link", f"has lost the link of {', '.join(down)} in its bond")
    usual = median_high(
        other.info.gigabits
        for other in ports
        if other.info.gigabits
        if (other.info.model, other.info.link_layer) == (nic.model, nic.link_layer)
    )
    runs = f"runs at {nic.gigabits:g} Gb/s"
    if nic.gigabits < usual:
        return Signal("bad", "port_rate", f"{runs}, where the other ports run at {usual:g}")
    if nic.gigabits < port.best_gigabits:
        return Signal("bad", "port_rate", f"{runs}, and ran at {port.best_gigabits:g} before")
    return GOOD
