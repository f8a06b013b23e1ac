"""Turns a node's readings, its checks and its partners' evidence into findings and retests."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from nccl_exporter.diagnosis import intra_node, retest
from nccl_exporter.diagnosis.baselines import Baselines, Conditions, Votes
from nccl_exporter.diagnosis.failed_checks import FailedCheck
from nccl_exporter.diagnosis.fleet import Fleet
from nccl_exporter.diagnosis.inter_node import Localization, LocatedFault
from nccl_exporter.diagnosis.intermittent import Incident, Intermittent
from nccl_exporter.diagnosis.link_findings import LinkFindings
from nccl_exporter.diagnosis.paths import PathHistory
from nccl_exporter.diagnosis.peer_evidence import ClassReading, PeerEvidence
from nccl_exporter.diagnosis.persistence import Persistence
from nccl_exporter.diagnosis.shared_slowness import SharedSlowness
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
from nccl_exporter.model.findings import REASONS, Finding
from nccl_exporter.model.hardware import HOST
from nccl_exporter.model.readings import Link, Measurement, Series
from nccl_exporter.model.sessions import Software

_UNUSED_BASELINE = 90 * 86400
_ASKED = 4


class Diagnosis:
    def __init__(self, node: str, zone: str, interval: float, min_tolerance: float = 0.1) -> None:
        self.node = node
        self.baselines = Baselines(min_tolerance)
        self.localization = Localization(node, zone, interval)
        self.persistence = Persistence(interval)
        self.paths, self.fleet, self.intermittent = PathHistory(), Fleet(node), Intermittent(node)
        #: The node's devices, and its software, as of the last `update_findings`.
        self.devices: tuple[str, ...] = ()
        self.software = Software()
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
        explains = (REASONS[each.reason].explains for each in self.findings)
        return bool(self.localization.checked) or any("unreachable" in each for each in explains)

    def broken_devices(self) -> set[str]:
        """The devices that can talk to no other, whose rails therefore cannot be measured."""
        return {
            f.device for f in self.findings if (f.component, f.reason) == ("device", "unreachable")
        }

    def _followed(self) -> list[Suspicion]:
        located = (fault.suspicion for fault in self.localization.located.values())
        return [*self.suspicions.values(), *located]

    def congested(self, now: float) -> bool:
        """Whether the zone's uplink is slow, and has not been for long enough to be a finding."""
        lately = now - 2 * self.persistence.interval
        slow = [f.suspicion for f in self.localization.located.values() if f.part == "zone"]
        return any(not each.finding and each.settled and each.last_bad > lately for each in slow)

    def begin_requested_round(self, now: float) -> None:
        """It counts as a round of its own, however soon after the last one it comes."""
        self.persistence.requested_until = now + self.persistence.interval / 4
        for each in self._followed():
            each.round_at = 0.0

    def add_evidence(self, peer: str, theirs: PeerEvidence) -> None:
        # From now on these classes are judged by a lower level, at which the peer is normal.
        if lowered := theirs.depths.items() - self.localization.evidence_from(peer).depths.items():
            self.drop(lambda s: s.peer == peer and s.wide and s.class_name in dict(lowered))
        self.localization.evidence[peer] = theirs
        self.persistence.note(theirs.congested_at, theirs.slow_zones, theirs.heard)
        if faulty := [*theirs.intermittent, *(end.device for end in theirs.own_faults)]:
            self.intermittent.forget(peer, faulty)
        if theirs.devices:
            present = {"", *theirs.devices}
            self.drop(
                lambda s: s.peer == peer and bool(s.end.device) and s.peer_device not in present
            )

    def evidence(self, listener: str) -> PeerEvidence:
        localization, broken = self.localization, sorted(self.broken_devices())
        dead = [LinkEnd("unreachable", device, way) for device in broken for way in (True, False)]

        def located(*parts: str) -> tuple[LinkEnd, ...]:
            return tuple(end for end, fault in localization.located.items() if fault.part in parts)

        return PeerEvidence(
            levels=self.baselines.levels(),
            proven=tuple(name for name, each in self.baselines.classes.items() if each.proven),
            own_faults=(*dead, *located("own", "switch")),
            zone_faults=located("zone"),
            switch_faults=located("switch"),
            normal_readings=tuple(localization.normal_readings(listener, self.suspicions.values())),
            bad_ends=tuple(localization.bad_ends(listener, self._by_end())),
            impaired=bool(self._within()) or self._rerouted(),
            other_zones=localization.other_zones(),
            devices=self.devices,
            recent=self.fleet.recent,
            depths={name: fault.depth for name, fault in self.fleet.faults.items()},
            agreed=tuple(name for name, fault in self.fleet.faults.items() if fault.agreed),
            software=self.software.name,
            software_since=self.software.changed_at,
            episodes=self.intermittent.episodes(self._episode),
            intermittent=self.intermittent.rails(),
            congested_at=self.persistence.congested_at,
            slow_zones=self.persistence.slow_zones,
        )

    @property
    def _episode(self) -> float:
        return self.persistence.interval / 3

    def observe(
        self, readings: Sequence[Measurement], conditions: Conditions, now: float, peer: str = ""
    ) -> dict[Series, float]:
        """Takes one session's readings, and returns what each series was expected to read."""
        localization, expected = self.localization, {}
        partner = localization.evidence_from(peer)
        votes = Votes(
            [theirs.levels for theirs in localization.evidence.values()],
            {name: partner.levels[name] for name in partner.proven if name in partner.levels},
            self.fleet.depths(partner),
        )
        self.intermittent.count_session()
        compared, shares = self.baselines.compare(readings, conditions, votes, now)
        zone = localization.peers.get(peer, localization.zone)
        for name, share in shares.items():
            self.fleet.note(name, ClassReading(peer or self.node, zone, now, share))
        suspected = {each.end.reason for each in self._followed()}
        for each in compared:
            reading, series = each.reading, each.reading.series
            unpublished = reading.pilot and not reading.stands_in
            if each.expected and not unpublished:
                expected[series] = each.expected
            # Beside a tenant's traffic, a slow host transfer says nothing about the hardware.
            comparisons = [GOOD] * len(each.comparisons) if unpublished else each.comparisons
            reason = "high_latency" if series.quantity == "latency" else "slow"
            if series.backend != HOST and (reason in suspected or comparisons != [GOOD]):
                normal = each.clearly_normal or unpublished
                normal &= reason in suspected or (len(comparisons) >= CLEARING and reason == "slow")
                # Where the CPU sets the speed, readings come and go with its other work.
                steady = series.quantity in ("bandwidth", "host_copy") and not conditions.loopback
                self._add(reason, reading, comparisons, normal, now, each.class_name, steady)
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
                suspicion.class_name, suspicion.peer = class_name, peer
            elif (
                class_name != suspicion.class_name
                and (reading.value or 0) < suspicion.witness_floor
            ):
                # Another class may have nothing to compare with, or be this slow by design.
                continue
            elif suspicion.settled and suspicion.finding:
                self._retest_all_of(suspicion.finding)
            suspicion.add(comparison, now)
            if comparison.bad:
                self.persistence.count(suspicion, now)
            elif suspicion.state is State.CLOSED:
                self._close(suspicion, fault, steady, now)

    def _close(
        self, suspicion: Suspicion, fault: LocatedFault | None, steady: bool, now: float
    ) -> None:
        """Ends it. If it was more than noise, it was congestion or an incident of this end."""
        localization, end = self.localization, suspicion.end
        if fault:
            del localization.located[end]
        else:
            del self.suspicions[end, suspicion.peer, suspicion.peer_device]
        failed, part = end.reason == "unreachable", fault.part if fault else "own"
        if not (steady and (failed or (end.reason == "slow" and suspicion.confirmed_at))):
            return
        for peer in fault.peers if fault else (suspicion.peer,):
            within, wide = peer == self.node, suspicion.wide
            theirs = localization.evidence_from(peer).intermittent
            if part == "zone" or (wide and not (within or localization.inside(peer))):
                if not suspicion.finding and (part == "zone" or not fault):
                    self.persistence.note(now, {}, now)
            elif (
                part == "own"
                and not (within and wide)
                and not {"", suspicion.peer_device} & set(theirs)
            ):
                exposed = not (within or localization.inside(peer))
                unsure = not failed and (exposed or (wide and not localization.zoned))
                ends = [(end.device, suspicion.peer_device)]
                ends += [(suspicion.peer_device, end.device)] * (within and not end.op)
                self.intermittent.incidents += [
                    Incident(
                        self.intermittent.sessions,
                        suspicion.since,
                        own,
                        peer,
                        other,
                        failed,
                        unsure,
                    )
                    for own, other in ends
                ]

    def _retest_all_of(self, finding: Finding) -> None:
        """When part of a finding recovers, the rest is measured again before it is renamed."""
        for each in self._followed():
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
        devices: tuple[str, ...],
        failed: Sequence[FailedCheck],
        rdma_port: str,
        now: float,
    ) -> None:
        """`rdma_port` is an active port that NCCL should prefer to sockets, or ""."""
        self.devices, count = devices, len(devices)
        down = {device for each in failed if each.reason == "port_down" for device in each.devices}
        self.localization.checked = {d for c in failed if "pair" in c.scopes for d in c.devices}
        localization, zone = self.localization, self.localization.zone
        localization.slow_zones = self.persistence.slow_now(now)
        self.drop(self._explained)
        if broken := {("unreachable", device) for device in self.broken_devices()}:
            self.drop(lambda each: each.peer != self.node and each.end[:2] in broken)
            localization.located = {
                k: f for k, f in localization.located.items() if k[:2] not in broken
            }
        if [end for end, links in self._by_end().items() if localization.locate(end, links, now)]:
            self.drop(self._explained)
        uplink = [f.suspicion for f in localization.located.values() if f.part == "zone"]
        if slow := [each.last_bad for each in uplink if each.wide and each.settled]:
            self.persistence.note(None, {zone: max(slow)}, now)
        shared = SharedSlowness(
            self.fleet, localization, self.persistence, self.baselines, self.software, now
        )
        if named := shared.update(self._followed()):
            self.drop(lambda each: each.class_name in named)
            for end, fault in list(localization.located.items()):
                part = fault.suspicion.finding
                if fault.suspicion.class_name in named and not (part and part.device):
                    del localization.located[end]

        def ready(each: Suspicion) -> bool:
            return self.persistence.lasts(each, now) and not shared.may_be_shared(each)

        found = [
            *self.fleet.findings(self.software.change),
            *self.intermittent.findings(zone, count, localization.evidence, self._episode),
            *self.paths.findings(self.node, zone, down, rdma_port),
            *intra_node.findings(self.node, zone, count, self._within(), ready),
            *LinkFindings(localization, self.persistence, self._between(), count, now).all(),
        ]
        self.findings = _smallest(
            replace(f, nic=self.nics.get(f.device, "")) if f.component == "nic" and not f.nic else f
            for f in found
        )

    def retests(self, now: float) -> list[retest.RetestRequest]:
        """What to measure or ask next, the most urgent first."""
        localization, last_round = self.localization, now - self.persistence.round
        if not (self.suspicions or localization.located):
            return []
        requests = [*intra_node.retests(self._within(), last_round)]
        requests += localization.retests(self._by_end(), last_round)
        # Other nodes can tell whether a class is slow on this node alone.
        unsure = [s.since for s in self._within() if s.confirmed and s.wide and not s.finding]
        if unsure and localization.peers:
            asked = tuple(localization.peers)[:_ASKED]
            requests.append(retest.RetestRequest(retest.Purpose.ASK, asked, max(unsure)))
        return retest.merge(requests)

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
        """Whether something is bad, and this node may yet turn out to be the cause."""
        own = [f.suspicion for f in self.localization.located.values() if f.part == "own"]
        waiting = any(each.confirmed and not each.finding for each in (*own, *self._within()))
        return waiting or any(link.finding and not link.own_normal_at for link in self._between())

    def drop(self, unwanted: Callable[[Suspicion], bool]) -> None:
        self.suspicions = {key: each for key, each in self.suspicions.items() if not unwanted(each)}

    def forget_peer(self, peer: str) -> None:
        self.drop(lambda suspicion: suspicion.peer == peer)
        self.localization.evidence.pop(peer, None)
        self.baselines.forget(peer)
        self.intermittent.forget(peer)

    def forget_old(self, now: float) -> None:
        self.localization.forget_old(now)
        self.baselines.prune(now - _UNUSED_BASELINE)

    def reset(self) -> int:
        """Forgets the baselines and all that rests on them. Returns how many there were."""
        count = sum(len(each.members) for each in self.baselines.classes.values())
        self.baselines = Baselines(self.baselines.min_tolerance)
        self.suspicions.clear()
        self.localization = replace(self.localization, located={}, normal={}, evidence={})
        self.paths, self.fleet = PathHistory(), Fleet(self.node)
        self.intermittent = Intermittent(self.node)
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

    held = {f.device for f in found if f.reason == "intermittent" and f.component != "link"}

    def explained(f: Finding) -> bool:
        if (f.component, f.device, f.peer_node, f.peer_device, f.reason) in hidden:
            return True
        if (
            f.reason in REASONS["intermittent"].explains
            and f.component in ("link", "nic")
            and {"", f.device} & held
        ):
            return True
        uses_device = f.component == "nic" or (f.component == "link" and f.names_node)
        return uses_device and bool(devices & {(f.device, f.reason), (f.peer_device, f.reason)})

    return tuple(finding for finding in found if not explained(finding))
