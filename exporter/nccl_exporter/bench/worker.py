"""One rank of `bench`: waits for the others, checks arguments and memory, and measures."""

import json
import os
import threading
import time
import traceback
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

from nccl_exporter.bench.heartbeat import Heartbeat
from nccl_exporter.bench.options import flag
from nccl_exporter.errors import UsageError, UserError
from nccl_exporter.probes.bench_run import BenchRun
from nccl_exporter.probes.memory import free_host_memory
from nccl_exporter.probes.prober import PROBERS
from nccl_exporter.probes.rank import Emit, Rank, Stopped, describe, open_store, reporting, versions

__all__ = ["versions", "work"]

#: NCCL makes its connections' buffers later, on first use.
_GPU_RESERVE = 512 << 20
#: The names of the terms that are no flag.
_TERMS = {
    "command": "command",
    "version": "version",
    "nccl": "nccl",
    "ranks_each": "the number of ranks in a process",
}


def work(job: Mapping[str, Any], emit: Emit, listen_fd: int | None) -> None:
    lock = threading.Lock()

    def emit_safely(event: str, **fields: object) -> None:
        with lock:
            emit(event, **fields)

    with reporting(emit_safely):
        store = open_store(job, listen_fd)
        # torchrun's store outlives a run. Each rank counts its own runs, so all agree on this one.
        runs = store.add(f"runs/{job['rank']}", 1) if job["reuses_store"] else 0
        job = {**job, "prefix": f"{job['prefix']}/{runs}"}
        rank, heartbeat = Rank(job, None), Heartbeat(job, emit_safely)
        try:
            with rank.stopping_together():
                report = _measure(rank, heartbeat, job, emit_safely)
        except Stopped:
            raise UserError("the run was interrupted") from None
        except UserError as error:
            heartbeat.fail(str(error), error.exit_status)
        except Exception as error:
            traceback.print_exc()
            heartbeat.fail(f"rank {rank.index} failed: {describe(error)}")
        heartbeat.stop()
        if rank.index == 0:
            emit_safely("report", report=report)
        rank.leave()


def _measure(
    rank: Rank, heartbeat: Heartbeat, job: Mapping[str, Any], emit: Emit
) -> dict[str, Any]:
    _meet(rank, job)
    rank.deletes_keys = True
    date = datetime.now(UTC).isoformat(timespec="seconds")
    emit("arrived")
    places = rank.share([job["node"], job["device"], "" if job["shares_gpu"] else job["uuid"]])
    _refuse_shared_gpus([uuid for *_, uuid in places])
    if (here := sum(node == job["node"] for node, *_ in places)) < job["named_devices"]:
        raise UsageError(
            f"--devices names {job['named_devices']} devices, but {job['node']} has {here} "
            "rank(s); give the GPUs of each task as -g"
        )
    rank.seed = rank.share(os.urandom(8).hex())[0]
    rank.join()
    emit("up")
    rank.share(None)
    several_nodes = len({node for node, *_ in places}) > 1
    labels = [f"{node}/{device}" if several_nodes else device for node, device, _ in places]
    run = BenchRun(rank, job["options"], labels, heartbeat.progress)
    prober = PROBERS[run.options["kind"]]
    _check_memory(rank, job, *prober.footprint(run))
    report = {
        "command": job["terms"]["command"],
        "backend": job["backend"],
        "ranks": rank.size,
        "devices": labels,
        "torch_version": versions()["torch"],
        "nccl_version": versions()["nccl"] if rank.on_gpu else "",
        "date": date,
        "hardware": rank.gather({"node": job["node"], **job["hardware"]}),
        **prober.bench(run),
    }
    rank.share(None)
    return report


def _meet(rank: Rank, job: Mapping[str, Any]) -> None:
    """Returns once every rank has arrived, with the same arguments as rank 0."""
    store, deadline = rank.store, time.monotonic() + job["timeout"]

    def wait_for(*keys: str) -> None:
        while not store.check(list(keys)):
            late = time.monotonic() > deadline
            if absent := [str(i) for i in rank.everyone if late and not store.check([f"here/{i}"])]:
                listed = ", ".join(absent[:16]) + (", ..." if len(absent) > 16 else "")
                raise UserError(f"rank {listed} did not arrive within {job['timeout']:g} s")
            time.sleep(0.02)

    store.set(f"here/{rank.index}", "")
    terms = {**job["terms"], "nccl": versions()["nccl"] if rank.on_gpu else ""}
    if rank.index == 0:
        store.set("terms", json.dumps(terms))
    wait_for("terms")
    _compare(rank.index, terms, json.loads(store.get("terms")))
    if store.add(f"agreed/{rank.index}", 1) > 1:
        raise UsageError(
            f"two processes claim rank {rank.index}; check --node-rank or --starting-rank"
        )
    wait_for(*(f"agreed/{index}" for index in rank.everyone))


def _compare(index: int, own: Mapping[str, Any], first: Mapping[str, Any]) -> None:
    differences = [
        f"{_TERMS.get(key) or flag(key)} is {first.get(key)!s:.200} on rank 0 and "
        f"{value!s:.200} on rank {index}"
        for key, value in own.items()
        if first.get(key) != value
    ]
    if differences:
        raise UsageError(
            f"the ranks were started with different arguments: {'; '.join(differences)}"
        )


def _refuse_shared_gpus(uuids: list[str]) -> None:
    owners: dict[str, int] = {}
    for index, uuid in enumerate(uuids):
        if uuid and owners.setdefault(uuid, index) != index:
            raise UsageError(
                f"ranks {owners[uuid]} and {index} are on the same GPU; start fewer on that node, "
                "or use --ranks-per-gpu"
            )


def _check_memory(rank: Rank, job: Mapping[str, Any], on_device: int, on_host: int) -> None:
    """Raises UsageError unless the ranks that share a GPU or a host fit in it together."""
    machine = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    host_need = on_host + (0 if rank.on_gpu else on_device)
    claims: list[list[Any]] = [[machine, f"{job['node']}'s memory", host_need, free_host_memory()]]
    if rank.on_gpu:
        free = torch.cuda.mem_get_info(rank.device)[0] - _GPU_RESERVE
        claims.append([job["uuid"], f"{job['node']}'s {job['device']}", on_device, free])
    everyones = [claim for theirs in rank.share(claims) for claim in theirs]
    for pool, name, _, free in claims:
        if (need := sum(claim[2] for claim in everyones if claim[0] == pool)) > free:
            raise UsageError(
                f"this does not fit in {name}: the ranks there need {need / 1e9:,.2f} GB and "
                f"{max(free, 0) / 1e9:,.2f} GB is free; use smaller messages or fewer ranks"
            )
    rank.share(None)
