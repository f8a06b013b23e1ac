"""One node's knowledge, and what each finished session adds to it."""

from collections import Counter
from dataclasses import replace
from random import Random

from nccl_exporter.config.schema import HOST_PROBE, Config
from nccl_exporter.diagnosis.baselines import Setting
from nccl_exporter.diagnosis.diagnosis import Diagnosis
from nccl_exporter.model.findings import Status
from nccl_exporter.model.hardware import Inventory
from nccl_exporter.model.readings import Endpoint, Link, Path, Series
from nccl_exporter.model.sessions import Outcome, Plan, Probe, Scope
from nccl_exporter.peers.messages import PeerInfo, Report
from nccl_exporter.peers.roster import Roster
from nccl_exporter.rounds.budget import Budget
from nccl_exporter.rounds.counters import Counters
from nccl_exporter.rounds.results import Latest, Results
from nccl_exporter.rounds.runtime import Runtime
from nccl_exporter.rounds.session_lock import SessionLock

HOST = "host"


class Agent:
    def __init__(self, world: Runtime, config: Config, inventory: Inventory, rng: Random) -> None:
        self.world = world
        self.rng = rng
        self.node = config.node
        self.boot = f"{rng.getrandbits(64):016x}"
        self.port = 0
        self.seat = SessionLock(self.node)
        self.tally = Counters()
        self.results = Results(self.node)
        self.budget = Budget(config.schedule.budget, world.now())
        self.judge = Diagnosis(self.node, config.zone, config.schedule.interval)
        self.roster = Roster(config.zone, config.peers.max_partners, rng, self._forget_peer)
        #: About how long a session takes, which is how long it is worth waiting for one to end.
        self.pace = 1.0
        self.slowest_init: float | None = None
        #: When the last regular node session ended, and whether it failed.
        self.node_turn, self.node_failed = 0.0, False
        #: Whether the last round ended with the budget spent.
        self.overdrawn = False
        #: How often each errand has been tried in this round, and the calls made for them.
        self.tries: Counter[object] = Counter()
        self.configure(config, inventory)

    def configure(self, config: Config, inventory: Inventory, terms: str = "") -> None:
        """`terms` is a digest of the pair probes, which a partner must share."""
        self.config, self.inventory, self.terms = config, inventory, terms
        self.devices = tuple(device.name for device in inventory.devices)
        self.host_devices = tuple(f"cpu{i}" for i in range(len(config.interfaces) or 1))
        self.probes: dict[Scope, tuple[Probe, ...]] = {
            "node": config.probes_for(inventory.backend, "node"),
            "pair": config.probes_for(inventory.backend, "pair"),
        }
        self.budget.set_share(config.schedule.budget, self.world.now())
        self.roster.zone, self.roster.most = config.zone, config.peers.max_partners
        self.judge.inquiry.move_to(config.zone)
        self.judge.inquiry.interval = config.schedule.interval
        self.judge.norms.min_tolerance = config.health.min_tolerance

    @property
    def card(self) -> PeerInfo:
        return PeerInfo(self.node, self.config.zone, self.boot, self.port)

    def in_budget(self) -> bool:
        return self.budget.left(self.world.now()) > 0

    def skip(self, scope: Scope, reason: str) -> None:
        self.tally.skips[scope, reason] += 1
        self.world.changed()

    def new_session(self) -> str:
        return f"{self.rng.getrandbits(64):016x}"

    def plan(
        self,
        session: str,
        ranks: list[Endpoint],
        probes: tuple[Probe, ...],
        repeats: int,
        extra: bool,
    ) -> Plan:
        schedule = self.config.schedule
        init_timeout = schedule.init_timeout
        # A retry is likely to hang, and waiting the full time for it would use up the budget.
        if extra and self.slowest_init is not None:
            init_timeout = min(init_timeout, max(schedule.timeout, 3 * self.slowest_init))
        backend = "gloo" if probes == (HOST_PROBE,) else self.inventory.backend
        return Plan(session, backend, tuple(ranks), probes, init_timeout, schedule.timeout, repeats)

    def report(self, outcome: Outcome, peer: str, host: bool = False) -> Report:
        """This node's side of a session, for the partner and for its own books."""
        nics = {}
        for link, path in outcome.paths.items():
            if link.dst_node == self.node != link.src_node:
                nics[link.dst_device] = path.dst_nic
        tag = self.config.health.hardware
        hardware = {name: f"{tag} {self.world.nic_model(nic)}" for name, nic in nics.items()}
        access = self.world.access()
        if not host:
            self.judge.nics.update(nics)
            for device in self.inventory.devices:
                nic = hardware.get(device.name, tag)
                hardware[device.name] = f"{device.model} {device.host_link} {nic}"
        return Report(
            outcome.result,
            outcome.suspect_links,
            self.judge.summary(peer, self.world.now()),
            tuple(outcome.paths.items()) if peer != self.node else (),
            hardware,
            access.devices if access.reason and not host else (),
        )

    def settle(
        self, plan: Plan, outcome: Outcome, reports: dict[str, Report], host: bool = False
    ) -> None:
        """Books a finished session. `reports` lacks the partner's if it was not heard from."""
        now = self.world.now()
        if any(report.result == "preempted" for report in reports.values()):
            outcome = replace(outcome, result="preempted", measurements=(), completed=())
        self._pay(plan, outcome, host, now)
        self.world.session_ended(plan, outcome)
        if outcome.result != "preempted":
            self._learn(plan, _as_host(outcome) if host else outcome, reports, host, now)
        self.conclude()

    def _pay(self, plan: Plan, outcome: Outcome, host: bool, now: float) -> None:
        self.tally.count(plan, outcome, now)
        used = {rank.device.partition(".")[0] for rank in plan.ranks if rank.node == self.node}
        present = {name.partition(".")[0] for name in self.devices}
        self.budget.spend(outcome.seconds * min(1, len(used) / max(1, len(present))), now)
        if not host:
            self.tally.device_seconds += outcome.seconds * len(used)
            if outcome.init_seconds is not None:
                self.slowest_init = max(self.slowest_init or 0, outcome.init_seconds)
        if outcome.result == "success":
            self.pace += (outcome.seconds - self.pace) / 2

    def _learn(
        self, plan: Plan, outcome: Outcome, reports: dict[str, Report], host: bool, now: float
    ) -> None:
        peer = next((rank.node for rank in plan.ranks if rank.node != self.node), self.node)
        backend = HOST if host else plan.backend
        devices = [rank.device for rank in plan.ranks if rank.node == self.node]
        p2p = [probe for probe in plan.probes if probe.kind == "p2p"]
        pairs = dict.fromkeys(pair for probe in p2p for pair in plan.links(probe))
        links = [Link(*plan.ranks[src], *plan.ranks[dst], backend) for src, dst in pairs]
        paths, expected = outcome.paths, {}
        # Without the partner's report its hardware is unknown, and so is why a session failed.
        if peer in reports:
            if peer != self.node:
                self.judge.hear(peer, reports[peer].news, now)
                paths = _joined(paths, dict(reports[peer].paths), self.node, plan.backend)
            setting = self._setting(plan, peer, paths, reports)
            expected = self.judge.observe(outcome.measurements, setting, now)
            if self.config.ranks_per_gpu == 1:
                self.judge.paths.observe(self.node, ",".join(devices), outcome.paths)
            isolated = len(plan.ranks) == 2 and p2p and not host
            if isolated and all(report.suspect_links for report in reports.values()):
                measured = {reading.series.link for reading in outcome.measurements}
                failed = [link for link in links if link not in measured]
                self.judge.observe_failure(failed, p2p[0].name, now)

        names, present = {probe.name for probe in plan.probes}, {"", *devices}

        def covered(series: Series, latest: Latest) -> bool:
            return (
                series.src_node == peer
                and latest.probe in names
                and series.backend == backend
                and series.src_device in present
                and series.dst_device in present
            )

        corrupt = {reading.probe for reading in outcome.measurements if reading.value is None}
        self.results.withdraw(covered, set(outcome.completed) - corrupt)
        self.results.record(outcome.measurements, expected, links, paths, now)

    def _setting(
        self, plan: Plan, peer: str, paths: dict[Link, Path], reports: dict[str, Report]
    ) -> Setting:
        contact = self.roster.contacts.get(peer)
        floors = {
            probe.name: getattr(self.config.probes[probe.name].floor, plan.scope) or 0.0
            for probe in plan.probes
            if probe is not HOST_PROBE and probe.name in self.config.probes
        }
        return Setting(
            hardware={
                rank: reports[rank.node].hardware.get(rank.device, "") for rank in plan.ranks
            },
            paths=paths,
            distances=self.inventory.distances,
            crosses_zones=contact is not None and contact.zone != self.config.zone,
            beside_tenant="/".join(sorted({",".join(r.partial) for r in reports.values()})),
            loopback=any(path.dst_nic == "lo" for path in paths.values()),
            floors=floors,
        )

    def conclude(self) -> None:
        inquiry = self.judge.inquiry
        inquiry.peers = self.roster.zones()
        # Before the first lookup, nobody knows that there is no third node.
        inquiry.has_third = len(inquiry.peers) > 1 or self.roster.known() != 1
        self.judge.conclude(
            len(self.devices),
            self.world.ports(),
            self.config.health.sockets_intended,
            self.world.now(),
        )
        self.roster.suspects = {case.peer for case in self.judge.cases.values()}
        self.world.changed()

    def status(self) -> Status:
        if any(finding.names_node for finding in self.judge.findings):
            return "degraded"
        measured = any(
            latest.value is not None and series.backend != HOST
            for series, latest in self.results.values.items()
        )
        in_doubt = self.node_failed or self.judge.undecided()
        return "healthy" if measured and self.devices and not in_doubt else "unknown"

    def _forget_peer(self, peer: str) -> None:
        self.results.forget_peer(peer)
        self.judge.forget_peer(peer)
        self.world.changed()


def _as_host(outcome: Outcome) -> Outcome:
    """Gives transfers in host memory series of their own, also on a node that has only gloo."""
    return replace(
        outcome,
        measurements=tuple(
            reading._replace(series=reading.series._replace(backend=HOST))
            for reading in outcome.measurements
        ),
        paths={link._replace(backend=HOST): path for link, path in outcome.paths.items()},
    )


def _joined(
    ours: dict[Link, Path], theirs: dict[Link, Path], node: str, backend: str
) -> dict[Link, Path]:
    """Each node's log shows only its own NIC."""
    joined = {}
    for link, own in ours.items():
        other = theirs.get(link._replace(backend=backend), Path())
        sender, receiver = (own, other) if link.src_node == node else (other, own)
        joined[link] = Path(
            receiver.transport if receiver.transport != "unknown" else sender.transport,
            sender.src_nic,
            receiver.dst_nic,
            sender.gpudirect and receiver.gpudirect,
        )
    return joined
