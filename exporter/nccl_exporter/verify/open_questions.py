"""What a node has yet to measure, and what keeps it from passing."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from nccl_exporter.diagnosis.retest import Purpose, RetestRequest
from nccl_exporter.diagnosis.sentences import listed, rail
from nccl_exporter.diagnosis.suspicion import LinkEnd, State, Suspicion
from nccl_exporter.model.problems import PROBLEMS
from nccl_exporter.model.sessions import BROKEN, Outcome, Plan
from nccl_exporter.peers.messages import SessionReport
from nccl_exporter.rounds.agent import Agent
from nccl_exporter.verify.messages import Retest

#: Sessions with one peer on one rail; and tries of a rail alone that show nothing.
_WITH_ONE_PEER, _FRUITLESS = 4, 2
#: Sessions in a row that a rail needs to be held against its nameplate.
_FOR_NAMEPLATE = 3


@dataclass(slots=True)
class PairSession:
    peer: str
    plan: Plan
    outcome: Outcome
    #: None until the partner's report has come, and if it never does.
    theirs: SessionReport | None = None

    @property
    def rails(self) -> list[str]:
        return self.plan.devices_of(self.peer)

    @property
    def failed(self) -> bool:
        return self.outcome.result in BROKEN

    def measured(self) -> set[str]:
        """The rails that were read in both directions."""
        series = (each.series for each in self.outcome.measurements)
        ends = {(s.src_node, s.dst_device) for s in series if s.quantity == "bandwidth"}
        return {device for device, count in Counter(d for _, d in ends).items() if count == 2}


def _dead(ends: Iterable[LinkEnd]) -> list[str]:
    return sorted({end.device for end in ends if end.reason == "unreachable"})


class OpenQuestions:
    def __init__(self, agent: Agent, sessions: Mapping[int, PairSession]) -> None:
        self._agent, self._diagnosis, self._sessions = agent, agent.diagnosis, sessions.values()

    def rails(self) -> tuple[str, ...]:
        """The rails that are worth a session. With a problem of its own, the node has none."""
        agent = self._agent
        if any(problem != "sessions_fail" for problem, _ in agent.setup.problems.values()):
            return ()
        return agent.rails(agent.inventory.backend, agent.runtime.access())

    def failing(self) -> tuple[str, ...]:
        """The rails that would probably fail a session with any peer."""
        located = _dead(self._diagnosis.localization.located)
        untried = self._unmeasured() if self._failed_on_any_rail() else []
        return tuple(sorted({*located, *self._suspected_dead(), *untried}))

    def _suspected_dead(self) -> list[str]:
        return _dead(each.end for each in self._uncleared())

    def _failures(self) -> list[PairSession]:
        return [each for each in self._sessions if each.failed and each.theirs]

    def _failed_on_any_rail(self) -> bool:
        """Whether a session has failed with nothing to show on which rail."""
        return any(len(s.rails) > 1 and not s.outcome.stalled_devices for s in self._failures())

    def _uncleared(self) -> list[Suspicion]:
        """The bad links whose end on this node has not been normal with anybody since."""
        return [
            each
            for each in self._diagnosis.suspicions.values()
            if each.peer != self._agent.node and each.state is not State.MILD
            if not each.own_normal_at
        ]

    def _unmeasured(self) -> list[str]:
        """The rails with no reading but those with a peer that is itself at fault there."""
        localization, measured = self._diagnosis.localization, set()
        for each in self._sessions:
            if each.theirs and each.peer in localization.peers:
                theirs = localization.evidence_from(each.peer)
                faults = theirs.own_faults + theirs.zone_faults * localization.outside(each.peer)
                measured |= each.measured() - {end.device for end in faults}
        settled = measured | {end.device for end in localization.located}
        return [device for device in self.rails() if device not in settled]

    def retests(self) -> Iterator[Retest]:
        """The sessions that this node wants, the most urgent first."""
        wanted = [*self._for_diagnosis(), *self._for_unmeasured(), *self._meanwhile()]
        for retest in sorted(wanted, key=lambda each: each.urgency):
            met = Counter(s.peer for s in self._sessions if set(s.rails) & set(retest.rails))
            peers = retest.peers
            if retest.urgency != Purpose.CONFIRM:
                peers = tuple(peer for peer in peers if met[peer] < _WITH_ONE_PEER)
            if peers:
                alone = retest.alone or set(retest.rails) <= set(self.failing())
                yield retest._replace(peers=peers, alone=alone)

    def _for_diagnosis(self) -> Iterator[Retest]:
        doubted = {each.end.device for each in self._uncleared()}
        for request in self._diagnosis.retests(self._agent.runtime.now()):
            if request.peers and self._may_settle(request):
                # A collective's class goes by the paths, which only the probe of links shows.
                probes = tuple(sorted({"p2p", *request.probes}))
                retest = Retest(request.purpose, request.peers, (), request.apart, probes)
                if request.apart and request.devices:
                    yield retest._replace(rails=tuple(sorted(request.devices)))
                elif request.apart:
                    yield from self._witnesses_of_dead(retest)
                else:
                    rails = request.devices or doubted - {""} or self.rails()
                    yield retest._replace(rails=tuple(sorted(rails)))

    def _witnesses_of_dead(self, retest: Retest) -> Iterator[Retest]:
        """The diagnosis asks for a witness on all rails, which would fail as a group."""
        for device in self._suspected_dead():
            tried = {each.peer for each in self._uncleared() if each.end.device == device}
            peers = tuple(peer for peer in retest.peers if peer not in tried)
            yield retest._replace(peers=peers, rails=(device,))

    def _may_settle(self, request: RetestRequest) -> bool:
        """A daemon goes on measuring what it has named, to see it heal. This run does not."""
        if request.purpose is not Purpose.RECHECK:
            return request.purpose is not Purpose.ASK
        localization = self._diagnosis.localization
        links = self._diagnosis.suspicions.values()
        waiting = [each for each in links if each.link_at_fault and each.peer in request.peers]
        if len(request.peers) > 1 or not waiting:
            waiting = [fault.suspicion for fault in localization.located.values()]
        return any(not each.finding for each in waiting)

    def _for_unmeasured(self) -> Iterator[Retest]:
        if any(finding.component == "node" for finding in self._agent.findings):
            return
        peers, failing = self._agent.roster.contacts, self._suspected_dead()
        others = [peer for peer in peers if all(each.peer != peer for each in self._failures())]
        apart = self._failed_on_any_rail()
        for device in self._unmeasured():
            tries = sum(each.plan.repeats > 1 and device in each.rails for each in self._sessions)
            if device not in failing and tries < _FRUITLESS + (not apart):
                yield Retest(Purpose.CONFIRM, tuple(others or peers), (device,), apart)

    def _meanwhile(self) -> Iterator[Retest]:
        """What is worth doing while the peer for a more urgent retest is taken."""
        peers = self._agent.roster.contacts
        suspects = {each.peer for each in self._diagnosis.suspicions.values()}
        others = tuple(peer for peer in peers if peer not in suspects)
        for link in self._uncleared():
            if not link.settled and link.end.device:
                alone = link.end.reason == "unreachable"
                yield Retest(Purpose.SPARE_WITNESS, others, (link.end.device,), alone)
                break
        shortfalls = self._agent.shortfalls.latest.values()
        if any(not (s.confirmed or s.op) and len(s.peers) < _FOR_NAMEPLATE for s in shortfalls):
            yield Retest(Purpose.LASTING, tuple(peers), self.rails())

    def doubt(self) -> str:
        """Returns why a node that no finding names has not passed, or "" if it has."""
        agent, localization = self._agent, self._diagnosis.localization
        for problem, detail in agent.problems().items():
            return f"{PROBLEMS[problem]} ({detail})" if detail else PROBLEMS[problem]
        if agent.turns.node_failed:
            return "its node session failed, and no part was found to be the cause"
        if any(fault.part == "switch" for fault in localization.located.values()):
            return "it is behind a faulty switch, which would hide a fault of its own"
        if links := self._uncleared():
            peers = listed({each.peer for each in links})
            return f"its traffic with {peers} is bad, and nothing has shown which end is at fault"
        within = (s for s in self._diagnosis.suspicions.values() if s.peer == agent.node)
        if any(s.state is not State.MILD for s in within):
            return "a bad reading was neither confirmed nor cleared"
        if localization.peers and (rails := self._unmeasured()):
            errors = [each.outcome.error for each in self._sessions if each.outcome.error]
            last = f" (last error: {errors[-1]})" if errors else ""
            return f"{listed(map(rail, rails))} could not be measured with a sound node{last}"
        return agent.doubt()
