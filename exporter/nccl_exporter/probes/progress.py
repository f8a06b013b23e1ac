"""Tells the daemon what a rank is waiting for, so that a session that hangs shows where."""

import contextlib
from collections.abc import Callable, Iterator

import torch

#: Bytes that fit in one frame on any network, and bytes that fill a frame on every network.
_SMALL, _LARGE = 1024, 9216


class Progress:
    """Emits the events that `sessions.stalls` reads. Without `emit` it does nothing."""

    def __init__(self, emit: Callable[..., None] | None = None, on_gpu: bool = False) -> None:
        self._emit, self._on_gpu = emit, on_gpu
        self._largest: dict[tuple[int, ...], int] = {}
        self._pending = False

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Marks work on this rank's own links. A step that raises is left open."""
        if self._emit:
            self._emit("step", name=name, ended=False)
        yield
        if self._emit:
            self._emit("step", name=name, ended=True)

    def sending(self, size: int, members: tuple[int, ...]) -> None:
        """Call it between an operation's small opening messages and its data.

        If the data is the first large message among these members, it waits for the small ones
        and reports that they passed. That operation is the warm-up, so no GPU reading suffers.
        """
        if not self._emit or size <= _SMALL:
            return
        # A collective takes the same rails as the links that were measured before it.
        earlier = (n for ranks, n in self._largest.items() if _within(ranks, members))
        if max(earlier, default=0) < min(size, _LARGE):
            self._largest[members], self._pending = size, True
            if self._on_gpu:
                torch.cuda.synchronize()
            self._emit("first_large", ended=False)

    def arrived(self) -> None:
        """Call it once every member has finished the operation."""
        if self._emit and self._pending:
            self._pending = False
            self._emit("first_large", ended=True)


def _within(ranks: tuple[int, ...], members: tuple[int, ...]) -> bool:
    return ranks == members or set(ranks) < set(members)
