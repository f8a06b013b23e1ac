"""One verbose session where no daemon runs. It yields to tenants whatever `busy.policy` says."""

import asyncio
import secrets

from nccl_exporter.config.schema import Config
from nccl_exporter.doctor import tenants
from nccl_exporter.doctor.report import Report
from nccl_exporter.model.hardware import Inventory, Tenancy
from nccl_exporter.model.kinds import KINDS
from nccl_exporter.model.readings import Endpoint, Measurement
from nccl_exporter.model.sessions import Outcome, Plan, Result
from nccl_exporter.sessions.forkserver import Forkserver, SessionError
from nccl_exporter.sessions.rendezvous import Rendezvous
from nccl_exporter.sessions.session import run_session
from nccl_exporter.tenancy.watcher import Watcher


async def ask_sources(report: Report, config: Config, inventory: Inventory) -> None:
    watcher = Watcher(config.busy, inventory, lambda _: None)
    watching = asyncio.create_task(watcher.run())
    try:
        tenancy = await watcher.refresh()
    finally:
        watching.cancel()
        await asyncio.wait([watching])
    report.fact("busy", f"{tenancy.reason}: {tenancy.detail}" if tenancy.reason else "no")
    tenants.judge(report, tenancy.reason, tenancy.detail)


async def verbose_session(report: Report, config: Config, inventory: Inventory) -> None:
    devices = [device.name for device in inventory.devices]
    probes = config.probes_for(inventory.backend, "node")
    probes = tuple(probe for probe in probes if len(devices) >= KINDS[probe.kind].min_ranks)
    if not devices or not probes:
        report.fact("not run", "no probe fits this node's devices")
        await ask_sources(report, config, inventory)
        return
    ranks = tuple(Endpoint(config.node, device) for device in devices)
    limits = config.schedule.init_timeout, config.schedule.timeout
    plan = Plan(secrets.token_hex(8), inventory.backend, ranks, probes, *limits)
    careful = config.busy.model_copy(update={"policy": "skip", "partial": False})
    watcher, template = Watcher(careful, inventory, lambda _: None), Forkserver(config.env)
    watching = asyncio.create_task(watcher.run())
    try:
        if _is_busy(report, await watcher.refresh()):
            return
        await template.start(plan.init_timeout)
        report.fact("torch", template.torch_version)
        report.fact("NCCL", template.nccl_version or "none")
        # Loading torch takes seconds, in which a tenant may have come.
        if not _is_busy(report, await watcher.refresh()):
            _describe(report, await _run(template, plan, inventory, watcher))
    except SessionError as error:
        report.problem(f"the workers cannot start: {error}")
    finally:
        await template.close()
        watching.cancel()
        await asyncio.wait([watching])


def _is_busy(report: Report, tenancy: Tenancy) -> bool:
    if tenancy.reason:
        report.fact("not run", f"busy ({tenancy.reason}): {tenancy.detail}")
    tenants.judge(report, tenancy.reason, tenancy.detail)
    return bool(tenancy.reason)


async def _run(template: Forkserver, plan: Plan, inventory: Inventory, watcher: Watcher) -> Outcome:
    async def tenant() -> Result:
        await watcher.wait_for_tenant([rank.device for rank in plan.ranks], template.worker_pids)
        return "preempted"

    node, abort = plan.ranks[0].node, asyncio.create_task(tenant())
    try:
        with Rendezvous.listen("127.0.0.1") as rendezvous:
            return await run_session(
                template, plan, node, inventory, rendezvous, abort=abort, verbose=True
            )
    finally:
        abort.cancel()


def _describe(report: Report, outcome: Outcome) -> None:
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
    return f"{reading.value / 1e9:.4g} GB/s at {reading.series.size} bytes"
