"""Asks every node for its part in a job."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from nccl_exporter.fleet.job_report import JobReport, assemble
from nccl_exporter.peers.questions import JobAnswer, JobQuestion
from nccl_exporter.peers.survey import MAX_SURVEYED, ask

#: Seconds after which the nodes that are left count as silent.
LONGEST = 20.0
#: Of a pod's communicators, those by which the job's other pods are looked for.
_TIES = 64


class JobSurvey:
    """Makes one survey at a time, so that callers cannot flood the peers."""

    def __init__(self, token: Callable[[], bytes], own: Callable[[JobQuestion], JobAnswer]) -> None:
        self._token, self._own = token, own
        self._turn = asyncio.Lock()

    async def report(self, name: str, addresses: Sequence[str]) -> JobReport:
        async with self._turn:
            answers, silent = await self._ask_all(JobQuestion(name), addresses)
            pods = (job for answer in answers for job in answer.jobs if job.pod[0])
            if ties := tuple(dict.fromkeys(each for job in pods for each in job.communicators)):
                answers, silent = await self._ask_all(JobQuestion(name, ties[:_TIES]), addresses)
        return assemble(name, answers, silent)

    async def _ask_all(
        self, question: JobQuestion, addresses: Sequence[str]
    ) -> tuple[list[JobAnswer], int]:
        """Returns each node's answer, and how many addresses gave none."""
        answers, waiting = [self._own(question)], iter(addresses)

        async def keep_asking() -> None:
            for address in waiting:
                answer = await ask(address, self._token(), question, JobAnswer)
                if isinstance(answer, JobAnswer):
                    answers.append(answer)

        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST):
                await asyncio.gather(*(keep_asking() for _ in addresses[:MAX_SURVEYED]))
        silent = len(addresses) + 1 - len(answers)
        return list({each.node: each for each in answers}.values()), silent
