"""Jobs that write the plugin's counters, and the watches that read them, in simulated time.

A job is a script of blocking operations, which is played before the daemons watch it:

job = Job("7", nodes=range(3))
job.repeat(60, job.step)
job.send_rates[1, 0] = RATE / 2
job.repeat(120, job.step)
Fleet(3, job).run(120).named
"""

from collections import Counter, defaultdict, deque
from math import inf
from operator import attrgetter
from random import Random
from typing import NamedTuple

from nccl_exporter.diagnosis.ways import Site
from nccl_exporter.jobs.counters import Communicator, Gpu, Link, Snapshot
from nccl_exporter.jobs.holders import holders, job_of
from nccl_exporter.jobs.records import JobRecords
from nccl_exporter.jobs.watch import INTERVAL, JobWatch
from nccl_exporter.model.hardware import Device
from nccl_exporter.peers.messages import PeerInfo
from tests.simulation.loop import Loop
from tests.support.nvml import uuid

RATE, STEP_BYTES = 48e9, 512 << 10


class Transfer(NamedTuple):
    """One rank's part of an operation on the network. `rank` and `peer` are the communicator's."""

    communicator: int
    rank: int
    peer: int
    launched: float
    #: When all ranks had launched, and when it was done.
    began: float
    ended: float
    size: float = 0.0
    wire_seconds: float = 0.0

    @property
    def kind(self):
        return "sends" if self.size else "receives"

    def done(self, time):
        """The share of it that has been sent by then."""
        return min(1, (time - self.began) / (self.ended - self.began)) if time > self.began else 0


