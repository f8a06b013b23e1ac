"""What diagnosis asks the rounds to measure next."""

from collections.abc import Iterable
from enum import IntEnum, auto
from typing import NamedTuple

from nccl_exporter.diagnosis.suspicion import Suspicion
from nccl_exporter.model.sessions import RETESTS


class Purpose(IntEnum):
    """The most urgent comes first."""

    #: Confirm or close a suspicion.
    CONFIRM = auto()
    #: Measure with a third node, to see whether this end is at fault.
    WITNESS = auto()
    #: Ask peers what their own witnesses showed. It needs no session.
    ASK = auto()
    #: Measure again once a dip would be over, to see whether it lasts.
    LASTING = auto()
    #: A further witness, where there are enough already.
    SPARE_WITNESS = auto()
    #: See whether a settled suspicion has healed.
    RECHECK = auto()


_REPEATS = {
    Purpose.CONFIRM: RETESTS,
    Purpose.WITNESS: RETESTS + 1,
    Purpose.SPARE_WITNESS: RETESTS + 1,
}


class RetestRequest(NamedTuple):
    """A session with any one of `peers`, or within this node if there are none."""

    purpose: Purpose
    peers: tuple[str, ...]
    #: When the latest of the suspicions behind it was opened.
    since: float
    #: The suspected devices. Empty means all of them.
    devices: frozenset[str] = frozenset()
    probes: frozenset[str] = frozenset()
    #: They cannot talk, so they are measured by themselves, or they would hide others. Otherwise
    #: the whole group takes part, because with fewer devices NCCL may choose another path.
    apart: bool = False
    #: The latest sighting behind it.
    sighted: float = 0.0

    @classmethod
    def of(cls, suspicion: Suspicion, purpose: Purpose, *peers: str) -> "RetestRequest":
        end = suspicion.end
        devices = frozenset([end.device, suspicion.peer_device] if end.device else []) - {""}
        apart = end.reason == "unreachable"
        probes, sighted = frozenset([suspicion.probe]), max(suspicion.bad_times, default=0)
        return cls(purpose, peers, suspicion.since, devices, probes, apart, sighted)

    @property
    def repeats(self) -> int:
        return _REPEATS.get(self.purpose, 1)


def merge(requests: Iterable[RetestRequest]) -> list[RetestRequest]:
    """Joins the requests that one session can serve, and puts the most urgent first."""
    merged: dict[object, RetestRequest] = {}
    for request in requests:
        key = (request.purpose, request.apart, request.peers or (request.apart and request.devices))
        known = merged.get(key, request)
        merged[key] = request._replace(
            since=max(request.since, known.since),
            devices=request.devices and known.devices and request.devices | known.devices,
            sighted=max(request.sighted, known.sighted),
            probes=request.probes | known.probes,
        )
    return sorted(merged.values(), key=lambda request: request.purpose)
