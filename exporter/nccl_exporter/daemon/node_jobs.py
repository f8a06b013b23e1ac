"""Gives the watch over jobs its turns: reads the counters, asks Slurm, and calls the neighbours."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import structlog

from nccl_exporter.daemon.local_node import LocalNode
from nccl_exporter.errors import UserError
from nccl_exporter.hardware.slurm import Allocation, read_allocation
from nccl_exporter.jobs import directory
from nccl_exporter.jobs.counters import Snapshot
from nccl_exporter.jobs.holders import holders, job_of
from nccl_exporter.jobs.watch import INTERVAL, JobWatch
from nccl_exporter.model.jobs import Job, Suspect
from nccl_exporter.peers.channel import ChannelError, Message
from nccl_exporter.peers.roster import Members
from nccl_exporter.system.offload import Offload

#: Seconds: for reading the files, for an answer, and before Slurm is asked again.
_READING, _ANSWER, _RETRY = 3.0, 3.0, 120.0

log = structlog.get_logger()


class NodeJobs:
    def __init__(self, node: LocalNode, watch: JobWatch) -> None:
        self._node, self._agent, self._watch = node, node.agent, watch
        self._files = Offload(_READING)
        self._trouble = ""
        self._allocations: dict[str, asyncio.Task[Allocation]] = {}

    async def run(self, members: Callable[[], Awaitable[Members]]) -> None:
        async with asyncio.TaskGroup() as calls:
            while True:
                await asyncio.sleep(INTERVAL)
                try:
                    await self._turn(calls)
                    if self._watch.needs_cluster(self._node.clock.now()):
                        await members()
                    cluster = self._agent.roster.members.addresses
                    for address, message in self._watch.calls(cluster, self._node.clock.now()):
                        calls.create_task(self._call(address, message))
                except Exception:
                    log.exception("watching jobs failed")

    async def _turn(self, tasks: asyncio.TaskGroup) -> None:
        agent, watch, records = self._agent, self._watch, self._agent.jobs
        snapshots = await self._read()
        claims = self._node.gate.watcher.job_claims()
        if claims is None:
            return
        asked = self._allocations
        self._allocations = {
            claim.job: asked.get(claim.job) or tasks.create_task(self._ask(claim.job))
            for claim in claims
            if claim.reason == "slurm"
        }
        for ended in asked.keys() - self._allocations.keys():
            asked[ended].cancel()
        if self._allocations:
            await asyncio.wait(self._allocations.values(), timeout=_ANSWER / 10)
        given = {job: task.result() for job, task in self._allocations.items() if task.done()}
        before, devices, now = dict(records.jobs), agent.inventory.devices, self._node.clock.now()
        users = watch.read(snapshots, devices, partial(job_of, claims=claims), now)
        came_or_went = records.update(holders(claims, given, users, devices), now)
        watch.judge(agent.info, agent.diagnosis.site._replace(software=""), devices, now)
        if _log_suspects(before, records.jobs) or came_or_went:
            agent.update_findings()
            self._node.changed(store=True)
        elif users:
            self._node.changed()

    async def _read(self) -> Sequence[Snapshot]:
        path = Path(self._agent.config.jobs.directory)
        contents, trouble = directory.Contents(), ""
        try:
            contents = await self._files.run(partial(directory.read, path))
        except OSError as error:
            trouble = error.strerror or "no answer"
        if trouble and trouble != self._trouble:
            log.info("jobs' traffic is not seen", directory=str(path), cause=trouble)
        self._trouble = trouble
        return contents.snapshots

    async def _ask(self, job: str) -> Allocation:
        while True:
            try:
                return await read_allocation(job, self._agent.node)
            except UserError as error:
                log.warning("a job's GPUs are not known", job=job, cause=str(error))
            await asyncio.sleep(_RETRY)

    async def _call(self, address: str, message: Message) -> None:
        answer = None
        with suppress(ChannelError), closing(await self._node.runtime.connect(address)) as channel:
            channel.send(message)
            answer = await channel.receive(_ANSWER)
        self._watch.take_answer(answer, address, self._node.clock.now())


def _log_suspects(before: dict[str, Job], after: dict[str, Job]) -> bool:
    """Logs the suspects that came or went. Returns whether any did."""

    def standing(jobs: dict[str, Job]) -> set[tuple[str, Suspect]]:
        return {(job.id, each) for job in jobs.values() for each in job.standing}

    old, new = standing(before), standing(after)
    for job, each in old ^ new:
        labels = {"job": job, "device": each.device, "rank": each.rank, "reason": each.reason}
        if (job, each) in new:
            log.warning("job suspect", **labels, evidence=each.evidence)
        else:
            log.info("job suspect cleared", **labels)
    return old != new
