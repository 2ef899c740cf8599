"""The store in PostgreSQL, which processes on many machines can share."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tuppence.errors import StoreError, UsageError
from tuppence.store.database.backend import Connection, SqlValue, Unavailable
from tuppence.store.database.migrations import migrate
from tuppence.store.database.overlap import CONFLICT, Overlap
from tuppence.store.database.postgres_session import Session

STALL_S = 10.0  # a writer that is silent this long, in a frozen process say, loses its locks and its work
LOCK_WAIT_S = 10.0  # then it looks for a holder that has frozen, and tries again as in an outage

_LOCK_CLASS = 0x74757070
# Text sorts by its bytes and integers have 64 bits, as in SQLite.
_TYPES = {"float": "DOUBLE PRECISION", "bytes": "BYTEA", "TEXT": 'TEXT COLLATE "C"', "INTEGER": "BIGINT"}
_UNLESS_IN_URL = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "tuppence",
}
_STATEMENT_FAULTS = ("22", "23", "42", "54")  # a bad value, a constraint, bad SQL, a limit of size
_ADVICE = {
    "53100": ("its disk is full", "Free some space and resume; what was stored is kept"),
    "55P03": ("another process keeps it locked", "Try again when that has finished"),
    "25006": ("it is read-only", "Name the primary server, and a role that may write"),
}
_SETTINGS = {"extra_float_digits": "3", "bytea_output": "hex", "client_min_messages": "error"}
_TIMEOUTS = (
    "SELECT set_config('idle_in_transaction_session_timeout', ?, true), set_config('lock_timeout', ?, true)"
)
# The server's timeout does not run while a pipeline is half received.
_END_STALLED = (
    "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid) "
    "WHERE locktype = 'advisory' AND granted AND classid::bigint = ? AND objid::bigint = ? AND objsubid = 2 "
    "AND datname = current_database() AND usename = current_user AND state = 'active' "
    "AND wait_event = 'ClientRead' AND query_start < now() - make_interval(secs => ?)"
)
_BAD_URL = (
    "the database's URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with "
    "any @ / % in the password as %40 %2F %25, or leave the password out and set PGPASSWORD"
)


class Postgres:
    errors: tuple[type[Exception], ...] = (psycopg.Error,)
    shared = True

    def __init__(self, url: str) -> None:
        # An @ or / in a password would make its rest the host or the database, which messages do show.
        if url.count("@") > 1 or "/" in url.partition("://")[2].rpartition("@")[0]:
            raise UsageError(_BAD_URL)
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            raise UsageError(_BAD_URL) from None
        if not str(given.get("port", "")).replace(",", "").isdigit() and "port" in given:
            raise UsageError(_BAD_URL)
        if "password=" in f"{given.get('host')} {given.get('dbname')}".lower():  # its ? was left out
            raise UsageError(_BAD_URL)
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"
        self._settings: dict[str, Any] = {**_UNLESS_IN_URL, **given, "client_encoding": "UTF8"}
        self._schema, self._lock = "", 0
        self._reached = False
        self._kept_waiting = False

    def connect(self) -> Connection:
        db = Session(psycopg.connect(autocommit=True, **self._settings))
        try:
            # The server's own timeout is for a process that freezes while it is being sent a long result.
            settings = {**_SETTINGS, "tcp_user_timeout": _ms(STALL_S)}
            db.executemany("SELECT set_config(?, ?, false)", settings.items())
            [(schema, encoding)] = db.execute("SELECT current_schema(), current_setting('server_encoding')")
            if not isinstance(schema, str):
                raise Unavailable(
                    self.name, "no schema in its search_path exists. Create one with CREATE SCHEMA"
                )
            if encoding not in ("UTF8", "SQL_ASCII"):
                raise Unavailable(self.name, f"its encoding is {encoding!s}. Create one with ENCODING 'UTF8'")
            self._schema, self._lock = schema, zlib.crc32(schema.encode()) >> 1
            if self._kept_waiting:
                self._kept_waiting = False
                db.execute(_END_STALLED, (_LOCK_CLASS, self._lock, STALL_S))
            migrate(db, self, _TYPES)
        except BaseException:
            db.close()
            raise
        self._reached = True
        return db

    def tables(self, db: Connection) -> set[str]:
        return {
            name
            for (name,) in db.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        }

    def columns(self, db: Connection, table: str) -> list[str]:
        query = (
            "SELECT column_name FROM information_schema.columns "
            "WHERE table_schema = current_schema() AND table_name = ? ORDER BY ordinal_position"
        )
        return [name for (name,) in db.execute(query, (table,))]

    def scan(self, db: Connection, table: str) -> Iterator[Sequence[SqlValue]]:
        db.execute(f"DECLARE scan NO SCROLL CURSOR FOR SELECT * FROM {table}")
        while rows := db.execute("FETCH 1000 FROM scan").fetchall():
            yield from rows
        db.execute("CLOSE scan")

    def begin_write(self, db: Connection) -> None:
        self._begin(db, overlapping=False)

    def begin_overlap(self, db: Connection, locks: Iterable[str]) -> Overlap:
        """Start a transaction that overlaps others of its kind, and none of `begin_write`'s."""
        return Overlap(self._begin(db, overlapping=True), self._schema, locks)

    def _begin(self, db: Connection, overlapping: bool) -> Session:
        assert isinstance(db, Session)
        db.prepares = overlapping
        # At this level each statement sees what was committed while a lock was waited for.
        db.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
        db.execute(_TIMEOUTS, (_ms(STALL_S), _ms(LOCK_WAIT_S)))
        db.execute(f"SELECT pg_advisory_xact_lock{'_shared' * overlapping}(?, ?)", (_LOCK_CLASS, self._lock))
        return db

    def begin_read(self, db: Connection) -> None:
        db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def reclaim(self, db: Connection) -> None:
        db.execute(f"VACUUM {', '.join(self.tables(db))}").fetchall()

    def scrub(self, db: Connection) -> None:
        """The planner's statistics have samples of each column's values."""
        db.execute(f"VACUUM ANALYZE {', '.join(self.tables(db))}").fetchall()

    def replaced(self) -> bool:
        return False

    def lost(self, error: Exception) -> bool:
        """A server that was never reached is more likely misnamed than restarting."""
        if isinstance(error, psycopg.errors.LockNotAvailable):  # `connect` ends a holder that has frozen
            self._kept_waiting = True
            return True
        return self._reached and isinstance(error, psycopg.OperationalError) and not error.sqlstate

    def is_conflict(self, error: Exception) -> bool:
        """Whether a transaction failed only because others overlapped it."""
        if isinstance(error, psycopg.errors.InvalidTextRepresentation):
            return CONFLICT in str(error)
        # The server is out of memory when its table of locks is full.
        return isinstance(error, psycopg.errors.DeadlockDetected | psycopg.errors.OutOfMemory)

    def blames_statement(self, error: Exception) -> bool:
        return isinstance(error, psycopg.Error) and (error.sqlstate or "").startswith(_STATEMENT_FAULTS)

    def explain(self, error: Exception) -> StoreError:
        assert isinstance(error, psycopg.Error)
        # Beyond its first line, a message may quote the statement and so the users' text.
        said = error.diag.message_primary or str(error).strip().partition("\n")[0]
        return Unavailable(self.name, *_ADVICE.get(error.sqlstate or "", [" ".join(said.split())]))


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.0f}"
