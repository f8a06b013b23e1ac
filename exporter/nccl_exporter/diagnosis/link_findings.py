"""Turns located faults, and links that no part accounts for, into findings once they last."""

from dataclasses import dataclass

from nccl_exporter.diagnosis.fleet import ALIKE
from nccl_exporter.diagnosis.inter_node import Localization, LocatedFault
from nccl_exporter.diagnosis.intra_node import MOST
from nccl_exporter.diagnosis.persistence import Persistence
from nccl_exporter.diagnosis.sentences import listed, rail, symptom
from nccl_exporter.diagnosis.suspicion import Suspicion
from nccl_exporter.model.findings import Component, Finding

#: Rounds for which a bad link waits for its witnesses before it is published as a link.
_PATIENCE = 2
_MTU = "; small messages pass and large ones do not, so check the MTU of its switch port"


@dataclass(slots=True)
class LinkFindings:
    localization: Localization
    persistence: Persistence
    links: list[Suspicion]
    #: The classes whose level is not agreed yet. A witness in them may just be unusually fast.
    disputed: set[str]
    rails: int
    now: float

    def all(self) -> list[Finding]:
        located = self.localization.located.values()
        for fault in located:
            # A daemon that starts paused has not counted its rails, and keeps the stored name.
            if fault.suspicion.settled and self.rails and self._lasts(fault):
                self._name(fault)
        found = [*(fault.suspicion.finding for fault in located), *map(self._link, self.links)]
        return [each for each in found if each]

    def _lasts(self, fault: LocatedFault) -> bool:
        sample, zones = fault.suspicion, self.localization.peers
        if fault.part == "own" and sample.end.device in self.localization.checked:
            return True
        if self.localization.uplink_witnesses(fault):
            return False
        shared = fault.part == "zone" or (fault.exposed and sample.wide)
        if shared and fault.part == "own" and not sample.finding:
            # A node that does not know its zone may be in one whose uplink is slow.
            suspects = self.persistence.slow_zones.keys() - {zones.get(p) for p in fault.peers}
            if suspects and (not self.localization.zone or self.localization.zone in suspects):
                return False
        return self.persistence.lasts(sample, self.now, shared)

    def _name(self, fault: LocatedFault) -> None:
        node, zone = self.localization.node, self.localization.zone
        sample, end = fault.suspicion, fault.suspicion.end
        alike = [
            other
            for other, each in self.localization.located.items()
            if (other.reason, each.part) == (end.reason, fault.part) and other.device
        ]
        devices = {other.device for other in alike} | self._as_bad(fault)
        whole = not end.device or len(devices) >= MOST * self.rails
        was_node = sample.finding and sample.finding.component == "node"
        if was_node and not (whole or self._normal_rails(sample) - devices):
            return
        component: Component
        if fault.part == "zone":
            component, why = "zone", f", all outside {zone}; inside the zone it is normal"
        elif fault.part == "switch":
            component = "zone" if whole and zone else "switch"
            why = "; its neighbours there are as bad with others"
        else:
            component = "node" if whole else "nic"
            why = "; those partners are normal with others" if sample.peer_normal_at else ""
        on_rail = component in ("nic", "switch") and not whole
        # It may yet turn out to be all the rails.
        undecided = on_rail and any(
            link.end.reason == end.reason and link.end.device not in devices
            for link in self.links
            if not link.own_normal_at
        )
        if (
            undecided
            and not sample.finding
            and self.now - (sample.confirmed_at or 0) < self._patience
        ):
            return
        where = f" on {len(devices)} of {self.rails} rails" if end.device and whole else ""
        where = f" {rail(end.device)}" if on_rail else where
        both_ways = end._replace(inbound=not end.inbound) in alike
        what = symptom(sample, listed(fault.peers), both_ways)
        part = Finding(
            node, zone, component, end.reason, end.device if on_rail else "", cause=sample.cause
        )
        sample.name(part, f"{node}{where} {what}{why}{_MTU if sample.cause else ''}")

    def _normal_rails(self, sample: Suspicion) -> set[str]:
        """The rails that have read normal since it began."""
        return {
            end.device
            for end, readings in self.localization.normal.items()
            if end.device and end.reason == sample.end.reason
            if any(time > sample.since for time, _ in readings.values())
        }

    def _as_bad(self, fault: LocatedFault) -> set[str]:
        """The rails that are bad with all of the same partners, and wait only for their word."""
        bad = {
            (link.end.device, link.peer)
            for link in self.links
            if link.end.reason == fault.suspicion.end.reason and link.end.device
            if fault.part == "own" and link.confirmed and not link.own_normal_at
        }
        enough = len(fault.peers) > 1
        return {d for d, _ in bad if enough and all((d, peer) in bad for peer in fault.peers)}

    @property
    def _patience(self) -> float:
        return _PATIENCE * self.localization.interval

    def _link(self, link: Suspicion) -> Finding | None:
        localization, end = self.localization, link.end
        node, theirs = localization.node, localization.evidence_from(link.peer)
        # A collective has no destination, so the first name publishes it.
        if link.confirmed_at is None or not (end.inbound if end.device else node < link.peer):
            return None
        if {"", link.peer_device} & set(theirs.intermittent) or not self._link_lasts(link):
            return None
        # Unless no witness is to be had, either end may yet name itself.
        hopeless = not link.own_normal_at and localization.no_witness_at > link.since
        patience = self._patience * (1 if hopeless else 3)
        waited = self.now - link.confirmed_at >= patience or not localization.has_third
        waited &= not self._slow_like_fleet(link)
        if link.link_at_fault and not (link.wide and link.class_name in self.disputed):
            why = "both ends are normal with others"
        elif link.finding or (link.settled and waited and not localization.peer_is_bad(link)):
            why = self._doubt(link)
        else:
            return None
        source = link.peer_device if end.device else ""
        here, there = f"{node} {end.device}".strip(), f"{link.peer} {source}".strip()
        ends = end.device, "", link.peer, source
        part = Finding(node, localization.zone, "link", end.reason, *ends, cause=link.cause)
        link.name(part, f"{here} {symptom(link, there)}; {why}{_MTU if link.cause else ''}")
        return link.finding

    def _slow_like_fleet(self, link: Suspicion) -> bool:
        """Whether it has lost what the fleet has, and no witness has read better with this end."""
        if link.own_normal_at or not (link.wide and link.measured and link.expected):
            return False
        share, heard = link.measured / link.expected, self.localization.evidence.values()
        return any(abs(share - depth) < ALIKE for each in heard for depth in each.depths.values())

    def _link_lasts(self, link: Suspicion) -> bool:
        localization, persistence = self.localization, self.persistence
        exposed = not localization.inside(link.peer)
        zones = {localization.zone, localization.peers.get(link.peer, "")}
        slow_zone = persistence.slow_zones and (
            "" in zones or zones & persistence.slow_zones.keys()
        )
        if exposed and link.wide and slow_zone and not link.finding:
            return False
        shared = exposed and (link.wide or persistence.congestion_known(self.now))
        return persistence.lasts(link, self.now, shared)

    def _doubt(self, link: Suspicion) -> str:
        """Says where to look. One normal end does not prove the other bad: it may be the link."""
        if bool(link.own_normal_at) == bool(link.peer_normal_at):
            return "no third node has shown which end is at fault"
        ends = self.localization.node, link.peer
        clear, other = ends if link.own_normal_at else ends[::-1]
        zone = " and its zone's uplink" if self.localization.outside(link.peer) else ""
        return f"{clear} is normal with others, so look first at {other}{zone}"
