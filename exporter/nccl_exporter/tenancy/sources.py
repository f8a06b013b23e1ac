"""The sources that are asked whether the GPUs are free: their base, the kubelet and NVML."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from nccl_exporter.hardware.nvml import Usage, open_nvml
from nccl_exporter.model.hardware import Inventory
from nccl_exporter.tenancy import gpu_ids, gpu_use
from nccl_exporter.tenancy.claims import Claim

if TYPE_CHECKING:
    from nccl_exporter.tenancy.pod_resources import PodResources

#: How long load, which NVML averages over up to a second, and memory outlast their process.
LINGER_SECONDS = 2.0
#: The bounds of NVML's idle period. Each reading costs a process.
NVML_SOON, NVML_SELDOM = 2.0, 50.0
NVML_SESSION_PERIOD = 0.15
LEFT_BY_WORKERS = {"gpu_process", "gpu_memory"}

WorkerPids = Callable[[], Collection[int]]


class Source(ABC):
    """Keeps the latest claims. It reads one at a time, so an old answer never replaces a newer."""

    def __init__(self, on_answer: Callable[[], None]) -> None:
        #: None while there is no answer to go by.
        self.claims: list[Claim] | None = None
        #: Those that name a job, from the last answer that was no failure.
        self.job_claims: list[Claim] = []
        self._on_answer = on_answer
        self._task: asyncio.Task[None] | None = None

    @property
    def failed(self) -> bool:
        return any(claim.reason == "source_error" for claim in self.claims or ())

    @abstractmethod
    async def _read(self) -> list[Claim]: ...

    async def ask(self) -> None:
        """Returns with an answer that is no older than the call, or with a failure."""
        if self._task and not self._task.done():
            await asyncio.wait([task := self._task])
            if not task.cancelled() and self.failed:
                return
        if self._may_ask():
            if not self._task or self._task.done():
                self._task = asyncio.create_task(self._answer())
            await asyncio.wait([self._task])

    async def poll(self, period: float) -> None:
        while True:
            await self.ask()
            await asyncio.sleep(period)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    async def close(self) -> None:
        self.cancel()
        if self._task:
            await asyncio.wait([self._task])

    def _may_ask(self) -> bool:
        return True

    async def _answer(self) -> None:
        try:
            claims = await self._read()
        except Exception as error:  # Whatever went wrong, "free" must not be left standing.
            claims = [_failure(error)]
        self._tell(claims)

    def _tell(self, claims: list[Claim]) -> None:
        self.claims = claims
        if not self.failed:
            self.job_claims = [claim for claim in claims if claim.job]
        self._on_answer()


class KubeletSource(Source):
    def __init__(self, find: Callable[[], str], on_answer: Callable[[], None]) -> None:
        """`find` returns the kubelet's socket, or "" while there is none."""
        super().__init__(on_answer)
        self._find = find
        self._client: PodResources | None = None
        self._grants: list[gpu_ids.Grant] = []
        self._gpus: Sequence[Usage] = ()

    def place(self, gpus: Sequence[Usage]) -> None:
        """Maps the pods' IDs to these GPUs, now and from now on."""
        self._gpus = gpus
        if self.claims and self.claims[0].reason == "kubelet":
            self.claims = self.job_claims = gpu_ids.pod_claims(self._grants, gpus)

    async def close(self) -> None:
        await super().close()
        if self._client:
            self._client.close()

    async def _read(self) -> list[Claim]:
        if not self._client:
            if not (socket := self._find()):
                return []
            # Imported here so that only a daemon which asks the kubelet carries gRPC and protobuf.
            from nccl_exporter.tenancy.pod_resources import PodResources

            self._client = PodResources(socket)
        self._grants = [grant for grant in await self._client.grants() if gpu_ids.is_tenant(*grant)]
        return gpu_ids.pod_claims(self._grants, self._gpus)


