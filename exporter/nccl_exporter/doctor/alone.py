"""One verbose session where no daemon runs. It yields to tenants whatever `busy.policy` says."""

import asyncio
import os
from dataclasses import replace
from typing import Any

from nccl_exporter.daemon import standalone
from nccl_exporter.daemon.settings import Settings
from nccl_exporter.doctor import running
from nccl_exporter.doctor.report import Printout
from nccl_exporter.model.rates import rate_text
from nccl_exporter.model.readings import Measurement
from nccl_exporter.model.sessions import Outcome
from nccl_exporter.system.logs import configure_logging


def examine(report: Printout, settings: Settings, probe: bool) -> list[dict[str, Any]]:
    """Reports whether the node is busy and, with `probe`, runs the session. Returns findings."""
    report.section("Session" if probe else "Tenants")
    # The daemon's warnings would repeat the report, without hiding the token.
    configure_logging("error", "logfmt")
    busy = settings.config.busy.model_copy(update={"policy": "skip", "partial": False})
    # No stored state is read, since its spent budget or its findings could cut the session short.
    config = settings.config.model_copy(update={"busy": busy, "state_dir": os.devnull})
    status, tenancy, outcomes = asyncio.run(
        standalone.measure(replace(settings, config=config), store=False, verbose=True, probe=probe)
    )
    running.zone(report, status)
    report.fact("busy", f"{tenancy.reason}: {tenancy.detail}" if tenancy.reason else "no")
    if outcomes:
        report.fact("torch", status["torch_version"] or "none")
        report.fact("NCCL", status["nccl_version"] or "none")
    elif probe:
        cause = status["skipped"] or "no probe fits this node's devices"
        report.fact("not run", f"busy ({tenancy.reason})" if tenancy.reason else cause)
    for outcome in outcomes:
        _describe(report, outcome)
    running.problems(report, status, tenancy.detail)
    return list(status["findings"])


def _describe(report: Printout, outcome: Outcome) -> None:
    report.fact("node session", f"{outcome.result} in {outcome.seconds:.1f} s")
    report.lines(outcome.log.splitlines())
    if outcome.result == "preempted":
        return
    for reading in outcome.measurements:
        series = reading.series
        if series.quantity != "latency" and (reading.stands_in or not reading.pilot):
            ends = f"{series.src_device} -> {series.dst_device}" if series.is_link else ""
            parts = (reading.probe, ends or series.dst_device, series.root, series.op)
            path = outcome.paths.get(series.link)
            name = " ".join(dict.fromkeys(filter(None, parts)))
            report.fact(name, _value(reading) + (f", {path.transport}" if path else ""))
    if outcome.result != "success":
        report.problem(f"the node session ended in {outcome.result}: {outcome.error}")


def _value(reading: Measurement) -> str:
    if reading.value is None:
        return "wrong data"
    if reading.series.quantity == "replay":
        return f"{reading.value:.4g} s"
    return f"{rate_text(reading.value)} at {reading.series.size} bytes"