class Job:
    """A rank is known by its place in `places`, which has each one's node and GPU.

    With `pods`, each GPU is in a container of its own, which NCCL takes for a node.
    """

    def __init__(self, name, nodes, gpus=(0, 1), rdma=True, pods=False, noise=0.03):
        self.name, self.rdma, self._pods = name, rdma, pods
        self.places = [(node, gpu) for node in nodes for gpu in gpus]
        self._hosts = [place if pods else place[0] for place in self.places]
        self.clocks = [0.0] * len(self.places)
        self.send_rates, self.receive_rates = defaultdict(lambda: RATE), defaultdict(lambda: RATE)
        #: Extra seconds of each step, and when a process stops or exits, by rank.
        self.late, self.stops, self.exits = Counter(), {}, {}
        self.groups, self.memberships = {}, defaultdict(list)
        self.transfers, self.launches = defaultdict(list), defaultdict(list)
        self._rng, self._noise = Random(name), noise
        self.world = self.group(range(len(self.places)))

    def group(self, ranks):
        communicator = self._rng.getrandbits(64)
        self.groups[communicator] = ranks = list(ranks)
        nodes = len({self._hosts[rank] for rank in ranks})
        for index, rank in enumerate(ranks):
            self.memberships[rank].append((communicator, index, len(ranks), nodes))
        return communicator

    @property
    def now(self):
        return max(self.clocks)

    def repeat(self, until, step):
        """Returns when the last step ended, unless it never did."""
        while self.now < until:
            step()
        return self.now

    def step(self, seconds=0.6, size=20e9):
        self.compute(seconds)
        self.all_reduce(self.world, size)

    def compute(self, seconds, ranks=None):
        for rank in range(len(self.places)) if ranks is None else ranks:
            self.clocks[rank] += self._vary(seconds) + self.late[rank]

    def all_reduce(self, communicator, size):
        """A ring on each rail. Under PXN a GPU's NIC carries the sends of the next GPU."""
        ranks, by_node = self.groups[communicator], defaultdict(list)
        for index, rank in enumerate(ranks):
            by_node[self._hosts[rank]].append(index)
            self.launches[rank].append((communicator, self.clocks[rank], None, None))
        nodes = list(by_node.values())
        hops = [
            (own[(rail + 1) % len(own)], carrier, following[rail % len(following)])
            for own, following in zip(nodes, nodes[1:] + nodes[:1], strict=True)
            if own is not following
            for rail, carrier in enumerate(own)
        ]
        self._transfer(communicator, ranks, hops, size)

    def send(self, communicator, source, target, size):
        ranks = self.groups[communicator]
        a, b = ranks[source], ranks[target]
        self.launches[a].append((communicator, self.clocks[a], target, "sends_launched"))
        self.launches[b].append((communicator, self.clocks[b], source, "receives_launched"))
        apart = self.places[a][0] != self.places[b][0]
        self._transfer(communicator, [a, b], [(source, source, target)] * apart, size)

    def exchange(self, pairs, size):
        """Each (source, target) of all ranks sends at once. A target's senders share its NIC."""
        for source, target in pairs:
            self.launches[source].append(
                (self.world, self.clocks[source], target, "sends_launched")
            )
            self.launches[target].append(
                (self.world, self.clocks[target], source, "receives_launched")
            )
        hops = [(a, a, b) for a, b in pairs if self.places[a][0] != self.places[b][0]]
        self._transfer(self.world, self.groups[self.world], hops, size)

    def _vary(self, value):
        return value * (1 + abs(self._rng.gauss(0, self._noise)))

    def _transfer(self, communicator, involved, hops, size):
        ranks, clocks, places = self.groups[communicator], self.clocks, self.places
        senders = Counter(target for *_, target in hops)
        rates = [
            min(
                self.send_rates[places[ranks[carrier]]],
                self.receive_rates[places[ranks[target]]] / senders[target],
            )
            for _, carrier, target in hops
        ]
        wires = [self._vary(size / rate + 1e-5) for rate in rates]
        began = max(clocks[rank] for rank in involved)
        ended = began + max(wires, default=0.001)
        if any(self.stops.get(rank, self.exits.get(rank, inf)) < ended for rank in involved):
            began = ended = inf

        def rail(index):
            return 0 if self._pods else places[ranks[index]][1]

        slowest = Counter()
        for (_, carrier, _), wire in zip(hops, wires, strict=True):
            slowest[rail(carrier)] = max(slowest[rail(carrier)], wire)
        for (source, carrier, target), wire in zip(hops, wires, strict=True):
            # A rank's transfers end with those of its rail, but its operation with the last of all.
            done = ended - max(wires) + slowest[rail(carrier)]
            send = (source, target, clocks[ranks[source]], began, done, size, wire)
            self.transfers[ranks[carrier]].append(Transfer(communicator, *send))
            receive = (target, source, clocks[ranks[target]], began, done)
            self.transfers[ranks[target]].append(Transfer(communicator, *receive))
        for rank in involved:
            clocks[rank] = ended


class Process:
    """The plugin in one rank of a job that has been played."""

    def __init__(self, job, rank):
        self.job, self.rank = job, rank
        self._seats = {communicator: index for communicator, index, *_ in job.memberships[rank]}
        self._launches = deque(job.launches[rank])
        self._coming = deque(sorted(job.transfers[rank], key=attrgetter("launched")))
        self._open, self._read, self._busy, self._busy_until = [], 0.0, 0.0, 0.0
        self._links, self._collectives = defaultdict(Counter), Counter()

    def _advance(self, now):
        while self._launches and self._launches[0][1] <= now:
            communicator, _, peer, kind = self._launches.popleft()
            if kind:
                self._links[communicator, self._seats[communicator], peer][kind] += 1
            else:
                self._collectives[communicator] += 1
        while self._coming and self._coming[0].launched <= now:
            self._open.append(each := self._coming.popleft())
            self._links[each[:3]][f"{each.kind}_started"] += 1
        for each in self._open:
            counts, before, done = self._links[each[:3]], each.done(self._read), each.done(now)
            steps = max(each.size / STEP_BYTES, bool(each.size))
            counts[f"{each.kind}_finished"] += each.ended <= now
            counts["sent_bytes"] += round((done - before) * each.size)
            counts["steps"] += int(done * steps) - int(before * steps)
            if each.size:
                counts["receiver_seconds"] += max(
                    0, min(now, each.began) - max(self._read, each.launched)
                )
            counts["wire_seconds"] += (done - before) * each.wire_seconds
            if each.rank == self._seats[each.communicator]:
                start, end = max(each.launched, self._busy_until), min(now, each.ended)
                self._busy += max(0, end - start)
                self._busy_until = max(self._busy_until, end)
        self._open, self._read = [each for each in self._open if each.ended > now], now

    def snapshot(self, now):
        """What its file holds at that time, or None."""
        job, links = self.job, self._links
        if now >= job.exits.get(self.rank, inf):
            return None
        self._advance(now := min(now, job.stops.get(self.rank, inf)))
        gpu = uuid(job.places[self.rank][1])
        communicators = tuple(
            Communicator(
                *(communicator, index, ranks, nodes, gpu, self._collectives[communicator]),
                links=tuple(Link(*k[1:], **v) for k, v in links.items() if k[0] == communicator),
            )
            for communicator, index, ranks, nodes in job.memberships[self.rank]
        )
        totals = (
            sum(v[k] for v in links.values()) for k in ("sent_bytes", "steps", "wire_seconds")
        )
        return Snapshot(
            f"{job.name}-{self.rank}",
            written_at=now,
            timed_seconds=now,
            slurm_job_id=job.name,
            gpus=(Gpu(gpu, *totals, self._busy, job.rdma),),
            communicators=communicators,
        )


