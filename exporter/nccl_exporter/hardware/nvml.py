"""NVML, read through a child that can be killed: its calls can hang, and it holds the driver."""

import ast
import asyncio
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

#: Without persistence mode, the first call waits for the driver to bring up every GPU.
FIRST_ANSWER_SECONDS = 20.0
#: Later calls queue for the driver's lock behind workers that are creating their contexts.
ANSWER_SECONDS = 10.0
#: How long a reader has to shut NVML down before it is killed, and then to go.
SHUTDOWN_SECONDS, EXIT_SECONDS = 0.5, 2.0

# One table for the whole process, since watchers are replaced on reload and a hung driver is not.
# Each reader that was told to end is here with the time at which it is killed.
_ending: dict[subprocess.Popen[bytes], float] = {}

ACCESS_LOST = (
    "this container may no longer open /dev/nvidiactl, as happens after `systemctl daemon-reload` "
    "on the host; exiting, because only a new container gets the GPUs back"
)


@dataclass
class _Access:
    """Whether NVML has ever answered this process, and whether it was last forbidden the driver."""

    had: bool = False
    denied: bool = False


_access = _Access()


class NvmlError(Exception):
    """NVML failed or gave no answer."""


class NoLibrary(NvmlError):
    """The NVML library is not installed."""


@dataclass(frozen=True, slots=True)
class Gpu:
    """A GPU's identity, and how it is wired."""

    uuid: str
    model: str
    pci_bus_id: str
    pcie_generation: int | None = None
    pcie_width: int | None = None
    #: Where each working NVLink ends: "switch", a PCI bus ID, or "" if unknown.
    nvlinks: list[str] = field(default_factory=list)
    #: NVML's topology level towards each other GPU, by UUID.
    ancestors: dict[str, int | None] = field(default_factory=dict)


class Hardware(NamedTuple):
    driver_version: str
    #: In PCI bus order.
    gpus: list[Gpu]
    #: How many more GPUs a device cgroup keeps from this process.
    denied: int


class Failure(NamedTuple):
    """A GPU whose queries fail."""

    #: Empty if not even that can be read.
    pci_bus_id: str
    code: int
    error: str


