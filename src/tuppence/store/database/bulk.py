"""Many rows to a statement.

SQLite releases Python's GIL for each statement, and beside a busy thread it waits 5 ms to get it back. So the
number of statements matters more than the number of rows.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, TypeVar

from tuppence.store.database.backend import Connection, SqlValue

T = TypeVar("T")

_INSERT = re.compile(r"(INSERT INTO \w+ (?:\([\w, ]+\) )?VALUES )(\([?, ]+\))(.*)")


def literals(*values: str) -> str:
    """Our own constants as SQL. A partial index is used only by a query that spells its condition out."""
    return ", ".join(f"'{value}'" for value in values)


def insert_into(table: str, columns: Sequence[str]) -> str:
    """The statement that inserts one row."""
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


def replacing(table: str, columns: Sequence[str], key_size: int = 1) -> str:
    """Inserts one row, or replaces the one that has its key, which is the first `key_size` columns."""
    return _upsert(table, columns, key_size, "{0} = excluded.{0}")


def adding(table: str, columns: Sequence[str], key_size: int = 1) -> str:
    """Likewise, but it adds the other columns to those of the row that has the key."""
    return _upsert(table, columns, key_size, "{0} = {1}.{0} + excluded.{0}")


def _upsert(table: str, columns: Sequence[str], key_size: int, change: str) -> str:
    key, changes = ", ".join(columns[:key_size]), (change.format(name, table) for name in columns[key_size:])
    return f"{insert_into(table, columns)} ON CONFLICT ({key}) DO UPDATE SET {', '.join(changes)}"


class Bulk:
    """A connection whose `executemany` joins inserts. The rows of one upsert must differ in their keys."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self.execute, self.close = db.execute, db.close
        self.overlap = getattr(db, "overlap", None)

    def executemany(self, sql: str, rows: Iterable[Sequence[SqlValue]], /) -> None:
        if _is_insert(sql):
            insert_all(self._db, sql, list(rows))
        else:
            self._db.executemany(sql, rows)


@lru_cache(maxsize=256)
def _is_insert(sql: str) -> bool:
    return bool(_INSERT.fullmatch(sql))


def insert_all(db: Connection, sql: str, rows: Sequence[Sequence[SqlValue]]) -> None:
    """`sql` inserts one row."""
    for some in portions(rows):
        db.execute(_inserting(sql, len(some)), [*chain(*some)])


@lru_cache(maxsize=256)
def _inserting(sql: str, rows: int) -> str:
    return _INSERT.sub(lambda insert: insert[1] + ", ".join([insert[2]] * rows) + insert[3], sql)


def select_in(db: Connection, query: str, values: Sequence[SqlValue], rest: str = "") -> Iterator[Any]:
    """The rows of a query that ends in IN, and then has the values and the `rest`."""
    for some in portions(values):
        yield from db.execute(f"{query} ({', '.join('?' * len(some))}) {rest}", some).fetchall()


def portions(items: Sequence[T]) -> list[Sequence[T]]:
    """Only a few sizes, so that each statement is prepared once."""
    if len(items) <= 8:
        return [items] if items else []
    full, start = [], 0
    for size in (128, 32, 16, 8):
        while len(items) - start >= size:
            full.append(items[start : start + size])
            start += size
    return [*full, items[start:]] if start < len(items) else full
