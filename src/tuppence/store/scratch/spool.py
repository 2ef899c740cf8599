"""A temporary database for a batch's rows and results, so that memory does not grow with them."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE rows (
    number INTEGER PRIMARY KEY, line INTEGER, hash TEXT, copy INTEGER, fingerprint TEXT UNIQUE, earlier TEXT
);
CREATE INDEX rows_by_hash ON rows (hash, copy);
CREATE TABLE cells (number INTEGER PRIMARY KEY, data TEXT);
CREATE TABLE results (number INTEGER PRIMARY KEY, data TEXT);
CREATE TABLE in_jobs (number INTEGER PRIMARY KEY);
CREATE TABLE queue (number INTEGER, again INTEGER, PRIMARY KEY (again, number));
CREATE TABLE before (number INTEGER PRIMARY KEY, fingerprint TEXT UNIQUE, run_id TEXT)
"""


class RowEntry(NamedTuple):
    number: int  # counts the rows from 1
    line: int
    fingerprint: str  # of its values, with a count among identical rows
    earlier: str | None  # its latest run, or that of the row which it was edited from


class SpoolFile:
    def __init__(self) -> None:
        # The store's threads read it too, but only while the event loop waits for them.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self.count = self.duplicates = 0

    def close(self) -> None:
        self._db.close()

    def add(self, line: int, hash: str, cells: str) -> None:
        copy = 1 + (self._one("SELECT max(copy) FROM rows WHERE hash = ?", hash) or 0)
        self.count += 1
        self.duplicates += copy > 1
        self._db.execute(
            "INSERT INTO rows (number, line, hash, copy, fingerprint) VALUES (?, ?, ?, ?, ?)",
            (self.count, line, hash, copy, f"{hash} {copy}"),
        )
        self._db.execute("INSERT INTO cells (number, data) VALUES (?, ?)", (self.count, cells))

    def has(self, fingerprint: str) -> bool:
        return bool(self._one("SELECT 1 FROM rows WHERE fingerprint = ?", fingerprint))

    def entry(self, number: int) -> RowEntry:
        found = self._db.execute("SELECT line, fingerprint, earlier FROM rows WHERE number = ?", (number,))
        return RowEntry(number, *found.fetchone())

    def cells(self, number: int) -> str:
        return str(self._one("SELECT data FROM cells WHERE number = ?", number))

    def read_result(self, number: int) -> str:
        return str(self._one("SELECT data FROM results WHERE number = ?", number))

    def write_result(self, number: int, result: str, queued: bool) -> None:
        change = (
            "REPLACE INTO in_jobs (number) VALUES (?)" if queued else "DELETE FROM in_jobs WHERE number = ?"
        )
        self._db.execute(change, (number,))
        self._db.execute("REPLACE INTO results (number, data) VALUES (?, ?)", (number, result))
        self._db.execute("DELETE FROM queue WHERE again IN (0, 1) AND number = ?", (number,))

    def enqueue(self, number: int, again: bool) -> None:
        """A row is due until its next result is recorded. `again` is for one that has had its turn before."""
        self._db.execute("INSERT INTO queue (number, again) VALUES (?, ?)", (number, again))

    def due(self, again: bool, after: int = 0) -> Iterator[int]:
        query = "SELECT min(number) FROM queue WHERE again = ? AND number > ?"
        while after := self._one(query, again, after):
            yield after

    def queued(self) -> Iterator[int]:
        """The rows that wait for a batch job."""
        after = 0
        while after := self._one("SELECT min(number) FROM in_jobs WHERE number > ?", after):
            yield after

    def forget_retries(self) -> None:
        self._db.execute("DELETE FROM queue WHERE again = 1")

    def align(self, before: Iterable[tuple[int, str, str | None]]) -> Counter[str]:
        """Match the rows with those of last time, and count the new, changed, moved and removed ones.

        An unknown row is a changed one if it stands where a row that is now gone stood.
        """
        db, seen = self._db, Counter[str]()
        db.execute("DELETE FROM before")
        db.executemany("INSERT INTO before (number, fingerprint, run_id) VALUES (?, ?, ?)", before)
        last = 0
        for number in range(1, self.count + 1):
            fingerprint = self.entry(number).fingerprint
            if old := db.execute(
                "SELECT number, fingerprint, run_id FROM before WHERE fingerprint = ?", (fingerprint,)
            ).fetchone():
                seen["moved" if old[0] < last else "same"] += 1
            else:
                old = db.execute(
                    "SELECT number, fingerprint, run_id FROM before WHERE number = ?", (last + 1,)
                ).fetchone()
                old = old if old and not self.has(old[1]) else None
                seen["changed" if old else "new"] += 1
            if old:
                last = old[0]
                db.execute("UPDATE rows SET earlier = ? WHERE number = ?", (old[2], number))
                db.execute("DELETE FROM before WHERE number = ?", (last,))
        seen["removed"] = self._one("SELECT count(*) FROM before")
        return seen

    def _one(self, query: str, *values: str | int) -> Any:
        return (self._db.execute(query, values).fetchone() or [None])[0]
