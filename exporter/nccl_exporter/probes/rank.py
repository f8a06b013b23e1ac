"""A worker's rank: its store, its process group and its buffer."""

import contextlib
import functools
import json
import re
import signal
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, TCPStore

from nccl_exporter.errors import UserError
from nccl_exporter.model.problems import PROBLEMS
from nccl_exporter.model.sessions import STOP_SIGNAL
from nccl_exporter.probes.clock import CudaClock, HostClock
from nccl_exporter.probes.memory import require_host_memory
from nccl_exporter.probes.progress import Progress

#: torch's timeouts cannot be relied on, so the supervisor keeps the deadlines.
_FOREVER = timedelta(days=7)
_NO_FABRIC = re.compile(r"error 802\b|system not yet initialized", re.IGNORECASE)


class Emit(Protocol):
    def __call__(self, event: str, **fields: object) -> None: ...


class Stopped(BaseException):
    """Raised on every member of a meeting at which any of them had been told to stop."""

    def __init__(self, everyone: bool) -> None:
        super().__init__()
        #: Whether all ranks of the group know.
        self.everyone = everyone


def versions() -> dict[str, str]:
    """Reads the libraries' versions without touching the driver."""
    nccl = torch.cuda.nccl.version() if dist.is_nccl_available() else ()  # type: ignore[no-untyped-call]
    return {"torch": str(torch.__version__), "nccl": ".".join(map(str, nccl[:3]))}


def describe(error: Exception) -> str:
    """Returns the error on one line, without torch's C++ stack."""
    if _NO_FABRIC.search(str(error)):
        return PROBLEMS["fabric_manager"]
    words = str(error).partition("\nException raised from")[0].split()
    return " ".join(words)[:600] or type(error).__name__


@contextlib.contextmanager
def reporting(emit: Emit) -> Iterator[None]:
    """Ends with the event `done`, `stopped` or `failed`.

    `local` says that no library raised the error.
    """
    try:
        yield
    except Stopped:
        emit("stopped")
    except UserError as error:
        emit("failed", error=str(error), local=True)
    except Exception as error:
        traceback.print_exc(limit=-4)
        emit("failed", error=describe(error), local=not isinstance(error, RuntimeError))
    else:
        emit("done")


def open_store(job: Mapping[str, Any], listen_fd: int | None = None) -> PrefixStore:
    """Connects to the group's store, and with a listening socket also serves it."""
    connect = functools.partial(
        TCPStore,
        job["host"],
        job["port"],
        is_master=listen_fd is not None,
        timeout=_FOREVER,
        wait_for_workers=False,
        master_listen_fd=listen_fd,
    )
    try:
        store = connect()
    except NotImplementedError:
        # In torch 2.6 only the older server takes a listening socket.
        store = connect(use_libuv=False)
    return PrefixStore(job.get("prefix", "nccl-exporter"), store)


