"""What the store needs from a database. Statements are written once, with `?` for each value."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from tuppence.errors import StoreError

MEMORY = ":memory:"


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, values: Sequence[Any] = ..., /) -> Cursor: ...
    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Cursor: ...
    def close(self) -> None: ...


class Backend(Protocol):
    name: str  # safe to show: it holds no password
    errors: tuple[type[Exception], ...]

    def connect(self) -> Connection:
        """A connection in autocommit mode, to a database whose schema is current."""

    def begin_write(self, db: Connection) -> None:
        """Start a transaction that no other writer, in any process, overlaps."""

    def begin_read(self, db: Connection) -> None:
        """Start a transaction that sees one moment's data."""

    def reclaim(self, db: Connection) -> None:
        """Give the space of deleted rows back."""

    def replaced(self) -> bool:
        """Whether open connections now lead to a database that is gone."""

    def explain(self, error: Exception) -> StoreError: ...


def locate(db: str | os.PathLike[str] | None) -> str:
    """The database that the caller means, in a form that is the same from any folder."""
    location = os.fspath(db or os.environ.get("TUPPENCE_DB") or "")
    if not location:
        from platformdirs import user_data_path

        return str(user_data_path("tuppence", appauthor=False) / "tuppence.db")
    if location == MEMORY or "://" in location:
        return location
    return os.path.abspath(os.path.expanduser(location))


def backend_for(location: str) -> Backend:
    from tuppence.store.sqlite import SQLite

    if "://" in location:
        raise StoreError(f"{location.partition('://')[0]}:// databases are not supported; give a file's path")
    return SQLite(None if location == MEMORY else Path(location))
