"""Reads a process's rank from the variables that torchrun, deepspeed, mpirun and srun set."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from nccl_exporter.errors import UsageError

DEFAULT_PORT = 29500


class Launched(NamedTuple):
    launcher: str
    rank: int
    size: int
    local_rank: int
    on_one_node: bool


#: The variables for the rank, the world's size, the local rank and the local size. The order
#: matters, because torchrun and mpirun are often themselves started by srun.
_VARIABLES = {
    "torchrun or deepspeed": ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    "Open MPI": tuple(f"OMPI_COMM_WORLD_{v}" for v in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    "MPICH": ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    "srun": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""),
}


def _number(env: Mapping[str, str], name: str, default: int = 0) -> int:
    text = env.get(name, "").strip()
    if text and not re.fullmatch(r"[0-9]{1,18}", text):
        raise UsageError(f"the environment variable {name} is {text[:40]!r}, not a whole number")
    return int(text) if text else default


def detect(env: Mapping[str, str]) -> Launched | None:
    for launcher, (rank, size, local_rank, local_size) in _VARIABLES.items():
        # srun's own PMI sets MPICH's first two variables too.
        if not (env.get(rank) and env.get(size)) or (launcher == "MPICH" and local_rank not in env):
            continue
        world = _number(env, size)
        if launcher == "srun" and world == 1:
            return None  # A shell from `srun --pty`, or one task that is to use all its GPUs.
        if _number(env, rank) >= world:
            raise UsageError(f"{rank}={env[rank]} does not fit {size}={world}")
        on_one_node = world in (1, _number(env, local_size, _number(env, "LOCAL_SIZE")))
        if launcher == "srun":
            on_one_node = _number(env, "SLURM_STEP_NUM_NODES") == 1
        return Launched(launcher, _number(env, rank), world, _number(env, local_rank), on_one_node)
    return None


def master_address(env: Mapping[str, str], launched: Launched | None) -> str | None:
    if env.get("MASTER_ADDR"):
        return env["MASTER_ADDR"]
    if launched and launched.on_one_node:
        return "127.0.0.1"
    if launched and launched.launcher == "srun" and env.get("SLURM_STEP_NODELIST"):
        # The first of gpu[07-09,12]-ib,other is gpu07-ib.
        return re.sub(r"\[(\d+)[^\]]*\]", r"\1", env["SLURM_STEP_NODELIST"]).partition(",")[0]
    return None


def master_port(env: Mapping[str, str]) -> int:
    default = DEFAULT_PORT
    if env.get("SLURM_JOB_ID"):
        # Jobs that share a node must not meet each other.
        default = 20000 + (_number(env, "SLURM_JOB_ID") * 16 + _number(env, "SLURM_STEP_ID")) % 9000
    port = _number(env, "MASTER_PORT", default)
    if not 0 < port < 65536:
        raise UsageError(f"the environment variable MASTER_PORT is {port}, not from 1 to 65535")
    return port
