"""Copying a whole history into another database. It finds the tables itself, so none can be left out."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import cast

from tuppence.errors import StoreError, UsageError
from tuppence.status import Status
from tuppence.store import pruned
from tuppence.store.database import contents
from tuppence.store.database.backend import Connection, SqlValue
from tuppence.store.database.bulk import Bulk, insert_into
from tuppence.store.history import runs
from tuppence.store.spending import jobs
from tuppence.store.spending.ledger import day_of
from tuppence.store.store import Store

_AT_ONCE = 512


def copy(source: Store, target: Store) -> dict[str, int] | None:
    """The number of rows of each table, or None if the target has been given this very history before.

    Two histories are never merged: their totals, budgets and conversations would each be wrong.
    """

    def read(origin: Connection) -> dict[str, int] | None:
        if busy := runs.recent(origin, 1, status=Status.RUNNING):
            raise UsageError(f"run {busy[0].id} is being executed. Wait for it or cancel it, then copy")
        if unsent := [job for job in jobs.every(origin) if job.state != jobs.JobState.SENT]:
            raise UsageError(
                f"a batch job of {unsent[0].workflow} is not submitted yet, and both databases would "
                "submit it. Go on with its batch or run, then copy"
            )
        tables = contents.history_tables(source.backend, origin)
        content = contents.fingerprint(source.backend, origin)
        return target.write_sync(lambda db: write(origin, db, tables, content))

    def write(origin: Connection, db: Connection, tables: list[str], content: str) -> dict[str, int] | None:
        if foreign := set(tables) - target.backend.tables(db):
            raise UsageError(f"{source.backend.name} has a table that is not Tuppence's: {min(foreign)}")
        copied = contents.as_copied(db)
        if copied == content:
            return None
        if any(db.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone() for table in tables):
            if not copied or contents.fingerprint(target.backend, db) != copied:
                raise _never_merged(target, "has a history of its own")
            if lost := _only_in(target, db, origin):
                raise _never_merged(target, f"has {lost} that the source never had")
        counts = dict.fromkeys(tables, 0)
        for table in tables:
            db.execute(f"DELETE FROM {table}")
            insert = insert_into(table, source.backend.columns(origin, table))
            rows = source.backend.scan(origin, table)
            while some := list(islice(rows, _AT_ONCE)):
                Bulk(db).executemany(insert, some)
                counts[table] += len(some)
        if contents.fingerprint(target.backend, db) != content:
            raise StoreError("the copy did not read back as it was written, so it was undone")
        contents.note_copied(db, content)
        return counts

    if source.location == target.location:
        raise UsageError("the source and the target are the same database")
    renews = target.read_sync(contents.as_copied)
    counts = source.read_sync(read)
    if renews:  # what the source has erased must leave the backup's files too
        target.scrub()
    return counts


def _never_merged(target: Store, cause: str) -> UsageError:
    return UsageError(
        f"{target.backend.name} {cause}, and two histories are never merged. Copy into an empty database"
    )


def _only_in(target: Store, db: Connection, origin: Connection) -> str | None:
    """What an earlier copy has that its source neither has nor has deleted since. No call is ever deleted."""

    def missing(table: str) -> Iterator[dict[str, SqlValue]]:
        columns = target.backend.columns(db, table)
        for row in target.backend.scan(db, table):
            if not origin.execute(f"SELECT 1 FROM {table} WHERE id = ?", row[:1]).fetchone():
                yield dict(zip(columns, row, strict=True))

    if any(missing("calls")):
        return "calls"
    deleted = pruned.by_day(origin) - pruned.by_day(db)
    for table, name, time in (("runs", "workflow", "created_at"), ("traces", "app", "started_at")):
        if Counter((str(row[name]), day_of(cast(float, row[time]))) for row in missing(table)) - deleted:
            return table
    return None
