"""The parts that make up one node, which the steps of a round work with."""

from dataclasses import replace
from math import inf
from random import Random

from nccl_exporter.config.schema import HOST_PROBE, Config
from nccl_exporter.diagnosis.acceptances import check_state
from nccl_exporter.diagnosis.causes import join
from nccl_exporter.diagnosis.diagnosis import Diagnosis
from nccl_exporter.diagnosis.failed_checks import FailedChecks, lacking_a_port
from nccl_exporter.diagnosis.nameplate import Shortfalls
from nccl_exporter.diagnosis.rack import Neighbour, Rack, rack_of
from nccl_exporter.diagnosis.retest import Purpose
from nccl_exporter.diagnosis.setup import Setup
from nccl_exporter.diagnosis.telling import Told
from nccl_exporter.diagnosis.ways import Site
from nccl_exporter.jobs.records import JobRecords
from nccl_exporter.model.findings import Finding, Status
from nccl_exporter.model.hardware import HOST, Backend, Inventory
from nccl_exporter.model.problems import PROBLEMS
from nccl_exporter.model.sessions import Digests, Probe, Scope
from nccl_exporter.peers.messages import PeerInfo
from nccl_exporter.peers.roster import Roster, home_of
from nccl_exporter.rounds.budget import Budget
from nccl_exporter.rounds.counters import Counters
from nccl_exporter.rounds.published import Published
from nccl_exporter.rounds.results import Results
from nccl_exporter.rounds.runtime import Access, Runtime
from nccl_exporter.rounds.session_lock import SessionLock
from nccl_exporter.rounds.turns import Turns
from nccl_exporter.rounds.vias import Vias


