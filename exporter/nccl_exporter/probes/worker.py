"""A session's worker: joins the group, runs the plan's probes, and streams what they measure."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nccl_exporter.model.readings import Endpoint, Measurement, Series
from nccl_exporter.model.sessions import Plan, Probe
from nccl_exporter.probes.context import Context
from nccl_exporter.probes.prober import PROBERS
from nccl_exporter.probes.progress import Progress
from nccl_exporter.probes.rank import Emit, Rank, reporting, versions

__all__ = ["versions", "work"]

#: Of the timeout; the rest is for connections, pilots and checks.
_TIMED_SHARE = 0.5


def _read_plan(fields: Mapping[str, Any]) -> Plan:
    ranks = tuple(Endpoint(*place) for place in fields["ranks"])
    probes = tuple(Probe(**{**p, "sizes": tuple(p["sizes"])}) for p in fields["probes"])
    only = tuple(map(tuple, fields["only"]))
    return Plan(**{**fields, "ranks": ranks, "probes": probes, "only": only})


def _allowance(plan: Plan) -> float:
    readings = sum(PROBERS[p.kind].turns(plan, p) * max(1, len(p.sizes)) for p in plan.probes)
    return _TIMED_SHARE * plan.timeout / max(1, readings * plan.repeats)


def work(job: Mapping[str, Any], emit: Emit, listen_fd: int | None) -> None:
    with reporting(emit):
        plan = _read_plan(job["plan"])
        rank = Rank(job, listen_fd, seed=plan.session)
        if plan.spans_nodes:
            rank.progress = Progress(emit, rank.on_gpu)
        with rank.stopping_together():
            _measure(rank, plan, emit)


def _measure(rank: Rank, plan: Plan, emit: Emit) -> None:
    # No GPU is touched for a partner that never comes.
    rank.share(None)
    emit("arrived")
    rank.join()
    emit("up")
    rank.share(None)
    own = [reading for reading in _run(rank, plan, plan, emit) if plan.is_suspect(reading)]
    shared = [reading for theirs in rank.share(own) for reading in theirs]
    if suspects := [Measurement(Series(*series), *rest) for series, *rest in shared]:
        emit("retesting")
        _run(rank, plan, plan.retest(suspects), emit)
    rank.leave()


def _run(rank: Rank, whole: Plan, plan: Plan, emit: Emit) -> list[Measurement]:
    """Runs the session's `whole` plan or a retest of it. Emits and returns this rank's readings."""
    readings = []
    for repeat in range(1, plan.repeats + 1):
        # A pilot's size depends on all the probes, and must be the same in a retest.
        context = Context(rank, replace(plan, probes=whole.probes), _allowance(plan))
        for probe in plan.probes:
            for reading in PROBERS[probe.kind].readings(context, probe):
                emit("measurement", measurement=reading)
                readings.append(reading)
            if plan is whole and repeat == plan.repeats:
                emit("completed", probe=probe.name)
                # A failure in the next probe must not come before every rank has said so.
                rank.share(None)
    return readings
