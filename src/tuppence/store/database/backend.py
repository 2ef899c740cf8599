"""What the store needs from a database. Statements are written once, with `?` for each value."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from tuppence.errors import StoreError

T = TypeVar("T")

MEMORY = ":memory:"
OUTAGE_S = 60.0  # how long reads and writes wait for a server that has gone away


SqlValue = str | int | float | bytes | None


class Unavailable(StoreError):
    def __init__(self, database: str, cause: str, advice: str = "") -> None:
        self.cause = f"cannot use the database {database}: {cause}"
        super().__init__(f"{self.cause}. {advice}" if advice else self.cause)


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, values: Sequence[SqlValue] = ..., /) -> Cursor: ...
    def executemany(self, sql: str, rows: Iterable[Sequence[SqlValue]], /) -> object: ...
    def close(self) -> None: ...


class Backend(Protocol):
    name: str  # safe to show: it holds no password
    errors: tuple[type[Exception], ...]
    shared: bool  # it is a server, which a cluster's workers can all reach

    def connect(self) -> Connection:
        """A connection in autocommit mode, to a database whose schema is current."""

    def tables(self, db: Connection) -> set[str]: ...

    def columns(self, db: Connection, table: str) -> list[str]:
        """In the order that `scan` gives them."""

    def scan(self, db: Connection, table: str) -> Iterator[Sequence[SqlValue]]:
        """Every row of a table, few of which are in memory at a time."""

    def begin_write(self, db: Connection) -> None:
        """Start a transaction that no other writer, in any process, overlaps."""

    def begin_read(self, db: Connection) -> None:
        """Start a transaction that sees one moment's data."""

    def reclaim(self, db: Connection) -> None:
        """Give the space of deleted rows back."""

    def scrub(self, db: Connection) -> None:
        """Take the bytes of deleted rows out of the database's files, as far as a client can."""

    def replaced(self) -> bool:
        """Whether open connections now lead to a database that is gone."""

    def lost(self, error: Exception) -> bool:
        """Whether a new connection may succeed where this one failed."""

    def blames_statement(self, error: Exception) -> bool:
        """Whether only one statement was at fault, as when it breaks a constraint, and others can go on."""

    def explain(self, error: Exception) -> StoreError: ...


def with_reconnects(backend: Backend, attempt: Callable[[], T]) -> T:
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
