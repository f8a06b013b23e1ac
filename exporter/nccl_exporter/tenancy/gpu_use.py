"""What NVML's readings say about tenants, between sessions and beside our own workers."""

import os
from collections import Counter
from collections.abc import Collection, Sequence

from nccl_exporter.hardware.nvml import Usage
from nccl_exporter.model.hardware import Inventory
from nccl_exporter.tenancy.claims import Claim

MIB = 1 << 20
#: More than an idle driver or a console holds, and less than any CUDA context.
IDLE_MEMORY = 64 * MIB
IDLE_LOAD = 5
#: What the driver may hold on behalf of our workers without charging it to them.
SESSION_MEMORY = 256 * MIB
#: The kernel gives the first PID namespace this fixed inode.
HOST_PID_NAMESPACE = "pid:[4026531836]"


def idle_claims(gpus: Sequence[Usage], inventory: Inventory) -> list[Claim]:
    claims = _mode_claims(gpus, inventory)
    for gpu in gpus:
        claims += _tenant_claims(gpu, inventory, ())
        if gpu.load > IDLE_LOAD:
            claims.append(Claim("gpu_load", f"{_name(gpu.uuid, inventory)} is at work", gpu.uuid))
    return claims


def in_host_pid_namespace() -> bool:
    return os.path.realpath("/proc/self/ns/pid").endswith(HOST_PID_NAMESPACE)


class SessionUse:
    """Tells tenants from the workers of one session. It ignores load, which we cause.

    In a container, older drivers list every process under its PID on the host, which we cannot
    match with ours; so processes are counted. Newer ones list only those of our own namespace;
    so memory that belongs to no listed process is a tenant's.
    """

    def __init__(self, inventory: Inventory, devices: Collection[str], host_pids: bool) -> None:
        self._inventory = inventory
        self._ranks = Counter(d.uuid for d in inventory.devices if d.name in devices and d.uuid)
        self._host_pids = host_pids
        # Workers are remembered, because NVML goes on listing one while it exits.
        self._workers: set[int] = set()
        self._recognised: set[int] = set()
        self._unexplained: set[str] = set()

    def claims(self, gpus: Sequence[Usage], workers: Collection[int]) -> list[Claim]:
        if self._ranks:
            self._workers.update(workers)
        ours = [gpu for gpu in gpus if self._workers and gpu.uuid in self._ranks]
        listed = {pid for gpu in ours for pid in gpu.processes}
        self._recognised |= listed & self._workers
        claims = _mode_claims(gpus, self._inventory)
        unrecognised = 0 if self._host_pids else len(self._workers - self._recognised)
        joined = len(listed - self._workers) > unrecognised
        unexplained = {gpu.uuid for gpu in ours if self._holds_more_than_listed(gpu)}
        for gpu in ours:
            uuid, name = gpu.uuid, _name(gpu.uuid, self._inventory)
            if joined and gpu.processes.keys() - self._workers:
                claims.append(Claim("gpu_process", f"a process has joined ours on {name}", uuid))
            # One reading can fall between an allocation and its release.
            if uuid in unexplained & self._unexplained:
                claims.append(Claim("gpu_memory", f"a hidden process holds memory on {name}", uuid))
        self._unexplained = unexplained
        for gpu in gpus:
            if gpu not in ours:
                claims += _tenant_claims(gpu, self._inventory, listed | self._workers)
        return claims

    def _holds_more_than_listed(self, gpu: Usage) -> bool:
        # A worker that is starting or exiting holds memory without being listed, and some drivers
        # list every process with none. The sum means something only with all of ours in it.
        sizes = [size for size in gpu.processes.values() if size]
        return len(sizes) >= self._ranks[gpu.uuid] and _unlisted_memory(gpu) > SESSION_MEMORY


def _tenant_claims(gpu: Usage, inventory: Inventory, ours: Collection[int]) -> list[Claim]:
    name = _name(gpu.uuid, inventory)
    if others := [pid for pid in gpu.processes if pid not in ours]:
        return [Claim("gpu_process", f"process {min(others)} is using {name}", gpu.uuid)]
    if (held := _unlisted_memory(gpu)) > IDLE_MEMORY:
        hint = ", perhaps by the kernel's caches; with hostPID those are told apart" * gpu.numa
        return [Claim("gpu_memory", f"{held // MIB} MiB are in use on {name}{hint}", gpu.uuid)]
    return []


def _unlisted_memory(gpu: Usage) -> int:
    # On a NUMA node, pages stay in use after their process has ended, our workers' too. That can
    # be ignored only where no tenant can be missing from the list.
    if gpu.numa and in_host_pid_namespace():
        return 0
    return gpu.memory - sum(gpu.processes.values())


def _mode_claims(gpus: Sequence[Usage], inventory: Inventory) -> list[Claim]:
    """Returns a claim for each GPU in a mode where a probe could lock the next tenant out."""
    readings = {gpu.uuid: gpu for gpu in gpus}
    claims = []
    for uuid in dict.fromkeys(device.uuid for device in inventory.devices if device.uuid):
        name, gpu = _name(uuid, inventory), readings.get(uuid)
        if gpu is None:
            claims.append(Claim("source_error", f"NVML no longer lists {name}", uuid))
        elif gpu.mig:
            claims.append(Claim("mig", f"{name} is in MIG mode", uuid))
        elif gpu.mps:
            claims.append(Claim("mps", f"{name} has MPS clients", uuid))
        elif gpu.exclusive:
            claims.append(Claim("compute_mode", f"{name} is not in the default compute mode", uuid))
    # A worker would find this daemon and get a server, for which other users' jobs then queue.
    control = os.path.join(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control")
    if inventory.backend == "nccl" and os.path.exists(control):
        claims.append(Claim("mps", f"an MPS control daemon has made {control}"))
    return claims


def _name(uuid: str, inventory: Inventory) -> str:
    names = (device.name.partition(".")[0] for device in inventory.devices if device.uuid == uuid)
    return next(names, uuid)