@dataclass(frozen=True, slots=True)
class Usage:
    """What a GPU is doing. What it cannot report reads as zero."""

    uuid: str
    minor: int | None = None
    mig: bool = False
    mps: bool = False
    exclusive: bool = False
    #: Bytes allocated, without what the driver reserves.
    memory: int = 0
    #: The kernel manages the memory, as on GH200 and GB200, so `memory` counts its caches too.
    numa: bool = False
    #: Percent, over a sample period of up to a second.
    load: int = 0
    #: Bytes held by each compute process. The PIDs may be of another namespace.
    processes: dict[int, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class GpuHealth:
    """What the passive checks ask of a GPU. What it cannot report reads as zero or empty."""

    uuid: str
    model: str
    pci_bus_id: str
    serial: str
    firmware: str
    mig: bool
    load: int
    pcie_generation: int
    max_pcie_generation: int
    #: How many NVLinks are up. None if a link's state could not be read.
    nvlinks: int | None
    #: The distinct far ends, as in `Gpu.nvlinks`. Read only if the GPUs differ in `nvlinks`.
    nvlink_ends: list[str]
    #: "ready", or how far it has come. Empty for a GPU that joins no fabric.
    fabric: str
    #: What is wrong with its part of the fabric.
    fabric_faults: list[str]
    #: What the driver asks for to make it usable again: "reset", "reboot" or "".
    recovery: str
    #: Why the hardware has slowed its clocks.
    slowdowns: list[str]
    #: A link's counter has the link's number after a blank.
    counters: dict[str, int]
    #: The GPUs that its NVLinks reach on other nodes too; and one link's bytes a second.
    nvlink_domain: str = ""
    nvlink_speed: float = 0.0


class Nvml:
    """A running reader; see `open_nvml`."""

    def __init__(self, requests: int, replies: asyncio.StreamReader) -> None:
        self._requests = requests
        self._replies = replies
        self._timeout = FIRST_ANSWER_SECONDS

    async def hardware(self) -> Hardware:
        answer = await self._ask("hardware")
        gpus = sorted((Gpu(**gpu) for gpu in answer["gpus"]), key=lambda g: g.pci_bus_id.upper())
        return Hardware(answer["driver_version"], gpus, answer["count"] - len(gpus))

    async def usage(self) -> list[Usage]:
        return [Usage(**gpu) for gpu in (await self._ask("usage"))["gpus"]]

    async def health(self) -> tuple[list[GpuHealth], list[Failure]]:
        """The GPUs that answer, and those that do not."""
        answer = await self._ask("health")
        return [GpuHealth(**gpu) for gpu in answer["gpus"]], [Failure(*f) for f in answer["failed"]]

    async def _ask(self, request: str) -> dict[str, Any]:
        with suppress(BrokenPipeError):  # A reader that has exited may have left its reason.
            os.write(self._requests, f"{request}\n".encode())
        line = b""
        try:
            async with asyncio.timeout(self._timeout):
                # The library prints warnings of its own, as the CUDA toolkit's stub does.
                while not line.startswith(b"{'"):
                    if not (line := await self._replies.readline()):
                        raise NvmlError("the process that reads NVML died without an answer")
            answer: dict[str, Any] = ast.literal_eval(line.decode())
        except TimeoutError:
            first = self._timeout == FIRST_ANSWER_SECONDS
            hint = "; without nvidia-persistenced, it has to start every GPU" if first else ""
            raise NvmlError(f"NVML gave no answer in {self._timeout:g} s{hint}") from None
        except (SyntaxError, ValueError):
            raise NvmlError("the process that reads NVML gave a garbled answer") from None
        _access.had |= "error" not in answer
        _access.denied = answer.get("denied", False)
        if _access.denied:
            raise NvmlError(f"NVML failed: {answer['error']}; opening /dev/nvidiactl is forbidden")
        if "error" in answer:
            kind = NoLibrary if answer.get("absent") else NvmlError
            raise kind(f"NVML failed: {answer['error']}")
        self._timeout = ANSWER_SECONDS
        return answer


def access_lost() -> bool:
    """Whether the GPUs were taken from this container, which a restart undoes.

    It is false for a driver that fails, and for a container that never had them. A restart would
    help neither, and with a failed driver the new container would not even start.
    """
    return _access.had and _access.denied


def stuck() -> tuple[int, ...]:
    """Kills the readers that have not ended in time, and returns those that are still there."""
    for child in [child for child in _ending if child.poll() is not None]:
        del _ending[child]
    overdue = [child for child, deadline in _ending.items() if time.monotonic() >= deadline]
    for child in overdue:
        child.kill()
    return tuple(child.pid for child in overdue)


async def wait_until_released() -> None:
    """Returns once every reader that was told to end is gone, and raises if one will not go."""
    deadline = time.monotonic() + SHUTDOWN_SECONDS + EXIT_SECONDS
    pause = 0.002
    while (pids := stuck()) or _ending:
        if pids and time.monotonic() > deadline:
            raise NvmlError(f"process {pids[0]} is stuck in NVML, and SIGKILL does not end it")
        await asyncio.sleep(pause)
        pause = min(2 * pause, 0.1)


@asynccontextmanager
async def open_nvml() -> AsyncIterator[Nvml]:
    """Starts a reader, unless an earlier one is stuck, and ends it on the way out."""
    await wait_until_released()
    child = _start()
    assert child.stdin is not None
    assert child.stdout is not None
    replies = asyncio.StreamReader(limit=1 << 24)
    transport = None
    try:
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(replies), child.stdout
        )
        yield Nvml(child.stdin.fileno(), replies)
    finally:
        # At the end of its input it shuts NVML down, and exits.
        child.stdin.close()
        _ending[child] = time.monotonic() + SHUTDOWN_SECONDS
        # The wait below may be cancelled.
        asyncio.get_running_loop().call_later(SHUTDOWN_SECONDS, child.kill)
        if transport:
            transport.close()
        with suppress(NvmlError):
            await wait_until_released()


def _start() -> subprocess.Popen[bytes]:
    # As a module it is compiled already, which a script is not.
    program = (
        f"import sys; sys.path.append({str(Path(__file__).parent)!r}); "
        f"import nvml_reader; nvml_reader.main({os.getpid()})"
    )
    try:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        raise NvmlError(f"cannot start the process that reads NVML: {error}") from error
