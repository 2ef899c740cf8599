"""What is awaited, and when to look at it again. `engine/sweeper.py` serves these rows."""

import time
from collections.abc import Iterable, Sequence
from enum import StrEnum

from tuppence.store.database import owners
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import replacing, select_in
from tuppence.store.database.overlap import holding_run
from tuppence.store.database.owners import Owner


class Awaited(StrEnum):
    """The kinds of wait. Each says what its subject is."""

    JOB = "job"  # a provider's batch job
    ANY_JOB = "any_job"  # a run that other runs' calls in batch jobs hold up. It is woken when a job ends
    WAKE = "wake"  # a run that can go on, since what it waited for has come
    DEADLINE = "deadline"  # a run and its request for approval, with a space between them
    WEBHOOK = "webhook"  # a notification that is to be delivered
    PRUNE = "prune"  # the whole store, for the processes that have a retention


def schedule(db: Connection, kind: Awaited, subjects: Iterable[str], due: float | None = None) -> None:
    """Have these looked at by a time, or at once."""
    rows = [(kind.value, subject, due or time.time()) for subject in subjects]
    db.executemany(replacing("waits", ("kind", "subject", "due"), key_size=2), rows)


def due(db: Connection, kind: Awaited) -> list[str]:
    query = "SELECT subject FROM waits WHERE kind = ? AND due <= ? ORDER BY due"
    return [subject for (subject,) in db.execute(query, (kind.value, time.time())).fetchall()]


def among(db: Connection, kind: Awaited, subjects: Sequence[str]) -> set[str]:
    rows = select_in(db, f"SELECT subject FROM waits WHERE kind = '{kind}' AND subject IN", subjects)
    return {subject for (subject,) in rows}


def wake_those_behind_jobs(db: Connection) -> None:
    rows = db.execute("DELETE FROM waits WHERE kind = 'any_job' RETURNING subject").fetchall()
    schedule(db, Awaited.WAKE, [subject for (subject,) in rows])


def forget(db: Connection, kind: Awaited, subject: str) -> None:
    db.execute("DELETE FROM waits WHERE kind = ? AND subject = ?", (kind.value, subject))


def forget_deadlines(db: Connection, run_id: str) -> None:
    query = "DELETE FROM waits WHERE kind = 'deadline' AND subject > ? AND subject < ?"
    db.execute(query, (f"{run_id} ", f"{run_id}!"))


def forget_run(db: Connection, run_id: str) -> None:
    query = "DELETE FROM waits WHERE kind IN ('any_job', 'wake') AND subject = ?"
    holding_run(db, run_id).execute(query, (run_id,))


def take(db: Connection, kind: Awaited, subject: str, owner: Owner) -> float | None:
    """Become the one who serves a wait, and return when it was due. None if it is gone, or in hand.

    The owner must have leased `lease_of` it.
    """
    key, lease = (kind.value, subject), lease_of(kind, subject)
    row = db.execute("SELECT due, owner FROM waits WHERE kind = ? AND subject = ?", key).fetchone()
    if not row or (row[1] != owner.id and owners.is_alive(db, row[1], lease)):
        return None
    db.execute("UPDATE waits SET owner = ? WHERE kind = ? AND subject = ?", (owner.id, *key))
    owner.renew(db)
    return float(row[0])


def is_held_by(db: Connection, kind: Awaited, subject: str, owner: Owner) -> bool:
    query = "SELECT 1 FROM waits WHERE kind = ? AND subject = ? AND owner = ?"
    return bool(db.execute(query, (kind.value, subject, owner.id)).fetchone())


def release(db: Connection, kind: Awaited, subject: str, owner: Owner, was: float, due: float | None) -> None:
    """Put a wait off until `due`, or end it. One that was scheduled anew in the meantime keeps that time."""
    ours, values = "WHERE kind = ? AND subject = ? AND owner = ?", (kind.value, subject, owner.id)
    if due is None:
        db.execute(f"DELETE FROM waits {ours} AND due = ?", (*values, was))
    else:
        db.execute(f"UPDATE waits SET due = ? {ours} AND due = ?", (due, *values, was))
    db.execute(f"UPDATE waits SET owner = NULL {ours}", values)


def lease_of(kind: Awaited, subject: str) -> str:
    return f"{kind} {subject}"
