"""Reads a task's place in its job from the variables that torchrun, mpirun, srun and others set.

A task is one process that a launcher started. It may run several ranks.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from nccl_exporter.bench.options import Launch
from nccl_exporter.config import hostlist
from nccl_exporter.errors import UsageError

DEFAULT_PORT = 29500
BY_HAND = "--nnodes"


class Launched(NamedTuple):
    """A task's place. What its launcher does not tell is None, or empty."""

    launcher: str
    #: Among the tasks on all nodes.
    rank: int
    size: int
    #: Among the tasks on this node.
    local_rank: int | None = None
    local_size: int | None = None
    nnodes: int | None = None
    node_rank: int | None = None
    #: In the order of `node_rank`.
    node_names: tuple[str, ...] = ()


class Master(NamedTuple):
    """Where the tasks meet, on the node of rank 0."""

    host: str
    port: int
    #: torchrun holds this port, and serves a TCPStore on it.
    store_exists: bool


class _Value(NamedTuple):
    variable: str
    number: int

    def __str__(self) -> str:
        return f"{self.variable}={self.number}"


_Values = dict[str, _Value]

#: Each launcher's variables for the fields of `Launched`. One that is often started by another
#: comes before it.
_VARIABLES = {
    "torchrun or deepspeed": {
        "rank": "RANK",
        "size": "WORLD_SIZE",
        "local_rank": "LOCAL_RANK",
        "local_size": "LOCAL_WORLD_SIZE LOCAL_SIZE",
        "nnodes": "GROUP_WORLD_SIZE CROSS_SIZE",
        "node_rank": "GROUP_RANK CROSS_RANK",
    },
    "Open MPI": {
        "rank": "OMPI_COMM_WORLD_RANK",
        "size": "OMPI_COMM_WORLD_SIZE",
        "local_rank": "OMPI_COMM_WORLD_LOCAL_RANK",
        "local_size": "OMPI_COMM_WORLD_LOCAL_SIZE",
        "nnodes": "OMPI_MCA_orte_num_nodes",
    },
    "mpiexec": {
        "rank": "PMI_RANK MV2_COMM_WORLD_RANK PALS_RANKID PMIX_RANK",
        "size": "PMI_SIZE MV2_COMM_WORLD_SIZE",
        "local_rank": "MPI_LOCALRANKID PMI_LOCAL_RANK MV2_COMM_WORLD_LOCAL_RANK PALS_LOCAL_RANKID",
        "local_size": "MPI_LOCALNRANKS PMI_LOCAL_SIZE MV2_COMM_WORLD_LOCAL_SIZE PALS_LOCAL_SIZE",
    },
    "srun": {
        "rank": "SLURM_PROCID",
        "size": "SLURM_STEP_NUM_TASKS",
        "local_rank": "SLURM_LOCALID",
        "nnodes": "SLURM_STEP_NUM_NODES",
        "node_rank": "SLURM_NODEID",
    },
}
#: Each field that is an index, or a count from 1, within another: the two, and its lowest value.
_RANGES = (
    ("rank", "size", 0),
    ("local_rank", "size", 0),
    ("local_size", "size", 1),
    ("local_rank", "local_size", 0),
    ("nnodes", "size", 1),
    ("node_rank", "nnodes", 0),
)
_REMEDY = "correct or unset what is wrong, or give --nnodes and --node-rank"


def read(launch: Launch, env: Mapping[str, str]) -> Launched | None:
    """Returns this task's place, from the flags or else the variables.

    It is None with no launcher, and with `--world-size`. Raises UsageError where the variables are
    incomplete or disagree.
    """
    if launch.world_size is not None:
        return None
    if launch.nnodes and launch.node_rank is not None:
        index, count = launch.node_rank, launch.nnodes
        return Launched(BY_HAND, index, count, 0, 1, count, index)
    launched = detect(env)
    nnodes = launched.nnodes if launched else 1
    if launch.nnodes not in (None, nnodes):
        if launched and nnodes:
            raise UsageError(f"--nnodes is {launch.nnodes}, but {launched.launcher} has {nnodes}")
        raise UsageError("--nnodes needs --node-rank, which is 0 on the master")
    if launched and launch.local_rank is not None:
        return launched._replace(local_rank=launch.local_rank)
    return launched


def detect(env: Mapping[str, str]) -> Launched | None:
    """Returns this task's place as the variables give it, or None if no launcher started it."""
    found = {name: values for name in _VARIABLES if (values := _values(env, name))}
    if not found:
        return None
    (launcher, known), *outer = found.items()
    by_srun = launcher == "srun"
    for name, values in outer:
        if clash := _clash(known, values, "rank", "size"):
            if not _started_inside(known, values):
                raise UsageError(f"{clash}; {_REMEDY}")
            continue
        # Both speak of the same task, as when a script copies srun's numbers into RANK.
        if "local_rank" in values and _is_first_of_one_gpu(env, known):
            del known["local_rank"]
        if clash := _clash(known, values, "local_rank", "local_size"):
            raise UsageError(f"{clash}; {_REMEDY}")
        launcher = launcher if "local_size" in known else name
        by_srun = name == "srun"
        known = known | values
    _check(launcher, known)
    launched = _completed(launcher, {field: value.number for field, value in known.items()})
    if launcher == "srun" and launched.size == 1:
        return None  # A shell from `srun --pty`, or one task that is to use all its GPUs.
    names = _hosts(env, "SLURM_STEP_NODELIST") if by_srun else ()
    return launched._replace(node_names=names)


