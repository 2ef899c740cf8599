"""Write transactions that overlap, on PostgreSQL.

A write has the whole database to itself unless it is given `locks`. One that is given them overlaps others
like it, and may then run only statements that say here why they are safe:

- `holding`: they touch only new rows, or rows that a named lock covers, such as a run's.
- `add_to_totals`, `insert_if_absent`: they change rows that everyone shares. They wait for the commit and
  travel with it, so no such row stays locked while this process thinks or the network carries an answer.

Any other statement undoes the transaction, and the writer runs it again alone. So code that knows nothing of
this file is always right, and at worst slow. In a write that is alone, these functions change nothing.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Protocol, TypeVar, cast

from tuppence.store.database.backend import Backend, Connection, SqlValue
from tuppence.store.database.bulk import insert_all, portions

T = TypeVar("T")
Row = Sequence[SqlValue]
_Key = tuple[SqlValue, ...]

MOST_LOCKS = 1024  # PostgreSQL's table of locks has room for about 64 for each connection that it allows
CONFLICT = "Tuppence will try this write again, because another came first"

_EACH_KEY = "FROM unnest(string_to_array(?, ' ')::bigint[]) AS key"
_WAIT = f"SELECT pg_advisory_xact_lock(key) {_EACH_KEY}"
_TAKEN = f"SELECT 1 {_EACH_KEY} WHERE NOT pg_try_advisory_xact_lock(key)"
# Plain SQL cannot raise an error, but a cast can. The server then skips the rest of the pipeline.
_FAIL_IF = f"SELECT ('{CONFLICT} ' || count(*))::int FROM ({{}}) AS found HAVING count(*) > 0"


class MustWriteAlone(BaseException):
    """It is no Exception, so that no job takes it for a failure of its own."""


class Pipeline(Connection, Protocol):
    def keep_together(self) -> None: ...


class Overlap:
    """One overlapping transaction, and the connection for the statements that may run in it.

    No two can deadlock, because each waits for locks only at its start and at its commit, in a fixed order.
    """

    def __init__(self, db: Pipeline, schema: str, locks: Iterable[str]) -> None:
        self._db, self._schema = db, schema
        self.execute, self.executemany, self.close = db.execute, db.executemany, db.close
        self.overlap = self
        self.flush: Callable[[], None] = lambda: None  # writes what the jobs' own connection has put off
        self.before_commit: Callable[[], None] = lambda: None
        self.locked = set(locks)
        self._remembered: dict[str, object] = {}
        self._absent: dict[str, dict[_Key, Row]] = {}  # these two by statement, and then by key
        self._totals: dict[str, dict[_Key, Row]] = {}
        self._last_locks: set[str] = set()
        self._last: dict[str, dict[Row, None]] = {}
        self._checks: dict[str, dict[Row, None]] = {}
        if self.locked:
            db.execute(_WAIT, self._keys(self.locked))

    def lock(self, names: Iterable[str]) -> None:
        """It never waits. If one is taken, the transaction starts again, and waits for it then."""
        if new := set(names) - self.locked:
            self.locked |= new
            if len(self.locked) > MOST_LOCKS:
                raise MustWriteAlone
            self.execute(_FAIL_IF.format(_TAKEN), self._keys(new))

    def remembered(self, name: str, make: Callable[[], T]) -> T:
        """A value that is made once in this transaction."""
        if name not in self._remembered:
            self._remembered[name] = make()
        return cast(T, self._remembered[name])

    def lock_at_commit(self, name: str) -> None:
        self._last_locks.add(f"commit {name}")

    def run_at_commit(self, sql: str, values: Row) -> None:
        """It runs after the totals are added, and must touch no row that it might have to wait for."""
        self._last.setdefault(sql, {})[tuple(values)] = None

    def retry_if(self, query: str, values: Row) -> None:
        """Start again if a query finds a row just before the commit: what was read has changed too much."""
        self._checks.setdefault(query, {})[tuple(values)] = None

    def finish(self) -> None:
        """The commit must come next."""
        self.before_commit()
        for sql, rows in sorted(self._absent.items()):
            insert_all(self._db, sql, [rows[key] for key in sorted(rows)])
        self._db.keep_together()
        if self._last_locks:
            self.execute(_WAIT, self._keys(self._last_locks))
        for sql, rows in sorted(self._totals.items()):
            insert_all(self._db, sql, [(*key, *rows[key]) for key in sorted(rows)])
        for sql, each in self._last.items():
            self.executemany(sql, each)
        for query, each in self._checks.items():
            for some in portions([*each]):
                self.execute(_FAIL_IF.format(" UNION ALL ".join([query] * len(some))), [*chain(*some)])

    def _keys(self, names: Iterable[str]) -> Row:
        texts = (f"{self._schema} {name}".encode(errors="surrogatepass") for name in names)
        keys = {int.from_bytes(hashlib.sha256(text).digest()[:8], signed=True) for text in texts}
        return [" ".join(map(str, sorted(keys)))]


class Server(Backend, Protocol):
    """A backend that is `shared`."""

    def begin_overlap(self, db: Connection, locks: Iterable[str]) -> Overlap: ...

    def is_conflict(self, error: Exception) -> bool: ...


def overlap_of(db: Connection) -> Overlap | None:
    return getattr(db, "overlap", None)


def run_lock(run_id: str) -> str:
    """It covers a run's row, events, inbox, holds, waits and turn."""
    return f"run {run_id}"


def holding(db: Connection, *locks: str) -> Connection:
    """The connection for statements that these locks make safe, or that need none.

    Rows that only a write that is alone can change need none, and neither do new rows with new ids.
    """
    if not (overlap := overlap_of(db)):
        return db
    overlap.flush()
    overlap.lock(locks)
    return overlap


def holding_run(db: Connection, run_id: str) -> Connection:
    return holding(db, run_lock(run_id)) if overlap_of(db) else db


def holding_runs(db: Connection, run_ids: Iterable[str]) -> Connection:
    return holding(db, *map(run_lock, run_ids)) if overlap_of(db) else db


def write_alone(db: Connection) -> None:
    """What follows needs the whole database."""
    if overlap_of(db):
        raise MustWriteAlone


def insert_if_absent(db: Connection, sql: str, rows: Sequence[Row], key_size: int = 1) -> None:
    """`sql` inserts one row, or does nothing. The transaction itself may not see the rows."""
    if not (overlap := overlap_of(db)):
        insert_all(db, sql, rows)
        return
    for row in rows:
        overlap._absent.setdefault(sql, {}).setdefault(tuple(row[:key_size]), row)


def add_to_totals(db: Connection, sql: str, rows: Sequence[Row], key_size: int) -> None:
    """`sql` is its table's one upsert, of a key and then figures to add. The transaction may not see them."""
    if not (overlap := overlap_of(db)):
        insert_all(db, sql, rows)
        return
    for row in rows:
        totals, key, figures = overlap._totals.setdefault(sql, {}), tuple(row[:key_size]), row[key_size:]
        if before := totals.get(key):
            figures = [cast(int, a) + cast(int, b) for a, b in zip(before, figures, strict=True)]
        totals[key] = figures


def after_totals(db: Connection, sql: str, rows: Sequence[Row]) -> None:
    """For a statement on rows that `add_to_totals` was given."""
    if overlap := overlap_of(db):
        for row in rows:
            overlap.run_at_commit(sql, row)
    else:
        db.executemany(sql, rows)
