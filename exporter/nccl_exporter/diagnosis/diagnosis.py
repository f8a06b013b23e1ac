"""Turns a node's readings, its checks and its partners' evidence into findings and retests."""

from collections.abc import Sequence
from dataclasses import replace

from nccl_exporter.diagnosis import inter_node_retests, intra_node, retest
from nccl_exporter.diagnosis.acceptances import Acceptance, Level
from nccl_exporter.diagnosis.baselines import Baselines, Conditions, Votes
from nccl_exporter.diagnosis.failed_checks import FailedCheck
from nccl_exporter.diagnosis.fleet import Fleet
from nccl_exporter.diagnosis.intermittent import Intermittent
from nccl_exporter.diagnosis.link_findings import LinkFindings
from nccl_exporter.diagnosis.overlap import smallest
from nccl_exporter.diagnosis.paths import PathHistory
from nccl_exporter.diagnosis.peer_evidence import ClassReading, PeerEvidence
from nccl_exporter.diagnosis.shared_slowness import SharedSlowness
from nccl_exporter.diagnosis.suspicion import (
    CLEARING,
    GOOD,
    LinkEnd,
    Suspicion,
)
from nccl_exporter.diagnosis.tracking import SuspicionTracker
from nccl_exporter.model.findings import REASONS, Finding, Part
from nccl_exporter.model.hardware import HOST
from nccl_exporter.model.readings import Judged, Measurement, Series
from nccl_exporter.model.sessions import Software

_UNUSED_BASELINE = 90 * 86400
_ASKED = 4


