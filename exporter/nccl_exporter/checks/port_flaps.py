"""Whether an RDMA port's link goes down and comes back."""

from collections.abc import Sequence

from nccl_exporter.checks.counters import Limit
from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedPort
from nccl_exporter.hardware.ports import CARRIER_CHANGES

LINK_DOWNED = "counters/link_downed"
#: Taking an interface down and up, as lending it to a pod does, changes its carrier twice.
LIMITS = {LINK_DOWNED: Limit(0, bits=8), CARRIER_CHANGES: Limit(2, 600)}
_DAILY = {LINK_DOWNED: Limit(4, 86400, bits=8)}


def check(port: WatchedPort, _: Sequence[WatchedPort]) -> Signal | None:
    # A drop that left the port down is the state's to report, unless drops keep coming.
    if excess := port.counters.first_excess(LIMITS if port.stayed_active else _DAILY):
        return Signal("bad", "link_flaps", f"drops its link ({excess})")
    if not port.is_readable:
        return UNKNOWN
    return GOOD if port.counters.known & LIMITS.keys() else None
