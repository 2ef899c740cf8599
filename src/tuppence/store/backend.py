"""What the store needs from a database. Statements are written once, with `?` for each value."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from tuppence.errors import StoreError, UsageError, needs_extra

T = TypeVar("T")

MEMORY = ":memory:"
OUTAGE_S = 60.0  # how long reads and writes wait for a server that has gone away

# Taken for a file's path, one of these would put its password in messages and in the file's name.
_MISTYPED_URL = re.compile(
    r"\s*((host|hostaddr|port|dbname|user|password|server)\s*=|postgres(ql)?:(?!//)|[\w.-]{2,}:[^/@]*@)", re.I
)


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, values: Sequence[Any] = ..., /) -> Cursor: ...
    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object: ...
    def close(self) -> None: ...


class Backend(Protocol):
    name: str  # safe to show: it holds no password
    errors: tuple[type[Exception], ...]
    shared: bool  # it is a server, which a cluster's workers can all reach

    def connect(self) -> Connection:
        """A connection in autocommit mode, to a database whose schema is current."""

    def tables(self, db: Connection) -> set[str]: ...

    def scan(self, db: Connection, table: str) -> Iterator[Any]:
        """Every row of a table, few of which are in memory at a time."""

    def begin_write(self, db: Connection) -> None:
        """Start a transaction that no other writer, in any process, overlaps."""

    def begin_read(self, db: Connection) -> None:
        """Start a transaction that sees one moment's data."""

    def reclaim(self, db: Connection) -> None:
        """Give the space of deleted rows back."""

    def replaced(self) -> bool:
        """Whether open connections now lead to a database that is gone."""

    def lost(self, error: Exception) -> bool:
        """Whether a new connection may succeed where this one failed."""

    def explain(self, error: Exception) -> StoreError: ...


def patiently(backend: Backend, attempt: Callable[[], T]) -> T:
    """Outlast a restart of the server. `attempt` must drop a connection that has failed."""
    deadline, pause = None, 0.0
    while True:
        try:
            return attempt()
        except backend.errors as error:
            deadline = deadline or time.monotonic() + OUTAGE_S
            if not backend.lost(error) or time.monotonic() > deadline:
                raise backend.explain(error) from error
        time.sleep(pause)
        pause = min(2 * pause + 0.01, 1.0)


def locate(db: str | os.PathLike[str] | None) -> str:
    """The database that the caller means, in a form that is the same from any folder."""
    location = os.fspath(db or os.environ.get("TUPPENCE_DB") or "")
    if not location:
        from platformdirs import user_data_path

        return str(user_data_path("tuppence", appauthor=False) / "tuppence.db")
    if _MISTYPED_URL.match(location):
        raise UsageError("name a database server as postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
    if location == MEMORY or "://" in location:
        return location
    return os.path.abspath(os.path.expanduser(location))


def backend_for(location: str) -> Backend:
    from tuppence.store.sqlite import SQLite

    scheme, is_url, _ = location.partition("://")
    if not is_url:
        return SQLite(None if location == MEMORY else Path(location))
    if scheme not in ("postgresql", "postgres"):
        raise UsageError(
            f"{scheme}:// databases are not supported; give a file's path or a postgresql:// URL"
        )
    try:
        from tuppence.store.postgres import Postgres
    except ImportError:
        raise UsageError(needs_extra("PostgreSQL", "cluster")) from None
    return Postgres(location)