class Node:
    def __init__(self, number, gpus, gpus_per_nic):
        self.name = f"node-{number}"
        self.info, self.site = PeerInfo(self.name, "", "boot", 1), Site(self.name, (), gpus)
        nics = [(f"mlx5_{gpu // gpus_per_nic}:1",) for gpu in range(gpus)]
        self.devices = [Device(f"gpu{gpu}", uuid(gpu), nics=nics[gpu]) for gpu in range(gpus)]
        self.processes, self.down = [], False
        self.restart()

    def restart(self):
        self.records = JobRecords()
        self.watch = JobWatch(self.records, self.info)


class Fleet:
    """A daemon on each node. An address is the node's name."""

    def __init__(self, nodes, *jobs, gpus=2, gpus_per_nic=1, seed=0):
        self.nodes = {n.name: n for n in (Node(i, gpus, gpus_per_nic) for i in range(nodes))}
        self.addresses = tuple(self.nodes)
        #: When each (job, node, device, reason) was first a suspect.
        self.named = {}
        #: By node and turn.
        self.calls_made, self.calls_taken = Counter(), Counter()
        self.loop, rng = Loop(), Random(seed)
        self.loop.now = 0.0
        for job in jobs:
            for rank, (node, _) in enumerate(job.places):
                self.nodes[f"node-{node}"].processes.append(Process(job, rank))
        for node in self.nodes.values():
            self.loop.later(rng.uniform(0, INTERVAL), self._turn, node)

    def run(self, until):
        self.loop.run_until(until)
        return self

    def standing(self):
        jobs = (job for node in self.nodes.values() for job in node.records.jobs.values())
        return [suspect for job in jobs for suspect in job.standing]

    def _turn(self, node):
        self.loop.later(INTERVAL, self._turn, node)
        if node.down:
            return
        now, watch = self.loop.now, node.watch
        snapshots = list(filter(None, (each.snapshot(now) for each in node.processes)))
        users = watch.read(snapshots, node.devices, lambda each, gpu: job_of(each, gpu, ()), now)
        node.records.update(holders((), {}, users, node.devices), now)
        watch.judge(node.info, node.site, node.devices, now)
        for job in node.records.jobs.values():
            for each in job.standing:
                self.named.setdefault((job.id, each.node, each.device, each.reason), now)
        for address, message in watch.calls(self.addresses, now):
            called = self.nodes[address]
            self.calls_made[node.name, now // INTERVAL] += 1
            self.calls_taken[address, now // INTERVAL] += 1
            answer = None if called.down else called.watch.answer(message, node.name, now)
            watch.take_answer(answer, address, now)
