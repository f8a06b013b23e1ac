"""Puts the rates of jobs' links through the diagnosis, and says which NICs of this node it names.

The log is apart from that of the probes, so a job's word raises no finding.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from math import exp, inf, log, log2
from statistics import median_low
from typing import Literal, NamedTuple

from nccl_exporter.diagnosis.evidence import Evidence
from nccl_exporter.diagnosis.locate import locate
from nccl_exporter.diagnosis.log import Entry, Reading, Session, Symptom
from nccl_exporter.diagnosis.verdicts import Verdict
from nccl_exporter.diagnosis.ways import Site
from nccl_exporter.peers.job_messages import Inflow, LinkSample, RankReport

#: The logarithm of how far a sound link may be under the others: at least, and in jitters.
_TOLERANCE, _JITTERS = 0.2, 2.0
#: The turns with samples that are judged together, and the seconds for which one counts.
_TURNS, KEPT = 12, 600.0
#: Links are compared if their steps differ in size by no more than about this many doublings.
_ALIKE = 1


class Timed(NamedTuple):
    sender: Site
    sample: LinkSample
    expected: float
    tolerance: float

    @property
    def loss(self) -> float:
        return log(self.expected / self.sample.rate)

    @property
    def is_slow(self) -> bool:
        return self.loss > self.tolerance

    @property
    def ends(self) -> tuple[tuple[Site, str], tuple[Site, str]]:
        """The sender and the receiver, each with its device.

        A way between NICs joins two sites, so a node that receives from itself is a second one.
        """
        sample, receiver = self.sample, self.sample.receiver
        if receiver == self.sender:
            receiver = receiver._replace(node=f"{receiver.node} as receiver")
        return (self.sender, sample.device), (receiver, sample.receiver_device)


class SlowNic(NamedTuple):
    device: str
    since: float
    #: Its slowest link, which it may be either end of.
    link: Timed
    #: Only that link is slow, so its other end or the fabric may be the cause.
    only_link: bool


def _compared(reports: Sequence[RankReport]) -> list[Timed]:
    """Expects of each link the upper quartile of its like, since a slow NIC slows several."""
    samples = [(report.site, sample) for report in reports for sample in report.links]

    @cache
    def usual(size: int) -> tuple[float, float]:
        alike = [each for _, each in samples if abs(log2(each.step_bytes) - size) <= _ALIKE]
        rates, jitter = sorted(each.rate for each in alike), median_low(s.jitter for s in alike)
        return rates[3 * len(rates) // 4], max(_TOLERANCE, _JITTERS * jitter)

    return [Timed(site, each, *usual(round(log2(each.step_bytes)))) for site, each in samples]


def inflows(own: Site, others: Sequence[RankReport]) -> tuple[Inflow, ...]:
    """Returns what the neighbours send to each of this node's devices that has several senders."""
    rates = defaultdict[str, list[float]](list)
    for sample in (each for report in others for each in report.links if each.receiver == own):
        rates[sample.receiver_device].append(sample.rate)
    return tuple(Inflow(device, sum(each), max(each)) for device, each in rates.items() if each[1:])


def _uncrowded(reports: Sequence[RankReport]) -> Iterator[Timed]:
    """Leaves out the links whose receiver is kept full by several senders, so that all are slow."""
    known = {(report.site, each.device): each for report in reports for each in report.inflows}
    for link in _compared(reports):
        inflow, normal = known.get(link.ends[1]), link.expected * exp(-link.tolerance)
        if not (inflow and inflow.fastest < normal <= inflow.total):
            yield link


def _reading(links: Sequence[Timed]) -> Reading:
    """Makes one reading of the directions between two devices, the slowest first."""
    worst, (first, second) = links[0], sorted(links[0].ends)
    slow = [each for each in links if each.is_slow]
    receiver: Literal["first", "second"] = "first" if worst.ends[1] == first else "second"
    figures = worst.sample.rate, worst.expected
    symptom = Symptom("slow", "both" if slow[1:] else receiver, *figures) if slow else None
    speed = log(worst.sample.rate)
    return Reading("rails", first[1], second[1], speed, worst.loss, worst.tolerance, 1, symptom)


class SlowLinks:
    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._turns = deque[list[Entry]](maxlen=_TURNS)
        self._seen: set[tuple[Site, LinkSample]] = set()

    def judge(self, own: RankReport, others: Sequence[RankReport], now: float) -> list[SlowNic]:
        """Starts afresh each time, so a verdict lasts only while the latest turns bear it out."""
        links = sorted(_uncrowded([own, *others]), key=lambda each: -each.loss)
        if entries := list(self._entries(links, now)):
            self._turns.append(entries)
        self._seen = {(each.sender, each.sample) for each in links}
        slow = [each for each in links if each.is_slow and own.site in dict(each.ends)]
        if not slow:
            return []
        entries = [entry for turn in self._turns for entry in turn if entry.time > now - KEPT]
        sites = {site for entry in entries for site in entry.session.sites}
        evidence = Evidence.of("", self._interval)
        # So short a log cannot show that a part is intermittent.
        evidence.nodes, evidence.judged_at = len(sites), inf
        for entry in entries:
            evidence.log.add(entry)
        locate(evidence, entries, sorted(sites), None, now)
        verdicts = sorted(evidence.verdicts.own.values(), key=lambda each: not each.part.in_node)
        named: dict[str, SlowNic] = {}
        for nic in (nic for verdict in verdicts for nic in _nics(verdict, own.site, slow)):
            named.setdefault(nic.device, nic)
        return [nic for nic in named.values() if not _sends_to_any(nic.link, named)]

    def _entries(self, links: Sequence[Timed], now: float) -> Iterator[Entry]:
        """Yields a session for each two nodes with a new sample between them."""
        directions = defaultdict[tuple[tuple[Site, str], ...], list[Timed]](list)
        for link in links:
            directions[tuple(sorted(link.ends))].append(link)
        readings = defaultdict[tuple[Site, Site], list[Reading]](list)
        for ((first, _), (second, _)), both in directions.items():
            if (both[0].sender, both[0].sample) not in self._seen:
                readings[first, second].append(_reading(both))
        for sites, own in readings.items():
            yield Entry(now, Session(f"{sites[0].node} {sites[1].node} {now}", sites, tuple(own)))


def _sends_to_any(link: Timed, devices: Collection[str]) -> bool:
    """Whether it ends at one of these devices of its own node, which then explains it."""
    return link.sample.receiver == link.sender and link.sample.receiver_device in devices


def _nics(verdict: Verdict, own: Site, slow: Sequence[Timed]) -> Iterator[SlowNic]:
    """Yields this node's NICs that a verdict names. The sender speaks for a link."""
    part = verdict.part
    if own.node not in part.ends or verdict.fabric:
        return
    both_ways = verdict.symptom.receiver == "both"
    for link in slow:
        device = dict(link.ends)[own]
        if part.in_node and part.device in ("", device):
            yield SlowNic(device, verdict.since, link, only_link=False)
        elif part.peer and link.sender == own and link.ends[1][0].node in part.ends:
            own_end = part.device if part.owner == own.node else part.peer_device
            if own_end in ("", device) and (part.owner == own.node or not both_ways):
                yield SlowNic(device, verdict.since, link, only_link=True)
