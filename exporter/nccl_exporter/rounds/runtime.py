"""All that a round needs from outside. The daemon provides the real one."""

from typing import NamedTuple, Protocol

from nccl_exporter.model.checks import CheckReport
from nccl_exporter.model.sessions import Outcome, Plan, Software
from nccl_exporter.peers.channel import Channel


class Access(NamedTuple):
    """What may be probed now. `reason` says why not everything may."""

    devices: tuple[str, ...]
    reason: str = ""
    #: Transfers in host memory are allowed.
    host: bool = True


class Runtime(Protocol):
    #: The transport library's version; empty until it has been loaded once.
    @property
    def version(self) -> str: ...

    @property
    def software(self) -> Software: ...

    def now(self) -> float:
        """Seconds on a clock that never jumps."""

    async def sleep(self, seconds: float) -> None: ...

    def access(self) -> Access:
        """What may be probed, as last seen."""

    async def look(self) -> Access:
        """What may be probed, after asking every source again."""

    async def prepare(self) -> str:
        """Gets ready to start workers, without touching a device. Returns why not, if it cannot."""

    async def run(self, plan: Plan, channel: Channel | None) -> Outcome:
        """Runs this node's ranks. It ends early for a tenant, or if the partner gives up."""

    async def connect(self, address: str) -> Channel:
        """Raises ChannelError."""

    def checks(self) -> CheckReport:
        """The latest pass of the passive checks."""

    def nic_model(self, nic: str) -> str: ...

    def session_ended(self, plan: Plan, outcome: Outcome) -> None: ...

    def warn(self, event: str, **fields: object) -> None: ...

    def changed(self) -> None:
        """Something that the node publishes may have changed."""
