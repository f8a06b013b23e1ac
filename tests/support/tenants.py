"""Tenants for a real daemon to make way for: pretended at each source, or real on a GPU."""

import asyncio
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from nccl_exporter.config.schema import Config
from nccl_exporter.hardware.inventory import read_inventory
from tests.standin.node import on_standin
from tests.support.kubelet import devices, pod
from tests.support.nvml import GIB, uuid


def long_sessions(mib):
    """Sessions of minutes, back to back. A reading may be short, so it takes many."""
    sizes = [f"{(mib << 10) + extra}KiB" for extra in range(32)]
    return {
        "schedule": {"interval": "1s", "timeout": "10m", "budget": 1},
        "probes": {"p2p": {"kind": "p2p", "sizes": sizes, "duration": "2m"}},
    }


ENDLESS, ENDLESS_ON_GPUS = long_sessions(16), long_sessions(1024)

MATMUL = """
import sys, time, torch
# The stand-in has no cuBLAS, so there a kernel only takes about as long as the product would.
multiply = (lambda a: torch.cuda._sleep(7_000_000)) if "standin" in sys.argv else (lambda a: a @ a)
print("ready", flush=True)
for line in sys.stdin:
    a = torch.randn(8192, 8192, device="cuda", dtype=torch.float16)
    torch.cuda.synchronize()
    print("started", flush=True)
    start, products = time.perf_counter(), 0
    while time.perf_counter() - start < float(line):
        for _ in range(10):
            multiply(a)
        torch.cuda.synchronize()
        products += 10
    print(products * 2 * 8192**3 / (time.perf_counter() - start), flush=True)
"""


def workers(daemon):
    """The ranks, which are the only grandchildren that a daemon has."""
    found = []
    for child in daemon.children():
        with suppress(psutil.NoSuchProcess):
            if child.ppid() != daemon.pid:
                found.append(child)
    return found


def gone(processes):
    """A zombie counts once its last thread has ended, for then its memory is given back."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
            if process.is_running() and not ended:
                return False
    return True


def arrivals(file, kubelet, nvml):
    """By skip reason, a function that makes a tenant come (True) or go (False)."""
    return {
        "busy_file": lambda here: file.touch() if here else file.unlink(),
        "kubelet": lambda here: kubelet.set_pods(pod("train", devices(uuid(0)) if here else b"")),
        "gpu_process": lambda here: nvml.set(0, processes={4242: GIB} if here else {}),
    }


def real_gpus():
    """The GPUs that both the driver and this build of torch can use."""
    inventory = asyncio.run(read_inventory(Config(backend="nccl")))
    check = [sys.executable, "-c", "import torch; assert torch.cuda.is_available()"]
    usable = inventory.devices and not subprocess.run(check, capture_output=True).returncode
    return inventory.devices if usable else ()


class Matmul:
    """A process that has imported torch, and touches the first GPU only from `start` on."""

    def __init__(self, process):
        self._process = process
        assert process.stdout.readline() == "ready\n"

    def start(self, seconds):
        """Returns once it has a context and its matrices."""
        print(seconds, file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "started\n"

    def flops(self):
        return float(self._process.stdout.readline())


@contextmanager
def matmul():
    argv = [sys.executable, "-c", MATMUL, "standin" if on_standin() else "real"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield Matmul(child)
        finally:
            child.kill()
