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
from typing import Any

#: Without persistence mode, the first call waits for the driver to bring up every GPU.
FIRST_ANSWER_SECONDS = 20.0
#: Later calls queue for the driver's lock behind workers that are creating their contexts.
ANSWER_SECONDS = 10.0
EXIT_SECONDS = 2.0

# One list for the whole process, since watchers are replaced on reload and a hung driver is not.
_killed: list[subprocess.Popen[bytes]] = []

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
    counters: dict[str, int]


class Nvml:
    """A running reader; see `open_nvml`."""

    def __init__(self, requests: int, replies: asyncio.StreamReader) -> None:
        self._requests = requests
        self._replies = replies
        self._timeout = FIRST_ANSWER_SECONDS

    async def hardware(self) -> tuple[str, list[Gpu]]:
        """The driver's version, and the GPUs in PCI bus order."""
        answer = await self._ask("hardware")
        gpus = [Gpu(**gpu) for gpu in answer["gpus"]]
        return answer["driver_version"], sorted(gpus, key=lambda gpu: gpu.pci_bus_id.upper())

    async def usage(self) -> list[Usage]:
        return [Usage(**gpu) for gpu in (await self._ask("usage"))["gpus"]]

    async def health(self) -> tuple[list[GpuHealth], int]:
        """The GPUs that answer, and how many more the driver has lost."""
        answer = await self._ask("health")
        return [GpuHealth(**gpu) for gpu in answer["gpus"]], answer["lost"]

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
    """The readers that were sent SIGKILL and have not ended."""
    _killed[:] = [child for child in _killed if child.poll() is None]
    return tuple(child.pid for child in _killed)


async def wait_until_released() -> None:
    """Returns once every killed reader is gone, and raises if one will not go."""
    deadline = time.monotonic() + EXIT_SECONDS
    pause = 0.002
    while pids := stuck():
        if time.monotonic() > deadline:
            raise NvmlError(f"process {pids[0]} is stuck in NVML, and SIGKILL does not end it")
        await asyncio.sleep(pause)
        pause = min(2 * pause, 0.1)


@asynccontextmanager
async def open_nvml() -> AsyncIterator[Nvml]:
    """Starts a reader, unless an earlier one is stuck, and kills it on the way out."""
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
        child.kill()
        _killed.append(child)
        child.stdin.close()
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