class Diagnosis(SuspicionTracker):
    def __init__(self, node: str, zone: str, interval: float, min_tolerance: float = 0.1) -> None:
        super().__init__(node, zone, interval)
        self.baselines = Baselines(min_tolerance)
        self.paths, self.fleet = PathHistory(), Fleet(node)
        #: The node's devices, and its software, as of the last `update_findings`.
        self.devices: tuple[str, ...] = ()
        self.software = Software()
        #: All that was found; and of that, what is neither accepted nor explained by the rest.
        self.found: tuple[Finding, ...] = ()
        self.findings: tuple[Finding, ...] = ()
        self.acceptances: dict[Part, Acceptance] = {}
        #: While it is a list, every judged reading is added to it.
        self.judged: list[Judged] | None = None
        #: The NIC that each device last used, for the label of a finding.
        self.nics: dict[str, str] = {}

    def _rerouted(self) -> bool:
        explains = (REASONS[each.reason].explains for each in smallest(self.found))
        return bool(self.localization.checked) or any("unreachable" in each for each in explains)

    def broken_devices(self) -> set[str]:
        """The devices that can talk to no other, whose rails therefore cannot be measured."""
        return {
            f.device for f in self.found if (f.component, f.reason) == ("device", "unreachable")
        }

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
        if new := set(theirs.accepted) - set(self.localization.evidence_from(peer).accepted):
            ends = {end for each in new for end in (each[1:3], each[3:5])}
            self.drop(
                lambda s: s.peer == peer and bool(s.measured) and (peer, s.peer_device) in ends
            )
        self.localization.evidence[peer] = theirs
        self.persistence.note(theirs.congested_at, theirs.slow_zones, theirs.heard)
        if faulty := [*theirs.intermittent, *(end.device for end in theirs.own_faults)]:
            self.intermittent.forget(peer, faulty)
        if theirs.devices:
            present = {"", *theirs.devices}
            self.drop(
                lambda s: s.peer == peer and bool(s.end.device) and s.peer_device not in present
            )

    def _accepted_with(self, peer: str) -> list[Level]:
        """Returns this node's accepted levels that a session with `peer` goes through."""
        return [
            level
            for each in self.acceptances.values()
            if not (each.uplink and self.localization.inside(peer))
            for level in each.levels
            if level.concerns(self.node, peer)
        ]

    def is_accepted(self, finding: Finding) -> bool:
        return any(each.hides(finding) for each in self.acceptances.values())

    def evidence(self, listener: str) -> PeerEvidence:
        localization, broken = self.localization, sorted(self.broken_devices())
        dead = [LinkEnd("unreachable", device, way) for device in broken for way in (True, False)]

        def located(*parts: str) -> tuple[LinkEnd, ...]:
            return tuple(end for end, fault in localization.located.items() if fault.part in parts)

        return PeerEvidence(
            levels=self.baselines.levels(),
            proven=tuple(name for name, each in self.baselines.classes.items() if each.proven),
            own_faults=(*dead, *located("own", "switch")),
            zone_faults=tuple(
                end for end, f in localization.located.items() if localization.is_own_uplink(f)
            ),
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
            accepted=tuple(self._accepted_with(listener)),
        )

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
            [*self._accepted_with(peer or self.node), *map(Level._make, partner.accepted)],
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
            comparisons = [GOOD] * len(each.comparisons) if unpublished else each.comparisons
            if self.judged is not None and not unpublished and series.backend != HOST:
                passed = not (comparisons[-1].bad and comparisons[-1].severe)
                self.judged.append(Judged(series, reading.value or 0.0, each.expected, passed))
            reason = "high_latency" if series.quantity == "latency" else "slow"
            # Beside a tenant's traffic, a slow host transfer says nothing about the hardware.
            if series.backend != HOST and (reason in suspected or comparisons != [GOOD]):
                normal = each.clearly_normal or unpublished
                normal &= reason in suspected or (len(comparisons) >= CLEARING and reason == "slow")
                # Where the CPU sets the speed, readings come and go with its other work.
                steady = series.quantity in ("bandwidth", "host_copy") and not conditions.loopback
                facts = each.class_name, steady, each.accepted
                self._add(reason, reading, comparisons, normal, now, *facts)
        self._observe_delivery([each for each in readings if each.series.backend != HOST], now)
        return expected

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
        path_findings: Sequence[Finding],
        now: float,
    ) -> None:
        self.devices, count = devices, len(devices)
        self.localization.checked = {d for c in failed if "pair" in c.scopes for d in c.devices}
        localization, zone = self.localization, self.localization.zone
        localization.slow_zones = self.persistence.slow_now(now)
        localization.drop_refuted()
        self.drop(self._explained)
        if broken := {("unreachable", device) for device in self.broken_devices()}:
            self.drop(lambda each: each.peer != self.node and each.end[:2] in broken)
            localization.located = {
                k: f for k, f in localization.located.items() if k[:2] not in broken
            }
        if [end for end, links in self._by_end().items() if localization.locate(end, links, now)]:
            self.drop(self._explained)
        uplink = [
            f.suspicion for f in localization.located.values() if localization.is_own_uplink(f)
        ]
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

        between = self._between()
        disputed = self._disputed() | self._rolling_out() if between else set()
        found = [
            *self.fleet.findings(self.software.change),
            *self.intermittent.findings(zone, count, localization.evidence, self._episode),
            *path_findings,
            *intra_node.findings(self.node, zone, count, self._within(), ready),
            *LinkFindings(localization, self.persistence, between, disputed, count, now).all(),
        ]
        self.found = tuple(
            replace(f, nic=self.nics.get(f.device, "")) if f.component == "nic" and not f.nic else f
            for f in found
        )
        self.findings = smallest(each for each in self.found if not self.is_accepted(each))

    def retests(self, now: float) -> list[retest.RetestRequest]:
        """What to measure or ask next, the most urgent first."""
        localization, last_round = self.localization, now - self.persistence.round
        if not (self.suspicions or localization.located):
            return []
        requests = [*intra_node.retests(self._within(), last_round)]
        requests += inter_node_retests.retests(localization, self._by_end(), last_round)
        # Other nodes can tell whether a class is slow on this node alone.
        unsure = [s.since for s in self._within() if s.confirmed and s.wide and not s.finding]
        if unsure and localization.peers:
            asked = tuple(localization.peers)[:_ASKED]
            requests.append(retest.RetestRequest(retest.Purpose.ASK, asked, max(unsure)))
        return retest.merge(requests)

    def _disputed(self) -> set[str]:
        return self.baselines.disputed(each.levels for each in self.localization.evidence.values())

    def _rolling_out(self) -> set[str]:
        """The classes that other software than this node's has slowed down on some peers."""
        heard = self.localization.evidence.values()
        return {name for e in heard if e.software != self.software.name for name in e.depths}

    def outdated_votes(self, now: float) -> list[str]:
        """The peers to ask for their levels, where a first few readings may have misled a vote."""
        localization, last_round = self.localization, now - self.persistence.round
        heard = {peer: localization.evidence_from(peer).heard for peer in localization.peers}
        old = sorted((time, peer) for peer, time in heard.items() if time < last_round)
        return [peer for _, peer in old[:_ASKED]] if old and self._disputed() else []

    def dead_devices(self, peer: str) -> set[str]:
        """Devices that would probably fail a whole session with `peer`, which may be this node."""
        if peer == self.node:
            return {
                max(f.device, f.peer_device)
                for f in smallest(self.found)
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
