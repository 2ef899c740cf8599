"""A temporary database in which a batch's rows claim its earlier runs, by hashes of their values.

A family is a run together with those that took replies from it.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence

from tuppence.json_types import JsonObject
from tuppence.store.history.batches import PastRun

_MOST = 100  # runs of one row that are worth reading, newest first
_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE runs (id TEXT PRIMARY KEY, at REAL, source TEXT, family TEXT);
CREATE INDEX runs_by_family ON runs (family);
CREATE TABLE inputs (run TEXT PRIMARY KEY, data TEXT);
CREATE TABLE claims (number INTEGER, family TEXT, PRIMARY KEY (number, family));
CREATE INDEX claims_by_family ON claims (family);
CREATE TABLE hashes (hash TEXT, family TEXT, PRIMARY KEY (hash, family));
CREATE TABLE offers (number INTEGER, hash TEXT);
CREATE INDEX offers_by_hash ON offers (hash)
"""


class RowMatcher:
    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def add(self, runs: Iterable[PastRun]) -> None:
        for id, at, source, input in runs:
            self._db.execute("INSERT INTO runs (id, at, source) VALUES (?, ?, ?)", (id, at, source))
            self._db.execute("INSERT INTO inputs (run, data) VALUES (?, ?)", (id, json.dumps(input)))

    def link(self) -> None:
        """Put each run in the family of the one that it took replies from."""
        for id, source in self._db.execute("SELECT id, source FROM runs ORDER BY at"):
            self._db.execute(
                "UPDATE runs SET family = ? WHERE id = ?", (self._of(source) or source or id, id)
            )

    def inputs(self, claimed: bool) -> Iterator[tuple[str, JsonObject]]:
        """The family and the input of each run, newest first. `claimed` includes those that a row has."""
        for id, family in self._db.execute(
            "SELECT id, family FROM runs WHERE ? OR family NOT IN (SELECT family FROM claims) "
            "ORDER BY at DESC",
            (claimed,),
        ):
            (input,) = self._db.execute("SELECT data FROM inputs WHERE run = ?", (id,)).fetchone()
            yield family, json.loads(input)

    def index(self, hashes: Iterable[tuple[str, str]]) -> None:
        """Replace the hashes that families can be claimed by."""
        self._db.execute("DELETE FROM hashes")
        self._db.executemany("INSERT OR IGNORE INTO hashes (family, hash) VALUES (?, ?)", hashes)

    def keep(self, number: int, runs: Sequence[str | None], hash: str) -> None:
        """Keep a row's families, and those of these runs, from other rows with the same hash."""
        own = self._db.execute("SELECT family FROM claims WHERE number = ?", (number,)).fetchall()
        for family in (*(family for (family,) in own), *filter(None, map(self._of, runs))):
            self._take(number, family, hash)

    def claim_by_hash(self, rows: Iterable[tuple[int, str]]) -> None:
        """Give each row a family with its hash. The first row with a hash also gets those left over."""
        self._offer(rows)
        for number, hash in self._db.execute("SELECT number, hash FROM offers ORDER BY number"):
            if found := self._db.execute(
                "SELECT family FROM hashes WHERE hash = ? LIMIT 1", (hash,)
            ).fetchone():
                self._take(number, found[0], hash)
        self._db.execute(
            "INSERT OR IGNORE INTO claims (number, family) SELECT number, family "
            "FROM (SELECT min(number) AS number, hash FROM offers GROUP BY hash) JOIN hashes USING (hash)"
        )

    def claim_by_overlap(self, rows: Iterable[tuple[int, str]]) -> None:
        """Pair the rows and families that share the most hashes. A hash of several families says nothing."""
        self._offer(rows)
        for number, family in self._db.execute(
            "SELECT number, family FROM (SELECT hash, family FROM hashes GROUP BY hash HAVING count(*) = 1) "
            "JOIN offers USING (hash) GROUP BY number, family ORDER BY count(*) DESC, number"
        ):
            if not self.has_claimed(number):
                self._claim_free(number, family)

    def claim_if_free(self, number: int, run: str | None) -> None:
        if family := self._of(run):
            self._claim_free(number, family)

    def has_claimed(self, number: int) -> bool:
        return bool(self._db.execute("SELECT 1 FROM claims WHERE number = ?", (number,)).fetchone())

    def runs_of(self, number: int) -> list[str]:
        """The runs that a row has claimed, oldest first."""
        found = self._db.execute(
            "SELECT id FROM claims JOIN runs USING (family) WHERE number = ? ORDER BY at DESC LIMIT ?",
            (number, _MOST),
        )
        return [id for (id,) in found][::-1]

    def _of(self, run: str | None) -> str | None:
        found = self._db.execute("SELECT family FROM runs WHERE id = ?", (run,)).fetchone()
        return found[0] if found else None

    def _offer(self, rows: Iterable[tuple[int, str]]) -> None:
        self._db.execute("DELETE FROM offers")
        self._db.executemany("INSERT INTO offers (number, hash) VALUES (?, ?)", rows)

    def _take(self, number: int, family: str, hash: str) -> None:
        if self._db.execute("DELETE FROM hashes WHERE hash = ? AND family = ?", (hash, family)).rowcount:
            self._db.execute("INSERT OR IGNORE INTO claims (number, family) VALUES (?, ?)", (number, family))

    def _claim_free(self, number: int, family: str) -> None:
        if not self._db.execute("SELECT 1 FROM claims WHERE family = ?", (family,)).fetchone():
            self._db.execute("INSERT INTO claims (number, family) VALUES (?, ?)", (number, family))
