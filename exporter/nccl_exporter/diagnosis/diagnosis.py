"""Turns a node's readings, its checks and its partners' evidence into findings and retests."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from nccl_exporter.diagnosis import intra_node, retest
from nccl_exporter.diagnosis.baselines import Baselines, Conditions
from nccl_exporter.diagnosis.inter_node import Localization
from nccl_exporter.diagnosis.paths import PathHistory
from nccl_exporter.diagnosis.peer_evidence import PeerEvidence
from nccl_exporter.diagnosis.suspicion import (
    BAD,
    CLEARING,
    GOOD,
    Comparison,
    Event,
    LinkEnd,
    State,
    Suspicion,
)
from nccl_exporter.model.checks import CheckResult
from nccl_exporter.model.findings import REASONS, Finding
from nccl_exporter.model.hardware import HOST
from nccl_exporter.model.readings import Link, Measurement, Series

_UNUSED_BASELINE = 90 * 86400


class Diagnosis:
    def __init__(self, node: str, zone: str, interval: float, min_tolerance: float = 0.1) -> None:
        self.node = node
        self.baselines = Baselines(min_tolerance)
        self.localization = Localization(node, zone, interval)
        self.paths = PathHistory()
        #: By this node's end, the peer and the peer's device.
        self.suspicions: dict[tuple[LinkEnd, str, str], Suspicion] = {}
        self.findings: tuple[Finding, ...] = ()
        #: The NIC that each device last used, for the label of a finding.
        self.nics: dict[str, str] = {}

    def _within(self) -> list[Suspicion]:
        return [each for each in self.suspicions.values() if each.peer == self.node]

    def _between(self) -> list[Suspicion]:
        return [each for each in self.suspicions.values() if each.peer != self.node]

    def _by_end(self) -> dict[LinkEnd, list[Suspicion]]:
        ends: dict[LinkEnd, list[Suspicion]] = {}
        for link in self._between():
            ends.setdefault(link.end, []).append(link)
        return ends

    def _rerouted(self) -> bool:
        return any("unreachable" in REASONS[each.reason].explains for each in self.findings)

    def broken_devices(self) -> set[str]:
        """The devices that can talk to no other, whose rails therefore cannot be measured."""
        return {
            f.device for f in self.findings if (f.component, f.reason) == ("device", "unreachable")
        }

    def add_evidence(self, peer: str, evidence: PeerEvidence, now: float) -> None:
        self.localization.evidence[peer] = (evidence, now)

    def evidence(self, listener: str, now: float) -> PeerEvidence:
        localization, broken = self.localization, sorted(self.broken_devices())
        ends = [LinkEnd("unreachable", device, way) for device in broken for way in (True, False)]
        return PeerEvidence(
            self.baselines.levels(),
            (*ends, *(end for end, fault in localization.located.items() if not fault.zone)),
            tuple(end for end, fault in localization.located.items() if fault.zone),
            tuple(localization.normal_readings(listener, self.suspicions.values(), now)),
            bool(self._within()) or self._rerouted(),
            localization.other_zones(),
        )

    def observe(
        self, readings: Sequence[Measurement], conditions: Conditions, now: float
    ) -> dict[Series, float]:
        """Takes one session's readings, and returns what each series was expected to read."""
        expected = {}
        reported = [evidence.levels for evidence, _ in self.localization.evidence.values()]
        for each in self.baselines.compare(readings, conditions, reported, now):
            reading, series = each.reading, each.reading.series
            unpublished = reading.pilot and not reading.stands_in
            if each.expected and not unpublished:
                expected[series] = each.expected
            # Beside a tenant's traffic, a slow host transfer says nothing about the hardware.
            if series.backend == HOST:
                continue
            comparisons = [GOOD] * len(each.comparisons) if unpublished else each.comparisons
            if self.suspicions or self.localization.located or comparisons != [GOOD]:
                reason = "high_latency" if series.quantity == "latency" else "slow"
                normal = len(comparisons) >= CLEARING and (each.clearly_normal or unpublished)
                self._add(reason, reading, comparisons, normal, now, each.class_name)
        self._observe_delivery([each for each in readings if each.series.backend != HOST], now)
        return expected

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

    def observe_failure(self, links: Mapping[Link, str], now: float) -> None:
        """Takes links that failed in a session of their own, each with its probe."""
        for link, probe in links.items():
            series = Series("bandwidth", link.backend, *link[:4])
            self._add("unreachable", Measurement(series, None, probe), [BAD], False, now)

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
            localization.normal.setdefault(end, {})[peer] = (now, reading.value or 0.0)
        for comparison in comparisons:
            fault = localization.fault_for(end, peer) if peer != self.node else None
            if comparison.bad and not fault and key not in self.suspicions:
                self.suspicions[key] = Suspicion(*key, reading.probe, now, reading.pilot)
            suspicion = fault.suspicion if fault else self.suspicions.get(key)
            if suspicion is None:
                continue
            if comparison.bad:
                suspicion.class_name = class_name
            elif (
                class_name != suspicion.class_name
                and (reading.value or 0) < suspicion.witness_floor
            ):
                # Another class may have nothing to compare with, or be this slow by design.
                continue
            elif suspicion.settled and suspicion.finding:
                self._retest_all_of(suspicion.finding)
            suspicion.add(comparison, now)
            if suspicion.state is State.CLOSED and fault:
                del localization.located[end]
            elif suspicion.state is State.CLOSED:
                del self.suspicions[key]

    def _retest_all_of(self, finding: Finding) -> None:
        """When part of a finding recovers, the rest is measured again before it is renamed."""
        located = (fault.suspicion for fault in self.localization.located.values())
        for each in (*self.suspicions.values(), *located):
            if each.finding == finding:
                each.apply(Event.PART_RECOVERS)

    def _explained(self, suspicion: Suspicion) -> bool:
        if suspicion.peer != self.node and self.localization.explained(suspicion):
            return True
        return not suspicion.end.device and self._collective_explained(suspicion)

    def _collective_explained(self, collective: Suspicion) -> bool:
        """Whether a smaller part is the cause.

        An unconfirmed suspicion explains no finding, and slowness explains no wrong data.
        """
        peer, corrupt = collective.peer, collective.end.reason == "corrupt"
        causes = [
            other.end
            for other in self.suspicions.values()
            if other.peer in (self.node, peer) and (other.end.device or other.peer != peer)
            if other.confirmed or not collective.finding
        ]
        if peer != self.node:
            theirs = self.localization.evidence_from(peer)
            located = (*self.localization.located, *theirs.own_faults, *theirs.zone_faults)
            causes += [end for end in located if end.device]
            if (theirs.impaired or self._rerouted()) and not collective.finding and not corrupt:
                return True
        return any(not corrupt or end.reason == "corrupt" for end in causes)

    def update_findings(
        self,
        devices: int,
        checks: Sequence[CheckResult],
        sockets_intended: bool,
        now: float,
        busy: Collection[str] = (),
    ) -> None:
        lent = set(busy) - {each.device for each in self.findings if each.reason == "port_down"}
        localization, zone = self.localization, self.localization.zone
        self.drop(self._explained)
        if broken := {("unreachable", device) for device in self.broken_devices()}:
            self.drop(lambda each: each.peer != self.node and each.end[:2] in broken)
            localization.located = {
                k: f for k, f in localization.located.items() if k[:2] not in broken
            }
        if [end for end, links in self._by_end().items() if localization.locate(end, links, now)]:
            self.drop(self._explained)
        found = [
            *self.paths.findings(self.node, zone, checks, sockets_intended, lent),
            *intra_node.findings(self.node, zone, devices, self._within()),
            *localization.findings(self._between(), devices, now),
        ]
        self.findings = _smallest(
            replace(f, nic=self.nics.get(f.device, "")) if f.component == "nic" and not f.nic else f
            for f in found
        )

    def retests(self, now: float) -> list[retest.RetestRequest]:
        """What to measure or ask next, the most urgent first."""
        within = intra_node.retests(self._within(), now - self.localization.interval / 2)
        return retest.merge([*within, *self.localization.retests(self._by_end(), now)])

    def dead_devices(self, peer: str) -> set[str]:
        """Devices that would probably fail a whole session with `peer`, which may be this node."""
        if peer == self.node:
            return {
                max(f.device, f.peer_device)
                for f in self.findings
                if f.reason == "unreachable" and (f.component == "device" or f.peer_node == peer)
            }
        localization = self.localization
        ends = [s.end for s in self._between() if s.peer == peer or not s.own_normal_at]
        ends += [end for end in localization.located if localization.fault_for(end, peer)]
        ends += localization.evidence_from(peer).own_faults
        return {end.device for end in ends if end.reason == "unreachable"}

    def undecided(self) -> bool:
        """Whether a link is bad and this node may yet turn out to be the cause."""
        return any(link.finding and not link.own_normal_at for link in self._between())

    def drop(self, unwanted: Callable[[Suspicion], bool]) -> None:
        self.suspicions = {key: each for key, each in self.suspicions.items() if not unwanted(each)}

    def forget_peer(self, peer: str) -> None:
        self.drop(lambda suspicion: suspicion.peer == peer)
        self.localization.evidence.pop(peer, None)
        self.baselines.forget(peer)

    def forget_old(self, now: float) -> None:
        self.localization.forget_old(now)
        self.baselines.prune(now - _UNUSED_BASELINE)

    def reset(self) -> int:
        """Forgets the baselines and all that rests on them. Returns how many there were."""
        count = sum(len(each.members) for each in self.baselines.classes.values())
        self.baselines = Baselines(self.baselines.min_tolerance)
        self.suspicions.clear()
        self.localization = replace(self.localization, located={}, normal={}, evidence={})
        self.paths = PathHistory()
        return count


def _smallest(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Returns each finding once, and none that another one explains."""
    found = list(dict.fromkeys(findings))
    devices = {(f.device, f.reason) for f in found if f.component == "device"}
    hidden = {
        (f.component, f.device, f.peer_node, f.peer_device, reason)
        for f in found
        for reason in REASONS[f.reason].explains
    }

    def explained(f: Finding) -> bool:
        if (f.component, f.device, f.peer_node, f.peer_device, f.reason) in hidden:
            return True
        uses_device = f.component == "nic" or (f.component == "link" and f.names_node)
        return uses_device and bool(devices & {(f.device, f.reason), (f.peer_device, f.reason)})

    return tuple(finding for finding in found if not explained(finding))
