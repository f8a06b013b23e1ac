"""Keeps calls that may hang, on a dead disk or in a NIC's driver, off the event loop.

A loop that is blocked can neither answer a scrape nor yield the GPUs to a tenant.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Offload:
    """Makes one call at a time, so a lasting hang costs one thread."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._call: asyncio.Future[Any] | None = None

    @property
    def pending(self) -> bool:
        return self._call is not None and not self._call.done()

    async def run(self, work: Callable[[], T]) -> T:
        """Raises TimeoutError if this call, or one before it, has not returned in time."""
        async with asyncio.timeout(self.seconds):
            while self._call and not self._call.done():
                await asyncio.wait([self._call])
            call: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            # Not an executor's thread: the interpreter would wait for that one at exit.
            threading.Thread(target=fulfil, args=(call, work), daemon=True).start()
            self._call = call
            await asyncio.wait([call])
        return call.result()


def fulfil(call: asyncio.Future[T], work: Callable[[], T]) -> None:
    """Does the work in this thread, and hands its result or error to the future's loop."""
    later = call.get_loop().call_soon_threadsafe
    # The loop may have closed by the time that a hung call returns.
    with contextlib.suppress(RuntimeError):
        try:
            result = work()
        except Exception as error:
            later(call.set_exception, error)
        else:
            later(call.set_result, result)
