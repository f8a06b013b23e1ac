"""Whether the error counters of an InfiniBand, RoCE or EFA port rise too fast.

Counters of congestion are left out, since that is no fault of this node.
"""

from collections.abc import Sequence

from nccl_exporter.checks.counters import Limit
from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedPort

#: NVSentinel's thresholds, and the widths in the kernel's drivers/infiniband/core/sysfs.c.
PHYSICAL = {
    "counters/symbol_error": Limit(120, 3600, bits=16),
    "counters/link_error_recovery": Limit(5, 60, bits=8),
    "counters/port_rcv_errors": Limit(10, bits=16),
    "counters/local_link_integrity_errors": Limit(0, bits=4),
    "counters/excessive_buffer_overrun_errors": Limit(0, bits=4),
}
#: One a second, with room for the burst that a peer's death causes. The last two are EFA's.
TRANSPORT = {
    "hw_counters/local_ack_timeout_err": Limit(100, 100),
    "hw_counters/rx_drops": Limit(100, 100),
    "hw_counters/retrans_timeout_events": Limit(100, 100),
}


def check(port: WatchedPort, ports: Sequence[WatchedPort]) -> Signal | None:
    if excess := port.counters.first_excess(PHYSICAL):
        return Signal("bad", "physical_errors", f"has errors on its link ({excess})")
    if excess := port.counters.first_excess(TRANSPORT):
        # What most ports see at once is another node's fault, or the fabric's.
        affected = sum(bool(other.counters.first_excess(TRANSPORT)) for other in ports)
        if affected <= max(1, len(ports) / 2):
            return Signal("bad", "transport_errors", f"loses packets ({excess})")
    if not port.is_readable:
        return UNKNOWN
    return GOOD if port.counters.known & {*PHYSICAL, *TRANSPORT} else None
