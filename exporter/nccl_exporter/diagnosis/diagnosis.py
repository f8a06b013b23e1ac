"""Turns a node's readings, and its partners' news, into findings and retests."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from nccl_exporter.diagnosis import intra_node as within
from nccl_exporter.diagnosis.baselines import Baselines, Setting
from nccl_exporter.diagnosis.inter_node import Localization
from nccl_exporter.diagnosis.paths import PathWatch
from nccl_exporter.diagnosis.peer_evidence import Summary
from nccl_exporter.diagnosis.suspicion import (
    BAD,
    CLEARING,
    GOOD,
    LinkEnd,
    RetestRequest,
    Suspicion,
    Verdict,
    reopen_with,
)
from nccl_exporter.model.findings import Finding, Reason
from nccl_exporter.model.hardware import Port
from nccl_exporter.model.readings import Link, Measurement, Series

_UNUSED_BASELINE = 90 * 86400
_URGENCY = ("confirm", "witness", "news", "spare", "recheck")


class Diagnosis:
    def __init__(self, node: str, zone: str, interval: float, min_tolerance: float = 0.1) -> None:
        self.node = node
        self.norms = Baselines(min_tolerance)
        self.inquiry = Localization(node, zone, interval)
        self.paths = PathWatch()
        self.cases: dict[tuple[LinkEnd, str, str], Suspicion] = {}
        self.findings: tuple[Finding, ...] = ()
        #: The NIC that each device last used, for the label of a finding.
        self.nics: dict[str, str] = {}

    def hear(self, peer: str, summary: Summary, now: float) -> None:
        self.inquiry.news[peer] = (summary, now)

    def summary(self, listener: str, now: float) -> Summary:
        inquiry = self.inquiry
        return Summary(
            self.norms.levels(),
            tuple(lane for lane, blame in inquiry.blames.items() if not blame.zone),
            tuple(lane for lane, blame in inquiry.blames.items() if blame.zone),
            inquiry.testimony(listener, self.cases.values(), now),
            any(case.peer == self.node for case in self.cases.values()),
            inquiry.other_zones(),
        )

    def observe(
        self, readings: Sequence[Measurement], setting: Setting, now: float
    ) -> dict[Series, float]:
        """Takes one session's readings, and returns what each series was expected to read."""
        expected = {}
        news = [summary for summary, _ in self.inquiry.news.values()]
        for each in self.norms.judge(readings, setting, news, now):
            reading, series = each.reading, each.reading.series
            unpublished = reading.pilot and not reading.stands_in
            if each.expected and not unpublished:
                expected[series] = each.expected
            # Beside a tenant's traffic, a slow host transfer says nothing about the hardware.
            if series.backend == "host":
                continue
            verdicts = [GOOD] * len(each.verdicts) if unpublished else each.verdicts
            if self.cases or self.inquiry.blames or verdicts != [GOOD]:
                reason: Reason = "high_latency" if series.quantity == "latency" else "slow"
                normal = len(verdicts) >= CLEARING and (each.clearly_normal or unpublished)
                self._add(reason, reading, verdicts, normal, now, each.class_name)
        self._observe_delivery(readings, now)
        return expected

    def _observe_delivery(self, readings: Sequence[Measurement], now: float) -> None:
        lanes = [*(lane for lane, _, _ in self.cases), *self.inquiry.blames]
        reasons = {lane.reason for lane in lanes} & {"corrupt", "unreachable"}
        if any(reading.value is None for reading in readings):
            reasons.add("corrupt")
        for reading in readings if reasons else ():
            series, wrong = reading.series, reading.value is None
            if series.backend == "host":
                continue
            if "corrupt" in reasons:
                self._add("corrupt", reading, [Verdict(wrong)], not wrong, now)
            if "unreachable" in reasons and series.quantity == "bandwidth":
                sizeless = Measurement(series._replace(size=0), None, reading.probe)
                self._add("unreachable", sizeless, [GOOD], True, now)

    def observe_failure(self, links: Iterable[Link], probe: str, now: float) -> None:
        """Takes links that failed in a session of their own, while both exporters were well."""
        for src_node, src_device, dst_node, dst_device, backend in links:
            series = Series("bandwidth", backend, src_node, src_device, dst_node, dst_device)
            self._add("unreachable", Measurement(series, None, probe), [BAD], False, now)

    def _add(
        self,
        reason: Reason,
        reading: Measurement,
        verdicts: list[Verdict],
        normal: bool,
        now: float,
        class_name: str = "",
    ) -> None:
        series = reading.series
        if series.dst_node == self.node:
            lane = LinkEnd(reason, series.dst_device, True, series.size, series.op)
            peer, peer_device = series.src_node, series.src_device or series.root
        else:
            lane = LinkEnd(reason, series.src_device, False, series.size)
            peer, peer_device = series.dst_node, series.dst_device
        key = (lane, peer, peer_device)
        if normal and peer != self.node:
            self.inquiry.normal.setdefault(lane, {})[peer] = (now, reading.value or 0.0)
        for verdict in verdicts:
            blame = self.inquiry.blame_for(lane, peer) if peer != self.node else None
            if verdict.bad and not blame and key not in self.cases:
                self.cases[key] = Suspicion(
                    lane, peer, peer_device, reading.probe, now, reading.pilot
                )
            case = blame.case if blame else self.cases.get(key)
            if case is None:
                continue
            if verdict.bad:
                case.class_name = class_name
            elif class_name != case.class_name and (reading.value or 0) < case.bar:
                # Another class may have nothing to compare with, or be this slow by design.
                continue
            elif case.settled:
                blamed = [each.case for each in self.inquiry.blames.values()]
                reopen_with(case, [*self.cases.values(), *blamed])
            if case.add(verdict, now):
                continue
            if blame:
                del self.inquiry.blames[lane]
            else:
                del self.cases[key]

    def _explained(self, case: Suspicion) -> bool:
        inquiry = self.inquiry
        remote = case.peer != self.node
        if remote and (inquiry.blame_for(case.lane, case.peer) or inquiry.explained(case)):
            return True
        return not case.lane.device and self._collective_explained(case)

    def _collective_explained(self, case: Suspicion) -> bool:
        """By something smaller. A suspicion explains no finding, and slowness no wrong data."""
        causes = [
            other.lane
            for other in self.cases.values()
            if other.peer in (self.node, case.peer)
            if other.lane.device or other.peer != case.peer
            if other.confirmed or not case.confirmed
        ]
        if case.peer != self.node:
            news = self.inquiry.news_from(case.peer)
            blamed = (*self.inquiry.blames, *news.own_faults, *news.zone_faults)
            causes += [lane for lane in blamed if lane.device]
            if news.impaired and not case.confirmed and case.lane.reason != "corrupt":
                return True
        return any(case.lane.reason != "corrupt" or lane.reason == "corrupt" for lane in causes)

    def _by_lane(self) -> dict[LinkEnd, list[Suspicion]]:
        lanes: dict[LinkEnd, list[Suspicion]] = {}
        for case in self.cases.values():
            if case.peer != self.node:
                lanes.setdefault(case.lane, []).append(case)
        return lanes

    def conclude(
        self,
        devices: int,
        ports: Sequence[Port],
        sockets_intended: bool,
        now: float,
    ) -> None:
        """Brings `findings` up to date."""
        inquiry = self.inquiry
        self.drop(self._explained)
        if [lane for lane, cases in self._by_lane().items() if inquiry.weigh(lane, cases, now)]:
            self.drop(self._explained)
        local = [case for case in self.cases.values() if case.peer == self.node]
        remote = [case for case in self.cases.values() if case.peer != self.node]
        found = [
            *self.paths.findings(self.node, inquiry.zone, ports, sockets_intended),
            *within.findings(self.node, inquiry.zone, devices, local),
            *inquiry.findings(remote, devices, now),
        ]
        self.findings = _smallest(
            replace(f, nic=self.nics.get(f.device, "")) if f.component == "nic" and not f.nic else f
            for f in found
        )

    def errands(self, now: float) -> list[RetestRequest]:
        """What to measure or ask next, the most urgent first."""
        local = [case for case in self.cases.values() if case.peer == self.node]
        merged: dict[tuple[str, tuple[str, ...]], RetestRequest] = {}
        inner = within.errands(local, now - self.inquiry.interval / 2)
        for errand in (*inner, *self.inquiry.errands(self._by_lane(), now)):
            known = merged.get(errand[:2], errand)
            merged[errand[:2]] = errand._replace(
                devices=errand.devices | known.devices,
                probes=errand.probes | known.probes,
                since=max(errand.since, known.since),
            )
        return sorted(merged.values(), key=lambda e: _URGENCY.index(e.purpose.split()[0]))

    def dead_devices(self, peer: str) -> set[str]:
        """Devices that would probably fail a whole session with `peer`, which may be this node."""
        if peer == self.node:
            return {
                max(f.device, f.peer_device)
                for f in self.findings
                if f.reason == "unreachable" and (f.component == "device" or f.peer_node == peer)
            }
        summary = self.inquiry.news_from(peer)
        remote = (case for case in self.cases.values() if case.peer != self.node)
        lanes = [case.lane for case in remote if case.peer == peer or not case.cleared_at]
        lanes += [lane for lane in self.inquiry.blames if self.inquiry.blame_for(lane, peer)]
        return {
            lane.device for lane in (*lanes, *summary.own_faults) if lane.reason == "unreachable"
        }

    def undecided(self) -> bool:
        """Whether a link is bad and this node may yet turn out to be the cause."""
        return any(
            case.finding and case.peer != self.node and not case.cleared_at
            for case in self.cases.values()
        )

    def drop(self, unwanted: Callable[[Suspicion], bool]) -> None:
        self.cases = {key: case for key, case in self.cases.items() if not unwanted(case)}

    def forget_peer(self, peer: str) -> None:
        self.drop(lambda case: case.peer == peer)
        self.inquiry.news.pop(peer, None)
        self.norms.forget(peer)

    def forget_old(self, now: float) -> None:
        self.inquiry.forget_old(now)
        self.norms.prune(now - _UNUSED_BASELINE)

    def reset(self) -> int:
        """Forgets what was normal, and every verdict that rested on it."""
        count = sum(len(each.members) for each in self.norms.classes.values())
        self.norms.classes.clear()
        self.cases.clear()
        self.inquiry = replace(self.inquiry, blames={}, normal={}, news={})
        self.paths = PathWatch()
        return count


def _smallest(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Each finding once, and none that another one explains."""
    found = list(dict.fromkeys(findings))
    devices = {(f.device, f.reason) for f in found if f.component == "device"}
    rerouted = {f.device for f in found if f.reason in ("port_down", "path_changed")}
    slow = {(f.component, f.device, f.peer_node) for f in found if f.reason == "slow"}

    def explained(f: Finding) -> bool:
        if f.reason == "high_latency" and (f.component, f.device, f.peer_node) in slow:
            return True
        if f.component == "nic" and f.reason in ("slow", "high_latency", "unreachable"):
            return f.device in rerouted or (f.device, f.reason) in devices
        inner_link = f.component == "link" and f.names_node
        return inner_link and not devices.isdisjoint(
            [(f.device, f.reason), (f.peer_device, f.reason)]
        )

    return tuple(finding for finding in found if not explained(finding))