class NvmlSource(Source):
    def __init__(self, inventory: Inventory, on_answer: Callable[[], None]) -> None:
        super().__init__(on_answer)
        self.gpus: Sequence[Usage] = ()
        self._inventory = inventory
        self._suspended = False
        self._needed = True
        self._in_session = False
        self._session_ended = -math.inf
        self._period = NVML_SELDOM
        self._wake = asyncio.Event()

    async def watch(self) -> None:
        failed_before = False
        while True:
            self._wake.clear()
            await self.ask()
            if self.failed and not failed_before:
                self._period = NVML_SOON  # Many failures pass, as while a driver loads.
            failed_before = self.failed
            period = self._period if self.claims else NVML_SELDOM
            self._period = min(2 * period, NVML_SELDOM)
            with suppress(TimeoutError):
                async with asyncio.timeout(period):
                    await self._wake.wait()

    def set_needed(self, needed: bool) -> None:
        """Stops or resumes reading. It is not needed while another source holds the whole node."""
        if not needed and not self._in_session:
            self.claims = None
        if needed and not self._needed:
            self._ask_soon()
        self._needed = needed

    def suspend(self) -> None:
        self._suspended = True
        self.cancel()

    def resume(self) -> None:
        self._suspended = False
        self._ask_soon()

    @property
    def pending(self) -> bool:
        return self.claims is None and not self._suspended

    def begin_session(self, devices: Collection[str], workers: WorkerPids) -> None:
        # An idle reading that is under way would take our workers for tenants.
        self.cancel()
        self._in_session = True
        if not self._suspended:
            self._task = asyncio.create_task(self._follow(self._task, devices, workers))

    def end_session(self) -> None:
        self.cancel()
        self._in_session = False
        self._session_ended = time.monotonic()
        if self.claims:
            self._ask_soon()

    async def ask(self) -> None:
        if not self._in_session:
            await super().ask()

    async def close(self) -> None:
        # A session can outlast the idle watching, as over a reload, and must not go on blind.
        if self._suspended or not self._in_session:
            await super().close()

    def _may_ask(self) -> bool:
        return self._needed and not self._suspended and not self._in_session

    def _ask_soon(self) -> None:
        """Reads now and again soon, as a job that has just ended may hold its GPUs for a while."""
        self._period = NVML_SOON
        self._wake.set()

    async def _read(self) -> list[Claim]:
        async with open_nvml() as nvml:
            self.gpus = await nvml.usage()
            load_ends = time.monotonic() + LINGER_SECONDS
            while claims := gpu_use.idle_claims(self.gpus, self._inventory):
                reasons = {claim.reason for claim in claims}
                now = time.monotonic()
                ours = now < self._session_ended + LINGER_SECONDS and reasons & LEFT_BY_WORKERS
                if not ours and not (now < load_ends and _has_load_alone(claims)):
                    break
                await asyncio.sleep(NVML_SESSION_PERIOD)
                self.gpus = await nvml.usage()
            return claims

    async def _follow(
        self, earlier: asyncio.Task[None] | None, devices: Collection[str], workers: WorkerPids
    ) -> None:
        """Keeps one reader for the length of a session."""
        use = gpu_use.SessionUse(self._inventory, devices, gpu_use.in_host_pid_namespace())
        if earlier:
            await asyncio.wait([earlier])
        try:
            async with open_nvml() as nvml:
                while True:
                    self.gpus = await nvml.usage()
                    self._tell(use.claims(self.gpus, workers()))
                    await asyncio.sleep(NVML_SESSION_PERIOD)
        except Exception as error:
            self._tell([_failure(error)])


def _failure(error: Exception) -> Claim:
    return Claim("source_error", str(error) or repr(error))


def _has_load_alone(claims: Sequence[Claim]) -> bool:
    """Whether some GPU shows load though nothing holds it, as just after a process has left."""
    held = {claim.uuid for claim in claims if claim.reason != "gpu_load"}
    return any(claim.uuid not in held for claim in claims)
