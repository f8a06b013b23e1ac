"""Drops the results and suspicions that no session of the present config could renew or clear."""

from nccl_exporter.config.schema import HOST_PROBE
from nccl_exporter.diagnosis.suspicion import Suspicion
from nccl_exporter.model.hardware import HOST
from nccl_exporter.model.kinds import KINDS
from nccl_exporter.model.readings import Link, Series
from nccl_exporter.model.sessions import Probe
from nccl_exporter.model.status import Latest
from nccl_exporter.rounds.agent import Agent


def drop_unmeasurable(agent: Agent) -> None:
    results, diagnosis, localization = agent.results, agent.diagnosis, agent.diagnosis.localization
    if not agent.config.peers.enabled:
        agent.roster.clear()
        agent.setup.problems.pop("pair", None)
        localization.located.clear()
        diagnosis.intermittent.held = {
            f: n for f, n in diagnosis.intermittent.held.items() if f.component == "device"
        }
        diagnosis.paths.forget_rails()
        agent.shortfalls.drop(lambda shortfall: not shortfall.op)
    if not agent.devices:
        return
    devices = {"", *agent.devices}

    def probes(peer: str) -> dict[str, Probe]:
        return {p.name: p for p in agent.probes["node" if peer == agent.node else "pair"]}

    def reachable(link: Link) -> bool:
        present = {link.src_device, link.dst_device} <= devices
        return present and link.backend == agent.inventory.backend

    def renewable(series: Series, latest: Latest) -> bool:
        probe = probes(series.src_node).get(latest.probe)
        return series.backend == HOST or (
            probe is not None
            and reachable(series.link)
            and set(series.devices.split(",")) <= devices
            and (series.size in (0, *probe.sizes) or latest.stands_in)
            and KINDS[probe.kind].yields(series)
        )

    def measured(link: Link) -> bool:
        probed = any(KINDS[p.kind].measures_links for p in probes(link.src_node).values())
        return link.backend == HOST or (reachable(link) and probed)

    def clearable(each: Suspicion) -> bool:
        probe = probes(each.peer).get(each.probe)
        if probe is None or each.end.device not in devices:
            return False
        inner = each.peer == agent.node and not each.end.op
        sized = each.end.size in (0, *probe.sizes) or each.pilot
        return sized and not (inner and each.peer_device not in devices)

    results.values = {s: latest for s, latest in results.values.items() if renewable(s, latest)}
    results.links = {link: state for link, state in results.links.items() if measured(link)}
    diagnosis.drop(lambda suspicion: not clearable(suspicion))
    agent.shortfalls.drop(lambda s: s.device not in devices or s.probe not in probes(s.peers[0]))
    localization.located = {k: f for k, f in localization.located.items() if clearable(f.suspicion)}
    diagnosis.fleet.faults = {
        k: f for k, f in diagnosis.fleet.faults.items() if clearable(f.sample)
    }
    names = {HOST_PROBE.name, *agent.config.probes}
    agent.counters.succeeded = {k: t for k, t in agent.counters.succeeded.items() if k[0] in names}
