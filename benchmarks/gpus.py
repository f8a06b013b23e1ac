"""What the GPU benchmarks share. Run by itself, it lists the GPUs, or says who is using them."""

import asyncio
import sys
import time
from contextlib import contextmanager

import pynvml

from nccl_exporter.config.schema import Config
from nccl_exporter.hardware.inventory import read_inventory
from nccl_exporter.hardware.nvml import open_nvml
from nccl_exporter.tenancy.gpu_use import idle_claims
from tests.support.daemon import Daemon
from tests.support.tools import wait_for

MIB = 1 << 20
#: How long NVML may go on showing a process that has ended, or its load.
RELEASE_SECONDS = 5
#: Rounds run at start and on request.
ON_REQUEST = {"interval": "1d", "budget": 1, "keep_warm": "1h"}


def inventory():
    """The visible GPUs. Exits if there is none."""
    found = asyncio.run(read_inventory(Config(backend="nccl")))
    if found.problem:
        sys.exit(f"There is no usable GPU: {found.problem}.")
    return found


def free_gpus():
    """The visible GPUs. Exits if the daemon's own rules say that one is in use."""
    found = inventory()
    uuids = {gpu.uuid for gpu in found.devices}

    async def claims():
        async with open_nvml() as nvml:
            return idle_claims([gpu for gpu in await nvml.usage() if gpu.uuid in uuids], found)

    deadline = time.monotonic() + RELEASE_SECONDS
    while in_use := asyncio.run(claims()):
        if time.monotonic() > deadline:
            sys.exit(f"The GPUs are not free: {'; '.join(claim.detail for claim in in_use)}.")
        time.sleep(0.5)
    return found.devices


def config_for(gpus, **overrides):
    """A daemon's config for these GPUs. A lone GPU gets two ranks, which talk over sockets."""
    return {
        "backend": "nccl",
        "ranks_per_gpu": 2 if len(gpus) == 1 else 1,
        "env": {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus)},
        "schedule": ON_REQUEST,
        "busy": {"settle": "0s"},
        **overrides,
    }


def describe(gpus):
    if len(gpus) == 1:
        return f"two ranks on one {gpus[0].model}, over sockets"
    return f"{len(gpus)} x {gpus[0].model}"


@contextmanager
def warm_daemon(directory, config):
    """A daemon that has loaded torch and finished its first round."""
    with Daemon(directory, config) as daemon:
        wait_for(lambda: daemon.total("nccl_probe_rounds_total"), "the first round", timeout=300)
        yield daemon


def run_session(daemon):
    """Asks for a round, and returns the seconds for which its node session held the GPUs."""

    def started():
        # The load of the session before can outlast it, and then the GPUs are taken for busy.
        return daemon.post("/api/v1/probe")["skipped"] != "gpu_load"

    before = daemon.json("/logs")
    wait_for(started, "the GPUs' load to fall", timeout=RELEASE_SECONDS, every=0.3)
    sessions = [session for session in daemon.json("/logs") if session not in before]
    if {session["result"] for session in sessions} != {"success"}:
        errors = [f"{session['result']}: {session['error']}" for session in sessions]
        sys.exit(f"A round did not succeed: {errors[0] if errors else daemon.log()[-1000:]}")
    return sessions[-1]["seconds"]


def readings(daemon):
    """Bytes a second, by name: the first link each way, all-reduce, and the first GPU's copies."""
    first, second = (device["name"] for device in daemon.json("/api/v1/status")["devices"][:2])
    link, copy = "nccl_link_bandwidth", "nccl_host_copy_bandwidth"
    series = {
        "send 0 to 1": (link, {"src_device": first, "dst_device": second}),
        "send 1 to 0": (link, {"src_device": second, "dst_device": first}),
        "all-reduce": ("nccl_collective_algorithm_bandwidth", {}),
        "host to GPU": (copy, {"device": first, "direction": "host_to_device"}),
        "GPU to host": (copy, {"device": first, "direction": "device_to_host"}),
    }
    found = {}
    for name, (metric, labels) in series.items():
        # A session that was slow at first has a pilot's reading beside its retest's.
        samples = daemon.samples(f"{metric}_bytes_per_second", **labels)
        found[name] = max(samples, key=lambda each: int(each.labels["size_bytes"])).value
    return found


def repeat(action, seconds):
    """Returns the results of as many calls as fit in `seconds`, and at least one."""
    began, results = time.monotonic(), [action()]
    while (time.monotonic() - began) * (len(results) + 1) / len(results) < seconds:
        results.append(action())
    return results


class Meter:
    """Reads the GPUs' memory and clock straight from NVML."""

    def __init__(self, gpus):
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        by_uuid = {pynvml.nvmlDeviceGetUUID(handle): handle for handle in handles}
        self._handles = [by_uuid[gpu.uuid] for gpu in gpus]

    def memory(self):
        """The bytes in use on the fullest GPU, without what the driver reserves."""
        version = pynvml.nvmlMemory_v2
        return max(pynvml.nvmlDeviceGetMemoryInfo(each, version).used for each in self._handles)

    def clock(self):
        """The first GPU's SM clock, as text."""
        try:
            return f"{pynvml.nvmlDeviceGetClockInfo(self._handles[0], pynvml.NVML_CLOCK_SM)} MHz"
        except pynvml.NVMLError:
            return "not reported"


if __name__ == "__main__":
    for gpu in free_gpus():
        print(gpu.name, gpu.model)
