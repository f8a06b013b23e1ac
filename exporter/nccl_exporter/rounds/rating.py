"""Holds a session's rails and host copies against their nameplates."""

import re
from collections.abc import Iterable, Mapping

from nccl_exporter.diagnosis.baselines import Conditions
from nccl_exporter.diagnosis.nameplate import (
    Rated,
    host_nameplate,
    most_per_transfer,
    nvlink_nameplate,
    rail_nameplate,
)
from nccl_exporter.model.readings import Link, Path, Series
from nccl_exporter.model.sessions import Outcome, Plan
from nccl_exporter.peers.messages import SessionReport
from nccl_exporter.rounds.agent import Agent


def own_nameplates(agent: Agent, plan: Plan, nics: Mapping[str, str]) -> dict[str, float]:
    """Returns what this node's half of each link is rated for, given the NIC that it took."""
    report = agent.runtime.checks()
    rates = {d: rail_nameplate(report, d, re.split("[+,]", nic)) for d, nic in nics.items()}
    if plan.via == "nvlink":
        rates = {d: nvlink_nameplate(report, d) for d in plan.devices_of(agent.node)}
    return {device: rate for device, rate in rates.items() if rate}


def link_nameplates(
    links: Iterable[Link], reports: Mapping[str, SessionReport]
) -> dict[Link, float]:
    """Returns the nameplate of each link whose halves both have one."""
    return {link: min(known) for link in links if len(known := _halves(link, reports)) == 2}


def _halves(link: Link, reports: Mapping[str, SessionReport]) -> list[float]:
    ends = ((link.src_node, link.src_device), (link.dst_node, link.dst_device))
    rates = (reports[node].nameplates.get(device) for node, device in ends if node in reports)
    return list(filter(None, rates))


def judge_nameplates(
    agent: Agent,
    plan: Plan,
    outcome: Outcome,
    reports: Mapping[str, SessionReport],
    conditions: Conditions,
    expected: Mapping[Series, float],
) -> None:
    """Takes each rail's and each host copy's best reading, whatever its size."""
    best = {
        (each.series.dst_device, each.series.op): each
        for each in sorted(outcome.measurements, key=lambda each: each.value or 0)
        if each.value
        and (each.stands_in or not each.pilot)
        and _has_nameplate(each.series, agent.node)
    }
    heard: list[Mapping[str, float]] = [
        told.levels for told, _ in agent.diagnosis.heard.values() if told.levels
    ]
    heard = heard or [given for given in [agent.diagnosis.baselines.given] if given]
    sizes = {probe.name: probe.sizes for probe in plan.probes}
    for reading in best.values():
        series, name = reading.series, conditions.class_of(reading)
        if series.quantity == "host_copy":
            nameplate = reach = host_nameplate(agent.runtime.checks(), series.dst_device)
        else:
            halves = _halves(series.link, reports)
            # An unknown half may be the slower one, and a path through host memory has no rating.
            direct = series.via or conditions.paths.get(series.link, Path()).gpudirect
            if len(halves) < 2 or not direct:
                continue
            nameplate = min(halves)
            reach = min(nameplate, most_per_transfer(outcome.channels))
        # An operator's own floor takes the place of the nameplate's.
        reach *= not conditions.floors.get(reading.probe)
        votes = [levels[name] for levels in heard if name in levels]
        size = max(sizes[reading.probe]) if reading.pilot else series.size
        rated = Rated(reading, size, nameplate, reach, expected.get(series, 0), votes)
        agent.shortfalls.observe(rated, len(agent.roster.contacts), bool(heard))


def _has_nameplate(series: Series, node: str) -> bool:
    is_rail = series.quantity == "bandwidth" and series.src_node != node
    ours = (series.dst_node, series.backend) == (node, "nccl")
    return ours and (is_rail or series.quantity == "host_copy")
