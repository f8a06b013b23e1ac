"""What `job` says of one job, put together from its nodes' answers, and its JSON."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from operator import attrgetter

from nccl_exporter.config.hostlist import expand
from nccl_exporter.errors import EXIT_FAILED, EXIT_NOTHING_MEASURED
from nccl_exporter.fleet.culprits import culprits
from nccl_exporter.fleet.documents import read_finding
from nccl_exporter.fleet.printing import hostlist
from nccl_exporter.fleet.report import aliases
from nccl_exporter.model.findings import Finding
from nccl_exporter.model.jobs import Job, LinkRate, Suspect
from nccl_exporter.model.status import NodeStatus
from nccl_exporter.outputs.findings import published
from nccl_exporter.peers.questions import JobAnswer, JobQuestion, PublishedFinding

_SLOWEST = 5

#: Each node's records of the job. Several of its pods can be on one node.
Stays = Mapping[str, tuple[Job, ...]]


@dataclass(frozen=True, slots=True)
class JobNode:
    devices: tuple[str, ...]
    pods: tuple[str, ...]
    #: Whether the plugin's counters were seen there.
    profiled: bool


@dataclass(frozen=True, slots=True)
class JobReport:
    """Its times are Unix times."""

    id: str
    started: float | None
    ended: float | None
    nodes: dict[str, JobNode]
    #: Those that stand. Of an ended job, all that it has had.
    suspects: list[Suspect]
    cleared_suspects: list[Suspect]
    findings: list[Finding]
    slowest_links: list[LinkRate]
    #: A sentence for each thing that could not be seen.
    unseen: list[str]
    #: Enough was seen for a lack of suspects to mean something.
    conclusive: bool

    @property
    def exit_status(self) -> int:
        if self.suspects or self.findings:
            return EXIT_FAILED
        return 0 if self.conclusive else EXIT_NOTHING_MEASURED


def own_answer(status: NodeStatus, question: JobQuestion) -> JobAnswer:
    tied = set(question.communicators)
    jobs = [
        job
        for job in status.jobs
        if job.is_named(question.name) or tied.intersection(job.communicators)
    ]
    offset = status.daemon.clock_offset
    # Each with its end. A cleared one has lost its figures, but not its evidence.
    lasted = [(each, status.time + offset) for each in status.findings]
    lasted += [
        (published(event.finding, offset), event.time + offset)
        for event in reversed(status.history)
        if event.kind in ("cleared", "accepted") and event.finding.action
    ]
    jobs = [_shifted(job, offset) for job in jobs]
    found = (
        PublishedFinding(**asdict(finding))
        for finding, until in lasted
        for job in jobs
        if job.id in finding.jobs
        or (job.started <= until and finding.since <= (job.ended or until))
    )
    return JobAnswer(status.node, tuple(jobs), tuple(dict.fromkeys(found)))


def _shifted(job: Job, seconds: float) -> Job:
    def unix(time: float) -> float:
        return round(time + seconds, 3)

    suspects = tuple(
        replace(each, since=unix(each.since), until=each.until and unix(each.until))
        for each in job.suspects
    )
    ended, stuck = (time and unix(time) for time in (job.ended, job.stuck_since))
    return replace(
        job, started=unix(job.started), ended=ended, stuck_since=stuck, suspects=suspects
    )


def assemble(name: str, answers: Sequence[JobAnswer], silent: int) -> JobReport:
    """`silent` is how many of the cluster's addresses gave no answer."""
    stays = {answer.node: answer.jobs for answer in answers if answer.jobs}
    jobs = [job for own in stays.values() for job in own]
    ends = [job.ended for job in jobs if job.ended is not None]
    ended = max(ends) if jobs and len(ends) == len(jobs) else None
    suspects = [replace(s, until=s.until or job.ended) for job in jobs for s in job.suspects]
    suspects.sort(key=attrgetter("since", "node"))
    links = sorted((link for job in jobs for link in job.slowest_links), key=attrgetter("rate"))
    gaps = [*_missing_nodes(stays, {each.node for each in answers}, silent), *_gaps(stays)]
    return JobReport(
        name,
        min((job.started for job in jobs), default=None),
        ended,
        {node: _node(stays[node]) for node in sorted(stays)},
        [each for each in suspects if ended or not each.until],
        [each for each in suspects if each.until and not ended],
        culprits(read_finding(asdict(each)) for answer in answers for each in answer.findings),
        links[:_SLOWEST],
        [*gaps, *_blind_spots(stays)],
        conclusive=not gaps,
    )


def _node(jobs: Sequence[Job]) -> JobNode:
    devices = sorted({device for job in jobs for device in job.devices})
    pods = sorted(job.id for job in jobs if job.pod[0])
    return JobNode(tuple(devices), tuple(pods), any(job.profiled for job in jobs))


def _missing_nodes(stays: Stays, answered: Collection[str], silent: int) -> Iterator[str]:
    jobs = [job for own in stays.values() for job in own]
    if not jobs:
        yield "No node that answered has had this job in the last day."
    listed = set(expand(",".join({job.hostlist for job in jobs})))
    size = max([len(listed), *(job.node_count for job in jobs)])
    missing = listed.difference(*map(aliases, answered))
    if missing and size > len(stays):
        yield f"No exporter answered for {hostlist(sorted(missing))}."
    elif not listed and size > len(jobs):
        # NCCL takes each pod for a node.
        yield f"Only {len(jobs)} of its {size} nodes or pods were found."
    elif silent and not size:
        yield f"{silent} of the cluster's addresses gave no answer, and may be nodes of this job."


def _nodes(stays: Stays, holds: Callable[[Job], object]) -> str:
    """Returns the nodes on which that holds for the job, as a hostlist."""
    return hostlist([node for node, jobs in stays.items() if any(map(holds, jobs))])


def _gaps(stays: Stays) -> Iterator[str]:
    """Yields the reasons for which a job with no suspect may still be at fault."""
    if blind := _nodes(stays, lambda job: not job.profiled):
        yield (
            f"The profiler plugin wrote no counters on {blind}, so a slow link, "
            "a late rank or a stall would not show there."
        )
    if alone := _nodes(stays, lambda job: job.profiled and not job.compared):
        yield f"The ranks on {alone} have not been compared with those of other nodes."
    explained = _nodes(
        stays, lambda job: any(s.reason == "stalled" for s in job.suspects if not s.until)
    )
    if not explained and (stuck := _nodes(stays, attrgetter("stuck_since"))):
        yield (
            f"The ranks on {stuck} wait in NCCL with no progress, and no rank is seen to be "
            "behind. Look for a dead link or a hung GPU."
        )


def _blind_spots(stays: Stays) -> Iterator[str]:
    """Yields what the plugin cannot show of this kind of job."""
    jobs = [job for own in stays.values() for job in own]
    if unseen := _nodes(stays, lambda job: job.profiled and not job.waits_seen):
        yield f"A late rank may not show on {unseen}: it is only seen by its waits on the network."
    if any(job.node_count > 1 for job in jobs) and not any(job.slowest_links for job in jobs):
        yield "No link has a rate: its messages are small, or its transport cannot be timed."
