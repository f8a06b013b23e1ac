"""Drops the results and verdicts that no session of the present config could renew or clear."""

from nccl_exporter.config.schema import HOST_PROBE
from nccl_exporter.diagnosis.verdicts import Verdict
from nccl_exporter.hardware.nccl_env import nvlink_turned_off
from nccl_exporter.model.hardware import HOST
from nccl_exporter.model.kinds import KINDS
from nccl_exporter.model.readings import Link, Series, Via
from nccl_exporter.model.sessions import Probe
from nccl_exporter.model.status import Latest
from nccl_exporter.rounds.agent import Agent


def drop_unmeasurable(agent: Agent) -> None:
    results, diagnosis, now = agent.results, agent.diagnosis, agent.runtime.now()
    verdicts = diagnosis.evidence.verdicts.own
    if not agent.config.peers.enabled:
        agent.roster.clear()
        agent.setup.problems.pop("pair", None)
        with_others = (p for p, v in verdicts.items() if v.sites[0].node != v.sites[1].node)
        diagnosis.drop(with_others, now)
        diagnosis.paths.forget_rails()
        agent.shortfalls.drop(lambda shortfall: shortfall.traffic != "host_copy")
    if not agent.devices:
        return
    devices = {"", *agent.devices}

    def probes(peer: str, via: Via = "") -> dict[str, Probe]:
        within = peer == agent.node and not via
        return {p.name: p for p in agent.probes["node" if within else "pair"]}

    def reachable(link: Link) -> bool:
        present = {link.src_device, link.dst_device} <= devices
        return present and link.backend == agent.inventory.backend

    def renewable(series: Series, latest: Latest) -> bool:
        probe = probes(series.src_node, series.via).get(latest.probe)
        return series.backend == HOST or (
            probe is not None
            and reachable(series.link)
            and set(series.devices.split(",")) <= devices
            and (series.size in (0, *probe.sizes) or latest.stands_in)
            and KINDS[probe.kind].yields(series)
        )

    def measured(link: Link) -> bool:
        probed = any(KINDS[p.kind].measures_links for p in probes(link.src_node, link.via).values())
        return link.backend == HOST or (reachable(link) and probed)

    def clearable(each: Verdict) -> bool:
        part, symptom = each.part, each.symptom
        probe = probes(agent.node if part.within else "").get(symptom.probe)
        own = (
            device for node, device in (part[2:4], part[4:6]) if node == agent.node or part.shared
        )
        if not (
            part.within
            or agent.config.peers.enabled
            or any(d.nics for d in agent.inventory.devices)
        ):
            return False
        if part.traffic == "nvlink" and nvlink_turned_off(agent.inventory.nccl_env):
            return False
        if probe is None or not devices.issuperset(own):
            return False
        floor = getattr(agent.config.probes[probe.name].floor, "node" if part.within else "pair")
        lowered = symptom.under_floor and (floor or 0) < (symptom.measured or 0)
        return symptom.size in (0, *probe.sizes) and not lowered

    results.values = {s: latest for s, latest in results.values.items() if renewable(s, latest)}
    results.links = {link: state for link, state in results.links.items() if measured(link)}
    diagnosis.drop((part for part, verdict in verdicts.items() if not clearable(verdict)), now)
    agent.shortfalls.drop(lambda s: s.device not in devices or s.probe not in probes(s.peers[0]))
    names = {HOST_PROBE.name, *agent.config.probes}
    agent.counters.succeeded = {k: t for k, t in agent.counters.succeeded.items() if k[0] in names}
