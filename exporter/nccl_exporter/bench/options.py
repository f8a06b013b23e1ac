"""What to measure, and where. Each field is the command-line flag of the same name."""

from dataclasses import dataclass
from typing import Literal

from nccl_exporter.config.units import parse_size
from nccl_exporter.errors import UsageError
from nccl_exporter.model.kinds import KINDS

COMMANDS = {name.replace("_", "-"): kind for name, kind in KINDS.items()}
COMMANDS |= {
    name: kind._replace(flags=(*kind.flags, "duration"))
    for name, kind in COMMANDS.items()
    if kind.code.startswith("collectives:")
}
COMMANDS["matrix"] = COMMANDS["p2p"]._replace(help="every ordered pair of ranks", flags=())
MODES = ("one-way", "both-ways", "ping-pong")
VIAS = ("auto", "nvlink", "rails")
DTYPES = ("float32", "float16", "bfloat16", "float64", "int8", "uint8", "int32", "int64")


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def _at_least(settings: object, **lowest: int) -> None:
    for field, bound in lowest.items():
        value = getattr(settings, field)
        if value is not None and not (isinstance(value, int) and value >= bound):
            raise UsageError(f"{flag(field)} must be a whole number from {bound}, not {value!r}")


def _one_of(name: str, value: str, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise UsageError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")


def _seconds(name: str, value: float | None) -> None:
    if value is not None and not 0 < value < float("inf"):
        raise UsageError(f"{name} must be above 0 seconds, not {value!r}")


@dataclass(frozen=True)
class Benchmark:
    """What to measure. It must be the same on every rank."""

    command: str
    #: A size, a list such as "1MiB,64MiB", or a sweep such as "4KiB..2GiB".
    size: int | str | None = None
    factor: int = 2
    dtype: str = "float32"
    warmup: int = 2
    trials: int = 5
    #: Operations in each trial; by default as many as take 50 ms, from 1 to 64.
    iterations: int | None = None
    root: int | None = None
    src: int = 0
    dst: int = 1
    mode: str = "one-way"
    count: int | None = None
    duration: float | None = None
    trace: str | None = None
    #: The path between the nodes of an NVLink domain. With auto, NCCL chooses.
    via: str = "auto"

    def __post_init__(self) -> None:
        _one_of("--via", self.via, VIAS)
        _one_of("the command", self.command, tuple(COMMANDS))
        _one_of("--dtype", self.dtype, DTYPES)
        _one_of("--mode", self.mode, MODES)
        _at_least(self, factor=2, warmup=0, trials=1, iterations=1, root=0, src=0, dst=0, count=1)
        _seconds("--duration", self.duration)
        if self.count and self.duration:
            raise UsageError("give --count or --duration, not both")
        if (self.trace is None) == ("trace" in COMMANDS[self.command].flags):
            raise UsageError("replay needs --trace FILE, and no other command takes it")
        if self.src == self.dst and self.mode != "one-way":
            raise UsageError(f"--mode {self.mode} needs --src and --dst to differ")
        if len(self.sizes(1)) > 1 and self.command == "matrix":
            raise UsageError("a matrix has one --size")

    def sizes(self, default: int) -> list[int]:
        if self.size is None:
            return [default]
        sizes = set()
        for item in str(self.size).split(","):
            try:
                first, *rest = map(parse_size, item.split("..", 1))
            except ValueError as error:
                raise UsageError(f"--size: {error}, or a sweep such as 4KiB..2GiB") from None
            last = rest[0] if rest else first
            if last < first:
                raise UsageError(f"--size: the sweep {item!r} must go from small to large")
            while first < last:
                sizes.add(first)
                first *= self.factor
            sizes.add(last)
        return sorted(sizes)


@dataclass(frozen=True)
class Launch:
    """Where the ranks run. What is left out comes from a launcher's environment variables."""

    backend: Literal["auto", "nccl", "gloo"] = "auto"
    nproc: int | None = None
    #: GPUs by name or by index, such as ("gpu0", "3").
    devices: tuple[str, ...] = ()
    ranks_per_gpu: int = 1
    #: For socket traffic, local rank i uses interfaces[i % len].
    interfaces: tuple[str, ...] = ()
    master_addr: str | None = None
    master_port: int | None = None
    world_size: int | None = None
    starting_rank: int | None = None
    local_rank: int | None = None
    #: Seconds to wait for all ranks, and after that for any progress.
    timeout: float = 120.0
    nnodes: int | None = None
    node_rank: int | None = None
    #: GPUs for each process that is started, as nccl-tests' -g.
    ngpus: int | None = None

    def __post_init__(self) -> None:
        _one_of("--backend", self.backend, ("auto", "nccl", "gloo"))
        _at_least(self, nproc=1, ranks_per_gpu=1, world_size=1, starting_rank=0, local_rank=0)
        _at_least(self, nnodes=1, node_rank=0, ngpus=1)
        _seconds("--timeout", self.timeout)
        if self.ranks_per_gpu > 16 or (self.nproc or self.ngpus or 0) > 64:
            raise UsageError("--ranks-per-gpu may be at most 16, and --nproc and -g at most 64")
        if self.nproc and self.ngpus:
            raise UsageError("give --nproc or -g, not both")
        if self.master_port is not None and not 0 < self.master_port < 65536:
            raise UsageError(f"--master-port must be from 1 to 65535, not {self.master_port}")
        if (self.world_size is None) != (self.starting_rank is None):
            raise UsageError("--world-size and --starting-rank go together")
        if self.nnodes and self.world_size:
            raise UsageError("give --nnodes and --node-rank, or --world-size and --starting-rank")
        if self.node_rank is not None and self.node_rank >= (self.nnodes or 0):
            raise UsageError(f"--node-rank {self.node_rank} needs --nnodes above {self.node_rank}")
