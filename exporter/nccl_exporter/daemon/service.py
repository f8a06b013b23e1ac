"""Runs the daemon: its ports, its signals and its background tasks."""

import asyncio
import signal
from contextlib import suppress

import structlog

from nccl_exporter.config.units import Address
from nccl_exporter.daemon.daemon import Daemon
from nccl_exporter.daemon.schedule import Schedule
from nccl_exporter.errors import UserError
from nccl_exporter.hardware import nvml
from nccl_exporter.outputs.web.config import load_web_config
from nccl_exporter.outputs.web.server import start_server
from nccl_exporter.peers.questions import WebPort
from nccl_exporter.sessions import leftovers

_HOUSEKEEPING = 1.0
_REPORTING = 2.0

log = structlog.get_logger()


async def serve(
    daemon: Daemon, listen: Address, telemetry_path: str, web_config: str | None
) -> None:
    """Runs until SIGTERM or SIGINT. Raises UserError without its ports or its GPUs."""
    stop, hangup, node = asyncio.Event(), asyncio.Event(), daemon.node
    for number, event in (signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, hangup):
        asyncio.get_running_loop().add_signal_handler(number, event.set)
    config = node.runtime.settings.config
    port = daemon.peering.bind(config.peers)
    tls = load_web_config(web_config).context is not None
    server = await start_server(daemon, listen, telemetry_path, web_config, daemon.refresh)
    log.info("listening", address=str(listen._replace(port=server.port)), node=config.node)
    daemon.peering.web = WebPort(listen.host, server.port, tls)
    leftovers.remove_abandoned()
    await daemon.peering.use(port)
    daemon.schedule = Schedule(config.schedule.interval, daemon.rounds.tick)
    try:
        async with asyncio.TaskGroup() as group:
            jobs = [daemon.rounds.run(node), node.keep_saving(), node.checks.run()]
            jobs += [daemon.jobs.run(daemon.peering.members)]
            jobs += [_keep_house(daemon, stop), _report(daemon), _reload_on(daemon, hangup)]
            tasks = [group.create_task(job) for job in jobs]
            await stop.wait()
            log.info("stopping")
            for task in tasks:
                task.cancel()
    finally:
        daemon.schedule.close()
        await daemon.peering.use(None)
        await node.close()
        await server.close()
    if nvml.access_lost():
        raise UserError(nvml.ACCESS_LOST)


async def _keep_house(daemon: Daemon, stop: asyncio.Event) -> None:
    node, seen = daemon.node, None
    while True:
        await asyncio.sleep(_HOUSEKEEPING)
        if nvml.access_lost():
            stop.set()
        if jump := node.clock.jump():
            log.warning("the wall clock jumped", seconds=round(jump))
            daemon.replan()
        node.expire()
        daemon.resume_if_due()
        await node.runtime.stop_forkserver()
        now = (node.stuck(), node.state.problem, round(node.agent.budget.left(node.clock.now())))
        if jump or now != seen:
            node.changed()
        seen = now


async def _report(daemon: Daemon) -> None:
    while True:
        await asyncio.sleep(_REPORTING)
        wanted = daemon.node.agent.config.kubernetes
        if wanted.node_condition or wanted.node_label or wanted.events:
            await daemon.reporter.publish(daemon.node.status())


async def _reload_on(daemon: Daemon, hangup: asyncio.Event) -> None:
    while await hangup.wait():
        hangup.clear()
        with suppress(UserError):
            await daemon.reload()