class Agent:
    def __init__(self, runtime: Runtime, config: Config, inventory: Inventory, rng: Random) -> None:
        self.runtime, self.rng, self.node = runtime, rng, config.node
        self.boot, self.port, self.started = self.new_id(), 0, runtime.now()
        self.lock = SessionLock(self.node)
        self.counters = Counters()
        self.results = Results(self.node)
        self.budget = Budget(config.schedule.budget, runtime.now())
        self.diagnosis = Diagnosis(self.node, config.schedule.interval)
        self.failed_checks = FailedChecks()
        self.shortfalls = Shortfalls(self.node)
        self.published = Published()
        self.jobs = JobRecords()
        self.roster = Roster(config.leaf, config.peers.max_partners, rng, self._forget_peer)
        self.turns, self.rack, self.vias = Turns(), Rack(), Vias(self)
        self.setup = Setup("")
        self.configure(config, inventory, Digests())

    def configure(self, config: Config, inventory: Inventory, digests: Digests) -> None:
        self.config, self.inventory, self.digests = config, inventory, digests
        if digests.setup != self.setup.digest:
            self.setup = Setup(digests.setup)
        self.devices = tuple(device.name for device in inventory.devices)
        self.probes: dict[Scope, tuple[Probe, ...]] = {
            "node": config.probes_for(inventory.backend, "node"),
            "pair": config.probes_for(inventory.backend, "pair"),
        }
        self.budget.set_share(config.schedule.budget, self.runtime.now())
        self.roster.home, self.roster.most = home_of(self.info), config.peers.max_partners
        self.diagnosis.evidence.interval = config.schedule.interval
        self.diagnosis.baselines.min_tolerance = config.health.min_tolerance

    @property
    def info(self) -> PeerInfo:
        return PeerInfo(self.node, self.config.leaf, self.boot, self.port, self.rack.domain)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.published.findings

    def new_id(self) -> str:
        return f"{self.rng.getrandbits(64):016x}"

    def rails(self, backend: Backend, access: Access) -> tuple[str, ...]:
        """The devices that a pair session on `backend` may use."""
        if backend != HOST:
            broken = self.diagnosis.broken_devices()
            return tuple(device for device in access.devices if device not in broken)
        count = len(self.config.interfaces) or 1
        return tuple(f"cpu{index}" for index in range(count if access.host else 0))

    def pair_probes(self, backend: Backend) -> tuple[Probe, ...]:
        return (HOST_PROBE,) if backend == HOST else self.probes["pair"]

    def neighbours(self) -> list[Neighbour]:
        """The peers in this node's rack."""
        rack, found = rack_of(self.rack.home), []
        for each in self.roster.contacts.values() if rack else ():
            if rack_of(each.domain) == rack:
                told, heard = self.diagnosis.heard.get(each.node, (Told(), -inf))
                found.append(Neighbour(each.node, each.domain, told.nvlink_fails, heard))
        return found

    def init_timeout(self, retest: bool) -> float:
        """A retest is likely to hang, and waiting the full time for it would use up the budget."""
        schedule, slowest = self.config.schedule, self.budget.slowest_init
        if not retest or slowest is None:
            return schedule.init_timeout
        return min(schedule.init_timeout, max(schedule.timeout, 3 * slowest))

    def thresholds(self, backend: Backend, repeats: int) -> dict[str, float] | None:
        """NCCL is slow to start and picks paths by the group, so its workers retest at once."""
        return self.diagnosis.baselines.thresholds if backend == "nccl" and repeats == 1 else None

    def pair_turn(self) -> float:
        """When the last routine pair session ended."""
        return max((contact.turn for contact in self.roster.contacts.values()), default=0.0)

    def rails_turn(self) -> float:
        """When the rails last had their turn, with a partner or without."""
        return max(self.pair_turn(), self.vias.tried.get("nic", 0.0))

    def over_budget(self, scope: Scope, urgent: bool) -> str:
        """Returns `budget` or `paced` if a session may not start now, and "" if it may.

        A routine one leaves the reserve to retests, and enough for the other scope if that has
        waited longer.
        """
        now = self.runtime.now()
        if self.budget.left(now) <= 0:
            return "budget"
        node_first = bool(self.probes["node"]) and self.turns.node < self.rails_turn()
        has_rails = self.config.peers.enabled or self.diagnosis.loops_back
        pair_first = has_rails and self.rails_turn() < self.turns.node
        second = node_first if scope == "pair" else pair_first
        return "" if urgent or self.budget.above_reserve(now, second) else "paced"

    def saves_for_witness(self, caller: str) -> bool:
        """Whether the last of the budget is needed for a witness that the caller cannot be."""
        now = self.runtime.now()
        if self.budget.left(now) >= self.budget.session_seconds:
            return False
        wanted = [r.peers for r in self.diagnosis.retests(now) if r.purpose is Purpose.SETTLE]
        return bool(wanted) and not any(caller in peers for peers in wanted)

    async def wait(self, sessions: float) -> None:
        """Sleeps for as long as that many sessions take."""
        await self.runtime.sleep(self.budget.session_seconds * sessions)

    def skip(self, scope: Scope, reason: str) -> None:
        self.counters.skips[scope, reason] += 1
        self.runtime.changed()

    def evidence_for(self, peer: str, with_log: bool = True) -> Told:
        told = self.diagnosis.tell(peer, with_log).shifted(-self.runtime.now())
        return replace(told, nvlink_fails=True) if self.rack.fails else told

    def add_evidence(self, peer: str, evidence: Told) -> None:
        self.diagnosis.hear(peer, evidence.shifted(self.runtime.now()), self.runtime.now())

    def update_peers(self) -> None:
        software, known = self.runtime.software, self.roster.known()
        # A change stops being recent, but not being to blame.
        blamed = any(part.owner == software.name for part in self.diagnosis.named if part.owner)
        changed = software.name * bool(software.changed_at or blamed)
        self.rack.enter(self.runtime.checks().nvlink_domain, self.neighbours())
        self.roster.home = home_of(self.info)
        site = Site(self.node, self.config.zone, len(self.devices), changed, self.rack.domain)
        self.diagnosis.place(site, self.roster.places(), self.runtime.now())
        self.diagnosis.loops_back = bool(self.vias.loopback_pairs(self.devices))
        self.diagnosis.software, self.diagnosis.devices = software, self.devices
        self.diagnosis.evidence.nodes = known + 1 if known or self._is_alone() else 0

    def update_findings(self) -> None:
        diagnosis, runtime = self.diagnosis, self.runtime
        self.update_peers()
        report, now, failed = runtime.checks(), runtime.now(), self.failed_checks
        zone, before, users = self.config.leaf, self.findings, diagnosis.paths.users()
        failed.update(report, self.devices, users)
        down, obstacle = lacking_a_port(report, users), self.inventory.rdma_obstacle
        detours = diagnosis.paths.findings(self.node, zone, down, self._rdma_port(), obstacle)
        diagnosis.update_findings(failed.standing, detours, now)
        short = self.shortfalls.findings(zone, len(self.devices), diagnosis.nics)
        probed = [*diagnosis.findings, *(f for f in short if not diagnosis.is_accepted(f))]
        states = {state for each in diagnosis.acceptances.values() for state in each.checks}
        times = 2 * self.config.watch.interval, now
        checks = self.rack.blame(
            failed.standing, len(report.gpus), self.neighbours(), before, *times
        )
        accepted = [check for check in checks if check_state(check) in states]
        joined = join(self.node, zone, probed, checks, report, before, accepted)
        self.published.update(joined, diagnosis.recovered, self.jobs, now)
        parts = {each.part.as_probed for each in self.findings}
        diagnosis.recovered = {k: v for k, v in diagnosis.recovered.items() if k in parts}
        self.roster.suspects = diagnosis.suspected_peers()
        runtime.changed()

    def _rdma_port(self) -> str:
        """An active port that NCCL should prefer to sockets, or ""."""
        results = () if self.config.health.sockets_intended else self.runtime.checks().results
        return next((r.name for r in results if (r.reason, r.verdict) == ("port_down", "good")), "")

    def problems(self) -> dict[str, str]:
        """The detail of each problem that holds, by its key in `PROBLEMS`."""
        paths, setup = self.diagnosis.paths, self.setup.problems
        # A loopback is a stand-by, and NVLink between nodes is not to be had in most pods.
        needed = ["node", "pair", *["nvlink"] * self.vias.has_worked("nvlink")]
        found = dict(problem for scope, problem in setup.items() if scope in needed)
        if paths.on_sockets and self._rdma_port():
            if obstacle := self.inventory.rdma_obstacle:
                found["no_rdma"] = obstacle
            elif not paths.lost_rdma():
                found["no_rdma"] = "NCCL finds none; nccl-exporter doctor says what it lacks"
        if unknown := self.runtime.checks().unknown_ports:
            found["unknown_port"] = ", ".join(unknown)
        return found

    def status(self) -> Status:
        if any(finding.names_node for finding in self.findings):
            return "degraded"
        return "unknown" if self.doubt() else "healthy"

    def _is_alone(self) -> bool:
        """Whether it is the whole cluster. A lookup that has found no node at all has failed."""
        only_itself = self.roster.members.count == 1 and not (
            self.roster.known() or self.roster.contacts
        )
        return only_itself or not self.config.peers.enabled

    def has_rails(self) -> bool:
        """Whether it is meant to measure with other nodes."""
        return bool(self.probes["pair"]) and not self._is_alone()

    def doubt(self) -> str:
        """Returns why the node cannot be called healthy though no finding names it, or ""."""
        values = self.results.values.items()
        fresh = [s for s, latest in values if latest.value is not None and s.backend != HOST]
        looped = {series.dst_device for series in fresh if series.via == "nic"}
        paired = any(series.src_node != self.node and not series.via for series in fresh)
        problem = next((PROBLEMS[name] for name in self.problems()), "")
        turn = self.rails_turn() if self.has_rails() else self.turns.node
        doubts = (
            (not self.devices, self.inventory.problem or "it has no device to probe with"),
            (not self.config.schedule.budget, "it only watches, since schedule.budget is 0"),
            (problem, problem),
            (self.turns.node_failed, "its last node session failed"),
            (not fresh, "it has no fresh reading"),
            (
                self.has_rails() and not (paired or looped.issuperset(self.devices)),
                "it has no fresh reading with a peer",
            ),
            (
                self.rack.undecided,
                "a check of NVLink fails, and its rack's other nodes are being asked",
            ),
            (self.diagnosis.undecided(), "a bad reading is being retested, and may be its fault"),
            (
                turn < self.published.undone_at,
                "it has not been measured since an acceptance was undone",
            ),
        )
        return next((text for holds, text in doubts if holds), "")

    def reset(self) -> int:
        """Forgets the baselines, and returns how many there were."""
        count, values = self.diagnosis.reset(), self.results.values
        self.results.values = {key: each._replace(expected=None) for key, each in values.items()}
        self.rack = Rack()
        self.vias.forget()
        self.update_findings()
        return count

    def _forget_peer(self, peer: str) -> None:
        self.results.forget_peer(peer)
        self.diagnosis.forget_peer(peer, self.runtime.now())
        self.runtime.changed()
