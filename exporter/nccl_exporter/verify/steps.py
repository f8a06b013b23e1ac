"""Runs one step on many nodes at once: the coordinator's only way to reach them."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from nccl_exporter.verify import messages as m
from nccl_exporter.verify.pairing import Session

R = TypeVar("R", bound=m.Reply)


class Loss(NamedTuple):
    """Why a node no longer takes part."""

    why: str
    #: It went silent or crashed, and did not leave for a reason that it gave.
    at_fault: bool = False


class Nodes(Protocol):
    #: The address of each node that has joined, in the order of their ranks.
    hosts: dict[str, str]
    lost: dict[str, Loss]

    async def ask(self, requests: Mapping[str, m.Request], kind: type[R]) -> dict[str, R]:
        """Returns all replies. A node that gives none is in `lost` from then on.

        When one node's part of a session fails, the others' parts are ended.
        """


class Steps:
    def __init__(self, nodes: Nodes, run_id: str, on_step: Callable[[float, str], None]) -> None:
        """`on_step` gets the share of the work that is done, and what comes next."""
        self.nodes, self.on_step, self._run_id = nodes, on_step, run_id
        #: The steps so far in which workers were started.
        self.count = 0
        self.ports: dict[str, int] = {}

    def present(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self.nodes.lost]

    async def measure(
        self, sessions: Sequence[Session], repeats: int, group: bool = False
    ) -> list[dict[str, m.Measured]]:
        """Runs the sessions at once, and returns the replies of each by node."""
        self.count += 1
        orders: dict[str, m.Request] = {}
        for index, session in enumerate(sessions):
            if self.nodes.lost.keys().isdisjoint(session.nodes):
                name, first = f"{self._run_id}-{self.count}-{index}", session.nodes[0]
                meeting = self.nodes.hosts[first], self.ports[first]
                order = m.Measure(self.count, name, *session, repeats, group, *meeting)
                orders |= dict.fromkeys(session.nodes, order)
        replies = await self.nodes.ask(orders, m.Measured)
        self.ports |= {node: reply.port for node, reply in replies.items()}
        return [{n: replies[n] for n in each.nodes if n in replies} for each in sessions]
