"""Driving a `Watcher` from a test."""

import asyncio
import functools
from contextlib import asynccontextmanager

from nccl_exporter.config.schema import Busy, Config
from nccl_exporter.hardware.inventory import read_inventory
from nccl_exporter.model.hardware import Device, Inventory
from nccl_exporter.tenancy.watcher import Watcher

CPUS = Inventory("gloo", (Device("cpu0"), Device("cpu1")))


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


async def until(condition):
    async with asyncio.timeout(90):
        while not (value := condition()):
            await asyncio.sleep(0.02)
    return value


async def readings(nvml, count=3):
    """Returns once this many whole readings of the present state have been judged."""
    goal = len(nvml.pids("scan")) + count + 1
    await until(lambda: len(nvml.pids("scan")) >= goal)


@asynccontextmanager
async def watching(inventory=None, **busy):
    """A running watcher that has a first verdict. `watcher.changes` lists all that it announced."""
    changes = []
    watcher = Watcher(Busy(**busy), inventory or await read_inventory(Config()), changes.append)
    watcher.changes = changes
    task = asyncio.create_task(watcher.run())
    try:
        await until(lambda: changes)
        yield watcher
    finally:
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled(), task.exception()


@asynccontextmanager
async def session(watcher, devices=None, workers=()):
    """The task that ends when the session must yield. `workers` may change meanwhile."""
    devices = devices or watcher.current.free
    task = asyncio.create_task(watcher.wait_for_tenant(devices, lambda: frozenset(workers)))
    await asyncio.sleep(0)
    try:
        yield task
    finally:
        task.cancel()
