"""Names a part that keeps failing and healing, which a good retest would otherwise clear.

Time is counted in this node's sessions, so a busy node forgets as slowly as it learns.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from nccl_exporter.diagnosis.intra_node import MOST
from nccl_exporter.diagnosis.peer_evidence import PeerEvidence
from nccl_exporter.diagnosis.sentences import listed, rail
from nccl_exporter.model.findings import Finding

#: Sessions for which an incident is kept, and for which a finding is held after its last one.
_KEPT, _HELD = 300, 200
#: Separate episodes that name a part; a link; and a node, where congestion would look the same.
_EPISODES, _LINK_EPISODES, _UNSURE_EPISODES = 3, 4, 8
#: A node's partners must have had at most this share of its episodes, or the cause is common.
_PARTNERS_SHARE = 0.6


class Incident(NamedTuple):
    """A link that was slow or dead, and healed with no fault found behind it."""

    session: int
    #: When it began. Incidents that begin together are one episode.
    time: float
    #: Empty if a session failed and nothing showed on which rail.
    device: str
    peer: str
    peer_device: str
    failed: bool
    #: It may have been congestion: it left the zone, or was on all rails with no zones known.
    unsure: bool = False


class Intermittent:
    def __init__(self, node: str) -> None:
        self.node = node
        self.sessions = 0
        self.incidents: list[Incident] = []
        #: Each finding, with the session of its latest incident.
        self.held: dict[Finding, int] = {}

    def count_session(self) -> None:
        self.sessions += 1
        self.incidents = [each for each in self.incidents if each.session > self.sessions - _KEPT]
        for finding in [each for each, last in self.held.items() if last <= self.sessions - _HELD]:
            del self.held[finding]
            self.incidents = [each for each in self.incidents if not _concerns(finding, each)]

    def forget(self, peer: str, devices: Collection[str] | None = None) -> None:
        """Drops the incidents with these devices of a peer. The name "" stands for all of them."""
        self.incidents = [
            each
            for each in self.incidents
            if each.peer != peer
            or not (
                devices is None
                or {"", each.peer_device} & set(devices)
                or (devices and not each.device)
            )
        ]

    def traced(self, peers: Collection[str], since: float) -> None:
        """Drops recent failures on no known rail, once a retry has found the rail."""
        self.incidents = [
            each
            for each in self.incidents
            if each.device or each.peer not in peers or each.time < since
        ]

    def rails(self) -> tuple[str, ...]:
        """The rails that are held, or "" for the whole node."""
        return tuple(each.device for each in self.held if each.component in ("nic", "node"))

    def episodes(self, apart: float) -> int:
        """How many episodes this node's rails have had."""
        return _episodes([each for each in self.incidents if each.peer != self.node], apart)

    def findings(
        self, zone: str, devices: int, peers: Mapping[str, PeerEvidence], apart: float
    ) -> list[Finding]:
        """Incidents that begin less than `apart` seconds after another belong to its episode."""
        for part, own in self._parts(zone, devices, peers, apart) if devices else ():
            count, others = _episodes(own, apart), {e.peer for e in own} - {self.node}
            where = {"nic": f" {rail(part.device)}", "node": ""}.get(
                part.component, f" {part.device}"
            )
            what = "has failed" if any(each.failed for each in own) else "has been slow"
            company = listed(others or {f"its {each.peer_device}" for each in own})
            evidence = (
                f"{self.node}{where} {what} {count} times with {company}, and was normal in between"
            )
            self.held.pop(part, None)
            self.held[replace(part, evidence=evidence)] = own[-1].session
        whole = [each for each in self.held if each.component == "node"]
        return whole or list(self.held)

    def _parts(
        self, zone: str, devices: int, peers: Mapping[str, PeerEvidence], apart: float
    ) -> Iterator[tuple[Finding, list[Incident]]]:
        if len(self.incidents) < _EPISODES:
            return
        failing = {e.device for e in self.incidents if e.failed and e.peer != self.node} - {""}
        by_device: defaultdict[tuple[bool, str], list[Incident]] = defaultdict(list)
        for each in self.incidents:
            device = each.device or (min(failing) if len(failing) == 1 else "")
            by_device[each.peer == self.node, device].append(each)
        usual = median([each.episodes for each in peers.values()] or [0])
        part, named = Finding(self.node, zone, "node", "intermittent"), []
        for (within, device), own in by_device.items():
            count, last = _episodes(own, apart), own[-1]
            others = {each.peer_device if within else each.peer for each in own}
            needed = _UNSURE_EPISODES if all(each.unsure for each in own) else _EPISODES
            if len(others) >= (2 if within else max(2, min(_EPISODES, len(peers)))):
                if count >= needed and (within or usual <= _PARTNERS_SHARE * count):
                    named.append(
                        (replace(part, component="device" if within else "nic", device=device), own)
                    )
            elif len(others) == 1 and count >= max(needed, _LINK_EPISODES):
                other = by_device.get((True, last.peer_device), ()) if within else ()
                alone = all(each.peer_device == device for each in other)
                calm = within or (last.peer in peers and peers[last.peer].episodes <= count + 1)
                # Both ends see it, and the first name publishes it.
                if alone and calm and (self.node, device) < (last.peer, last.peer_device):
                    ends = {
                        "device": device,
                        "peer_node": last.peer,
                        "peer_device": last.peer_device,
                    }
                    yield replace(part, component="link", **ends), own  # type: ignore[arg-type]
        if len(named) >= max(2, MOST * devices) or any(not each.device for each, _ in named):
            yield part, sorted(incident for _, own in named for incident in own)
        else:
            yield from named


def _concerns(finding: Finding, incident: Incident) -> bool:
    return not (finding.device and incident.device) or finding.device == incident.device


def _episodes(incidents: Collection[Incident], apart: float) -> int:
    count, began = 0, float("-inf")
    for time in sorted(each.time for each in incidents):
        if time - began >= apart:
            count, began = count + 1, time
    return count
