"""Many rows to a statement.

SQLite lets go of the GIL at each statement, and beside a busy thread takes 5 ms to get it back.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from tuppence.store.backend import Connection

_INSERT = re.compile(r"(INSERT INTO \w+ VALUES )(\([?, ]+\))(.*)")


class Bulk:
    """A connection whose `executemany` joins inserts. The rows of one upsert must differ in their keys."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self.execute, self.close = db.execute, db.close

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        rows = list(rows)
        if not (rows and (insert := _INSERT.fullmatch(sql))):
            self._db.executemany(sql, rows)
            return
        head, row, tail = insert.groups()
        for some in _portions(rows):
            self._db.execute(head + ", ".join([row] * len(some)) + tail, list(chain(*some)))


def select_in(db: Connection, query: str, values: Sequence[Any]) -> Iterator[Any]:
    """The rows of a query that ends in IN."""
    for some in _portions(values):
        yield from db.execute(f"{query} ({', '.join('?' * len(some))})", some).fetchall()


def _portions(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Only a few sizes, so that each statement is prepared once."""
    start = 0
    for size in (128, 32, 8, 2, 1):
        while len(items) - start >= size:
            yield items[start : start + size]
            start += size
