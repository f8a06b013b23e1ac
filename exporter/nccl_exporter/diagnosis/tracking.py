"""Opens, follows and closes a node's suspicions, as readings and failures come in."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from nccl_exporter.diagnosis import intra_node
from nccl_exporter.diagnosis.history import Figures
from nccl_exporter.diagnosis.inter_node import Localization, LocatedFault
from nccl_exporter.diagnosis.intermittent import Incident, Intermittent
from nccl_exporter.diagnosis.persistence import Persistence
from nccl_exporter.diagnosis.suspicion import (
    BAD,
    GOOD,
    Comparison,
    LinkEnd,
    Observation,
    State,
    Suspicion,
)
from nccl_exporter.model.findings import Finding, Part
from nccl_exporter.model.readings import Link, Measurement, Series


class SuspicionTracker:
    def __init__(self, node: str, zone: str, interval: float) -> None:
        self.node = node
        self.localization = Localization(node, zone, interval)
        self.persistence = Persistence(interval)
        self.intermittent = Intermittent(node)
        #: By this node's end, the peer and the peer's device.
        self.suspicions: dict[tuple[LinkEnd, str, str], Suspicion] = {}
        #: The figures of the readings that have ended findings since these were last published.
        self.recovered: dict[Part, Figures] = {}

    def _within(self) -> list[Suspicion]:
        return [each for each in self.suspicions.values() if each.peer == self.node]

    def _between(self) -> list[Suspicion]:
        return [each for each in self.suspicions.values() if each.peer != self.node]

    def _by_end(self) -> dict[LinkEnd, list[Suspicion]]:
        ends: dict[LinkEnd, list[Suspicion]] = {}
        for link in self._between():
            ends.setdefault(link.end, []).append(link)
        return ends

    def _followed(self) -> list[Suspicion]:
        located = (fault.suspicion for fault in self.localization.located.values())
        return [*self.suspicions.values(), *located]

    @property
    def _episode(self) -> float:
        return self.persistence.interval / 3

    def _observe_delivery(self, readings: Sequence[Measurement], now: float) -> None:
        ends = [*(end for end, _, _ in self.suspicions), *self.localization.located]
        reasons = {end.reason for end in ends} & {"corrupt", "unreachable"}
        if any(reading.value is None for reading in readings):
            reasons.add("corrupt")
        for reading in readings if reasons else ():
            series, wrong = reading.series, reading.value is None
            if "corrupt" in reasons:
                self._add("corrupt", reading, [Comparison(wrong)], not wrong, now)
            if "unreachable" in reasons and series.quantity == "bandwidth":
                sizeless = Measurement(series._replace(size=0), None, reading.probe)
                self._add("unreachable", sizeless, [GOOD], True, now)

    def observe_failure(self, links: Mapping[Link, str], now: float, cause: str = "") -> None:
        """Takes links that are known to have failed, each with its probe."""
        for link, probe in links.items():
            series = Series("bandwidth", link.backend, *link[:4])
            self._add("unreachable", Measurement(series, None, probe), [BAD], False, now)
            self.intermittent.traced({link.src_node, link.dst_node}, now - self._episode)
        for each in self._followed():
            if each.end.reason == "unreachable" and each.last_bad == now:
                each.cause = cause

    def observe_group_failure(self, peer: str, now: float) -> None:
        """Takes a pair session that failed with nothing to show on which rail."""
        self.intermittent.incidents.append(
            Incident(self.intermittent.sessions, now, "", peer, "", True)
        )

    def observe_devices(self, devices: Iterable[str], failed: bool, probe: str, now: float) -> None:
        """Takes devices on which CUDA failed, or worked."""
        for device in devices if failed or self.suspicions else ():
            series = Series("bandwidth", "", self.node, "", self.node, device, op=intra_node.CUDA)
            self._add(
                "unreachable", Measurement(series, None, probe), [Comparison(failed)], False, now
            )

    def _add(
        self,
        reason: str,
        reading: Measurement,
        comparisons: list[Comparison],
        normal: bool,
        now: float,
        class_name: str = "",
        steady: bool = True,
        accepted: bool = False,
    ) -> None:
        series, localization = reading.series, self.localization
        if series.dst_node == self.node:
            end = LinkEnd(reason, series.dst_device, True, series.size, series.op)
            peer, peer_device = series.src_node, series.src_device or series.root
        else:
            end = LinkEnd(reason, series.src_device, False, series.size)
            peer, peer_device = series.dst_node, series.dst_device
        key = (end, peer, peer_device)
        if normal and peer != self.node:
            localization.note_normal(end, peer, reading.value or 0.0, now)
        for comparison in comparisons:
            fault = localization.fault_for(end, peer) if peer != self.node else None
            if comparison.bad and not fault and key not in self.suspicions:
                self.suspicions[key] = Suspicion(*key, reading.probe, now, reading.pilot)
            suspicion = fault.suspicion if fault else self.suspicions.get(key)
            if suspicion is None:
                continue
            if comparison.bad:
                if fault and localization.peers.get(peer) != localization.peers.get(suspicion.peer):
                    fault.own_zone_at = now
                suspicion.class_name, suspicion.peer = class_name, peer
            elif (accepted or class_name != suspicion.class_name) and (
                reading.value or 0
            ) < suspicion.witness_floor:
                # Another class may have nothing to compare with, or be this slow by design.
                continue
            elif suspicion.settled and suspicion.finding:
                self._retest_all_of(suspicion.finding)
            suspicion.add(comparison, now)
            if comparison.bad:
                self.persistence.count(suspicion, now)
            elif suspicion.state is State.CLOSED:
                self._close(suspicion, fault, steady, now)
                if suspicion.finding and suspicion.measured:
                    part = suspicion.finding.part.as_probed
                    self.recovered[part] = reading.value, suspicion.expected

    def _close(
        self, suspicion: Suspicion, fault: LocatedFault | None, steady: bool, now: float
    ) -> None:
        """Ends it. If it was more than noise, it was congestion or an incident of this end."""
        localization, end = self.localization, suspicion.end
        if fault:
            del localization.located[end]
        else:
            del self.suspicions[end, suspicion.peer, suspicion.peer_device]
        # One slow reading may be noise. Both directions of a rail in one session are not.
        key = (end._replace(inbound=not end.inbound), suspicion.peer, suspicion.peer_device)
        both_ways = key in self.suspicions and self.suspicions[key].since == suspicion.since
        dip = end.reason == "slow" and (suspicion.confirmed_at or both_ways)
        if not (steady and (dip or end.reason == "unreachable")):
            return
        part, peers = (fault.part, fault.peers) if fault else ("own", (suspicion.peer,))
        uplink = part == "zone" or (not fault and suspicion.wide and self._exposed(suspicion.peer))
        if uplink and suspicion.confirmed_at and not suspicion.finding:
            self.persistence.note(now, {}, now)
        for peer in peers if part == "own" else ():
            if peer == self.node or peer in localization.peers:
                self._note_incident(suspicion, peer)

    def _exposed(self, peer: str) -> bool:
        """Whether traffic with it may cross an uplink."""
        return peer != self.node and not self.localization.inside(peer)

    def _note_incident(self, healed: Suspicion, peer: str) -> None:
        """Leaves out what congestion, the node's load or an intermittent peer accounts for."""
        within, exposed, end = peer == self.node, self._exposed(peer), healed.end
        theirs = self.localization.evidence_from(peer).intermittent
        if (healed.wide and (within or exposed)) or {"", healed.peer_device} & set(theirs):
            return
        failed, session = end.reason == "unreachable", self.intermittent.sessions
        unsure = not failed and (exposed or (healed.wide and not self.localization.zoned))
        ends = [(end.device, healed.peer_device)]
        ends += [(healed.peer_device, end.device)] * (within and not end.op)
        self.intermittent.incidents += [
            Incident(session, healed.since, own, peer, other, failed, unsure) for own, other in ends
        ]

    def _retest_all_of(self, finding: Finding) -> None:
        """When part of a finding recovers, the rest is measured again before it is renamed."""
        for each in self._followed():
            if each.finding == finding:
                each.apply(Observation.PART_RECOVERS)

    def drop(self, unwanted: Callable[[Suspicion], bool]) -> None:
        self.suspicions = {key: each for key, each in self.suspicions.items() if not unwanted(each)}
