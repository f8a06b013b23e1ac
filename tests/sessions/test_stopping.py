"""Ranks that are told to stop end together, between two batches of traffic."""

import asyncio
import os
from pathlib import Path

import pytest

from nccl_exporter.model.sessions import STOP_SIGNAL, Probe
from nccl_exporter.sessions import workers
from tests.standin.node import on_standin
from tests.support.sessions import BACKENDS, Rig, inventory_of

PROBES = {
    "p2p": Probe("p2p", "p2p", (1 << 20,), 0.01),
    "all_reduce": Probe("all_reduce", "all_reduce", (1 << 20,), 0.01),
    "host_copy": Probe("host_copy", "host_copy", (1 << 20,), 0.01),
}


@pytest.fixture(scope="module")
def rig():
    with Rig() as rig:
        yield rig


async def future():
    return asyncio.Future()


def kernels():
    """Those that the stand-in saw running when their rank ended."""
    return set(Path(os.environ["STANDIN_DIR"]).glob("kernel.*")) if on_standin() else set()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("probe", PROBES)
@pytest.mark.parametrize("told", ["all", "one"])
def test_no_rank_has_to_be_killed(rig, monkeypatch, backend, probe, told):
    """Where one is told, the others stand for those of a partner."""
    # However loaded the machine is, only ranks that wait for each other for good are killed.
    monkeypatch.setattr(workers, "STOP_SECONDS", 60)
    inventory, ended, readings = inventory_of(backend, 4 if backend == "gloo" else 2), [], []
    receive = workers.Workers._receive

    def record(self, worker, line):
        receive(self, worker, line)
        if worker.stage == "stopped":
            ended.append(worker.rank)
        if len(ended) == len(inventory.devices) and not abort.done():
            abort.set_result("preempted")

    def on_measurement(reading):
        readings.append(reading)
        if len(readings) == 3 and told == "all":
            abort.set_result("preempted")
        elif len(readings) == 3:
            os.kill(max(rig.forkserver.worker_pids()), STOP_SIGNAL)

    monkeypatch.setattr(workers.Workers, "_receive", record)
    abort, before = rig.run(future()), kernels()
    outcome = rig.session(
        inventory,
        [PROBES[probe]],
        settings={"repeats": 100_000},
        abort=abort,
        on_measurement=on_measurement,
    )
    assert (outcome.result, sorted(ended)) == ("preempted", list(range(len(inventory.devices))))
    assert kernels() == before
