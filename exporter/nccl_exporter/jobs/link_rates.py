"""The rates of the links on which this node's jobs send, by the GPU whose NIC carries them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from nccl_exporter.diagnosis.ways import Site
from nccl_exporter.jobs.ranks import Rank
from nccl_exporter.jobs.slow_links import KEPT, SlowNic
from nccl_exporter.jobs.wire import Gain, Sends, WireRate
from nccl_exporter.model.hardware import Device
from nccl_exporter.model.jobs import LinkRate, Sent, Suspect
from nccl_exporter.model.rates import rate_text
from nccl_exporter.peers.job_messages import LinkSample, RankState, Seat

_MOST_TOLD, _SLOWEST = 64, 5


class JobLink(NamedTuple):
    job: str
    device: str
    receiver: Site
    receiver_device: str


class LinkRates:
    def __init__(self) -> None:
        self._rates: dict[JobLink, WireRate] = {}
        #: The ranks that get most of this node's traffic.
        self.receivers: list[Seat] = []

    def take(
        self,
        ranks: Sequence[Rank],
        devices: Sequence[Device],
        places: Mapping[Seat, tuple[Site, str]],
        trusted: Collection[str],
        now: float,
    ) -> list[tuple[str, Sent]]:
        """Takes a turn, and returns what went through each device.

        `places` has the node and the device of other nodes' ranks, and `trusted` the jobs whose
        time on the wire gives a rate.
        """
        sends = {rank: Sends(rank.gpu, rank.before, rank.snapshot) for rank in ranks if rank.device}
        self.receivers = [seat for each in sends.values() for seat in each.main_receivers]
        nics = {device.name: device.nics or (device.name,) for device in devices}
        senders = defaultdict[str, set[str]](set)
        for rank in (rank for rank, each in sends.items() if each.total.bytes):
            for nic in nics.get(rank.device, ()):
                senders[nic].add(rank.job)
        gains = defaultdict[JobLink, Gain](Gain)
        for rank, each in sends.items():
            # Another job's sends would count as this one's time on the wire.
            alone = all(senders[nic] <= {rank.job} for nic in nics.get(rank.device, ()))
            for seat, gain in each.by_receiver() if alone and each.complete else ():
                if rank.job in trusted and gain.seconds and seat in places and places[seat][1]:
                    link = JobLink(rank.job, rank.device, *places[seat])
                    gains[link] = gains[link].plus(gain)
        for link, gain in gains.items():
            self._rates.setdefault(link, WireRate()).add(gain, now)
        users = {(rank.job, rank.device) for rank in ranks}
        self._rates = {
            link: rate
            for link, rate in self._rates.items()
            if (link.job, link.device) in users and rate.used > now - KEPT
        }
        for rate in (each for each in self._rates.values() if each.time <= now - KEPT):
            rate.samples.clear()
        return [(rank.device, each.sent(rank.job in trusted)) for rank, each in sends.items()]

    def samples(self) -> tuple[LinkSample, ...]:
        latest = [(link, each, each.samples[-1]) for link, each in self._sampled()]
        latest.sort(key=lambda each: -each[2].bytes)
        return tuple(
            LinkSample(*link[1:], size / seconds, size / steps, rate.jitter, rate.time)
            for link, rate, (size, steps, seconds) in latest[:_MOST_TOLD]
        )

    def _sampled(self) -> Iterator[tuple[JobLink, WireRate]]:
        return ((link, rate) for link, rate in self._rates.items() if rate.samples)

    def slowest(self, job: str, node: str) -> tuple[LinkRate, ...]:
        rates = (
            LinkRate(node, link.device, link.receiver.node, link.receiver_device, rate.mean)
            for link, rate in self._sampled()
            if link.job == job
        )
        return tuple(sorted(rates, key=lambda each: each.rate)[:_SLOWEST])

    def suspects(
        self, slow: SlowNic, own: Site, states: Mapping[Rank, RankState], devices: Sequence[Device]
    ) -> list[tuple[str, Suspect]]:
        """Returns a suspect for each job that has the slow NIC's GPU."""
        sender, (sending_device, receiver, receiving_device, *_), expected, _ = slow.link
        means = {link[1:]: rate.mean for link, rate in self._sampled() if sender == own}
        rate = means.get((sending_device, receiver, receiving_device), slow.link.sample.rate)
        does = f"sends {rate_text(rate)} to {receiver.node} {receiving_device}"
        if sender != own:
            does = f"receives {rate_text(rate)} from {sender.node} {sending_device}"
        evidence = f"Its NIC {does} on the wire, where other links reach {rate_text(expected)}. "
        evidence += (
            "Only this link is slow, so the receiver's NIC or the fabric may be the cause too."
            if slow.only_link
            else "Its links with other nodes are slow too."
        )
        nic = next(("+".join(each.nics) for each in devices if each.name == slow.device), "")
        ranks = {
            rank.job: state.rank for rank, state in states.items() if rank.device == slow.device
        }
        figures = slow.since, evidence, nic, rate, expected
        return [
            (job, Suspect(own.node, slow.device, "slow_link", rank, *figures))
            for job, rank in ranks.items()
        ]
