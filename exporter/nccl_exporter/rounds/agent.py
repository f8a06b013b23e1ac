"""The parts that make up one node, which the steps of a round work with."""

from collections import Counter
from random import Random

from nccl_exporter.config.schema import HOST_PROBE, Config
from nccl_exporter.diagnosis.diagnosis import Diagnosis
from nccl_exporter.model.findings import Status
from nccl_exporter.model.hardware import HOST, Backend, Inventory
from nccl_exporter.model.sessions import PROTOCOL, Probe, Scope
from nccl_exporter.peers.evidence import from_wire, to_wire
from nccl_exporter.peers.messages import Evidence, PeerInfo
from nccl_exporter.peers.roster import Roster
from nccl_exporter.rounds.budget import Budget
from nccl_exporter.rounds.counters import Counters
from nccl_exporter.rounds.results import Results
from nccl_exporter.rounds.runtime import Access, Runtime
from nccl_exporter.rounds.session_lock import SessionLock


class Agent:
    def __init__(self, runtime: Runtime, config: Config, inventory: Inventory, rng: Random) -> None:
        self.runtime, self.rng, self.node = runtime, rng, config.node
        self.boot, self.port = self.new_id(), 0
        self.lock = SessionLock(self.node)
        self.counters = Counters()
        self.results = Results(self.node)
        self.budget = Budget(config.schedule.budget, runtime.now())
        self.diagnosis = Diagnosis(self.node, config.zone, config.schedule.interval)
        self.roster = Roster(config.zone, config.peers.max_partners, rng, self._forget_peer)
        #: When the last routine node session ended, and whether it failed.
        self.node_turn, self.node_failed = 0.0, False
        #: Whether the last round ended with the budget spent.
        self.overdrawn = False
        #: How often each retest has been tried in this round.
        self.tries: Counter[object] = Counter()
        self.configure(config, inventory)

    def configure(self, config: Config, inventory: Inventory, probes_digest: str = "") -> None:
        """`probes_digest` stands for the pair probes, which a partner must share."""
        self.config, self.inventory, self.probes_digest = config, inventory, probes_digest
        self.devices = tuple(device.name for device in inventory.devices)
        self.probes: dict[Scope, tuple[Probe, ...]] = {
            "node": config.probes_for(inventory.backend, "node"),
            "pair": config.probes_for(inventory.backend, "pair"),
        }
        self.budget.set_share(config.schedule.budget, self.runtime.now())
        self.roster.zone, self.roster.most = config.zone, config.peers.max_partners
        self.diagnosis.localization.move_to(config.zone)
        self.diagnosis.localization.interval = config.schedule.interval
        self.diagnosis.baselines.min_tolerance = config.health.min_tolerance

    @property
    def info(self) -> PeerInfo:
        return PeerInfo(self.node, self.config.zone, self.boot, self.port, PROTOCOL)

    def new_id(self) -> str:
        return f"{self.rng.getrandbits(64):016x}"

    def rails(self, backend: Backend, access: Access) -> tuple[str, ...]:
        """The devices that a pair session on `backend` may use."""
        if backend != HOST:
            return access.devices
        count = len(self.config.interfaces) or 1
        return tuple(f"cpu{index}" for index in range(count if access.host else 0))

    def pair_probes(self, backend: Backend) -> tuple[Probe, ...]:
        return (HOST_PROBE,) if backend == HOST else self.probes["pair"]

    def init_timeout(self, retest: bool) -> float:
        """A retest is likely to hang, and waiting the full time for it would use up the budget."""
        schedule, slowest = self.config.schedule, self.budget.slowest_init
        if not retest or slowest is None:
            return schedule.init_timeout
        return min(schedule.init_timeout, max(schedule.timeout, 3 * slowest))

    def in_budget(self) -> bool:
        return self.budget.left(self.runtime.now()) > 0

    async def wait(self, sessions: float) -> None:
        """Sleeps for as long as that many sessions take."""
        await self.runtime.sleep(self.budget.session_seconds * sessions)

    def skip(self, scope: Scope, reason: str) -> None:
        self.counters.skips[scope, reason] += 1
        self.runtime.changed()

    def evidence_for(self, peer: PeerInfo) -> Evidence:
        return to_wire(self.diagnosis.evidence(peer.node, self.runtime.now()), peer.protocol)

    def add_evidence(self, peer: str, evidence: Evidence) -> None:
        self.diagnosis.add_evidence(peer, from_wire(evidence), self.runtime.now())

    def update_findings(self) -> None:
        diagnosis, runtime = self.diagnosis, self.runtime
        diagnosis.localization.peers = peers = self.roster.zones()
        # Before the first lookup, nobody knows that there is no third node.
        diagnosis.localization.has_third = len(peers) > 1 or self.roster.known() != 1
        intended = self.config.health.sockets_intended
        diagnosis.update_findings(len(self.devices), runtime.checks(), intended, runtime.now())
        self.roster.suspects = {each.peer for each in diagnosis.suspicions.values()}
        runtime.changed()

    def status(self) -> Status:
        if any(finding.names_node for finding in self.diagnosis.findings):
            return "degraded"
        measured = any(
            latest.value is not None and series.backend != HOST
            for series, latest in self.results.values.items()
        )
        in_doubt = self.node_failed or self.diagnosis.undecided()
        return "healthy" if measured and self.devices and not in_doubt else "unknown"

    def reset(self) -> int:
        """Forgets the baselines, and returns how many there were."""
        count, values = self.diagnosis.reset(), self.results.values
        self.results.values = {key: each._replace(expected=None) for key, each in values.items()}
        self.update_findings()
        return count

    def _forget_peer(self, peer: str) -> None:
        self.results.forget_peer(peer)
        self.diagnosis.forget_peer(peer)
        self.runtime.changed()
