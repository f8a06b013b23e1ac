"""One node's watch over its jobs' traffic. It does no I/O, and is given the time.

Each turn it reads its own ranks, judges them beside its neighbours', and says whom to call. A node
names only its own ranks and NICs, so each suspect is named once.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from nccl_exporter.diagnosis.ways import Site
from nccl_exporter.jobs import lateness, slow_links
from nccl_exporter.jobs.address_book import AddressBook
from nccl_exporter.jobs.counters import Link, Snapshot
from nccl_exporter.jobs.link_rates import LinkRates
from nccl_exporter.jobs.members import Members, members_of
from nccl_exporter.jobs.neighbours import Neighbours
from nccl_exporter.jobs.ranks import Rank
from nccl_exporter.jobs.records import JobRecords
from nccl_exporter.jobs.stalls import STALL, is_stuck, stall_of
from nccl_exporter.model.hardware import Device
from nccl_exporter.model.jobs import Suspect
from nccl_exporter.peers.job_messages import (
    RankReport,
    RankState,
    Seat,
    SeatAddresses,
    SeatLookup,
)
from nccl_exporter.peers.messages import PeerInfo

#: Seconds between two turns.
INTERVAL = 5.0
#: What a report holds at most, and the communicators that a job's record does.
_MOST_RANKS, _MOST_MEMBERSHIPS, _MOST_TIES = 32, 16, 4


class JobWatch:
    def __init__(self, records: JobRecords, info: PeerInfo) -> None:
        self.neighbours = Neighbours()
        self.report = RankReport(info, Site(info.node))
        self._records = records
        self._book = AddressBook()
        self._ranks: dict[tuple[str, str], Rank] = {}
        self._lateness: dict[Rank, lateness.Lateness] = {}
        self._stalled: set[Rank] = set()
        self._rates = LinkRates()
        self._slow_links = slow_links.SlowLinks(INTERVAL)

    def read(
        self,
        snapshots: Sequence[Snapshot],
        devices: Sequence[Device],
        job_of: Callable[[Snapshot, str], str],
        now: float,
    ) -> list[tuple[str, str]]:
        """Begins a turn. Returns the job and the device of each process that lives."""
        names = {each.uuid: each.name for each in reversed(devices) if each.uuid}
        live = {(each.id, gpu.uuid): each for each in snapshots for gpu in each.gpus}
        for key in list(live)[:_MOST_RANKS]:
            rank = self._ranks.setdefault(key, Rank(key[1], names.get(key[1], ""), now))
            rank.job = job_of(live[key], rank.gpu) or rank.job
        for key, rank in list(self._ranks.items()):
            rank.take(live.get(key), now)
            # Others may turn out to wait for one that has exited.
            if rank.exited and now - rank.written > 2 * STALL and rank not in self._stalled:
                del self._ranks[key]
        return [(rank.job, rank.device) for rank in self._ranks.values() if not rank.exited]

    def judge(self, info: PeerInfo, site: Site, devices: Sequence[Device], now: float) -> None:
        """Ends a turn, once the records have the jobs that `read` returned."""
        running = {job.id for job in self._records.jobs.values() if job.ended is None}
        self._ranks = {key: rank for key, rank in self._ranks.items() if rank.job in running}
        ranks = [rank for rank in self._ranks.values() if rank.communicators]
        self.neighbours.forget_old(now)
        seats = self.neighbours.seats()
        trusted = {rank.job for rank in ranks if any(g.wire_trusted for g in rank.snapshot.gpus)}
        told = {seat.communicator for seat, (_, state) in seats.items() if state.wire_trusted}
        trusted |= {r.job for r in ranks if any(s.communicator in told for s in r.communicators)}
        links = _links_of_seats(ranks)
        states = {rank: rank.state(links, rank.job in trusted, now) for rank in ranks}
        places = {seat: (heard.report.site, state.device) for seat, (heard, state) in seats.items()}
        # Pods on one node may reach each other through their NICs.
        places |= {seat: (site, rank.device) for rank in ranks for seat in rank.communicators}
        for device, sent in self._rates.take(ranks, devices, places, trusted, now):
            self._records.add_sent(device, sent)
        told_states = [
            state._replace(memberships=state.memberships[:_MOST_MEMBERSHIPS])
            for state in list(states.values())[-_MOST_RANKS:]
        ]
        others = [each.report for each in self.neighbours.heard.values()]
        samples, inflows = self._rates.samples(), slow_links.inflows(site, others)
        self.report = RankReport(info, site, tuple(told_states), samples, inflows)
        self.neighbours.want(told_states, self._rates.receivers)

        members = members_of(states.values(), (each for other in others for each in other.ranks))
        found = [*self._late_or_stalled(states, members, now)]
        for nic in self._slow_links.judge(self.report, others, now):
            found += self._rates.suspects(nic, site, states, devices)
        for job in running:
            own = [state for rank, state in states.items() if rank.job == job]
            self._records.suspect(job, [each for name, each in found if name == job], now)
            self._describe(job, own, members, now)

    def _late_or_stalled(
        self, states: dict[Rank, RankState], members: Members, now: float
    ) -> Iterator[tuple[str, Suspect]]:
        node = self.report.info.node
        self._lateness = {rank: self._lateness.get(rank) or lateness.Lateness() for rank in states}
        self._stalled = set()
        for rank, state in states.items():
            # A process whose events have been dropped may have launched more than it says.
            whole = not rank.snapshot.missed_events or state.process != "running"
            if evidence := whole and stall_of(state, now - rank.written, members):
                self._stalled.add(rank)
                since = now - state.still
                yield rank.job, Suspect(node, rank.device, "stalled", state.rank, since, evidence)
            if rank.launched == now or state.still >= STALL:
                waits = lateness.waits_of(state, members) if rank.launched == now else None
                self._lateness[rank].take(waits, now)
        late = {
            r: s for r, s in states.items() if self._lateness[r].waits and r not in self._stalled
        }
        for rank, state in late.items():
            record, group = self._lateness[rank], lateness.tied(state, list(late.values()))
            if record.waits and state.rank == min(each.rank for each in group):
                device = "" if group[1:] else rank.device
                evidence = lateness.describe(record.waits, group)
                yield rank.job, Suspect(node, device, "late", state.rank, record.since, evidence)

    def _describe(self, name: str, own: Sequence[RankState], members: Members, now: float) -> None:
        job = self._records.jobs[name]
        if not own:
            self._records.jobs[name] = replace(job, stuck_since=None)
            return
        by_size = sorted((m for each in own for m in each.memberships), key=lambda m: -m.ranks)
        ties = tuple(dict.fromkeys(each.seat.communicator for each in by_size))
        all_here = len(members[ties[0]]) == by_size[0].ranks
        heard = any(not each.local for tie in ties for each in members[tie])
        self._records.jobs[name] = replace(
            job,
            profiled=True,
            compared=job.compared or all_here or heard,
            waits_seen=job.waits_seen or all(lateness.waits_of(each, members) for each in own),
            stuck_since=now - min(each.still for each in own) if is_stuck(own) else None,
            node_count=max(job.node_count, *(each.nodes for each in by_size)),
            communicators=ties[:_MOST_TIES],
            slowest_links=self._rates.slowest(name, self.report.info.node) or job.slowest_links,
        )

    def needs_cluster(self, now: float) -> bool:
        return bool(self.neighbours.due_blocks(self.report.ranks, now))

    def calls(
        self, cluster: tuple[str, ...], now: float
    ) -> list[tuple[str, RankReport | SeatLookup]]:
        """Returns this turn's calls. `cluster` has the addresses of all daemons."""
        due = self.neighbours.due_blocks(self.report.ranks, now)
        lookups = self.neighbours.lookups(self.report.info, due, cluster, now)
        return [*lookups, *((address, self.report) for address in self.neighbours.addresses())]

    def answer(
        self, message: RankReport | SeatLookup, address: str, now: float
    ) -> RankReport | SeatAddresses:
        """`address` is where the caller listens."""
        if isinstance(message, SeatLookup):
            # A node may reach itself at an address at which no other does.
            return self._book.answer(message, "" if message.info == self.report.info else address)
        self.take_answer(message, address, now)
        return self.report

    def take_answer(self, answer: object, address: str, now: float) -> None:
        if isinstance(answer, SeatAddresses):
            self.neighbours.take_tips(answer, address)
        elif isinstance(answer, RankReport) and answer.info.node != self.report.info.node:
            self.neighbours.hear(answer, address, now)
        else:
            self.neighbours.no_answer(address)


def _links_of_seats(ranks: Sequence[Rank]) -> dict[Seat, list[Link]]:
    links: dict[Seat, list[Link]] = {seat: [] for rank in ranks for seat in rank.communicators}
    for communicator in (each for rank in ranks for each in rank.communicators.values()):
        for link in communicator.links:
            links.get(Seat(communicator.hash, link.rank), []).append(link)
    return links