def master(launch: Launch, launched: Launched | None, env: Mapping[str, str]) -> Master:
    """Returns where the tasks meet. Raises UsageError if nothing names the host."""
    if not (host := launch.master_addr or master_address(env, launched)):
        raise UsageError("give the address of rank 0's node as --master-addr or $MASTER_ADDR")
    port = launch.master_port or master_port(env, launched)
    agent_serves = env.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    return Master(host, port, agent_serves and port == master_port(env, launched))


def master_address(env: Mapping[str, str], launched: Launched | None) -> str | None:
    if address := env.get("MASTER_ADDR", "").strip():
        return address
    if not launched:
        return None
    if launched.nnodes == 1:
        return "127.0.0.1"
    # Inside a Slurm job, mpirun puts rank 0 on the job's first node.
    return next(iter(launched.node_names or _hosts(env, "SLURM_JOB_NODELIST")), None)


def master_port(env: Mapping[str, str], launched: Launched | None = None) -> int:
    port = DEFAULT_PORT
    if job := _value(env, "SLURM_JOB_ID"):
        # Jobs and steps that share a node must not meet each other. But only srun's own tasks all
        # have the same step: mpirun starts those on its own node without one.
        step = _value(env, "SLURM_STEP_ID") if launched and launched.launcher == "srun" else None
        port = 20000 + (job.number * 16 + (step.number if step else 0)) % 9000
    if given := _value(env, "MASTER_PORT"):
        port = given.number
    if not 0 < port < 65536:
        raise UsageError(f"the environment variable MASTER_PORT is {port}, not from 1 to 65535")
    return port


def _value(env: Mapping[str, str], variables: str) -> _Value | None:
    """Returns the first of these variables that is set."""
    for name in variables.split():
        if text := env.get(name, "").strip():
            if not re.fullmatch(r"[0-9]{1,18}", text):
                raise UsageError(
                    f"the environment variable {name} is {text[:40]!r}, not a whole number"
                )
            return _Value(name, int(text))
    return None


def _values(env: Mapping[str, str], launcher: str) -> _Values:
    """Returns what a launcher's variables say, or nothing if they give no rank and no size."""
    table = _VARIABLES[launcher]
    rank, size = _value(env, table["rank"]), _value(env, table["size"])
    # A batch script has SLURM_PROCID=0, and is no task of a step.
    if not size and (not rank or (launcher == "srun" and rank.number == 0)):
        return {}
    values = {field: value for field, names in table.items() if (value := _value(env, names))}
    if launcher == "srun" and (tasks := _slurm_local_size(env, values.get("node_rank"))):
        values["local_size"] = tasks
    return values


def _slurm_local_size(env: Mapping[str, str], node: _Value | None) -> _Value | None:
    """Reads this node's count from a list such as 4(x2),3."""
    name = "SLURM_STEP_TASKS_PER_NODE"
    if not (text := env.get(name, "").strip()):
        return None
    runs = [re.fullmatch(r"([0-9]{1,9})(?:\(x([0-9]{1,9})\))?", run) for run in text.split(",")]
    if not node and len(runs) > 1:
        return None
    before = node.number if node else 0
    for run in runs:
        if not run:
            break
        if (before := before - int(run[2] or 1)) < 0:
            return _Value(name, int(run[1]))
    raise UsageError(f"the environment variable {name} is {text[:40]!r}: no count for this node")


def _hosts(env: Mapping[str, str], name: str) -> tuple[str, ...]:
    try:
        return tuple(hostlist.expand(env[name])) if env.get(name) else ()
    except ValueError as error:
        raise UsageError(f"the environment variable {name}: {error}") from None


def _clash(ours: _Values, theirs: _Values, *fields: str) -> str:
    for field in fields:
        if field in ours and field in theirs and ours[field].number != theirs[field].number:
            return f"the environment variables {ours[field]} and {theirs[field]} disagree"
    return ""


def _started_inside(inner: _Values, outer: _Values) -> bool:
    """Whether a task of `outer` may have started `inner`, as srun starts torchrun.

    Otherwise `inner` is left over from elsewhere, or was exported once for all tasks.
    """
    if "rank" not in inner or "size" not in inner:
        return False
    tasks = outer["size"].number if "size" in outer else 1
    joins_more = "local_rank" in inner and inner["size"].number > tasks
    return tasks == 1 or joins_more or inner.keys() >= {"local_rank", "local_size"}


def _is_first_of_one_gpu(env: Mapping[str, str], values: _Values) -> bool:
    """Scripts set LOCAL_RANK=0 for a task that sees only its own GPU."""
    one_gpu = re.fullmatch(r"[^,]+", env.get("CUDA_VISIBLE_DEVICES", ""))
    return bool(one_gpu) and values.get("local_rank") == _Value("LOCAL_RANK", 0)


def _check(launcher: str, known: _Values) -> None:
    for absent, present in (("rank", "size"), ("size", "rank")):
        if absent not in known:
            name = _VARIABLES[launcher][absent].split()[0]
            raise UsageError(f"the environment has {known[present]} but no {name}; {_REMEDY}")
    for part, whole, lowest in _RANGES:
        if (
            known.keys() >= {part, whole}
            and not 0 <= known[part].number - lowest < known[whole].number
        ):
            raise UsageError(f"{known[part]} does not fit {known[whole]}")


def _completed(launcher: str, numbers: dict[str, int]) -> Launched:
    """Adds what follows where all tasks are on one node, or each on its own."""
    rank, size = numbers["rank"], numbers["size"]
    implied = {}
    if size in (1, numbers.get("local_size")) or numbers.get("nnodes") == 1:
        implied = {"local_rank": rank, "local_size": size, "nnodes": 1, "node_rank": 0}
    elif numbers.get("nnodes") == size:
        implied = {"local_rank": 0, "local_size": 1, "node_rank": rank}
    return Launched(launcher, **(implied | numbers), node_names=())
