"""The real `Machine`: this node's devices, checks and workers."""

import asyncio
from collections.abc import Collection
from dataclasses import replace

import psutil

from nccl_exporter import __version__
from nccl_exporter.checks.runner import Checker
from nccl_exporter.config.schema import Config
from nccl_exporter.daemon.settings import Settings
from nccl_exporter.hardware import ports
from nccl_exporter.hardware.inventory import read_inventory
from nccl_exporter.hardware.zone import ZoneReader
from nccl_exporter.model.checks import CheckMemory, CheckReport
from nccl_exporter.model.hardware import Inventory
from nccl_exporter.model.sessions import Digests, Outcome, Plan, Result
from nccl_exporter.sessions.forkserver import Forkserver, SessionError
from nccl_exporter.sessions.rendezvous import Rendezvous
from nccl_exporter.sessions.session import run_session
from nccl_exporter.tenancy.sources import NvmlSource

#: torch may have to come over a network file system, to every node at once.
_IMPORT_SECONDS = 120.0
#: Looks, a second apart, for the GPUs to come free. A daemon's probe needs one to yield.
_LOOKS = 5


class LocalMachine:
    def __init__(self, config: Config, inventory: Inventory, most_devices: int | None) -> None:
        """`inventory` has the devices that this task sees and may use."""
        self.config, self.inventory, self._most_devices = config, inventory, most_devices
        self.digests, self.checks = Digests(), CheckReport()
        self.versions = {"nccl-exporter": __version__}
        #: Both come from the coordinator: this node's address, and the GPUs of all its tasks.
        self.host = ""
        self.gpus: tuple[str, ...] = ()
        self._checker, self._forkserver = Checker(CheckMemory()), Forkserver({})
        self._loading = asyncio.create_task(self._load())
        self._rendezvous: Rendezvous | None = None
        self._aborts: dict[str, asyncio.Future[Result]] = {}

    async def _load(self) -> str:
        try:
            await self._forkserver.start(max(_IMPORT_SECONDS, self.config.schedule.init_timeout))
        except SessionError as error:
            return f"torch cannot be loaded: {error}"
        return ""

    async def prepare(self) -> str:
        zone = await ZoneReader(self.config.node).read(self.config.zone)
        env = {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)} if self.gpus else {}
        self.config = self.config.model_copy(update={"zone": zone.switches, "env": env})
        if self.gpus:
            self.inventory = await read_inventory(self.config)
        hidden = set(self.gpus) - {device.uuid for device in self.inventory.devices}
        self.inventory = replace(
            self.inventory, devices=self.inventory.devices[: self._most_devices]
        )
        self.digests = Settings(self.config, (), {}).digests(self.inventory)
        problem = await asyncio.shield(self._loading) or self.inventory.problem
        self.versions |= {
            "torch": self._forkserver.torch_version,
            "NCCL": self._forkserver.nccl_version if self.inventory.backend == "nccl" else "",
            "driver": self.inventory.driver_version,
        }
        if hidden and not problem:
            return (
                f"its first task may not use {len(hidden)} of its {len(self.gpus)} GPUs; start "
                "one task a node, or give srun --gpus-per-node in place of --gpus-per-task"
            )
        if absent := set(self.config.interfaces) - psutil.net_if_stats().keys():
            return f"it has no interface {min(absent)}, which --interfaces names"
        return problem or await self._tenant()

    async def _tenant(self) -> str:
        """Probes would slow somebody else's work, and would read too low themselves."""
        ours = {device.uuid for device in self.inventory.devices} - {""}
        source, using = NvmlSource(self.inventory, lambda: None), []
        try:
            for look in range(_LOOKS if ours else 0):
                await asyncio.sleep(bool(look))
                await source.ask()
                claims = (claim for claim in source.claims or () if claim.uuid in ours)
                if not (using := [c for c in claims if c.reason in ("gpu_process", "gpu_load")]):
                    break
        finally:
            await source.close()
        return f"it is in use: {using[0].detail}" if using else ""

    async def check(self, used_ports: Collection[str], driver: bool) -> None:
        checker, setup = self._checker, (self.config, self.inventory)
        for _ in range(2):
            await checker.check_sysfs(*setup, used_ports)
            if driver:
                await checker.check_nvml(*setup)
            if not checker.verdicts.unconfirmed:
                break
        self.checks = checker.report()

    def nic_model(self, nic: str) -> str:
        return ports.nic_model(self.config.health.sysfs, nic) if nic else ""

    def next_port(self) -> int:
        if self._rendezvous:
            self._rendezvous.close()
        self._rendezvous = Rendezvous.listen(self.host)
        return self._rendezvous.port

    def _abort(self, session: str) -> asyncio.Future[Result]:
        return self._aborts.setdefault(session, asyncio.get_running_loop().create_future())

    def abort(self, session: str, result: Result) -> None:
        """Ends a session, also one that is only about to start."""
        if not self._abort(session).done():
            self._abort(session).set_result(result)

    async def run(self, plan: Plan, host: str = "", port: int = 0) -> Outcome:
        node, rendezvous = self.config.node, Rendezvous.remote(host, port)
        if plan.ranks[0].node == node:
            rendezvous = (
                self._rendezvous if host and self._rendezvous else Rendezvous.listen("127.0.0.1")
            )
        with rendezvous:
            return await run_session(
                *(self._forkserver, plan, node, self.inventory, rendezvous),
                interfaces=self.config.interfaces,
                abort=self._abort(plan.session),
            )

    async def close(self) -> None:
        self._loading.cancel()
        await asyncio.wait([self._loading])
        await self._forkserver.close()
        if self._rendezvous:
            self._rendezvous.close()
