"""Whether a node can measure NVLink between nodes, and its own NICs, and why not."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Literal

from nccl_exporter.hardware.nccl_env import nvlink_turned_off
from nccl_exporter.model.kinds import KINDS
from nccl_exporter.model.problems import PROBLEMS
from nccl_exporter.model.sessions import Probe
from nccl_exporter.rounds.rail_pairs import Pair, RailPairs, cards_of

if TYPE_CHECKING:
    from nccl_exporter.rounds.agent import Agent

#: Rounds between two tries of a path that the exporter has never been able to use.
_PUT_OFF_ROUNDS = 24


class Vias:
    def __init__(self, agent: "Agent") -> None:
        self._agent = agent
        self.rail_pairs = RailPairs()
        #: When the last session on each ended, whatever its result.
        self.tried: dict[str, float] = {}
        #: `verify` turns it off where there are other nodes to measure with.
        self.may_loop_back = True

    def link_probes(self) -> tuple[Probe, ...]:
        """The probes of a session with a `via`. Ranks that share a GPU have only sockets."""
        agent = self._agent
        real = agent.inventory.backend == "nccl" and agent.config.ranks_per_gpu == 1
        return tuple(p for p in agent.probes["pair"] if real and KINDS[p.kind].measures_links)

    def has_worked(self, via: Literal["nvlink", "nic"]) -> bool:
        return any(scope == via for _, scope in self._agent.counters.succeeded)

    def _is_put_off(self, via: Literal["nvlink", "nic"]) -> bool:
        agent = self._agent
        if via not in agent.setup.problems or self.has_worked(via):
            return False
        wait = _PUT_OFF_ROUNDS * agent.config.schedule.interval
        return agent.runtime.now() < self.tried.get(via, -wait) + wait

    def may_use_nvlink(self, peers_domain: str) -> bool:
        agent = self._agent
        if not peers_domain or peers_domain != agent.rack.domain or not self.link_probes():
            return False
        return not (nvlink_turned_off(agent.inventory.nccl_env) or self._is_put_off("nvlink"))

    def loopback_pairs(self, devices: Collection[str]) -> list[Pair]:
        """Returns the rails to send between, among these."""
        runtime = self._agent.runtime
        rails = [d for d in self._agent.inventory.devices if d.nics and d.name in devices]
        if not (rails and self.may_loop_back and self.link_probes()) or self._is_put_off("nic"):
            return []
        cards = cards_of(rails, runtime.checks())
        return self.rail_pairs.ring(cards, runtime.now(), self.cut_off_rails())

    def cut_off_rails(self) -> set[str]:
        """A rail that works with other nodes is not cut off, but on a network of its own."""
        agent = self._agent
        lone = self.rail_pairs.cut_off(cards_of(agent.inventory.devices, agent.runtime.checks()))
        links = (link for link, state in agent.results.links.items() if state.up) if lone else ()
        return lone - {k.dst_device for k in links if k.src_node != agent.node and not k.via}

    def not_measured(self) -> dict[str, str]:
        """Returns why each path that the node has is not measured."""
        agent = self._agent
        why = {
            str(via): detail if problem == "sessions_fail" else PROBLEMS[problem]
            for via, (problem, detail) in agent.setup.problems.items()
            if via in ("nvlink", "nic")
        }
        if agent.rack.domain and (setting := nvlink_turned_off(agent.inventory.nccl_env)):
            why["nvlink"] = f"{setting} turns it off"
        if self.rail_pairs.failed and not self.rail_pairs.groups:
            why["nic"] = "its rails have never reached each other"
        return why

    def forget(self) -> None:
        """Takes both paths for untried."""
        counters = self._agent.counters
        counters.succeeded = {
            k: t for k, t in counters.succeeded.items() if k[1] in ("node", "pair")
        }
        self.rail_pairs, self.tried = RailPairs(), {}
