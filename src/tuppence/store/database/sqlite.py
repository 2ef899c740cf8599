"""The store in one SQLite file."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tuppence.errors import StoreError
from tuppence.store.database.backend import MEMORY, Connection, SqlValue, Unavailable
from tuppence.store.database.migrations import migrate, version_of

LOCK_WAIT_S = 30.0

_TYPES = {"float": "REAL", "bytes": "BLOB"}
_STATEMENT_FAULTS = ("CONSTRAINT", "TOOBIG", "MISMATCH", "RANGE", "ERROR")
_ADVICE = {
    "FULL": ("the disk is full", "Free some space and resume; what was stored is kept"),
    "IOERR": ("the disk refused a read or a write, and may be full", "What was stored is kept"),
    "BUSY": ("another program keeps it locked", "Close that program and try again"),
    "READONLY": ("it is read-only", "Allow writing to the file and its folder, or name another database"),
    "CANTOPEN": ("it cannot be opened", "Check the path, and the permissions of the file and its folder"),
    "NOTADB": ("it is not a SQLite database", "Name another file"),
    "CORRUPT": ("it is damaged", "Restore a backup, or salvage it with sqlite3's .recover command"),
}


class SQLite:
    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
    shared = False

    def __init__(self, path: Path | None) -> None:
        self.name = str(path or MEMORY)
        self._path = path
        self._inode: int | None = None

    def connect(self) -> Connection:
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if not self._path.exists():
                self._path.touch(mode=0o600)  # it will hold prompts and answers
            self._inode = self._path.stat().st_ino
        db = sqlite3.connect(self.name, timeout=LOCK_WAIT_S, isolation_level=None, check_same_thread=False)
        try:
            db.execute("PRAGMA synchronous=FULL")
            if not version_of(db, self.name, self.tables(db)):
                db.execute("PRAGMA auto_vacuum=INCREMENTAL")
                self._use_wal(db)
            migrate(db, self, _TYPES)
        except BaseException:
            db.close()
            raise
        return db

    def tables(self, db: Connection) -> set[str]:
        names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {name for (name,) in names if not name.startswith("sqlite_")}

    def columns(self, db: Connection, table: str) -> list[str]:
        return [
            name for (name,) in db.execute("SELECT name FROM pragma_table_info(?) ORDER BY cid", (table,))
        ]

    def scan(self, db: Connection, table: str) -> Iterator[Sequence[SqlValue]]:
        return iter(db.execute(f"SELECT * FROM {table}"))

    @staticmethod
    def _use_wal(db: sqlite3.Connection) -> None:
        # This one statement does not wait for a lock, and processes that start together collide on it.
        deadline = time.monotonic() + LOCK_WAIT_S
        while True:
            try:
                db.execute("PRAGMA journal_mode=WAL")
                return
            except sqlite3.OperationalError as error:
                if "BUSY" not in error.sqlite_errorname or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def begin_write(self, db: Connection) -> None:
        db.execute("BEGIN IMMEDIATE")

    def begin_read(self, db: Connection) -> None:
        db.execute("BEGIN")

    def reclaim(self, db: Connection) -> None:
        assert isinstance(db, sqlite3.Connection)
        db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    def scrub(self, db: Connection) -> None:
        """Only a new file is sure to have no earlier version of a row in its free space."""
        db.execute("VACUUM")
        busy, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if busy:
            cause = "the rows are deleted, but a long read by another program keeps their bytes in the file"
            raise Unavailable(self.name, cause, "Run the same command when that has ended")

    def replaced(self) -> bool:
        try:
            return bool(self._path and self._inode and self._path.stat().st_ino != self._inode)
        except OSError:
            return True

    def lost(self, error: Exception) -> bool:
        return False

    def blames_statement(self, error: Exception) -> bool:
        return (
            isinstance(error, sqlite3.ProgrammingError | sqlite3.DataError)
            or _code(error) in _STATEMENT_FAULTS
        )

    def explain(self, error: Exception) -> StoreError:
        return Unavailable(self.name, *_ADVICE.get(_code(error), [str(error)]))


def _code(error: Exception) -> str:
    return getattr(error, "sqlite_errorname", "_").split("_")[1]
