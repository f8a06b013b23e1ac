"""The diagnosis of all pair sessions, with the log of the whole set, and the retests it wants."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from nccl_exporter.diagnosis.evidence import Evidence
from nccl_exporter.diagnosis.locate import Suspect, locate
from nccl_exporter.diagnosis.log import FAILED, Entry
from nccl_exporter.diagnosis.retest import best_session
from nccl_exporter.diagnosis.sentences import listed, rail
from nccl_exporter.diagnosis.verdicts import Verdict
from nccl_exporter.diagnosis.ways import Site, via_of
from nccl_exporter.model.readings import Via
from nccl_exporter.verify.messages import Standing
from nccl_exporter.verify.pairing import Retest, Session

#: Tries of a rail that has no reading yet.
_TRIES = 3
_UNMEASURED, _SUSPECTED, _NAMEPLATE = range(3)


class Links:
    def __init__(self, sites: Mapping[str, Site], interval: float) -> None:
        self._sites, self._interval = sites, interval
        self._entries: dict[str, Entry] = {}
        self._checks: dict[str, Sequence[Verdict]] = {}
        #: The partners with which a session of each node failed on no known rail.
        self._failed_with = defaultdict[str, set[str]](set)
        self._tries = Counter[tuple[str, str, Via]]()
        self._evidence = Evidence.of("", interval)
        self._suspects: list[Suspect] = []
        self.verdicts: list[Verdict] = []

    def take(self, node: str, standing: Standing) -> None:
        self._checks[node] = standing.checks
        for time, session in standing.entries:
            if traced := tuple(each for each in session.readings if each.repeats):
                self._entries[session.name] = Entry(time, replace(session, readings=traced))
            else:
                self._failed_with[node].update(session.nodes)

    def note_try(self, session: Session) -> None:
        self._tries.update(product(session.nodes, session.devices, [session.via]))

    def _sessions(self, node: str, via: Via) -> list[Entry]:
        return [entry for entry in self._evidence.log.of(node, False) if entry.session.via == via]

    def has_measured(self, a: str, b: str, via: Via) -> bool:
        return any(b in session.nodes for _, session in self._sessions(a, via))

    def _paths(self, node: str) -> tuple[Via, ...]:
        """NVLink is asked of a node once it has worked anywhere in its domain."""
        domain = self._sites[node].domain
        entries = self._evidence.log.of(domain, False) if domain else ()
        return ("", "nvlink") if any(entry.session.via for entry in entries) else ("",)

    def judge(self, present: Sequence[str], now: float) -> None:
        """Starts afresh each time, so that the order of the steps names nothing."""
        evidence = self._evidence = Evidence.of("", self._interval)
        evidence.nodes, sites = len(present), [self._sites[node] for node in present]
        entries = list(self._entries.values())
        for entry in entries:
            evidence.log.add(entry)
        for node, checks in self._checks.items():
            evidence.verdicts.hear(node, checks, now)
        # A single run cannot show that a part is intermittent.
        evidence.judged_at, named = float("inf"), -1
        while named != (named := len(evidence.verdicts.own) + len(evidence.verdicts.ended)):
            self._suspects = locate(evidence, entries, sites, None, now)
        # Nor has it a past, so what a daemon would learn as the design is reported.
        designs = (each for each, _ in evidence.verdicts.ended.values() if each.state == "design")
        self.verdicts = list(evidence.verdicts.own.values())
        self.verdicts += [v._replace(state="steady", fabric=bool(v.part.peer)) for v in designs]
        self._suspects = [s for s in self._suspects if not s.outdone and s.deep]

    def concerning(self, node: str) -> tuple[Verdict, ...]:
        """Returns what a node is to publish. The node of its figures speaks for a shared part.

        All nodes hear of their domain, since it also slows the links within them.
        """

        def speaker(verdict: Verdict) -> str:
            behind = [site.node for site in verdict.sites if verdict.part.belongs_to(site)]
            return behind[0]

        domain = self._sites[node].domain
        of_domain = (v for v in self.verdicts if (v.part.kind, v.part.owner) == ("domain", domain))
        own = (v for v in self.verdicts if node in (v.part.ends or [speaker(v)]))
        return tuple(dict.fromkeys((*own, *of_domain)))

    def failing(self) -> dict[tuple[str, Via], set[str]]:
        """Returns a node's devices on each path that would probably fail with any peer."""
        dead = [v.part for v in self.verdicts if v.reading.loss == FAILED]
        dead += [s.part for s in self._suspects if s.run.sights[-1].reading.loss == FAILED]
        rails = defaultdict[tuple[str, Via], set[str]](set)
        for part in dead:
            if part.in_node:
                rails[part.owner, via_of(part.traffic, part.owner, "")].add(part.device)
        return rails

    def _unmeasured(self, node: str, rails: Sequence[str], via: Via) -> list[str]:
        """Returns the rails with no reading but those that another node's fault has spoilt."""
        measured, site = set(), self._sites[node]
        for time, session in self._sessions(node, via):
            causes = self._evidence.verdicts.causes(session, time) if session.slow else {}
            for index, reading in enumerate(session.readings):
                if not causes.get(index) or any(part.belongs_to(site) for part in causes[index]):
                    measured.add(reading.first_device)
        return [device for device in rails if device not in measured]

    def retests(
        self, standings: Mapping[str, Standing], peers: Mapping[str, Sequence[str]], now: float
    ) -> Iterator[Retest]:
        named = {v.part.owner for v in self.verdicts if v.part.kind == "node"}
        for node, standing in standings.items():
            failed = self._failed_with[node]
            others = tuple(peer for peer in peers[node] if peer not in failed) or (*peers[node],)
            domain = self._sites[node].domain
            for via in () if node in named else self._paths(node):
                able = tuple(p for p in others if not via or self._sites[p].domain == domain)
                for device in self._unmeasured(node, standing.rails, via):
                    if (tries := self._tries[node, device, via]) < _TRIES:
                        urgency = _UNMEASURED, tries
                        yield Retest(urgency, node, able, (device,), bool(failed), via=via)
            if standing.wants_nameplate:
                yield Retest((_NAMEPLATE, 0), node, (*peers[node],), standing.rails)
        for suspect in self._suspects:
            ends = (s for s in suspect.run.sights[-1].session.sites if suspect.part.belongs_to(s))
            for own in (site for site in ends if site.node in standings):
                others = (*peers[own.node], *suspect.part.ends)
                sites = {p: self._sites[p] for p in others if p != own.node and p in standings}
                if each := best_session(self._evidence, suspect, own, sites, now):
                    rails = tuple(sorted(each.devices)) or standings[own.node].rails
                    via = "nvlink" if each.over_nvlink else ""
                    rails = tuple(sorted(rails, key=lambda d: self._tries[own.node, d, via]))
                    urgency = _SUSPECTED, 2 * each.purpose + bool(suspect.part.peer)
                    probes = tuple(sorted({"p2p", *each.probes}))
                    yield Retest(urgency, own.node, each.peers, rails, each.apart, probes, via)

    def doubts(self, standings: Mapping[str, Standing]) -> dict[str, str]:
        """Returns why each node that no verdict names has not passed."""
        doubts: dict[str, str] = {}
        for node, standing in standings.items() if len(standings) > 1 else ():
            for via in self._paths(node):
                if rails := self._unmeasured(node, standing.rails, via):
                    what = f"NVLink on {listed(rails)}" if via else listed(map(rail, rails))
                    last = f" (last error: {standing.error})" if standing.error else ""
                    doubts.setdefault(node, f"{what} could not be measured with a sound node{last}")
        unsure = [(s.part, s.run.partners) for s in self._suspects]
        unsure += [(p, [*v.partners, v.part.owner]) for v in self.verdicts for p in v.rivals]
        for part, partners in unsure:
            if part.in_node:
                others = listed({*partners} - {part.owner})
                why = (
                    f"its traffic with {others} is bad, and nothing has shown which end is at fault"
                )
                doubts[part.owner] = why
        for verdict in self.verdicts:
            if verdict.part.kind in ("switch", "domain"):
                behind = (node for node in standings if verdict.part.belongs_to(self._sites[node]))
                why = "it is behind a faulty switch, which would hide a fault of its own"
                doubts |= dict.fromkeys(behind, why)
        return doubts

    def unfit(self) -> set[str]:
        """Returns the nodes to leave out of a group: the named ones, and an end of each link."""
        left_out = {each.part.owner for each in self.verdicts if each.part.in_node}
        for each in self.verdicts:
            if each.part.peer and not each.fabric and left_out.isdisjoint(each.part.ends):
                left_out.add(each.part.peer)
        return left_out
