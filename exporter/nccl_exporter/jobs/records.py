"""The jobs that are on a node or have lately been, and the probes that their suspects ask for."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from nccl_exporter.diagnosis.retest import Purpose, RetestRequest
from nccl_exporter.model.findings import Finding
from nccl_exporter.model.jobs import Holder, Job, Sent, Suspect
from nccl_exporter.model.sessions import Probe

#: How long an ended job is kept, and how many are at most.
KEPT_SECONDS, MOST_JOBS = 86400.0, 1000
_MOST_SUSPECTS = 24
#: The latest jobs that a finding names.
_MOST_TOUCHED = 8


class JobRecords:
    def __init__(self) -> None:
        #: By ID, in the order in which they came.
        self.jobs: dict[str, Job] = {}
        self.sent: dict[str, Sent] = {}
        #: The devices whose NIC a job has suspected since they were last in a pair session.
        self.unprobed: set[str] = set()

    def update(self, holders: Iterable[Holder], now: float) -> bool:
        """Takes all the jobs that are here now. Returns whether any record has changed."""
        before, here = dict(self.jobs), {holder.job: holder for holder in holders}
        for holder in here.values():
            # A Slurm job is away between two of its steps, and is still the same job.
            job = self.jobs.get(holder.job) or Job(holder.job, now)
            devices, hostlist = holder.devices or job.devices, holder.hostlist or job.hostlist
            self.jobs[job.id] = replace(job, ended=None, devices=devices, hostlist=hostlist)
        for job in before.values():
            if job.ended is None and job.id not in here:
                self.jobs[job.id] = replace(job, ended=now)
        ended = sorted((job.ended, job.id) for job in self.jobs.values() if job.ended is not None)
        for newer, (time, name) in enumerate(reversed(ended)):
            if newer >= MOST_JOBS or time < now - KEPT_SECONDS:
                del self.jobs[name]
        return self.jobs != before

    def suspect(self, name: str, found: Sequence[Suspect], now: float) -> None:
        """Takes all that stands against a running job's ranks on this node."""
        job = self.jobs[name]
        starts = {each: each.since for each in job.standing}
        cleared = [each for each in job.suspects if each.until is not None and each not in found]
        cleared += [replace(each, until=now) for each in job.standing if each not in found]
        standing = [replace(each, since=starts.get(each, each.since)) for each in found]
        self.jobs[name] = replace(job, suspects=(*cleared[-_MOST_SUSPECTS:], *standing))
        self.unprobed |= {s.device for s in found if s.reason == "slow_link" and s not in starts}

    def add_sent(self, device: str, more: Sent) -> None:
        old = self.sent.get(device, Sent())
        wire = old.wire if more.wire is None else more.wire + (old.wire or 0.0)
        waits = old.gpu + more.gpu, old.receiver + more.receiver
        self.sent[device] = Sent(old.bytes + more.bytes, *waits, wire)

    def retests(
        self, probes: Sequence[Probe], usable: Collection[str], peers: tuple[str, ...]
    ) -> Iterator[RetestRequest]:
        """Asks for one pair session through each suspected NIC, once its GPU is free."""
        names = frozenset(probe.name for probe in probes)
        for device in sorted(self.unprobed.intersection(usable)) if names and peers else ():
            yield RetestRequest(Purpose.SETTLE, peers, frozenset([device]), names, anyone=True)

    def touched(self, finding: Finding) -> Finding:
        """Returns it with the jobs that have used its part since it was raised.

        Probes run between jobs, so one that suspected the part before then counts too.
        """

        def is_touched(job: Job) -> bool:
            slow = {s.device for s in job.suspects if s.reason == "slow_link"}
            if job.ended is not None and job.ended < finding.since:
                return finding.device in slow if finding.device else bool(slow)
            # A pod is only known if it has a GPU, which may then be any.
            unplaced = bool(job.pod[0]) and not job.devices
            return unplaced or finding.device in ("", *job.devices)

        names = (job.id for job in self.jobs.values() if job.id and is_touched(job))
        return replace(finding, jobs=tuple(dict.fromkeys([*finding.jobs, *names]))[-_MOST_TOUCHED:])
