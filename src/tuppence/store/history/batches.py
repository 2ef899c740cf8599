"""Batches: the files that each is known by, who is running it, and the latest run of each row."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tuppence.json_types import Json
from tuppence.status import PAUSED, Status
from tuppence.store.database import owners
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import literals, replacing
from tuppence.store.database.overlap import holding
from tuppence.store.database.owners import Owner
from tuppence.store.history import events
from tuppence.store.texts import dumps, pack

BatchRow = tuple[int, str, str | None]  # a row's number, its fingerprint, and its latest run


class BatchFile(NamedTuple):
    path: str  # stored as JSON, so that any name fits any database
    content: str  # a hash of its rows
    batch: str


class PastRun(NamedTuple):
    id: str
    created_at: float
    source: str | None  # a run that it could take replies from
    input: Json


def files(db: Connection, workflow: str) -> list[BatchFile]:
    """The most recently used first."""
    query = "SELECT path, content, batch FROM batch_files WHERE workflow = ? ORDER BY at DESC"
    return [
        BatchFile(json.loads(path), content, batch) for path, content, batch in db.execute(query, (workflow,))
    ]


def add_file(db: Connection, workflow: str, file: BatchFile) -> None:
    db.execute("INSERT INTO batches (id) VALUES (?) ON CONFLICT DO NOTHING", (file.batch,))
    db.execute(
        replacing("batch_files", ("workflow", "path", "content", "batch", "at"), key_size=2),
        (workflow, dumps(file.path), file.content, file.batch, time.time()),
    )


def fresh_since(db: Connection, batch: str, starting: bool) -> float | None:
    """When the batch was started with `--fresh`, if it was."""
    if starting:
        db.execute("UPDATE batches SET fresh_since = ? WHERE id = ?", (time.time(), batch))
    since: float | None = db.execute("SELECT fresh_since FROM batches WHERE id = ?", (batch,)).fetchone()[0]
    return since


def take(db: Connection, batch: str, owner: Owner) -> str | None:
    """Become the one process that runs the batch, or describe the one that does."""
    (holder,) = db.execute("SELECT owner FROM batches WHERE id = ?", (batch,)).fetchone()
    if owners.is_alive(db, holder, batch):
        return owners.describe(holder)
    db.execute("UPDATE batches SET owner = ? WHERE id = ?", (owner.id, batch))
    owner.lease(db, batch)
    return None


def exists(db: Connection, batch: str) -> bool:
    return bool(db.execute("SELECT 1 FROM batches WHERE id = ?", (batch,)).fetchone())


def is_running(db: Connection, batch: str | None) -> bool:
    row = db.execute("SELECT owner FROM batches WHERE id = ?", (batch,)).fetchone()
    return bool(batch and row and owners.is_alive(db, row[0], batch))


def waiting_runs(db: Connection, batch: str) -> list[str]:
    query = f"SELECT id FROM runs WHERE status IN ({literals(*PAUSED, Status.PENDING)}) AND pool = ?"
    return [id for (id,) in db.execute(query, (batch,)).fetchall()]


def release(db: Connection, batch: str, owner: Owner) -> None:
    db.execute("UPDATE batches SET owner = NULL WHERE id = ? AND owner = ?", (batch, owner.id))
    owner.let_go(batch)


def swap_hashes(db: Connection, batch: str, version: str, content: str) -> tuple[str | None, str | None]:
    """Store the hashes of the workflow and of the rows, and return those of last time."""
    before = db.execute("SELECT version, content FROM batches WHERE id = ?", (batch,)).fetchone()
    db.execute(
        "UPDATE batches SET version = ?, content = ?, version_in_format_1 = NULL WHERE id = ?",
        (version, content, batch),
    )
    return before[0], before[1]


def left_by_format_1(db: Connection, workflow: str, version: str) -> set[str]:
    """The batches of this version of a workflow that have not run since the store had format 1."""
    query = (
        "SELECT id FROM batches JOIN batch_files ON batch = id WHERE workflow = ? AND version_in_format_1 = ?"
    )
    return {id for (id,) in db.execute(query, (workflow, version)).fetchall()}


def rows(db: Connection, batch: str, up_to: int = 2**62) -> Iterator[BatchRow]:
    query = "SELECT number, fingerprint, run_id FROM batch_rows WHERE batch = ? AND number <= ?"
    return iter(db.execute(query, (batch, up_to)))


def replace_rows(db: Connection, batch: str, new: Iterable[BatchRow]) -> None:
    db.execute("DELETE FROM batch_rows WHERE batch = ?", (batch,))
    db.executemany(
        "INSERT INTO batch_rows (batch, number, fingerprint, run_id) VALUES (?, ?, ?, ?)",
        ((batch, *row) for row in new),
    )


def set_run(db: Connection, batch: str, number: int, run_id: str) -> None:
    query = "UPDATE batch_rows SET run_id = ? WHERE batch = ? AND number = ?"
    holding(db, f"batch {batch}").execute(query, (run_id, batch, number))


def past_runs(db: Connection, batch: str, after: str, most: int) -> list[PastRun]:
    """The batch's runs in the order of their ids, each of which starts with the batch's own."""
    query = "SELECT id, created_at FROM runs WHERE id > ? AND pool = ? ORDER BY id LIMIT ?"
    return [
        PastRun(id, at, created.rerun_of or next(iter(created.replies_of), None), created.input)
        for id, at in db.execute(query, (after, batch, most)).fetchall()
        if (created := events.created(db, id))
    ]


def offer_replies(db: Connection, run_id: str, others: Sequence[str]) -> None:
    """Let an unfinished run reuse the replies of runs that were made after it."""
    created = events.created(db, run_id)
    if created and not {*others} <= {created.rerun_of, *created.replies_of}:
        data = pack(db, run_id, dumps(replace(created, replies_of=list(others)).to_data()))
        db.execute("UPDATE events SET data = ? WHERE run_id = ? AND seq = 1", (data, run_id))
