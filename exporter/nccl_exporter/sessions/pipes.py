"""Reading a child's pipe line by line, in bounded memory."""

import asyncio
import os
from collections.abc import Callable

_READ = 1 << 16


class LinePipe:
    """A pipe whose lines go to `on_line` as they arrive. A line is cut off at `limit` bytes."""

    def __init__(
        self,
        on_line: Callable[[str], None],
        on_end: Callable[[], None] = lambda: None,
        limit: int = 1 << 13,
    ) -> None:
        self._on_line, self._on_end, self._limit = on_line, on_end, limit
        self._fd, self.write_fd = os.pipe()
        self._rest = b""
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._fd, False)
        self._loop.add_reader(self._fd, self._read)

    def hand_over(self) -> None:
        """Closes this process's writing end, so that the child's exit ends the pipe."""
        if self.write_fd >= 0:
            os.close(self.write_fd)
            self.write_fd = -1

    def close(self) -> None:
        """Delivers what the pipe still holds, and closes it."""
        self.hand_over()
        for _ in range(16):
            if self._fd < 0 or not self._read():
                break
        self._release()

    def _read(self) -> bool:
        try:
            data = os.read(self._fd, _READ)
        except BlockingIOError:
            return False
        *lines, self._rest = (self._rest + data).split(b"\n")
        if self._rest and (not data or len(self._rest) > self._limit):
            lines.append(self._rest)
            self._rest = b""
        for line in lines:
            self._on_line(line[: self._limit].decode(errors="replace"))
        if not data:
            self._release()
            self._on_end()
        return bool(data)

    def _release(self) -> None:
        if self._fd >= 0:
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self._fd = -1
