"""The `Runtime` under which the daemon's rounds and diagnosis run in `verify`."""

from collections import defaultdict

from nccl_exporter.model.checks import CheckReport
from nccl_exporter.model.sessions import Outcome, Plan, Software
from nccl_exporter.peers.channel import Channel, ChannelError
from nccl_exporter.rounds.runtime import Access
from nccl_exporter.verify.machine import Machine


class SteppedRuntime:
    """Its clock counts steps, each as one round, so all nodes agree on what came after what."""

    software = Software()

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._now = 0.0
        #: The node sessions that have run, and those to give again in place of new ones.
        self.sessions: list[tuple[Plan, Outcome]] = []
        self._replayed: defaultdict[object, list[Outcome]] = defaultdict(list)

    def go_to(self, step: int) -> None:
        # The diagnosis takes a time of 0 for "never".
        self._now = (step + 1) * self._machine.config.schedule.interval

    def replay(self) -> None:
        """Has `run` give the outcomes so far once more, for judging them by other levels."""
        for plan, outcome in self.sessions:
            self._replayed[_shape(plan)].append(outcome)

    @property
    def version(self) -> str:
        name = "NCCL" if self._machine.inventory.backend == "nccl" else "torch"
        return self._machine.versions.get(name, "").partition("+")[0]

    def now(self) -> float:
        return self._now

    async def sleep(self, seconds: float) -> None:
        self._now += seconds

    def access(self) -> Access:
        return Access(tuple(device.name for device in self._machine.inventory.devices))

    async def look(self) -> Access:
        return self.access()

    async def prepare(self) -> str:
        return ""

    async def run(self, plan: Plan, channel: Channel | None) -> Outcome:
        self._now += 1
        if earlier := self._replayed[_shape(plan)]:
            return earlier.pop(0)
        outcome = await self._machine.run(plan)
        self.sessions.append((plan, outcome))
        return outcome

    async def connect(self, address: str) -> Channel:
        raise ChannelError("unreachable", "nodes speak only with the coordinator")

    def checks(self) -> CheckReport:
        return self._machine.checks

    def nic_model(self, nic: str) -> str:
        return self._machine.nic_model(nic)

    def session_ended(self, plan: Plan, outcome: Outcome) -> None:
        """There is no journal, nor anything to publish before the end."""

    def warn(self, event: str, **fields: object) -> None: ...

    def changed(self) -> None: ...


def _shape(plan: Plan) -> object:
    return plan.ranks, plan.probes, plan.repeats, plan.via
