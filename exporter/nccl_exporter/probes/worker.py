"""A session's worker: joins the group, runs the plan's probes, and streams what they measure."""

from collections.abc import Mapping
from typing import Any

from nccl_exporter.model.readings import Endpoint
from nccl_exporter.model.sessions import Plan, Probe
from nccl_exporter.probes.context import Context
from nccl_exporter.probes.prober import PROBERS
from nccl_exporter.probes.rank import Emit, Rank, reporting, versions

__all__ = ["versions", "work"]

#: Of the timeout; the rest is for connections, pilots and checks.
_TIMED_SHARE = 0.5


def _read_plan(fields: Mapping[str, Any]) -> Plan:
    ranks = tuple(Endpoint(*place) for place in fields["ranks"])
    probes = tuple(Probe(**{**p, "sizes": tuple(p["sizes"])}) for p in fields["probes"])
    return Plan(**{**fields, "ranks": ranks, "probes": probes})


def _allowance(plan: Plan) -> float:
    readings = sum(PROBERS[p.kind].turns(plan, p) * max(1, len(p.sizes)) for p in plan.probes)
    return _TIMED_SHARE * plan.timeout / max(1, readings * plan.repeats)


def work(job: Mapping[str, Any], emit: Emit, listen_fd: int | None) -> None:
    with reporting(emit):
        plan = _read_plan(job["plan"])
        rank = Rank(job, listen_fd, seed=plan.session)
        # No GPU is touched for a partner that never comes.
        rank.share(None)
        emit("arrived")
        rank.join()
        emit("up")
        for repeat in range(1, plan.repeats + 1):
            context = Context(rank, plan, _allowance(plan))
            for probe in plan.probes:
                for measurement in PROBERS[probe.kind].readings(context, probe):
                    emit("measurement", measurement=measurement)
                if repeat == plan.repeats:
                    emit("completed", probe=probe.name)
                    # A failure in the next probe must not come before every rank has said so.
                    # Across nodes, a peer of an earlier release would not come to this meeting.
                    if plan.scope == "node":
                        rank.share(None)
        rank.leave()