class Rank:
    """One rank. It exchanges values through the store, which uses no GPU and no measured link."""

    def __init__(self, job: Mapping[str, Any], listen_fd: int | None, seed: str = "") -> None:
        self.index: int = job["rank"]
        self.size: int = job["size"]
        self.everyone = tuple(range(self.size))
        #: Makes the data pattern differ between sessions.
        self.seed = seed
        self.on_gpu: bool = job["backend"] == "nccl"
        self.device = torch.device("cuda", job["gpu"]) if self.on_gpu else torch.device("cpu")
        self.pci_bus_id: str = job.get("pci_bus_id", "")
        self.clock = CudaClock() if self.on_gpu else HostClock()
        self.progress = Progress()
        #: `share` deletes what it has read, without which a long run would fill the store.
        self.deletes_keys = False
        self._meetings: Counter[str] = Counter()
        #: The keys of the turns that others may be waiting for.
        self._turns: list[str] = []
        self._stopping = False
        self._memory: torch.Tensor | None = None
        self.store = open_store(job, listen_fd)

    def join(self) -> None:
        """Makes the CUDA context and the process group. Call it once all ranks have met."""
        if self.on_gpu:
            unusable = f"torch {torch.__version__} cannot use NCCL on this GPU"
            if not dist.is_nccl_available():
                raise UserError(unusable)
            try:
                torch.cuda.init()  # type: ignore[no-untyped-call]
            except RuntimeError as error:
                if _NO_FABRIC.search(str(error)):
                    raise
                raise UserError(f"{unusable}: {describe(error)}") from error
            torch.cuda.set_device(self.device)
        dist.init_process_group(
            "nccl" if self.on_gpu else "gloo",
            store=PrefixStore("group", self.store),
            rank=self.index,
            world_size=self.size,
            timeout=_FOREVER,
            # This makes the communicator now, so that later calls need only the ranks in them.
            device_id=self.device if self.on_gpu else None,
        )
        self.token = torch.zeros(2, device=self.device)

    def leave(self) -> None:
        """Returns once no other rank needs this one; rank 0's store goes last."""
        self.share(None)
        self._let_go()

    @contextlib.contextmanager
    def stopping_together(self) -> Iterator[None]:
        """Holds `Stopped` back until every rank has raised it, with nothing left on its device.

        A rank that ends while NVLink traffic is in flight can leave its peers' GPUs in error.
        """
        try:
            yield
        except Stopped as stopped:
            if self.on_gpu and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
                torch.cuda.synchronize()
            if not stopped.everyone:
                # The others wait for their turns, or at the meeting that follows the last.
                for key in self._turns:
                    self.store.set(key, "stop")
                with contextlib.suppress(Stopped):
                    self.share(None)
            self._let_go()
            raise

    def _let_go(self) -> None:
        if self.index == 0:
            self.store.wait([f"left/{index}" for index in self.everyone[1:]])
        else:
            with contextlib.suppress(RuntimeError):
                # This awaits no reply, which rank 0 might not live to send.
                self.store.set(f"left/{self.index}", "")

    def gather(self, value: Any, members: Sequence[int] = ()) -> list[Any]:
        """Returns the values of `members` (by default, all) on the first of them, else []."""
        return self._gather(value, members or self.everyone)[1]

    def share(self, value: Any, members: Sequence[int] = ()) -> list[Any]:
        """Waits for all `members` (by default, everyone) and returns their values, in order.

        Ranks meet between batches of traffic, so this is where they agree to raise `Stopped`.
        """
        self._stopping |= STOP_SIGNAL in signal.sigpending()
        key, values = self._gather([value, self._stopping], members or self.everyone)
        if not values:
            values, spent = json.loads(self.store.get(key)), f"{key}/{self.index}"
        elif len(values) > 1:
            self.store.set(key, json.dumps(values))
            # All have come to this meeting, so all have read the result of the last.
            group, _, number = key.rpartition("/")
            spent = f"{group}/{int(number) - 1}"
        if self.deletes_keys and len(values) > 1:
            self.store.delete_key(spent)
        if any(stopping for _, stopping in values):
            self._stopping = True
            raise Stopped(everyone=len(values) == self.size)
        return [value for value, _ in values]

    def _gather(self, value: Any, members: Sequence[int]) -> tuple[str, list[Any]]:
        group = "all" if members == self.everyone else ",".join(map(str, members))
        self._meetings[group] += 1
        key = f"{group}/{self._meetings[group]}"
        if self.index != members[0]:
            self.store.set(f"{key}/{self.index}", json.dumps(value))
            return key, []
        keys = [f"{key}/{index}" for index in members[1:]]
        return key, [value, *map(json.loads, self.store.multi_get(keys) if keys else [])]

    def take_turns(self, teams: Sequence[Sequence[int]]) -> Iterator[int]:
        """Yields the turns that this rank is in, each once the turn before it has ended."""
        self._meetings["turns"] += 1
        key = f"turns/{self._meetings['turns']}"
        self.share(None)
        self._turns = [f"{key}/{turn}" for turn in range(len(teams))]
        for turn, team in enumerate(teams):
            if self.index in team:
                if turn and self.store.get(self._turns[turn - 1]) == b"stop":
                    self._stopping = True
                    raise Stopped(everyone=False)
                yield turn
                if self.index == team[0]:
                    self.store.set(self._turns[turn], "done")
        self.share(None)

    def memory(self, size: int) -> torch.Tensor:
        """Returns `size` bytes of the one buffer that all operations use in turn."""
        if self._memory is None or len(self._memory) < size:
            self._memory = None
            if self.on_gpu:
                torch.cuda.empty_cache()
            else:
                require_host_memory(size)
            self._memory = torch.empty(size, dtype=torch.uint8, device=self.device)
        return self._memory[:size]

    def device_barrier(self) -> None:
        """Synchronizes the ranks on the device to within microseconds, which `share` cannot."""
        dist.all_reduce(self.token)

    def post(
        self,
        sends: Sequence[tuple[torch.Tensor, int]] = (),
        receives: Sequence[tuple[torch.Tensor, int]] = (),
    ) -> list[dist.Work]:
        """Starts transfers as one batch; unbatched, NCCL would make a communicator per pair."""
        if not (sends or receives):
            return []
        return dist.batch_isend_irecv(
            [dist.P2POp(dist.irecv, tensor, peer) for tensor, peer in receives]
            + [dist.P2POp(dist.isend, tensor, peer) for tensor, peer in sends]
        )
