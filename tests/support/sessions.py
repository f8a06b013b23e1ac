"""Real sessions without a daemon around them."""

import asyncio
import pickle
import secrets
import subprocess
import sys

import psutil
import pytest

from nccl_exporter.config.schema import Config
from nccl_exporter.hardware.inventory import read_inventory
from nccl_exporter.model.hardware import Device, Inventory
from nccl_exporter.model.readings import Endpoint
from nccl_exporter.model.sessions import Plan
from nccl_exporter.sessions.forkserver import Forkserver
from nccl_exporter.sessions.rendezvous import Rendezvous
from nccl_exporter.sessions.session import run_session
from tests.support.tools import ROOT

BACKENDS = ["gloo", pytest.param("nccl", marks=pytest.mark.gpu)]


def cpus(count):
    return Inventory("gloo", tuple(Device(f"cpu{rank}") for rank in range(count)))


def inventory_of(backend, ranks):
    """CPU ranks, or real NCCL ranks that share the first GPU. Skips the test if there is none."""
    if backend == "gloo":
        return cpus(ranks)
    found = asyncio.run(read_inventory(Config(backend="nccl", ranks_per_gpu=ranks)))
    if found.problem:
        pytest.skip(found.problem)
    return Inventory("nccl", found.devices[:ranks])


def plan_of(inventory, probes, nodes=("a",), **settings):
    ranks = tuple(Endpoint(node, device.name) for node in nodes for device in inventory.devices)
    settings = {"timeout": 200.0, "session": secrets.token_hex(8), **settings}
    return Plan(backend=inventory.backend, ranks=ranks, probes=tuple(probes), **settings)


def readings(outcome, quantity, pilot=False):
    return [m for m in outcome.measurements if m.series.quantity == quantity and m.pilot == pilot]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Rig:
    """An event loop and warm forkservers, so that a module's tests import torch only once."""

    def __enter__(self):
        self._runner = asyncio.Runner()
        self.run = self._runner.run
        self.forkserver, self.partner = Forkserver({}), Forkserver({})
        return self

    def __exit__(self, *_):
        with self._runner:
            self.run(self.forkserver.close())
            self.run(self.partner.close())

    async def start_session(self, plan, inventory, **options):
        with Rendezvous.listen("127.0.0.1") as rendezvous:
            return await run_session(self.forkserver, plan, "a", inventory, rendezvous, **options)

    def session(self, inventory, probes, *, settings=None, **options):
        plan = plan_of(inventory, probes, **(settings or {}))
        return self.run(self.start_session(plan, inventory, **options))

    def pair(self, inventory, plan, partners_plan=None, host="127.0.0.1"):
        """The outcomes on nodes a and b, which meet on loopback."""

        async def both():
            with Rendezvous.listen(host) as here:
                there = Rendezvous.remote(host, here.port)
                return await asyncio.gather(
                    run_session(self.forkserver, plan, "a", inventory, here),
                    run_session(self.partner, partners_plan or plan, "b", inventory, there),
                )

        return self.run(both())


class LabPair:
    """Pair sessions between the first two nodes of a lab whose daemons are not started."""

    def __init__(self, lab):
        self.lab, self.nodes = lab, lab.names[:2]

    def __enter__(self):
        self._sides = [
            subprocess.Popen(
                [*self.lab.prefix(node), sys.executable, "-m", "tests.support.session_node", node],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=ROOT,
            )
            for node in self.nodes
        ]
        #: What each node found when it started.
        self.inventories = [pickle.load(side.stdout) for side in self._sides]
        return self

    def __exit__(self, *_):
        for side in self._sides:
            with side:
                side.kill()

    def session(self, probes, rails=(0,), **settings):
        """Both nodes' outcomes. With no rails, the one rank finds its own interface."""
        inventory = Inventory("gloo", tuple(Device(f"cpu{rail}") for rail in rails or (0,)))
        plan = plan_of(inventory, probes, self.nodes, **settings)
        return self.run(plan, [inventory] * 2, interfaces=[f"rail{rail}" for rail in rails])

    def run(self, plan, inventories, env=None, interfaces=()):
        """The outcomes of the nodes in the plan, which are the first or both."""
        sides, port = self._sides[: 1 + (plan.scope == "pair")], 0
        host = self.lab.address(self.nodes[0])
        for side, inventory in zip(sides, inventories, strict=False):
            pickle.dump((plan, inventory, env or {}, host, port, interfaces), side.stdin)
            side.stdin.flush()
            port = pickle.load(side.stdout)
        return [pickle.load(side.stdout) for side in sides]
