"""Leads the nodes through the steps, whose number does not depend on how many they are.

It works out what is typical, has all pair sessions judged together, and fits retests into steps.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from statistics import median_high

from nccl_exporter.config.schema import ScheduleConfig
from nccl_exporter.diagnosis.ways import Site
from nccl_exporter.model.readings import Via
from nccl_exporter.model.sessions import RETESTS
from nccl_exporter.peers.messages import SessionReport
from nccl_exporter.verify import messages as m
from nccl_exporter.verify import pairing
from nccl_exporter.verify.all_reduce import AllReduce, AllReduceResult, DomainAllReduce, PairFigures
from nccl_exporter.verify.links import Links
from nccl_exporter.verify.pairing import Session
from nccl_exporter.verify.steps import Steps

#: The most steps of retests; and more for each rail, since dead ones are tried one at a time.
RETEST_STEPS, STEPS_A_RAIL = 10, 3
#: A step counts as a round.
_INTERVAL = ScheduleConfig().interval
#: Levels this near to the leading one are taken for sound.
_NEAR = 0.85


@dataclass(slots=True)
class Results:
    """What a run has found out. A node that was lost has no `NodeResult`."""

    zones: dict[str, str] = field(default_factory=dict)
    sites: dict[str, Site] = field(default_factory=dict)
    backend: str = ""
    nodes: dict[str, m.NodeResult] = field(default_factory=dict)
    #: Why a node cannot pass, whatever it says of itself.
    doubts: dict[str, str] = field(default_factory=dict)
    all_reduce: AllReduceResult = field(default_factory=AllReduceResult)
    #: One within each NVLink domain.
    over_nvlink: AllReduceResult = field(default_factory=AllReduceResult)


def set_levels(votes: Iterable[m.Levels]) -> dict[str, float]:
    """Returns what a sound node reads, for each class that two nodes or more have measured."""
    within, between = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    for each in votes:
        for levels, own in ((within, each.within), (between, each.between)):
            for name, level in own.items():
                levels[name].append(level)
    typical = {}
    # A slow node slows its partner too: with half of the nodes sound, a quarter of the pairs are.
    for levels, share in ((within, 0.5), (between, 0.75)):
        for name, values in levels.items():
            if len(values) > 1:
                leading = sorted(values)[int(share * len(values))]
                typical[name] = median_high([v for v in values if v >= _NEAR * leading])
    # Every pair inside a zone may have had a slow node, but none should be slower than across.
    for name, across in list(typical.items()):
        if (inside := _inside(name)) in typical:
            typical[inside] = across if typical[inside] < _NEAR * across else typical[inside]
    return typical


def _inside(name: str) -> str:
    """Returns the class within a zone that is like this one between zones."""
    return name.replace("|zones|", "|nodes|")


def _slow_outsiders(zones: Mapping[str, str], levels: Mapping[str, float]) -> dict[str, str]:
    """Returns a node that is on every link between zones, if those are slower than the rest."""
    groups = pairing.by_zone(zones)
    slower = any(
        level < _NEAR * levels.get(_inside(name), 0)
        for name, level in levels.items()
        if name.startswith("bandwidth|") and "pilot" not in name
    )
    why = "it is slower than the others, but alone in its zone, so the uplink may be the cause"
    return {group[0]: why for group in groups if slower and len(groups) == 2 and len(group) == 1}


def _misfits(infos: Mapping[str, m.NodeInfo]) -> dict[str, str]:
    """Returns the nodes that could form no group with most others, each with the reason."""
    counts = Counter(tuple(info.terms.items()) for info in infos.values())
    usual = dict(max(counts, key=counts.__getitem__, default=()))
    return {
        node: f"its {' and '.join(differing)} differs from the other nodes', so it met none"
        for node, info in infos.items()
        if (differing := [name for name in usual if info.terms.get(name) != usual[name]])
    }


class Coordinator:
    def __init__(self, steps: Steps) -> None:
        self._steps, self._nodes = steps, steps.nodes
        self._results = Results()
        self._devices: dict[str, tuple[str, ...]] = {}
        self._peers: defaultdict[str, list[str]] = defaultdict(list)
        #: The partners' reports that each node has yet to get, by step.
        self._reports: defaultdict[str, dict[int, SessionReport]] = defaultdict(dict)
        self._standings: dict[str, m.Standing] = {}
        self._links = Links(self._results.sites, _INTERVAL)
        self._figures = defaultdict[Via, list[PairFigures]](list)
        #: That of each node that would measure NVLink.
        self._domains: dict[str, str] = {}
        self._proven_pairs: set[str] = set()

    async def run(self) -> Results:
        steps, results = self._steps, self._results
        steps.on_step(0.05, "checks, and a session within each node")
        steps.count += 1
        infos = await self._nodes.ask(
            self._to_all(m.Prepare(len(self._nodes.hosts) == 1)), m.NodeInfo
        )
        self._take_stock(infos)
        sound = {n: results.zones[n] for n in steps.present([*self._devices]) if infos[n].sound}
        for index, pairs in enumerate(pairing.first_pairs(sound)):
            steps.on_step(0.25 + 0.12 * index, f"pairs, step {index + 1}")
            shared = [Session(pair, self._shared(*pair)) for pair in pairs]
            await self._measure([session for session in shared if session.devices], repeats=1)
        for pairs in pairing.first_pairs_within(
            {n: d for n, d in self._domains.items() if n in sound}
        ):
            steps.on_step(0.55, "pairs over NVLink")
            shared = [Session(pair, self._shared(*pair), ("p2p",), "nvlink") for pair in pairs]
            await self._measure([session for session in shared if session.devices], repeats=1)
        steps.on_step(0.6, "comparing, and retests within nodes")
        await self._compare({info.proven_setup for info in infos.values()})
        await self._retest()
        await self._all_reduce()
        results.doubts = self._links.doubts(self._able()) | results.doubts
        last = {node: m.Finish(self._links.concerning(node)) for node in self._present()}
        results.nodes = await self._nodes.ask(last, m.NodeResult)
        return results

    def _to_all(self, request: m.Request) -> dict[str, m.Request]:
        return dict.fromkeys(self._present(), request)

    def _present(self) -> list[str]:
        return self._steps.present([*self._nodes.hosts])

    def _shared(self, *nodes: str) -> tuple[str, ...]:
        first, *others = (self._devices[node] for node in nodes)
        return tuple(device for device in first if all(device in each for each in others))

    def _take_stock(self, infos: Mapping[str, m.NodeInfo]) -> None:
        results = self._results
        results.zones = {node: info.site.zone for node, info in infos.items()}
        results.sites |= {node: info.site for node, info in infos.items()}
        self._steps.ports = {node: info.port for node, info in infos.items()}
        able = {node: info for node, info in infos.items() if info.devices}
        results.doubts = _misfits(able)
        self._devices = {n: info.devices for n, info in able.items() if n not in results.doubts}
        results.backend = next((infos[node].backend for node in self._devices), "")
        usual = median_high([len(devices) for devices in self._devices.values()] or [0])
        for node, devices in self._devices.items():
            if len(devices) < usual:
                results.doubts[node] = f"it has {len(devices)} of the {usual} devices of the others"
        self._peers |= pairing.witnesses({node: results.zones[node] for node in self._devices})
        self._domains = {n: infos[n].site.domain for n in self._devices if infos[n].nvlink}
        for node, peers in pairing.witnesses(self._domains).items():
            self._peers[node] = list(dict.fromkeys(self._peers[node] + peers))

    def _peers_of(self, node: str) -> m.Places:
        sites = (self._results.sites[peer] for peer in self._steps.present(self._peers[node]))
        return {site.node: (site.zone, site.domain) for site in sites}

    async def _measure(self, sessions: list[Session], repeats: int) -> None:
        for session, replies in zip(
            sessions, await self._steps.measure(sessions, repeats), strict=True
        ):
            if len(replies) < 2:
                continue
            for node, peer in (pair := tuple(replies), pair[::-1]):
                reply = replies[peer]
                self._reports[node][self._steps.count] = reply.report
                self._peers[node] += [peer] * (peer not in self._peers[node])
                if reply.report.setup_worked and not session.via:
                    self._proven_pairs.add(reply.report.setup)
                if reply.rate and reply.latency and repeats == 1:
                    figures = PairFigures(node, peer, reply.rate, reply.latency)
                    self._figures[session.via].append(figures)

    async def _compare(self, proven_nodes: set[str]) -> None:
        requests = {
            node: m.Compare(self._peers_of(node), self._reports.pop(node, {}))
            for node in self._present()
        }
        votes = await self._nodes.ask(requests, m.Levels)
        if len(set(self._nodes.hosts.values())) == 1:
            # Nodes on one machine have no link between them, and read what its CPUs can spare.
            votes = {node: replace(levels, between={}) for node, levels in votes.items()}
            self._figures.clear()
        typical = set_levels(votes.values())
        zones = {node: self._results.zones[node] for node in self._steps.present([*self._devices])}
        self._results.doubts |= _slow_outsiders(zones, typical)
        judge = m.Judge(typical, {"node": (*proven_nodes,), "pair": (*self._proven_pairs,)})
        self._take(await self._nodes.ask(self._to_all(judge), m.Standing))
        self._steps.count += 1

    def _able(self) -> dict[str, m.Standing]:
        return {node: self._standings[node] for node in self._steps.present([*self._devices])}

    @property
    def _now(self) -> float:
        """The time of the next step, on the members' clock."""
        return (self._steps.count + 2) * _INTERVAL

    def _take(self, standings: Mapping[str, m.Standing]) -> None:
        self._standings |= standings
        for node, standing in standings.items():
            self._links.take(node, standing)
        self._links.judge([*self._able()], self._now)

    async def _measure_and_judge(self, sessions: list[Session]) -> None:
        await self._measure(sessions, RETESTS + 1)
        for each in sessions:
            self._links.note_try(each)
        measured = self._steps.present([node for each in sessions for node in each.nodes])
        updates = {n: m.Update(self._peers_of(n), self._reports.pop(n, {})) for n in measured}
        self._take(await self._nodes.ask(updates, m.Standing))

    async def _retest(self) -> None:
        rails = max(map(len, self._devices.values()), default=0)
        for index in range(RETEST_STEPS + STEPS_A_RAIL * rails):
            wishes = self._links.retests(self._able(), self._peers, self._now)
            if not (sessions := pairing.grant(wishes, self._able(), self._links.failing())):
                break
            note = f"retests of {len(sessions)} pair(s), step {index + 1}"
            self._steps.on_step(0.85 - 0.2 * 0.7**index, note)
            await self._measure_and_judge(sessions)

    async def _look_at(self, pairs: Iterable[tuple[str, str]], via: Via = "") -> set[str]:
        """Measures the pairs that have not met. Returns the nodes to leave out of a group."""
        new = [pair for pair in pairs if not self._links.has_measured(*pair, via)]
        for step in pairing.in_steps(new):
            sessions = [Session(p, self._shared(*p), ("p2p",) * bool(via), via) for p in step]
            await self._measure_and_judge(sessions)
        if new:
            await self._retest()
        return self._links.unfit() | self._links.doubts(self._able()).keys()

    async def _all_reduce(self) -> None:
        results, unfit = self._results, await self._look_at(())
        passed = {
            node: results.zones[node]
            for node, standing in self._able().items()
            if standing.status == "healthy" and node not in results.doubts and node not in unfit
        }
        if len(passed) > 1 and (devices := self._shared(*passed)):
            known = results.backend, self._figures[""], self._look_at
            results.all_reduce = await AllReduce(self._steps, passed, devices, *known).run()
            domains = {
                n: d for n, d in self._domains.items() if n in passed and self._standings[n].nvlink
            }
            known = results.backend, self._figures["nvlink"], self._look_at
            results.over_nvlink = await DomainAllReduce(self._steps, domains, devices, *known).run()
