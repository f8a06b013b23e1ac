"""The SQLite file under `state_dir`. Whatever is wrong with it, probing goes on."""

import sqlite3
import time
import zlib
from contextlib import closing
from pathlib import Path

import structlog
from pydantic import ValidationError

from nccl_exporter.state import format_1
from nccl_exporter.state.schema import FORMAT, VERSION, StoredState

#: A row is kept for each node name, so that a renamed node's old row goes in the end.
_KEPT_NAMES = 8
_MAGIC = b"SQLite format 3\0"
_SCHEMA = "CREATE TABLE IF NOT EXISTS state (node TEXT PRIMARY KEY, saved REAL, document BLOB)"

log = structlog.get_logger()


def read_document(document: bytes) -> StoredState:
    """A file keeps the rows of earlier node names as they are, so each says its own format."""
    state = FORMAT.validate_json(document)
    return state if state.format == VERSION else format_1.upgrade(document)


class StateFile:
    def __init__(self, directory: str, node: str) -> None:
        self.path = Path(directory, "state.sqlite")
        self.problem = ""
        self._node = node
        self.writable = True

    def load(self) -> StoredState | None:
        try:
            return self._load()
        except (OSError, sqlite3.OperationalError) as error:
            # It may be whole, so it must not be overwritten by a daemon that starts afresh.
            self.writable = False
            self.report(f"cannot read it: {error}; nothing is stored until a restart")
        except (sqlite3.DatabaseError, zlib.error, ValidationError, TypeError) as error:
            self._set_aside(error)
        return None

    def _load(self) -> StoredState | None:
        if not self.path.exists():
            return None
        # SQLite itself might write on opening a file, to roll a journal back.
        with self.path.open("rb") as file:
            header = file.read(64)
        version = int.from_bytes(header[60:]) if header.startswith(_MAGIC) else 0
        if version > VERSION:
            self.writable = False
            self.report(f"its format is {version}, newer than {VERSION}; it is left untouched")
            return None
        with closing(sqlite3.connect(self.path)) as db:
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                return None
            sound = db.execute("PRAGMA quick_check").fetchone() == ("ok",)
            if not sound or not db.execute("PRAGMA table_info(state)").fetchone():
                raise sqlite3.DatabaseError("it fails SQLite's check, or is not ours")
            row = db.execute("SELECT document FROM state WHERE node = ?", [self._node]).fetchone()
        return read_document(zlib.decompress(row[0])) if row else None

    def save(self, document: bytes) -> None:
        """Replaces this node's document in one transaction. It blocks, so run it in a thread."""
        if not self.writable:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, isolation_level=None)) as db:
                db.execute("BEGIN IMMEDIATE")
                db.execute(_SCHEMA)
                db.execute(f"PRAGMA user_version = {VERSION}")
                row = (self._node, time.time(), zlib.compress(document, 1))
                db.execute("REPLACE INTO state VALUES (?, ?, ?)", row)
                db.execute(
                    "DELETE FROM state WHERE rowid NOT IN "
                    "(SELECT rowid FROM state ORDER BY rowid DESC LIMIT ?)",
                    [_KEPT_NAMES],
                )
                db.execute("COMMIT")
        except (OSError, sqlite3.OperationalError) as error:
            self.report(f"cannot write it: {error}")
        except sqlite3.DatabaseError as error:
            self._set_aside(error)
        else:
            if self.problem:
                log.info("state is stored again", file=str(self.path))
            self.problem = ""

    def _set_aside(self, error: Exception) -> None:
        aside = self.path.with_name(f"{self.path.name}.damaged-{time.time_ns()}")
        cause = str(error).partition("\n")[0]
        try:
            self.path.rename(aside)
        except OSError as failure:
            self.writable = False
            self.report(f"it is damaged ({cause}) and cannot be moved: {failure}")
        else:
            log.error("state file is damaged", cause=cause, moved_to=str(aside))

    def report(self, problem: str) -> None:
        if problem != self.problem:
            log.error("state is not stored", file=str(self.path), cause=problem)
        self.problem = problem
