"""One node's diagnosis: it logs sessions, hears partners, and publishes what `locate` names."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from math import exp, inf

from nccl_exporter.diagnosis import readings, retest
from nccl_exporter.diagnosis.acceptances import Acceptance, Level
from nccl_exporter.diagnosis.baselines import Baselines, Conditions, Votes
from nccl_exporter.diagnosis.evidence import Evidence
from nccl_exporter.diagnosis.failed_checks import FailedCheck
from nccl_exporter.diagnosis.history import Figures
from nccl_exporter.diagnosis.locate import Suspect, locate
from nccl_exporter.diagnosis.log import FAILED, Entry, Reading, Session
from nccl_exporter.diagnosis.naming import finding_of, join_links, receiver
from nccl_exporter.diagnosis.overlap import smallest
from nccl_exporter.diagnosis.paths import PathHistory
from nccl_exporter.diagnosis.rivals import LEAD
from nccl_exporter.diagnosis.telling import MOST_VERDICTS, Told
from nccl_exporter.diagnosis.verdicts import Verdict
from nccl_exporter.diagnosis.ways import Site, WayPart, tiers_apart, way
from nccl_exporter.model.findings import REASONS, Finding, Part
from nccl_exporter.model.hardware import HOST
from nccl_exporter.model.readings import Judged, Measurement, Series, Via
from nccl_exporter.model.sessions import Software

_UNUSED_BASELINE = 90 * 86400
#: The latest sessions that are told: this node's own, and others'.
_TOLD = 10, 10
#: The latest sessions whose slow ways are judged: with peers, and within the node.
_JUDGED = 8, 3
#: Rounds for which hearsay is passed on.
_RUMOUR_ROUNDS = 4
#: Peers whose levels a young node asks for in a round.
_VOTERS = 3
#: In nats: a suspect part with this much against it keeps its node from being healthy.
_DOUBTED = 7.5
_NOTHING = Told()


class Diagnosis:
    def __init__(self, node: str, interval: float, min_tolerance: float = 0.1) -> None:
        self.node, self.site, self.software = node, Site(node), Software()
        self.evidence = Evidence.of(node, interval)
        self.baselines, self.paths = Baselines(min_tolerance), PathHistory()
        #: The peers that this node works with, and what each has last said of itself.
        self.peers: dict[str, Site] = {}
        self.heard: dict[str, tuple[Told, float]] = {}
        self.devices: tuple[str, ...] = ()
        #: Whether the node can send from rail to rail, and so be its own witness.
        self.loops_back = False
        self.suspects: list[Suspect] = []
        #: What each verdict was last published as.
        self.named: dict[WayPart, tuple[Verdict, tuple[Finding, ...]]] = {}
        #: All that was found; and of that, what is neither accepted nor explained by the rest.
        self.found: tuple[Finding, ...] = ()
        self.findings: tuple[Finding, ...] = ()
        #: The figures of the readings that have ended findings since these were last published.
        self.recovered: dict[Part, Figures] = {}
        self.acceptances: dict[Part, Acceptance] = {}
        #: While it is a list, every judged reading is added to it.
        self.judged: list[Judged] | None = None
        #: The NIC that each device last used, for the label of a finding.
        self.nics: dict[str, str] = {}
        #: While it is a list, pair sessions go there, for `verify` to judge them all together.
        self.outbox: list[Entry] | None = None
        #: When an operator last asked for a round.
        self._asked_at = -inf
        self._checked: list[Verdict] = []
        self._located: object = None

    def place(self, site: Site, peers: Iterable[tuple[str, str, str]], now: float) -> None:
        """Takes this node's place, and each peer's name, zone and NVLink domain."""
        if site != self.site and site.rails:
            # Nothing could clear a part of its old zone.
            self.drop(
                (part for part in self.evidence.verdicts.own if not part.belongs_to(site)), now
            )
        self.site, known = site, self.peers
        self.peers = {
            name: known[name]
            if name in known and (known[name].zone, known[name].domain) == (zone, domain)
            else Site(name, (zone,) * bool(zone), site.rails, domain=domain)
            for name, zone, domain in peers
        }

    def open_parts(self) -> list[WayPart]:
        """The parts that are named or suspected."""
        return [*self.evidence.verdicts.own, *(each.part for each in self.suspects)]

    def suspected_peers(self) -> set[str]:
        return {node for part in self.open_parts() for node in part.ends}

    def begin_requested_round(self, now: float) -> None:
        self._asked_at = now

    def pause(self, within: bool, now: float) -> float:
        """Returns a session's `pause`. A requested round counts as a round of its own."""
        interval = self.evidence.interval
        if now > self._asked_at + interval / 4:
            return 0.0
        last = self.evidence.log.of(self.node, within)[-1:]
        return self.evidence.dip if last and last[0].time > self._asked_at else 2 * interval

    def told_by(self, peer: str) -> Told:
        return self.heard.get(peer, (_NOTHING,))[0]

    def tiers_to(self, peer: Site) -> int | None:
        """In a cluster that has no zones, all links are compared with each other."""
        zoned = len({site.switches[:1] for site in (self.site, peer, *self.peers.values())} - {()})
        return tiers_apart(min(self.site, peer), max(self.site, peer)) if zoned > 1 else 0

    def _accepted_with(self, peer: str) -> list[Level]:
        """Returns this node's accepted levels that a session with `peer` goes through."""
        inside = peer == self.node or self.tiers_to(self.peers.get(peer, Site(peer))) == 0
        return [
            level
            for each in self.acceptances.values()
            if not (each.uplink and inside)
            for level in each.levels
            if level.concerns(self.node, peer)
        ]

    def is_accepted(self, finding: Finding) -> bool:
        return any(each.hides(finding) for each in self.acceptances.values())

    def impaired(self) -> bool:
        """Whether something in this node would slow a collective with another node."""
        rerouted = any("unreachable" in REASONS[each.reason].explains for each in self.found)
        return rerouted or bool(self._checked) or any(part.within for part in self.open_parts())

    def tell(self, listener: str, with_log: bool = True) -> Told:
        verdicts = self.evidence.verdicts
        named = [*self._checked, *verdicts.own.values()][:MOST_VERDICTS]
        leading = (s for s in self.suspects if s.weight >= LEAD and s.deep and not s.outdone)
        own = [*named, *(each.run.verdict()._replace(state="suspected") for each in leading)]
        rumours = [each for each in own if each.fabric or not (each.part.within or each.part.peer)]
        return Told(
            levels=self.baselines.levels(),
            proven=tuple(name for name, each in self.baselines.classes.items() if each.proven),
            devices=self.devices,
            impaired=self.impaired(),
            accepted=tuple(self._accepted_with(listener)) if self.acceptances else (),
            entries=self.evidence.log.latest(*_TOLD) if with_log else (),
            verdicts=tuple(named),
            rumours=(*rumours, *verdicts.rumours.values())[:MOST_VERDICTS],
        )

    def hear(self, peer: str, told: Told, now: float) -> None:
        log, verdicts = self.evidence.log, self.evidence.verdicts
        newly_accepted = set(told.accepted) - set(self.told_by(peer).accepted)
        for part in [part for part in verdicts.own if part.peer and peer in part.ends]:
            device = part.device if part.owner == peer else part.peer_device
            if newly_accepted or (told.devices and device not in ("", *told.devices)):
                self.set_aside(part, now)
        self.heard[peer] = replace(told, entries=(), verdicts=(), rumours=()), now
        for entry in told.entries:
            if entry.time <= now and self.node not in entry.session.nodes:
                log.add(entry)
        verdicts.hear(
            peer, (v for v in told.verdicts if not v.part.in_node or v.part.owner == peer), now
        )
        if told.rumours or verdicts.rumours:
            others = (each for each in told.rumours if self.node not in each.part.ends)
            verdicts.hear_rumours(others, now - _RUMOUR_ROUNDS * self.evidence.interval)

    def compare(
        self, measured: Sequence[Measurement], conditions: Conditions, peer: str, now: float
    ) -> tuple[dict[Series, float], list[Reading]]:
        """Returns what each series was expected to read, and a reading for each way."""
        partner = self.told_by(peer)
        # From rail to rail, a node is to itself what any peer is.
        other_end = "" if any(each.series.via == "nic" for each in measured[:1]) else peer
        accepted = self._accepted_with(other_end) if self.acceptances else []
        votes = Votes(
            [told.levels for told, _ in self.heard.values()],
            {name: partner.levels[name] for name in partner.proven if name in partner.levels},
            [*accepted, *partner.accepted],
        )
        compared = self.baselines.compare(measured, conditions, votes, now)
        compared = [each for each in compared if each.reading.stands_in or not each.reading.pilot]
        expected = {each.reading.series: each.expected for each in compared if each.expected}
        # Beside a tenant's traffic, a slow host transfer says nothing about the hardware.
        if measured and measured[0].series.backend == HOST:
            return expected, []
        if self.judged is not None:
            self.judged += (
                Judged(c.reading.series, c.reading.value or 0.0, c.expected, c.passed)
                for c in compared
            )
        ways = readings.from_compared(compared) | readings.from_wrong_data(measured)
        impaired = peer != self.node and (partner.impaired or self.impaired())
        impaired |= any(each.lowered and each.reading.series.is_link for each in compared)
        return expected, list(readings.without_victims(ways.values(), impaired))

    def record(
        self, name: str, peer: Site, new: Iterable[Reading], pause: float, now: float
    ) -> None:
        """Logs a session. Its retries have its `name`, and each way keeps its worst reading."""
        log = self.evidence.log
        if before := log.entries.get(name):
            pause, new = max(pause, before.session.pause), [*before.session.readings, *new]
        if ways := readings.worst_of_each_way(list(new)):
            first, second = sorted((self.site, peer))
            if self.evidence.nodes == 1:
                # With no other node behind them, its switches cannot be told from its NICs.
                first, second = (each._replace(switches=()) for each in (first, second))
            entry = Entry(now, Session(name, (first, second), ways, pause))
            if self.outbox is None or first == second:
                log.add(entry, replace=True)
            else:
                self.outbox.append(entry)

    def set_aside(self, part: WayPart, now: float) -> None:
        """Ends a part's verdict, and lets none of its readings so far count against it."""
        self.evidence.log.set_aside[part] = now
        self.evidence.log.revision += 1
        if part in self.evidence.verdicts.own:
            self.evidence.verdicts.end(part, now)

    def repaired(self) -> None:
        """Sets aside this node's readings. Good new ones then end any finding, intermittent too."""
        self.evidence.log.forget_own()
        own = self.evidence.verdicts.own
        own |= {part: verdict._replace(rate=0.0) for part, verdict in own.items()}

    def update_findings(
        self, failed: Sequence[FailedCheck], path_findings: Sequence[Finding], now: float
    ) -> None:
        log, verdicts = self.evidence.log, self.evidence.verdicts
        self._note_checks(
            {d for check in failed if "pair" in check.scopes for d in check.devices}, now
        )
        if (state := (log.revision, verdicts.revision, self.evidence.nodes)) != self._located:
            latest = [
                *log.of(self.node, False)[-_JUDGED[0] :],
                *log.of(self.node, True)[-_JUDGED[1] :],
            ]
            self.suspects = locate(
                self.evidence, latest, [self.site, *self.peers.values()], self.site, now
            )
            self._settle_designs(now)
            self._located = log.revision, verdicts.revision, state[2]
        self._name_verdicts()
        named = join_links([finding for _, findings in self.named.values() for finding in findings])
        self.found = tuple(
            replace(f, nic=self.nics.get(f.device, "")) if f.component == "nic" and not f.nic else f
            for f in (*path_findings, *named)
        )
        self.findings = smallest(each for each in self.found if not self.is_accepted(each))

    def _note_checks(self, devices: Collection[str], now: float) -> None:
        """A failed check is a reading whose way is one part, so it needs no witness."""
        kind = "node" if self.site.rails == 1 else "nic"
        parts = [WayPart(kind, "rails", self.node, d * (kind == "nic")) for d in sorted(devices)]  # type: ignore[arg-type]
        if parts != [each.part for each in self._checked]:
            reading = Reading("rails", "", "", 0.0, 0.0, 1.0)
            sites = self.site, self.site
            self._checked = [
                Verdict(part, "check", reading, sites, None, now, now) for part in parts
            ]
            self.evidence.verdicts.hear(self.node, self._checked, now)

    def _settle_designs(self, now: float) -> None:
        """A link that is as slow as it was built is judged by its own level from now on."""
        for verdict, until in list(self.evidence.verdicts.ended.values()):
            if verdict.state == "design" and until == now:

                def passes(series: Series, part: WayPart = verdict.part) -> bool:
                    ends = (
                        self.peers.get(n, self.site) for n in (series.src_node, series.dst_node)
                    )
                    return part in way(*sorted(ends), *readings.key_of(series))

                self.baselines.settle(passes)
                self.set_aside(verdict.part, now)

    def _name_verdicts(self) -> None:
        own = self.evidence.verdicts.own
        for part in self.named.keys() - own.keys():
            verdict, findings = self.named.pop(part)
            latest = next(self.evidence.log.sights(part), None)
            if latest and verdict.symptom.reason == "slow" and not latest.reading.symptom:
                figures = exp(latest.reading.speed), exp(latest.reading.speed + latest.reading.loss)
                self.recovered |= {each.part.as_probed: figures for each in findings}
        for part, verdict in own.items():
            before = self.named.get(part, (None,))[0]
            if verdict != before and self.site.rails:
                told = self.evidence.verdicts.told.get(part, (None,))[0]
                # A link keeps the direction that it was first published with.
                if part.peer and (first := before or told) and receiver(first) != receiver(verdict):
                    symptom = verdict.symptom._replace(receiver=first.symptom.receiver)
                    own[part] = verdict = verdict._replace(
                        reading=verdict.reading._replace(symptom=symptom)
                    )
                finding = finding_of(verdict, self.site, self.software.change)
                self.named[part] = verdict, (finding,) if finding else ()

    def retests(self, now: float, can_measure: bool = True) -> list[retest.RetestRequest]:
        """What to measure or ask next, the most urgent first."""
        if not (self.suspects or self.named):
            return []
        silent_longest = sorted(self.peers, key=lambda peer: self.heard.get(peer, (0, -inf))[1])
        peers = {peer: self.peers[peer] for peer in silent_longest}
        requests = [
            r for s in self.suspects for r in retest.questions(self.evidence, s, peers, now)
        ]
        known = self.site, peers | ({self.node: self.site} if self.loops_back else {}), now
        sessions = (retest.best_session(self.evidence, each, *known) for each in self.suspects)
        requests += filter(None, sessions if can_measure else ())
        lately = now - self.evidence.round
        heard = [peer for peer in self.peers if self.heard.get(peer, (0, -inf))[1] > lately]
        for verdict, findings in self.named.values():
            requests += (
                retest.for_verdict(self.evidence, verdict, *known, heard) if findings else ()
            )
        return retest.merge(requests)

    def outdated_votes(self, now: float) -> list[str]:
        """The peers to ask for their levels, while this node has none of its own to go by."""
        classes = self.baselines.classes.items()
        if any(each.proven for name, each in classes if "|within|" not in name):
            return []
        heard = sorted((self.heard.get(peer, (0, -inf))[1], peer) for peer in self.peers)
        return [peer for time, peer in heard[:_VOTERS] if time < now - self.evidence.interval]

    def cuda_doubts(self) -> set[str]:
        return {part.device for part in self.open_parts() if part.traffic == "cuda"}

    def broken_devices(self) -> set[str]:
        """The devices that can talk to no other, whose rails therefore cannot be measured."""
        dead = {
            f.device for f in self.found if (f.component, f.reason) == ("device", "unreachable")
        }
        return dead & {d for p in self.named if p.within for d in (p.device, p.peer_device)}

    def dead_devices(self, peer: str, via: Via = "") -> set[str]:
        """Devices that would probably fail a whole session with `peer`, which may be this node."""
        verdicts = self.evidence.verdicts
        known = (*verdicts.all_standing(), *verdicts.rumours.values())
        dead = {each.part for each in known if each.reading.loss == FAILED and not each.rate}
        if peer == self.node and not via:
            inner = (part for part in dead if part.within and part.owner == peer and part.device)
            return {max(part.device, part.peer_device) for part in inner}
        leading = (each for each in self.suspects if not each.outdone)
        dead |= {each.part for each in leading if each.run.sights[-1].reading.loss == FAILED}
        ends = sorted((self.site, self.peers.get(peer, Site(peer, domain=self.site.domain))))
        traffic = "nvlink" if via == "nvlink" else "rails"
        return {d for d in self.devices if dead and dead.intersection(way(*ends, traffic, d, d))}

    def undecided(self) -> bool:
        """Whether something is bad, and this node may yet turn out to be the cause."""
        return any(
            s.part.in_node and s.deep and not s.outdone and s.weight > _DOUBTED
            for s in self.suspects
        )

    def congested(self, now: float) -> bool:
        """Whether the zone's uplink is slow, and has not been for long enough to be a finding."""
        for switch in self.site.switches:
            for run in self.evidence.runs(WayPart("uplink", "rails", switch)):
                pairs = [set(sight.session.nodes) for sight in run.sights]
                fresh = run.sights[-1].time > now - 2 * self.evidence.interval
                if fresh and not set.intersection(*pairs) and run.part not in self.named:
                    return True
        return False

    def drop(self, parts: Iterable[WayPart], now: float) -> None:
        for part in list(parts):
            self.set_aside(part, now)

    def forget_peer(self, peer: str, now: float) -> None:
        self.drop((part for part in self.open_parts() if peer in part.ends), now)
        self.evidence.verdicts.hear(peer, (), now)
        self.heard.pop(peer, None)
        self.baselines.forget(peer)

    def forget_old(self, now: float) -> None:
        log = self.evidence.log
        oldest = min((each[0].time for w in (True, False) if (each := log.of("", w))), default=now)
        log.set_aside = {part: time for part, time in log.set_aside.items() if time >= oldest}
        self.baselines.prune(now - _UNUSED_BASELINE)

    def reset(self) -> int:
        """Forgets the baselines and all that rests on them. Returns how many there were."""
        count = sum(len(each.members) for each in self.baselines.classes.values())
        self.baselines, self.paths = Baselines(self.baselines.min_tolerance), PathHistory()
        self.evidence = Evidence.of(self.node, self.evidence.interval)
        self.suspects, self.named = [], {}
        self.heard, self._checked, self._located = {}, [], None
        return count
