"""Says when a slowness has lasted long enough to be a fault, and not congestion or a short dip."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nccl_exporter.diagnosis.suspicion import SIGHTINGS, Suspicion

#: Rounds in a row in which a shared path must be slow; and as many where congestion has been seen.
_ROUNDS, _CONGESTED_ROUNDS = 3, 12
_CONGESTION_REMEMBERED = 14 * 86400
#: The length of a dip in seconds. Bad readings within it count as one sighting.
_DIP = 45.0
#: Rounds for which a zone counts as slow after its last slow reading.
_SLOW_ZONE_ROUNDS = 4
_MOST_ZONES = 16


@dataclass(slots=True)
class Persistence:
    interval: float
    #: Until then an operator is waiting for an answer, and one sighting will do for a local part.
    requested_until: float = 0.0
    #: When a zone's uplink last recovered by itself, here or on any node that was heard of.
    congested_at: float | None = None
    #: When each zone's uplink was last found slow, likewise.
    slow_zones: dict[str, float] = field(default_factory=dict)

    @property
    def dip(self) -> float:
        return min(_DIP, self.interval / 20)

    @property
    def round(self) -> float:
        """The least time between two bad readings that count for two rounds."""
        return 0.75 * self.interval

    def congestion_known(self, now: float) -> bool:
        return self.congested_at is not None and now - self.congested_at < _CONGESTION_REMEMBERED

    def lasts(self, suspicion: Suspicion, now: float, shared: bool = False) -> bool:
        """A finding stays one, and wrong data is never waited for. Congestion stops no transfer."""
        reason = suspicion.end.reason
        if suspicion.finding or reason == "corrupt":
            return True
        if shared and reason != "unreachable":
            return suspicion.rounds >= (
                _CONGESTED_ROUNDS if self.congestion_known(now) else _ROUNDS
            )
        at_once = suspicion.under_floor or now < self.requested_until
        times = self.sightings(suspicion.bad_times)
        # A busy node's gaps are too short for all of them, and it would wait hours for the last.
        spread = len(times) == SIGHTINGS - 1 and times[-1] - times[0] >= self.round
        return at_once or spread or len(times) == SIGHTINGS

    def sightings(self, times: list[float]) -> list[float]:
        """The latest of these times that lie a dip's length apart."""
        kept = times[:1]
        for time in times:
            if time - kept[-1] >= self.dip:
                kept.append(time)
        return kept[-SIGHTINGS:]

    def count(self, suspicion: Suspicion, now: float) -> None:
        """Takes note that it is bad now."""
        suspicion.bad_times = self.sightings([*suspicion.bad_times, now])
        if not suspicion.rounds or now - suspicion.round_at >= self.round:
            suspicion.rounds, suspicion.round_at = suspicion.rounds + 1, now

    def slow_now(self, now: float) -> list[str]:
        return [zone for zone, time in self.slow_zones.items() if now - time < 1.5 * self.interval]

    def note(self, congested_at: float | None, slow_zones: Mapping[str, float], now: float) -> None:
        """Takes what this node has seen, or what a peer knows."""
        if congested_at is not None:
            self.congested_at = max(congested_at, self.congested_at or congested_at)
        if slow_zones or self.slow_zones:
            latest = dict(
                sorted([*self.slow_zones.items(), *slow_zones.items()], key=lambda z: z[1])
            )
            recent = [z for z in latest.items() if now - z[1] < _SLOW_ZONE_ROUNDS * self.interval]
            self.slow_zones = dict(recent[-_MOST_ZONES:])
