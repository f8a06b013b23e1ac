"""`busy.file`: a file that exists, or a directory that holds anything."""

import contextlib
import os
from collections.abc import Callable

from nccl_exporter.system.offload import Offload
from nccl_exporter.tenancy.claims import Claim
from nccl_exporter.tenancy.sources import Source

ANSWER_SECONDS = 3.0


class FileSource(Source):
    """Reads the path in a thread, because it may be on a network file system that has hung."""

    def __init__(self, path: str, on_answer: Callable[[], None]) -> None:
        super().__init__(on_answer)
        self._path = path
        self._looks = Offload(ANSWER_SECONDS)

    async def _read(self) -> list[Claim]:
        if not self._looks.pending:
            with contextlib.suppress(TimeoutError):
                return await self._looks.run(self._look)
        return [Claim("source_error", f"busy.file {self._path} gives no answer")]

    def _look(self) -> list[Claim]:
        try:
            with os.scandir(self._path) as entries:
                entry = next(entries, None)
        except (FileNotFoundError, NotADirectoryError):
            found = self._path if os.path.lexists(self._path) else None
        except OSError as error:
            return [Claim("source_error", f"cannot read busy.file {self._path}: {error.strerror}")]
        else:
            found = os.fsencode(entry.path).decode(errors="replace") if entry else None
        return [Claim("busy_file", f"{found} exists")] if found else []
