"""All that a member needs of its node. `LocalMachine` is the real one."""

from collections.abc import Collection
from typing import Protocol

from nccl_exporter.config.schema import Config
from nccl_exporter.model.checks import CheckReport
from nccl_exporter.model.hardware import Inventory
from nccl_exporter.model.sessions import Digests, Outcome, Plan


class Machine(Protocol):
    #: These hold once `prepare` has returned.
    config: Config
    inventory: Inventory
    digests: Digests
    checks: CheckReport
    #: Of nccl-exporter, torch, NCCL and the driver, by those names.
    versions: dict[str, str]

    async def prepare(self) -> str:
        """Reads the hardware and loads torch. Returns why no probe can run, if none can."""

    async def check(self, used_ports: Collection[str], driver: bool) -> None:
        """Makes a pass of the checks: over sysfs, and with `driver` over NVML too."""

    def nic_model(self, nic: str) -> str: ...

    def next_port(self) -> int:
        """Returns the port on which this node will serve the next session's rendezvous."""

    async def run(self, plan: Plan, host: str = "", port: int = 0) -> Outcome:
        """Runs this node's ranks. With several nodes, they meet at `host` and `port`."""
