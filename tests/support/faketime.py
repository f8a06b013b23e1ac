"""Sets one daemon's wall clock, with libfaketime."""

from pathlib import Path

from tests.support.tools import missing, system_only


class FakeTime:
    #: Keeps the library out of the workers.
    config = {"env": {"LD_PRELOAD": ""}}  # noqa: RUF012

    def __init__(self, directory):
        system_only("libfaketime")
        libraries = sorted(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
        self._library = libraries[0] if libraries else missing("libfaketime is not installed")
        self._file = directory / "faketime"

    def set(self, offset):
        draft = self._file.with_suffix(".new")
        draft.write_text(offset)
        draft.replace(self._file)

    def env(self, offset):
        self.set(offset)
        return {
            "LD_PRELOAD": str(self._library),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
