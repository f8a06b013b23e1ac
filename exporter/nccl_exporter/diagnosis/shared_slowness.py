"""Decides whether a class that is slow throughout this node is the fleet's fault or the node's."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median_low

from nccl_exporter.diagnosis.baselines import Baselines
from nccl_exporter.diagnosis.fleet import ALIKE, Fleet
from nccl_exporter.diagnosis.inter_node import Localization
from nccl_exporter.diagnosis.peer_evidence import PeerEvidence
from nccl_exporter.diagnosis.persistence import Persistence
from nccl_exporter.diagnosis.suspicion import Suspicion
from nccl_exporter.model.sessions import Software

#: Rounds for which a node waits to hear whether other nodes are as slow within.
_PATIENCE = 6


@dataclass(slots=True)
class SharedSlowness:
    fleet: Fleet
    localization: Localization
    persistence: Persistence
    baselines: Baselines
    software: Software
    now: float

    def update(self, suspicions: Iterable[Suspicion]) -> set[str]:
        """Brings the fleet's faults up to date, and returns the classes to be judged afresh."""
        fleet, localization, named = self.fleet, self.localization, set()
        for name, fault in list(fleet.faults.items()):
            if self._faster_elsewhere(fault.sample, fault.depth):
                del fleet.faults[name]
            elif not fault.agreed and name in fleet.recent:
                fault.agreed = self._agreed(fault.sample, 1.0)
                if not fault.agreed and self._normal_with_same_software(name):
                    del fleet.faults[name]
        for each in suspicions:
            name, within = each.class_name, each.peer == fleet.node
            if name in named or not (each.confirmed and each.wide) or (within and each.under_floor):
                continue
            level = fleet.faults[name].depth if name in fleet.faults else 1.0
            no_uplink = within or localization.inside(each.peer) or self._beyond_uplinks(each)
            throughout = no_uplink and fleet.slow_with_all(each, len(localization.peers), level)
            agreed = throughout and self._agreed(each, level)
            if agreed or ((throughout or self._own(each)) and self._began_with_software(each)):
                share = fleet.recent[name][-1].share
                if share > level - ALIKE / 2 or self._faster_elsewhere(each, share):
                    continue
                if self._set_by_one_pair(each):
                    del self.baselines.classes[name]
                else:
                    fleet.add(each, agreed)
                named.add(name)
        return named

    def _set_by_one_pair(self, suspicion: Suspicion) -> bool:
        """Whether a young class's level was luck. One fast session gives two nodes their votes."""
        name, localization = suspicion.class_name, self.localization
        each, heard = self.baselines.classes[name], localization.evidence.values()
        if each.proven or any(name in theirs.proven for theirs in heard):
            return False
        votes = [each.vote, *(theirs.levels.get(name, 0.0) for theirs in heard)]
        high = max(votes) * (1 - self.baselines.min_tolerance)
        between = suspicion.peer != self.fleet.node and len(localization.peers) > 1
        return between and sum(vote > high for vote in votes) <= 2

    def _faster_elsewhere(self, suspicion: Suspicion, share: float) -> bool:
        """Whether most sessions of other nodes have lost less, so the rest is no fleet's fault."""
        shares = [
            each.share
            for theirs in self.localization.evidence.values()
            if theirs.software == self.software.name
            for each in theirs.recent.get(suspicion.class_name, ())
            if each.peer != self.fleet.node and each.share < 1
            if each.time > max(theirs.software_since, suspicion.since - self.localization.interval)
        ]
        return bool(shares) and median_low(shares) > share + ALIKE

    def _own(self, suspicion: Suspicion) -> bool:
        """Whether its class was slow last time, and witnesses or other classes put that here."""
        fault = self.localization.located.get(suspicion.end)
        recent = self.fleet.recent.get(suspicion.class_name)
        if not recent or recent[-1].share == 1:
            return False
        return bool(fault and fault.part == "own") or self._like_another_class(recent[-1].share)

    def _like_another_class(self, share: float) -> bool:
        return any(abs(share - fault.depth) < ALIKE for fault in self.fleet.faults.values())

    def _beyond_uplinks(self, link: Suspicion) -> bool:
        """Links between zones count if other classes are as slow, or no one uplink shows."""
        if link.class_name not in self.fleet.recent:
            return False
        if self._like_another_class(self.fleet.recent[link.class_name][-1].share):
            return True
        unlocated = not (link.finding or self.persistence.slow_zones or self.localization.located)
        return unlocated and self.persistence.lasts(link, self.now, shared=True)

    def may_be_shared(self, within: Suspicion) -> bool:
        """Whether a slowness within the node must wait for word that other nodes are normal."""
        name, interval = within.class_name, self.localization.interval
        if (
            within.finding
            or within.under_floor
            or not (within.wide and self.localization.peers and name in self.fleet.recent)
        ):
            return False
        level = self.fleet.faults[name].depth if name in self.fleet.faults else 1.0
        slow, normal = self.fleet.sessions(
            name, self._heard(within), level, within.since - interval / 10
        )
        if len(normal) >= max(1, len(slow)):
            return False
        waited = self.now - within.since >= _PATIENCE * interval
        return bool(slow) or not (waited or self.now < self.persistence.requested_until)

    def _heard(self, suspicion: Suspicion) -> dict[str, PeerEvidence]:
        evidence, peers = self.localization.evidence, self.localization.peers
        return {
            n: each for n, each in evidence.items() if each.heard >= suspicion.since and n in peers
        }

    def _agreed(self, suspicion: Suspicion, level: float) -> bool:
        localization = self.localization
        zones = {**localization.peers, localization.node: localization.zone}
        since = suspicion.since - localization.interval
        return self.fleet.is_agreed(suspicion, self._heard(suspicion), zones, level, since)

    def _began_with_software(self, suspicion: Suspicion) -> bool:
        """Whether the class has had no healthy session on this software, on any node."""
        name, within = suspicion.class_name, suspicion.peer == self.fleet.node
        changed = 0 < self.baselines.classes[name].own.seen < self.software.changed_at
        # One lucky reading since must not part it from a class that the same change has slowed.
        changed |= within and self._like_another_class(self.fleet.recent[name][-1].share)
        lasts = not within or self.persistence.lasts(suspicion, self.now)
        accounted = self._normal_with_same_software(name) or self._below_same_software(name)
        return changed and lasts and not accounted

    def _below_same_software(self, name: str) -> bool:
        """Whether it is known what this software costs the class, and this node has lost more."""
        evidence, own = self.localization.evidence.values(), self.fleet.faults.get(name)
        depths = [
            e.depths[name] for e in evidence if e.software == self.software.name if name in e.depths
        ]
        if own and own.sample.last_bad > self.software.changed_at:
            depths.append(own.depth)
        return bool(depths) and self.fleet.recent[name][-1].share < min(depths) - ALIKE

    def _normal_with_same_software(self, name: str) -> bool:
        return any(
            theirs.software == self.software.name
            and all(
                each.share == 1 and each.time > theirs.software_since
                for each in theirs.recent[name]
            )
            for theirs in self.localization.evidence.values()
            if name in theirs.recent
        )
